//! The source of the diffs and check outputs that the log does not contain.

use std::fmt::Debug;

use orgrun::{JobId, RunId, Task, Text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Reads a run's files from its repository and its data directory. The server calls it on a thread
/// that may block. An error's text names its cause.
pub trait WorkReader: Debug + Send + Sync {
    /// Returns the latest work of `task`, or `None` if this host has none.
    fn read_diff(
        &self,
        run: &RunId,
        task: &Task,
        format: DiffFormat,
    ) -> Result<Option<TaskDiff>, String>;

    /// Returns the output of the check that `job` ran, or `None` if this host has none.
    fn read_check_output(&self, run: &RunId, job: JobId) -> Result<Option<CheckOutput>, String>;
}

/// The form of a diff.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DiffFormat {
    /// A unified diff.
    #[default]
    Patch,
    /// The number of changed lines in each file.
    Stat,
}

/// Where a task's work is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WorkState {
    /// It is a commit of the target branch.
    Merged,
    /// It is saved under a ref of the run.
    Saved,
    /// It is only in a checkout, because its turn is running or its host was killed.
    InCheckout,
}

/// The changes of one task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TaskDiff {
    /// Where the work is.
    pub state: WorkState,
    /// A commit that has the work, and whose parent does not.
    pub revision: Text,
    /// The start of the diff, with invalid UTF-8 replaced. It is empty if nothing changed.
    pub text: String,
    /// The number of bytes that follow `text`.
    pub omitted_bytes: u64,
}

/// The output of a check, which is not redacted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CheckOutput {
    /// The end of the output, with invalid UTF-8 replaced.
    pub text: String,
    /// The number of bytes that precede `text`.
    pub omitted_bytes: u64,
    /// The file on the host that has the output.
    pub path: String,
}
