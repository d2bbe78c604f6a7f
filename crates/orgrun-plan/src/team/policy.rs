//! The `[policy]` table.

use orgrun_core::Policy;
use serde_json::Value;

use super::config::POLICY_KEYS;
use crate::file::{Node, Result};

/// Applies the keys one at a time, so that an error is located at the value that caused it.
pub(super) fn read_policy(node: Node) -> Result<Policy> {
    let table = node.to_table()?;
    table.check_keys("the policy", &POLICY_KEYS)?;
    let mut policy = Policy::default();
    for key in POLICY_KEYS.iter() {
        let Some(node) = table.get(&[key])? else { continue };
        let patch = Value::from_iter([(key, node.to_json()?)]);
        policy =
            policy.with_changes(&patch.into()).map_err(|refusal| node.locate_refusal(refusal))?;
    }
    Ok(policy)
}
