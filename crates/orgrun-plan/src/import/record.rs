//! The format-independent representation of an imported file.

use std::collections::HashMap;

use orgrun_core::{Code, Json, Priority, TaskId};

use super::content::Content;
use super::report::{Report, Warning};
use super::status::StatusField;
use crate::draft::check_task_count;
use crate::file::text::find_keyword;
use crate::file::{OptionalText, Result, Table};
use crate::location::Location;

/// The number of implied dependencies can be quadratic in the file size, so it has a limit.
const MAX_IMPLIED_DEPENDENCIES: usize = 2_000_000;
/// Finished records take memory too, and the limit on tasks does not count them.
const MAX_RECORDS: usize = 1_000_000;
const PRIORITY_NAMES: &[(&str, i64)] =
    &[("critical", 0), ("high", 1), ("medium", 2), ("low", 3), ("backlog", 4)];

/// A file's records in file order, and the warnings about them.
#[derive(Default)]
pub(crate) struct Import<'a> {
    pub(super) records: Vec<Record<'a>>,
    pub(super) report: Report,
    pub(super) pending_count: usize,
    /// Whether a dependency on a missing record excludes a task. Otherwise it is ignored.
    pub(super) requires_blockers: bool,
    /// The metadata of every imported task.
    pub(super) metadata: Json,
    /// The keys whose text is appended to a task's description, each with its heading.
    pub(super) sections: &'static [(&'static str, &'static str)],
    pub(super) status_field: StatusField,
    /// The Task Master tag that was read.
    pub tag: Option<String>,
    /// Whether the file ends in the middle of a line, in a syntax that stays valid when truncated.
    pub(super) may_be_truncated: bool,
}

pub(super) struct Record<'a> {
    pub id: TaskId,
    pub location: Location<'a>,
    /// The record's text, or `None` to read it from the JSON object at `location`.
    pub content: Option<Content>,
    pub state: RecordState,
    pub priority: Priority,
    pub blockers: Vec<Target>,
    pub parents: Vec<Target>,
    /// Set if the record has a blocker that no run can satisfy. It excludes the record's
    /// descendants too.
    pub unsatisfiable_blocker: Option<Warning>,
    /// Whether the tracker marks the record as blocked. If no blocker in the file explains that,
    /// the record is excluded.
    pub is_marked_blocked: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RecordState {
    /// Becomes a task, unless one of its dependencies is excluded.
    Pending,
    /// Does not become a task, and satisfies dependencies on it.
    Resolved(Warning),
    /// Does not become a task, and excludes its dependents.
    Excluded(Warning),
    /// Is treated as if it were not in the file.
    Deleted,
    /// Represents a task of the team file, so that imported tasks can depend on it.
    TeamTask,
}

/// The record that an edge points to.
pub(super) enum Target {
    /// The first record with this id.
    Id(TaskId),
    /// The record at this index.
    Index(usize),
}

impl<'a> Import<'a> {
    /// Adds `record` with the priority in its `table`, and returns its index.
    pub(super) fn add_record(&mut self, mut record: Record<'a>, table: &Table) -> Result<usize> {
        if record.state == RecordState::Pending {
            let OptionalText(priority) = table.deserialize_field("priority")?;
            self.set_priority(&mut record, priority.as_deref());
        }
        self.push_record(record)
    }

    /// Sets the priority of a pending `record` from `text`, or warns if that is unknown.
    pub(super) fn set_priority(&mut self, record: &mut Record, text: Option<&str>) {
        let Some(text) = text.filter(|_| record.state == RecordState::Pending) else { return };
        match parse_priority(text) {
            Some(priority) => record.priority = priority,
            None => self
                .report
                .add_warning(Warning::UnknownPriority, format_args!("{} ({text})", record.id)),
        }
    }

    /// Adds `record` as it is, and returns its index.
    pub(super) fn push_record(&mut self, record: Record<'a>) -> Result<usize> {
        if record.state == RecordState::Pending {
            self.pending_count += 1;
            check_task_count(self.pending_count, record.location)?;
        }
        check_record_count(self.records.len() + 1, record.location)?;
        self.records.push(record);
        Ok(self.records.len() - 1)
    }

    /// Maps each id to the index of the first record that has it.
    pub(super) fn index_by_id(&self) -> HashMap<TaskId, usize> {
        let mut indexes = HashMap::with_capacity(self.records.len());
        for (index, record) in self.records.iter().enumerate() {
            indexes.entry(record.id.clone()).or_insert(index);
        }
        indexes
    }
}

impl<'a> Record<'a> {
    pub fn new(id: TaskId, location: impl Into<Location<'a>>, state: RecordState) -> Self {
        Self {
            id,
            location: location.into(),
            content: None,
            state,
            priority: Priority::default(),
            blockers: Vec::new(),
            parents: Vec::new(),
            unsatisfiable_blocker: None,
            is_marked_blocked: false,
        }
    }

    /// Whether the record blocks its dependents, and so is a node of the dependency graph.
    pub fn is_unfinished(&self) -> bool {
        matches!(
            self.state,
            RecordState::Pending | RecordState::Excluded(_) | RecordState::TeamTask
        )
    }
}

/// Parses a priority such as `1`, `P1` or `high`.
pub(super) fn parse_priority(text: &str) -> Option<Priority> {
    let number = text.trim().trim_start_matches(['p', 'P']).parse().ok();
    Priority::try_from(number.or_else(|| find_keyword(text, PRIORITY_NAMES))?).ok()
}

fn check_record_count(record_count: usize, location: Location) -> Result<()> {
    (record_count <= MAX_RECORDS).ok_or_else(|| {
        location.locate_refusal(Code::LimitExceeded.with_message(format!(
            "The plan is over the limit of {MAX_RECORDS} records. Remove finished ones."
        )))
    })
}

/// Rejects an `implied_count` over the limit, with the error at `location`.
pub(super) fn check_implied_count(implied_count: usize, location: Location) -> Result<()> {
    (implied_count <= MAX_IMPLIED_DEPENDENCIES).ok_or_else(|| {
        location.locate_refusal(Code::LimitExceeded.with_message(format!(
            "Parents, links and ordering imply more than the limit of {MAX_IMPLIED_DEPENDENCIES} \
             dependencies. Give parents fewer blockers or descendants, or make parallel groups \
             smaller."
        )))
    })
}
