//! The `waves` block with which a Kiro task list says what runs in parallel.

use std::collections::HashMap;

use orgrun_core::TaskId;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::graph::Graph;
use crate::import::report::{Report, Warning};

#[derive(Deserialize)]
struct WavesBlock<'a> {
    #[serde(borrow)]
    waves: Vec<Wave<'a>>,
}

#[derive(Deserialize)]
struct Wave<'a> {
    /// The ids are kept as text, because `1.10` is not `1.1`.
    #[serde(borrow)]
    tasks: Vec<&'a RawValue>,
}

/// The execution order that a `waves` block defines.
pub(super) struct Schedule {
    pub order: Vec<usize>,
    /// The wave of each item that runs in parallel with the rest of its wave.
    pub waves: Vec<Option<usize>>,
}

/// Orders the items by the JSON text `block`. Returns `None`, with a warning, if it is invalid.
///
/// A block usually omits checkpoints and parents. Such an item runs alone, after the last wave of
/// any item that precedes it in the file or is nested in it.
pub(super) fn build_schedule(
    block: &str,
    indexes: &HashMap<TaskId, usize>,
    children: &Graph,
    report: &mut Report,
) -> Option<Schedule> {
    let block: WavesBlock = serde_json::from_str(block)
        .inspect_err(|_| {
            let message = "Ignored the `waves` block, because it is not JSON of the form \
                           {\"waves\": [{\"tasks\": [...]}]}. The tasks run in sequence.";
            report.messages.push(message.into());
        })
        .ok()?;
    let item_count = children.0.len();
    let mut waves = vec![None; item_count];
    for (wave, Wave { tasks }) in block.waves.iter().enumerate() {
        for id in tasks.iter().map(|id| id.get().trim_matches('"').trim_end_matches(['.', '*'])) {
            match indexes.get(id) {
                Some(&index) => waves[index] = Some(wave),
                None => report.add_warning(Warning::DanglingEdge, format_args!("waves -> {id}")),
            }
        }
    }
    // The unlisted children of a listed parent run in sequence at the end of the parent's wave.
    let mut inherited_waves = waves.clone();
    for (parent, child) in children.edges() {
        inherited_waves[child] = inherited_waves[child].or(inherited_waves[parent]);
    }
    let mut order = children.traverse(0..item_count, &mut vec![false; item_count]);
    let (mut sort_keys, mut last_wave) = (vec![(None, false); item_count], None);
    for &index in &order {
        last_wave = last_wave.max(inherited_waves[index]);
        if !children.0[index].is_empty() {
            waves[index] = None;
        }
        sort_keys[index] = (waves[index].or(last_wave), waves[index].is_none());
    }
    order.sort_by_key(|index| sort_keys[*index]);
    Some(Schedule { order, waves })
}
