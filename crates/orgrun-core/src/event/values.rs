//! The value types that events contain.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{CallId, Digest, Json, MailId, Principal, ProblemId, Refusal, TaskId, Text, TurnId};

crate::named_enum! {
    /// The lifecycle status of a run.
    pub enum RunStatus {
        /// The run is launched, and its agents are being prepared.
        Starting = "starting",
        /// No task is open. The next task activates it.
        Idle = "idle",
        /// The run has an open task, a running turn or unread waking mail.
        Working = "working",
        /// No turn starts until the user resumes it.
        Paused = "paused",
        /// The run has ended permanently. Its log stays readable.
        Archived = "archived",
        /// Preparing an agent failed at launch.
        Failed = "failed",
    }
}

impl RunStatus {
    /// Whether the status is terminal: `archived` or `failed`.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Archived | Self::Failed)
    }
}

crate::named_enum! {
    /// The cause of a pause. A limit has the name of its policy key.
    pub enum PauseCause {
        /// The user requested the pause.
        User = "user",
        /// The run is a restored or forked copy of a run that had pending work.
        Copied = "copied",
        /// The number of started turns reached `max_turns`.
        MaxTurns = "max_turns",
        /// The token usage reached `max_tokens`.
        MaxTokens = "max_tokens",
        /// The cost reached `max_cost`.
        MaxCost = "max_cost",
        /// The time since launch, excluding pauses, reached `max_duration`.
        MaxDuration = "max_duration",
        /// `max_fruitless_turns` consecutive turns succeeded with no task completed.
        MaxFruitlessTurns = "max_fruitless_turns",
        /// Agents created a chain of `max_task_generations` tasks with no action of the user.
        MaxTaskGenerations = "max_task_generations",
        /// The host could not prepare a turn's checkout or sandbox.
        HostFailure = "host_failure",
    }
}

crate::named_enum! {
    /// The reason why work cannot proceed without intervention.
    pub enum ProblemKind {
        /// A ready task has neither an owner nor an eligible member.
        NoEligibleMember = "no_eligible_member",
        /// Every member eligible for a ready task has exhausted its retries.
        MembersExhausted = "members_exhausted",
        /// Every member eligible for a ready task is unavailable, and at least one only lacks a
        /// runner.
        NoRunner = "no_runner",
        /// A task has exhausted its retries.
        TaskHeld = "task_held",
        /// Open tasks depend on a failed task.
        DependencyFailed = "dependency_failed",
        /// Open tasks depend on a cancelled task.
        DependencyCancelled = "dependency_cancelled",
        /// The recipient of waking mail is exhausted or has no runner.
        MailUndeliverable = "mail_undeliverable",
        /// A task waits for the user's answer.
        Question = "question",
        /// Tasks wait for the user's approval before they start.
        StartApproval = "start_approval",
        /// A submission waits for the user's approval.
        Approval = "approval",
        /// A submission has no available reviewer, so the user reviews it.
        Review = "review",
        /// The target fails the check without any task's work.
        BaseFailing = "base_failing",
        /// A check, a merge or the saving of files cannot run.
        JobFailed = "job_failed",
    }
}

impl ProblemKind {
    /// Whether only the user can resolve it. Such a problem is escalated at once, and the coordinator
    /// gets no notice of it.
    pub fn is_for_user(self) -> bool {
        self.is_decision() || matches!(self, Self::BaseFailing | Self::JobFailed)
    }

    /// Whether it is a normal wait for the user's answer or decision, and not a fault.
    pub fn is_decision(self) -> bool {
        matches!(self, Self::Question | Self::StartApproval | Self::Approval | Self::Review)
    }
}

crate::named_enum! {
    /// The category of a message.
    pub enum MailKind {
        /// A message from an agent or the user.
        Message = "message",
        /// The list of the run's open problems, sent to the coordinator.
        Notice = "notice",
        /// A problem was escalated to the user.
        Escalation = "escalation",
        /// The last open task ended.
        WorkEnded = "work_ended",
        /// A task's owner marked it as failed.
        TaskFailed = "task_failed",
        /// A turn failed, and no other member is eligible for its task.
        OwnerFailed = "owner_failed",
        /// A remote turn's lease expired.
        TurnLost = "turn_lost",
        /// A running turn has shown no progress for `stale_after`.
        TurnSlow = "turn_slow",
        /// A rate limit lasts longer than `stale_after`.
        RateLimit = "rate_limit",
        /// The run was paused because it reached a policy limit.
        LimitReached = "limit_reached",
        /// The check failed and then passed on the same files.
        FlakyCheck = "flaky_check",
        /// The new commits of the source branch conflict with the target or fail the check.
        SourceRejected = "source_rejected",
        /// The run was paused because the host could not prepare a turn.
        HostFailure = "host_failure",
    }
}

impl MailKind {
    /// Whether mail of this kind to the user requires action. A failed or lost turn does not: it is
    /// retried, and becomes a problem when the retries are exhausted.
    pub fn is_alert(self) -> bool {
        match self {
            Self::Escalation
            | Self::TaskFailed
            | Self::TurnSlow
            | Self::RateLimit
            | Self::LimitReached
            | Self::HostFailure => true,
            Self::Message
            | Self::Notice
            | Self::WorkEnded
            | Self::OwnerFailed
            | Self::TurnLost
            | Self::FlakyCheck
            | Self::SourceRejected => false,
        }
    }
}

crate::named_enum! {
    /// The cause of an agent's delay.
    pub enum WaitCause {
        /// The agent's last turn failed.
        Backoff = "backoff",
        /// The agent's provider is rate-limited.
        RateLimit = "rate_limit",
    }
}

/// A message between principals.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Mail {
    /// The message's id, which stays the same if it is delivered again.
    pub id: MailId,
    /// The sender.
    pub from: Principal,
    /// The recipient.
    pub to: Principal,
    /// The category of the message.
    pub kind: MailKind,
    /// Whether the message starts no turn, and is only included in the recipient's next turn.
    pub quiet: bool,
    /// The body of the message.
    pub text: Text,
    /// The task that a report refers to.
    pub task: Option<TaskId>,
    /// The problem that an escalation refers to.
    pub problem: Option<ProblemId>,
}

/// The durable reply to a call. A retry returns it and has no second effect.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Receipt {
    /// The calling turn, which implies its session. The user's calls have none.
    pub turn: Option<TurnId>,
    /// The caller's id for the call.
    pub call_id: CallId,
    /// The tool or control that was called.
    pub tool: Text,
    /// The digest of the parsed request.
    pub digest: Digest,
    /// The result, unless the call was refused.
    pub result: Option<Json>,
    /// The refusal, if the state of the task graph did not allow the call.
    pub error: Option<Refusal>,
}
