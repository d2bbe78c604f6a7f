//! The result of synchronizing a run with its plan.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::TaskReplacement;
use crate::{TaskId, Text};

/// What a sync changed, or would change in a dry run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SyncResult {
    /// The tasks that were created.
    pub added: Vec<TaskId>,
    /// The pending tasks that were edited.
    pub updated: Vec<ChangedFields>,
    /// The fields that were changed in the run and not in the plan, and so were kept.
    pub kept: Vec<ChangedFields>,
    /// The tasks that will not run because the plan marks them as finished. Their dependents no
    /// longer wait for them.
    pub finished: Vec<TaskId>,
    /// The tasks that will not run because the plan has cancelled, deferred or blocked them.
    pub withdrawn: Vec<TaskId>,
    /// The tasks that the plan reopened or gave another approval, each with its successor.
    pub reopened: Vec<TaskReplacement>,
    /// The tasks that the plan edited or closed, and that were left unchanged because they are in
    /// progress or submitted.
    pub running: Vec<TaskId>,
    /// The imported open tasks that are no longer in the plan. They remain in the run.
    pub unplanned: Vec<TaskId>,
    /// A description of each other difference that was not applied.
    pub ignored: Vec<String>,
}

/// Some fields of one task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ChangedFields {
    /// The task's id in the run.
    pub task: TaskId,
    /// The names of the fields.
    pub fields: Vec<Text>,
}

/// The result of `acknowledge_completions`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AcknowledgeCompletionsResult {
    /// The number of completed tasks that had not been acknowledged before.
    pub acknowledged: usize,
}
