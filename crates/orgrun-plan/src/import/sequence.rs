//! Derives dependencies from the order of the records, for formats that run them in sequence.

use super::record::{Record, Target, check_implied_count};
use crate::file::Result;
use crate::graph::Graph;

/// Makes each unfinished record depend on the unfinished records of the stage before its own.
///
/// The records run in `order`, except that a record's `prerequisites` are moved ahead of it, so
/// that the sequence never contradicts a declared dependency. Consecutive records that have the
/// same group form one stage, and any other record is a stage by itself.
pub(super) fn add_sequence_dependencies(
    records: &mut [Record],
    order: impl IntoIterator<Item = usize>,
    prerequisites: &Graph,
    get_group: impl Fn(usize) -> Option<usize>,
) -> Result<()> {
    let (mut previous_stage, mut stage) = (Vec::new(), Vec::new());
    let (mut stage_group, mut implied_count) = (None, 0);
    for index in prerequisites.traverse(order, &mut vec![false; records.len()]) {
        let group = get_group(index);
        if (group.is_none() || group != stage_group) && !stage.is_empty() {
            previous_stage = std::mem::take(&mut stage);
        }
        stage_group = group;
        let record = &mut records[index];
        if record.is_unfinished() {
            implied_count += previous_stage.len();
            check_implied_count(implied_count, record.location)?;
            record.blockers.reserve_exact(previous_stage.len());
            record.blockers.splice(..0, previous_stage.iter().copied().map(Target::Index));
            stage.push(index);
        }
    }
    Ok(())
}
