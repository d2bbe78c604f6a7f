//! The in-memory index of a store's current and deleted runs.

use std::collections::BTreeMap;

use orgrun_core::RunId;

use super::frame::{self, Change, DeletedRange, FrameHeader, RunHead, RunNumber};
use super::high_water_mark::HighWaterMark;

/// In an intact store, every number from 1 to `max_run_number` belongs to a run or a deleted range.
#[derive(Default)]
pub struct Catalog {
    pub runs: BTreeMap<RunId, RunHead>,
    /// By first run number. Adjacent ranges are merged, so there are at most `runs.len() + 1`.
    deleted_ranges: BTreeMap<RunNumber, DeletedRange>,
    pub max_run_number: RunNumber,
    pub counts: HighWaterMark,
}

impl Catalog {
    /// Adds a run, or replaces its head.
    pub fn insert_run(&mut self, head: RunHead) {
        self.max_run_number = self.max_run_number.max(head.run_number);
        self.counts.record_count += head.seq;
        if let Some(previous) = self.runs.insert(head.name.clone(), head) {
            self.counts.record_count -= previous.seq;
        }
    }

    /// Adds `range`, replacing the ranges that it covers.
    pub fn insert_deleted_range(&mut self, range: DeletedRange) {
        for (_, covered) in self.deleted_ranges.extract_if(range.first..=range.last, |_, _| true) {
            self.counts.record_count -= covered.record_count;
            self.counts.deleted_run_count -= covered.count_runs();
        }
        self.max_run_number = self.max_run_number.max(range.last);
        self.counts.record_count += range.record_count;
        self.counts.deleted_run_count += range.count_runs();
        self.deleted_ranges.insert(range.first, range);
    }

    pub fn is_deleted(&self, run_number: RunNumber) -> bool {
        let preceding = self.deleted_ranges.range(..=run_number).next_back();
        preceding.is_some_and(|(_, range)| run_number <= range.last)
    }

    /// Counts the run numbers that have neither a head nor a deleted range.
    pub fn count_missing_runs(&self) -> u64 {
        self.max_run_number.saturating_sub(self.runs.len() as u64 + self.counts.deleted_run_count)
    }

    /// Returns the merged range that deleting the run of `head` produces, and the changes that
    /// store it.
    pub fn plan_deletion(&self, head: &RunHead) -> (DeletedRange, Vec<Change>) {
        let run_number = head.run_number;
        let mut range =
            DeletedRange { first: run_number, last: run_number, record_count: head.seq };
        let mut changes = Vec::new();
        if let Some((_, previous)) = self.deleted_ranges.range(..run_number).next_back()
            && previous.last + 1 == run_number
        {
            range.first = previous.first;
            range.record_count += previous.record_count;
        }
        if let Some(next) = self.deleted_ranges.get(&(run_number + 1)) {
            range.last = next.last;
            range.record_count += next.record_count;
            changes.push((frame::encode_deleted_range_key(next.first), None));
        }
        changes.push(FrameHeader::DeletedRange(range).to_change(&[]));
        (range, changes)
    }

    /// Replaces `run` with the `range` that `plan_deletion` returned for it.
    pub fn remove_run(&mut self, run: &RunId, range: DeletedRange) {
        self.counts.record_count -= self.runs.remove(run).map_or(0, |head| head.seq);
        self.insert_deleted_range(range);
    }
}
