//! Coverage counts of simulations.

use std::collections::BTreeMap;
use std::fmt;

use orgrun::{
    Code, Ending, Event, JobEnding, LogEntry, MailKind, PauseCause, ProblemKind, RecheckCause,
    TurnReason, Verdict,
};
use serde::{Serialize, Serializer};

use crate::Fault;

#[derive(Clone, Copy)]
enum Group {
    Event,
    Refusal,
    Problem,
    Mail,
    Ending,
    Pause,
    Reason,
    Verdict,
    JobEnding,
    Recheck,
    Fault,
    Probe,
}

/// A rare condition that no event or refusal code identifies.
#[derive(Clone, Copy)]
pub(crate) enum Probe {
    Format2Entry,
    /// A call with a format 1 receipt was replayed after an upgrade.
    ReplayAfterUpgrade,
    MaxTasksRefusal,
    RedactedEntry,
    /// A call that quotes the secret was replayed by a later incarnation of the host.
    RedactedReplayAfterRestart,
    /// A candidate had two changes that fail the check only together.
    IncompatibleChanges,
    /// A merge was executed again, and found its candidate on the target.
    RepeatedMerge,
    MergeOnMovedTarget,
    ForkDuringMerge,
    RestoreDuringMerge,
    /// A turn started from the saved files of another member.
    WorkContinuedByPeer,
}

/// The row names of the `probe` group, indexed by `Probe`.
const PROBE_NAMES: [&str; 11] = [
    "format_2_entry",
    "replay_after_upgrade",
    "max_tasks_refusal",
    "redacted_entry",
    "redacted_replay_after_restart",
    "incompatible_changes",
    "repeated_merge",
    "merge_on_moved_target",
    "fork_during_merge",
    "restore_during_merge",
    "work_continued_by_peer",
];

/// Occurrence counts for each kind of event, refusal, problem, mail, turn ending, pause, turn
/// reason, verdict, job ending, recheck of the target, fault and probe.
///
/// It displays as a table, and is `{group: {name: count}}` in JSON.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Coverage([(&'static str, Vec<(&'static str, u64)>); 12]);

impl Default for Coverage {
    fn default() -> Self {
        fn create_rows<T: Copy>(
            all: &[T],
            name: fn(T) -> &'static str,
        ) -> Vec<(&'static str, u64)> {
            all.iter().map(|kind| (name(*kind), 0)).collect()
        }
        Self([
            ("event", create_rows(Event::KINDS, |kind| kind)),
            ("refusal", create_rows(Code::ALL, Code::as_str)),
            ("problem", create_rows(ProblemKind::ALL, ProblemKind::as_str)),
            ("mail", create_rows(MailKind::ALL, MailKind::as_str)),
            ("ending", create_rows(Ending::ALL, Ending::as_str)),
            ("pause", create_rows(PauseCause::ALL, PauseCause::as_str)),
            ("reason", create_rows(TurnReason::ALL, TurnReason::as_str)),
            ("verdict", create_rows(Verdict::ALL, Verdict::as_str)),
            ("job_ending", create_rows(JobEnding::ALL, JobEnding::as_str)),
            ("recheck", create_rows(RecheckCause::ALL, RecheckCause::as_str)),
            ("fault", create_rows(Fault::ALL, Fault::as_str)),
            ("probe", create_rows(&PROBE_NAMES, |name| name)),
        ])
    }
}

impl Coverage {
    /// Returns the group, name and count of every row, including those with a count of zero.
    pub fn list_rows(&self) -> impl Iterator<Item = (&'static str, &'static str, u64)> {
        self.0
            .iter()
            .flat_map(|(group, rows)| rows.iter().map(|(name, count)| (*group, *name, *count)))
    }

    /// Returns the count of row `name` in `group`, or `None` if there is no such row.
    pub fn get_count(&self, group: &str, name: &str) -> Option<u64> {
        self.list_rows().find(|row| (row.0, row.1) == (group, name)).map(|(.., count)| count)
    }

    /// Adds the counts of `other`.
    pub fn merge(&mut self, other: &Self) {
        let rows = self.0.iter_mut().flat_map(|(_, rows)| rows);
        rows.zip(other.list_rows())
            .for_each(|((_, count), (.., other_count))| *count += other_count);
    }

    fn increment_row(&mut self, group: Group, name: &str) {
        let rows = &mut self.0[group as usize].1;
        rows.iter_mut().filter(|row| row.0 == name).take(1).for_each(|row| row.1 += 1);
    }

    pub(crate) fn add_entry(&mut self, entry: &LogEntry) {
        for event in &entry.events {
            self.increment_row(Group::Event, event.kind());
            match event {
                Event::ProblemRaised { kind, .. } => {
                    self.increment_row(Group::Problem, kind.as_str())
                }
                Event::MailSent { mail } => self.increment_row(Group::Mail, mail.kind.as_str()),
                Event::TurnEnded { ending, .. } => {
                    self.increment_row(Group::Ending, ending.as_str())
                }
                Event::RunPaused { cause } => self.increment_row(Group::Pause, cause.as_str()),
                Event::TurnStarted { reason, .. } => {
                    self.increment_row(Group::Reason, reason.as_str())
                }
                Event::TaskApproved { .. } => {
                    self.increment_row(Group::Verdict, Verdict::Approved.as_str())
                }
                Event::TaskRejected { verdict, .. } => {
                    self.increment_row(Group::Verdict, verdict.as_str())
                }
                Event::JobEnded { ending, .. } => {
                    self.increment_row(Group::JobEnding, ending.as_str())
                }
                Event::BaseInvalidated { cause } => {
                    self.increment_row(Group::Recheck, cause.as_str())
                }
                _ => {}
            }
        }
    }

    pub(crate) fn add_refusal(&mut self, code: Code) {
        self.increment_row(Group::Refusal, code.as_str());
    }

    pub(crate) fn add_fault(&mut self, fault: Fault) {
        self.increment_row(Group::Fault, fault.as_str());
    }

    pub(crate) fn add_probe(&mut self, probe: Probe) {
        self.increment_row(Group::Probe, PROBE_NAMES[probe as usize]);
    }
}

impl Serialize for Coverage {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let groups = self.0.iter();
        serializer.collect_map(
            groups.map(|(group, rows)| (group, BTreeMap::from_iter(rows.iter().copied()))),
        )
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (group, rows) in &self.0 {
            let reached = rows.iter().filter(|(_, count)| *count > 0).count();
            writeln!(f, "{group}: {reached} of {} reached", rows.len())?;
            rows.iter().try_for_each(|(name, count)| writeln!(f, "  {name:<30}{count:>12}"))?;
        }
        Ok(())
    }
}
