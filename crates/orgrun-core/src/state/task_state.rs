//! The states of a task. `node.rs` has the transitions between them.

use serde::{Deserialize, Serialize};

use super::{AgentIndex, Calls, QueueSequence, Wait};
use crate::{AgentId, JobId, SavedWork, Seq, TaskStatus, Text, TurnId, TurnReason};

/// A task's status, with the scheduling data that exists only in that status.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum TaskState {
    Pending(PendingState),
    InProgress {
        turn: TurnId,
        retry: RetryState,
    },
    Submitted(Box<SubmittedState>),
    /// Has no data, so that a completed task can be evicted and rebuilt from its own log entries.
    Completed,
    Failed {
        is_claimed: bool,
        /// Whether the failure has been reported to the user.
        is_reported: bool,
    },
    Cancelled {
        is_claimed: bool,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PendingState {
    pub schedule: Schedule,
    /// Whether the next turn is a reminder, because the last one left the task unsettled.
    pub needs_reminder: bool,
    pub retry: RetryState,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SubmittedState {
    /// The turn that submitted the work.
    pub turn: TurnId,
    pub step: SubmissionStep,
    /// The log entry that set `step`, which orders the tasks at one gate.
    pub staged_seq: Seq,
    /// The running check of this submission, or of its base.
    pub job: Option<JobId>,
    /// The number of consecutive checks that this submission has failed alone.
    pub failed_check_count: u32,
    /// The revision on which the last of those checks stacked it.
    pub failed_base: Text,
    pub review_turn: Option<TurnId>,
    /// The reviewers that have ended a review of this submission with no decision.
    pub reminded_reviewers: Vec<AgentId>,
    /// The reviewers whose review of this submission has failed.
    pub failed_reviewers: Vec<AgentId>,
    pub retry: RetryState,
}

impl SubmittedState {
    /// The number of runs of a failing check before its base or its author is blamed.
    pub const CHECK_RUNS_BEFORE_VERDICT: u32 = 2;

    pub(super) fn new(turn: TurnId, retry: RetryState) -> Self {
        Self { turn, retry, ..Self::default() }
    }
}

/// The gate that a submitted task waits at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum SubmissionStep {
    /// Its turn is unfinished, or the watchdog selects its next gate later in this log entry.
    #[default]
    Unstaged,
    /// It is checked alone, before a review or an approval, or because the run has no workspace.
    Checking,
    Review,
    Approval,
    /// It is in the merge queue.
    Queued,
}

/// When a pending task may start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Schedule {
    /// In no queue: it has an unmet dependency, has no owner, or is queued later in this log entry.
    #[default]
    Unqueued,
    /// In its owner's queue.
    Queued(AgentIndex, QueueSequence),
    /// In a backoff after a failure.
    Delayed(Wait),
    /// Exhausted its retries, and starts only after the user's `retry`.
    Held,
}

/// The state that an open task keeps between attempts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RetryState {
    /// Whether the owner claimed the task instead of being assigned it.
    pub is_claimed: bool,
    pub failure_count: u32,
    /// Consecutive attempts that ended in a crash of the host.
    pub crash_count: u32,
    /// Whether it has been reported as remaining with an owner whose turn failed.
    pub is_reported: bool,
    /// The calls that its unfinished attempts committed.
    pub earlier_calls: Calls,
    /// The latest attempt's turn, until it has ended and its files are saved, or it loses the task.
    pub unfinished_turn: Option<TurnId>,
    /// The files from which the next attempt continues.
    pub saved_work: Option<Box<SavedWork>>,
    /// The members that submitted the task or changed its files, who cannot review it.
    pub authors: Vec<AgentId>,
    /// The number of rejected submissions that count toward `max_rounds`.
    pub round_count: u32,
    /// The reason for its turns until the next submission, if they continue earlier work.
    pub resume_reason: Option<TurnReason>,
    pub needs_start_approval: bool,
    pub needs_answer: bool,
}

impl RetryState {
    pub(super) fn add_author(&mut self, member: &AgentId) {
        if !self.authors.contains(member) {
            self.authors.push(member.clone());
        }
    }
}

impl TaskState {
    pub fn get_status(&self) -> TaskStatus {
        match self {
            Self::Pending(_) => TaskStatus::Pending,
            Self::InProgress { .. } => TaskStatus::InProgress,
            Self::Submitted(_) => TaskStatus::Submitted,
            Self::Completed => TaskStatus::Completed,
            Self::Failed { .. } => TaskStatus::Failed,
            Self::Cancelled { .. } => TaskStatus::Cancelled,
        }
    }

