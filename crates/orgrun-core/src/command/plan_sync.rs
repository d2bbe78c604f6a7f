//! The request that brings a run in line with its plan.

use std::collections::HashSet;

use serde::Serialize;

use crate::{Code, Refusal, TaskId, TaskSpec, Text, Time, TurnId, limits};

/// The current content of a plan, which the run compares with what it imported before.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct PlanSync {
    /// Identifies the plan's file. Only the plan that closed a task can reopen it.
    pub plan: Text,
    /// The open tasks, each with an id.
    pub tasks: Vec<TaskSpec>,
    /// The tasks that need no work and block nothing.
    pub finished: Vec<TaskId>,
    /// The tasks that must not start, such as cancelled ones and their dependents.
    pub withdrawn: Vec<TaskId>,
    /// Whether the file ends in the middle of a line, and so may be half written.
    pub may_be_truncated: bool,
    /// The time at which the file was read. A task that was closed later is not reopened, because
    /// this version of the file predates that.
    pub read_at: Option<Time>,
    /// Which differences to apply.
    pub scope: SyncScope,
    /// Whether to report the changes without making them.
    pub dry_run: bool,
}

/// The differences that a [`PlanSync`] applies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SyncScope {
    /// New, edited, closed and reopened tasks. This is for a sync that the user asked for.
    #[default]
    All,
    /// Only closed tasks. This is for a host that has noticed a change to the file.
    Closed {
        /// A turn whose agent has not been started, so that its task counts as pending.
        unstarted_turn: Option<TurnId>,
    },
}

impl PlanSync {
    pub(super) fn check(&self) -> Result<(), Refusal> {
        limits::check_text("plan name", &self.plan)?;
        TaskSpec::check_all(&self.tasks)?;
        let is_invalid = |task: &&TaskSpec| task.id.is_none() || task.replaces.is_some();
        if let Some(task) = self.tasks.iter().find(is_invalid) {
            return Err(Code::InvalidArguments.with_message(format!(
                "The plan's task {} must have an `id` and no `replaces`. Correct it.",
                limits::quote(&task.subject)
            )));
        }
        let open_ids = self.tasks.iter().filter_map(|task| task.id.as_ref());
        let mut ids = HashSet::new();
        for id in open_ids.chain(&self.finished).chain(&self.withdrawn) {
            id.check()?;
            if !ids.insert(id) {
                let message = format!("The plan lists task {id} twice. Rename or remove one.");
                return Err(Code::InvalidArguments.with_message(message));
            }
        }
        Ok(())
    }
}
