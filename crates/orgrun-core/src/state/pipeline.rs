//! The state of verification: running jobs, the tasks at each gate, and the target branch.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AgentSet, Node, State, SubmissionStep, TaskIndex};
use crate::{
    JobId, JobSpec, ProblemId, ProblemKind, RecheckCause, Seq, Text, Time, TurnId, Verification,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Pipeline {
    pub last_job: JobId,
    #[serde(with = "crate::state::as_json")]
    pub jobs: BTreeMap<JobId, RunningJob>,
    /// The running jobs whose result is no longer needed.
    pub obsolete_jobs: BTreeSet<JobId>,
    /// The running job of the merge queue, which has one at a time.
    pub queue_job: Option<JobId>,
    /// The submitted tasks that have passed a gate, and are not yet at the next one.
    pub unstaged: BTreeSet<TaskIndex>,
    /// The tasks that need a check of their own and have no running job, in order of arrival.
    pub unchecked: BTreeSet<(Seq, TaskIndex)>,
    pub merge_queue: BTreeSet<(Seq, TaskIndex)>,
    /// The queued tasks that failed the check together, which the next batches bisect.
    pub suspects: Vec<TaskIndex>,
    /// The logged merge whose outcome is not known yet. Its tasks cannot change.
    #[serde(with = "crate::state::as_json")]
    pub merge: Option<JobSpec>,
    pub base: BaseState,
    pub target: Option<Target>,
    pub has_merged_work: bool,
    /// The cause that keeps checks and merges from starting until the user retries.
    pub job_error: Option<Text>,
    /// The open `base_failing` or `job_failed` problem.
    pub problem: Option<ProblemId>,
}

/// A job that has started and not ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RunningJob {
    /// The job's id.
    pub id: JobId,
    /// The time at which the job started.
    pub started_at: Time,
    /// The job's work.
    pub spec: JobSpec,
}

/// The branch that completed tasks are merged into.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Target {
    /// The name of the branch. In a fork, it is the original's until the first check.
    pub branch: Text,
    /// The latest revision of the branch that the run has observed.
    pub revision: Text,
}

/// The result of the check on the target itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum BaseState {
    Unchecked(RecheckCause),
    Passing,
    Failing { output: Text },
}

impl Default for BaseState {
    fn default() -> Self {
        Self::Unchecked(RecheckCause::Refresh)
    }
}

/// An ended turn whose files have not been saved yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct UnsavedTurn {
    pub turn: TurnId,
    pub task: Option<TaskIndex>,
}

/// The turns that the state of the target allows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TurnGate {
    Open,
    /// The target fails the check, and another task is already being worked on.
    NoTaskTurns,
    Closed,
}

impl State {
    /// Returns the run's gates, if it has any.
    pub fn verification(&self) -> Option<&Verification> {
        self.team.verification.as_ref()
    }

    pub(crate) fn has_workspace(&self) -> bool {
        self.verification().is_some_and(|gates| gates.workspace)
    }

    pub(crate) fn has_check(&self) -> bool {
        self.verification().is_some_and(|gates| gates.check.is_some())
    }

    pub(crate) fn has_review(&self) -> bool {
        self.verification().is_some_and(|gates| !gates.reviewers.is_empty())
    }

    pub(crate) fn get_max_rounds(&self) -> u32 {
        self.verification()
            .map_or_else(|| Verification::default().max_rounds, |gates| gates.max_rounds)
    }

    /// Whether the target fails the check, and the run may not work on such a target.
    pub(crate) fn is_base_rejected(&self) -> bool {
        matches!(self.pipeline.base, BaseState::Failing { .. })
            && self
                .verification()
                .is_some_and(|gates| gates.workspace && gates.require_passing_base)
    }

    /// Whether a failure of the check can be attributed: the target is checked, and is either
    /// passing or allowed to fail.
    pub(crate) fn is_base_usable(&self) -> bool {
        let is_merging_source = matches!(&self.pipeline.merge, Some(JobSpec::Merge { commits, .. }) if commits.is_empty());
        !self.has_workspace()
            || !matches!(self.pipeline.base, BaseState::Unchecked(_))
                && !is_merging_source
                && !self.is_base_rejected()
    }

    pub(crate) fn get_turn_gate(&self) -> TurnGate {
        let counts = self.counts();
        match self.pipeline.base {
            _ if !self.has_workspace() => TurnGate::Open,
            _ if !self.is_base_usable() => TurnGate::Closed,
            BaseState::Failing { .. } if counts.in_progress + counts.submitted > 0 => {
                TurnGate::NoTaskTurns
            }
            BaseState::Failing { .. } | BaseState::Unchecked(_) | BaseState::Passing => {
                TurnGate::Open
            }
        }
    }

    /// Whether any task or mail waits for a turn or a job.
    pub(crate) fn has_unfinished_work(&self) -> bool {
        self.counts().open() > 0 || !self.registry.with_waking_mail.is_empty()
    }

    /// Returns the kind of problem that keeps the run's jobs or turns from starting, if any.
    pub(crate) fn diagnose_pipeline(&self) -> Option<ProblemKind> {
        let is_needed = self.has_unfinished_work() || !self.registry.saving.is_empty();
        match self.pipeline.job_error {
            Some(_) => is_needed.then_some(ProblemKind::JobFailed),
            None => (self.is_base_rejected() && is_needed).then_some(ProblemKind::BaseFailing),
        }
    }

    /// Returns the reviewers that did not contribute to the task's files.
    pub(crate) fn get_eligible_reviewers(&self, node: &Node) -> AgentSet {
        self.registry.exclude_authors(node.state.get_retry().map_or(&[], |retry| &retry.authors))
    }

    /// Whether the task is part of a logged merge whose outcome is not known yet.
    pub(crate) fn is_merging(&self, node: &Node) -> bool {
        node.state.as_submitted().is_some_and(|submitted| submitted.step == SubmissionStep::Queued)
            && matches!(&self.pipeline.merge, Some(JobSpec::Merge { commits, .. })
                if commits.iter().any(|commit| commit.task == node.task.id))
    }
}