    /// Returns `None` unless the task is pending.
    pub fn get_schedule(&self) -> Option<Schedule> {
        if let Self::Pending(pending) = self { Some(pending.schedule) } else { None }
    }

    /// Returns the backoff of a pending task, if it is in one.
    pub fn get_wait(&self) -> Option<Wait> {
        if let Schedule::Delayed(wait) = self.get_schedule()? { Some(wait) } else { None }
    }

    /// Returns the turn that holds the task, if it is in progress.
    pub fn get_holder(&self) -> Option<TurnId> {
        if let Self::InProgress { turn, .. } = self { Some(*turn) } else { None }
    }

    /// Returns `None` unless the task is open.
    pub fn get_retry(&self) -> Option<&RetryState> {
        match self {
            Self::Pending(PendingState { retry, .. }) | Self::InProgress { retry, .. } => {
                Some(retry)
            }
            Self::Submitted(submitted) => Some(&submitted.retry),
            Self::Completed | Self::Failed { .. } | Self::Cancelled { .. } => None,
        }
    }

    /// Returns `None` unless the task is open.
    pub fn get_retry_mut(&mut self) -> Option<&mut RetryState> {
        match self {
            Self::Pending(PendingState { retry, .. }) | Self::InProgress { retry, .. } => {
                Some(retry)
            }
            Self::Submitted(submitted) => Some(&mut submitted.retry),
            Self::Completed | Self::Failed { .. } | Self::Cancelled { .. } => None,
        }
    }

    pub fn as_submitted(&self) -> Option<&SubmittedState> {
        if let Self::Submitted(submitted) = self { Some(submitted) } else { None }
    }

    pub fn as_submitted_mut(&mut self) -> Option<&mut SubmittedState> {
        if let Self::Submitted(submitted) = self { Some(submitted) } else { None }
    }

    pub fn get_unfinished_turn(&self) -> Option<TurnId> {
        self.get_retry()?.unfinished_turn
    }

    pub fn get_review_turn(&self) -> Option<TurnId> {
        self.as_submitted()?.review_turn
    }

    pub fn get_resume_reason(&self) -> Option<TurnReason> {
        self.get_retry()?.resume_reason
    }

    pub fn needs_start_approval(&self) -> bool {
        self.get_retry().is_some_and(|retry| retry.needs_start_approval)
    }

    pub fn needs_answer(&self) -> bool {
        self.get_retry().is_some_and(|retry| retry.needs_answer)
    }

    /// Whether it cannot start until the user approves it or answers it.
    pub fn waits_for_user(&self) -> bool {
        self.get_retry().is_some_and(|retry| retry.needs_start_approval || retry.needs_answer)
    }

    pub fn is_held(&self) -> bool {
        self.get_schedule() == Some(Schedule::Held)
    }

    pub fn needs_reminder(&self) -> bool {
        matches!(self, Self::Pending(pending) if pending.needs_reminder)
    }

    /// Whether the owner claimed the task instead of being assigned it.
    pub fn is_claimed(&self) -> bool {
        match self {
            Self::Pending(PendingState { retry, .. }) | Self::InProgress { retry, .. } => {
                retry.is_claimed
            }
            Self::Failed { is_claimed, .. } | Self::Cancelled { is_claimed } => *is_claimed,
            Self::Submitted(submitted) => submitted.retry.is_claimed,
            Self::Completed => false,
        }
    }

    /// Records that the task's latest failure has been reported.
    pub fn mark_reported(&mut self) {
        match self {
            Self::Pending(PendingState { retry, .. }) | Self::InProgress { retry, .. } => {
                retry.is_reported = true
            }
            Self::Failed { is_reported, .. } => *is_reported = true,
            Self::Submitted(_) | Self::Completed | Self::Cancelled { .. } => {}
        }
    }

    pub(super) fn as_pending_mut(&mut self) -> Option<&mut PendingState> {
        if let Self::Pending(pending) = self { Some(pending) } else { None }
    }

    pub(super) fn get_retry_if_held_by(&mut self, turn: TurnId) -> Option<&mut RetryState> {
        if self.get_holder() == Some(turn) { self.get_retry_mut() } else { None }
    }
}
