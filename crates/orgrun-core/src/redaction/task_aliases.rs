//! Replaces a task id that contains a secret with an alias.
//!
//! The alias depends only on the id and the store's key, so every later call with the same id finds
//! the same task. An id that the run already has, such as one from the user's plan, is kept.

use std::collections::BTreeMap;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::Redactor;
use super::requests::map_task_ids;
use crate::{Query, Request, State, TaskId};

const ALIAS_DIGEST_BYTES: usize = 8;

/// The alias of each task id in one request that contains a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TaskAliases(BTreeMap<TaskId, TaskId>);

impl TaskAliases {
    pub fn new(secret_ids: Vec<TaskId>, key: &[u8; 32]) -> Self {
        Self(secret_ids.into_iter().map(|id| (id.clone(), compute_alias(&id, key))).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Replaces each secret id in `request` with its alias, unless `state` has a task with that id.
    pub fn apply(&self, request: &mut Request, state: &State) {
        if !self.is_empty() {
            let is_new = |id: &TaskId| state.graph.find(id).is_none();
            map_task_ids(request, &|id| self.0.get(id).filter(|_| is_new(id)).cloned());
        }
    }
}

impl Redactor {
    /// Returns `query` with the alias in place of a task id that contains a secret, unless `state`
    /// has a task with that id. `key` is the `digest_key` of [`Call::new`](crate::Call::new).
    pub fn resolve_task_alias(&self, mut query: Query, state: &State, key: &[u8; 32]) -> Query {
        let id = match &mut query {
            Query::TaskGet { id, .. } => Some(id),
            Query::TaskList(filter) => filter.after.as_mut(),
            Query::TeamStatus {} => None,
        };
        if let Some(id) = id
            && self.is_match(id.as_str())
            && state.graph.find(id).is_none()
        {
            *id = compute_alias(id, key);
        }
        query
    }
}

/// The digest is keyed, because a plain one would confirm a guess at the secret.
fn compute_alias(id: &TaskId, key: &[u8; 32]) -> TaskId {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    let digest = mac.chain_update("task id\n").chain_update(id.as_str()).finalize().into_bytes();
    format!("masked-{}", hex::encode(&digest[..ALIAS_DIGEST_BYTES])).into()
}
