//! Jobs: durable work that is not a model's turn. The core treats revisions as opaque strings.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AgentId, JobId, Json, RunId, TaskId, Text, TurnId};

/// The work of a job, as the log records it.
///
/// A job that has not ended is executed again after a restart, so each kind must be idempotent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum JobSpec {
    /// Saves the files of an ended turn, once its processes have exited. The result is `Saved`,
    /// `NoCheckout` or `CheckoutLost`.
    SaveWork {
        /// The turn whose checkout is saved.
        turn: TurnId,
        /// The agent that ran the turn.
        agent: AgentId,
        /// The task that the turn started with, if any.
        task: Option<TaskId>,
    },
    /// Stacks the submissions of `tasks` on the current target, one commit each, and runs the check
    /// on the last commit. The result is `Checked`.
    CheckWork {
        /// The submitted tasks, in merge order.
        tasks: Vec<TaskId>,
        /// Whether a pass is followed by a merge. Otherwise the check precedes a review or an
        /// approval, or the run has no workspace.
        for_merge: bool,
    },
    /// Runs the check on a revision with no submission. The result is `Checked` or `SourceConflict`.
    CheckBase {
        /// The revision to check, or null for the current target.
        revision: Option<Text>,
        /// Whether to merge the new commits of the source branch into the candidate first.
        include_source: bool,
        /// Whether an earlier pass of the same tree may be reported without running the check.
        use_cache: bool,
        /// The task whose submission failed on `revision`, if the check decides its verdict.
        task: Option<TaskId>,
    },
    /// Moves the target from `base` to `candidate` by compare-and-swap, unless it already contains
    /// `candidate`. The result is `Merged`, `TargetMoved` or `MergeBlocked`.
    Merge {
        /// The revision of the target that `candidate` was built on.
        base: Text,
        /// A revision that passed the check. It equals `base` if no task changed anything.
        candidate: Text,
        /// The tasks that `candidate` contains. Empty for commits of the source branch.
        commits: Vec<TaskCommit>,
    },
}

/// The commit that merges one task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TaskCommit {
    /// The merged task.
    pub task: TaskId,
    /// Its commit, or null if it changed nothing.
    pub commit: Option<Text>,
}

/// The input of a job executor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Job {
    /// The run's name.
    pub run: RunId,
    /// The job's id, which stays the same when it is executed again.
    pub id: JobId,
    /// The work to do.
    pub spec: JobSpec,
    /// The submissions of a `CheckWork` job, in the order of its `tasks`.
    pub submissions: Vec<SubmittedWork>,
    /// The latest revision of the target that the log records. A deleted target can be recreated
    /// from a branch that contains it.
    pub target: Option<Text>,
    /// Whether `target` contains a commit of a completed task.
    pub has_merged_work: bool,
}

/// A task's latest submission, as a check receives it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SubmittedWork {
    /// The task's id.
    pub task: TaskId,
    /// The task's subject.
    pub subject: Text,
    /// The task's full instructions.
    pub description: Text,
    /// The task's caller-defined data.
    pub metadata: Json,
    /// The member that submitted the work.
    pub member: AgentId,
    /// The turn that submitted the work.
    pub turn: TurnId,
    /// The result that the member reported.
    pub output: Text,
    /// The saved files, or `None` if the turn had no checkout.
    pub revision: Option<Text>,
}

/// The result of a job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobResult {
    /// The turn's files are saved.
    Saved(SavedWork),
    /// The agent does not work in a checkout, so it submits only its output.
    NoCheckout,
    /// The agent works in a checkout, and this host has neither that turn's files nor a revision
    /// of them.
    CheckoutLost,
    /// The candidate was built, and the check passed or failed.
    Checked(CheckReport),
    /// The new commits of the source branch conflict with the target in these files.
    SourceConflict(Vec<Text>),
    /// The target contains the candidate.
    Merged,
    /// The target does not contain the candidate, and is no longer at its base.
    TargetMoved,
    /// The target does not contain the candidate, and cannot move until the user resolves this cause.
    MergeBlocked(Text),
    /// The job could not run, for this cause, and its effect is unknown. The user's `retry` starts it
    /// again.
    Error(Text),
}

/// The files that a turn left in its checkout.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SavedWork {
    /// The revision that holds the files.
    pub revision: Text,
    /// The paths that differ from the target that the work is based on. The run keeps the first
    /// ones of a long list.
    pub changed_files: Vec<Text>,
    /// The number of paths that differ.
    pub changed_file_count: u32,
    /// The paths that still contain the markers of a conflict with the target.
    pub conflicted_files: Vec<Text>,
    /// One phrase for each change that needs the user's approval, such as `changes the protected
    /// path .github/ci.yml`.
    pub approval_reasons: Vec<Text>,
}

/// The candidate that a check job built, and the check's result.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CheckReport {
    /// The name of the target branch. Empty without a workspace.
    pub branch: Text,
    /// The revision that the candidate was built on. Empty without a workspace.
    pub base: Text,
    /// The revision that was checked. It equals `base` if nothing was stacked on it.
    pub candidate: Text,
    /// The result of stacking each submission of the job, in order.
    pub entries: Vec<StackOutcome>,
    /// The check's result, or `None` if every submission conflicts. In a run without a check, it is
    /// a pass with no output.
    pub check: Option<CheckOutcome>,
}

/// The result of stacking one submission.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StackOutcome {
    /// The submission became this commit.
    Commit(Text),
    /// The submission changes no file.
    Unchanged,
    /// The submission conflicts with the commits below it in these files, and was left out.
    Conflict(Vec<Text>),
}

/// The result of a check that ran.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckOutcome {
    /// Whether the check passed.
    pub status: CheckStatus,
    /// The check's output. The run keeps the end of a long one.
    pub output: Text,
}

crate::named_enum! {
    /// Whether a check passed.
    pub enum CheckStatus {
        /// The check passed.
        Passed = "passed",
        /// The check or its setup failed or timed out. It is run again before the author is blamed.
        Failed = "failed",
        /// The check rejected the submission, and another run would give the same verdict.
        Rejected = "rejected",
    }
}

crate::named_enum! {
    /// The way in which a job ended.
    pub enum JobEnding {
        /// The job has a result, which the following events record.
        Finished = "finished",
        /// The job is no longer needed. Its result is rejected.
        Cancelled = "cancelled",
        /// A merge did not happen, and cannot until the user acts.
        Blocked = "blocked",
        /// The job could not run.
        Failed = "failed",
    }
}
