//! The events that concern one task, as an enum of their own so that matches over them are short
//! and exhaustive.

use super::GateEvent;
use crate::{
    AgentId, Ending, Event, Principal, TaskId, TaskPatch, Text, Time, TurnId, TurnReason, Usage,
};

/// A borrowed view of an [`Event`] about one task. The fields are documented on `Event`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum TaskEvent<'a> {
    Created {
        by: &'a Principal,
    },
    Updated {
        by: &'a Principal,
        patch: &'a TaskPatch,
    },
    Reassigned {
        by: &'a Principal,
        owner: &'a AgentId,
    },
    Cancelled {
        by: &'a Principal,
        reason: &'a Text,
    },
    Replaced {
        by: &'a Principal,
        replacement: &'a TaskId,
    },
    Noted {
        by: &'a Principal,
        text: &'a Text,
    },
    Queued {
        member: &'a AgentId,
        front: bool,
    },
    Completed {
        turn: TurnId,
        commit: Option<&'a Text>,
        output: &'a Text,
    },
    Failed {
        turn: TurnId,
        reason: &'a Text,
    },
    Released {
        turn: TurnId,
        owner: Option<&'a AgentId>,
        reminder: bool,
        failures: u32,
        crashes: u32,
    },
    Delayed {
        until: Time,
    },
    Due,
    Held,
    Retried,
    AttemptStarted {
        turn: TurnId,
        agent: &'a AgentId,
    },
    AttemptEnded {
        turn: TurnId,
        ending: Ending,
        error: Option<&'a Text>,
        usage: &'a Usage,
        agent: &'a AgentId,
        denied_permissions: &'a [Text],
    },
    Gate(GateEvent<'a>),
}

impl TaskEvent<'_> {
    /// Returns the principal that the task's history credits with this event, given the task's `owner`
    /// after it. Returns `None` if the event is not recorded in the history and does not raise the
    /// run's `work_revision`.
    pub fn get_author(self, owner: Option<&AgentId>) -> Option<Principal> {
        match self {
            Self::Created { by }
            | Self::Updated { by, .. }
            | Self::Reassigned { by, .. }
            | Self::Cancelled { by, .. }
            | Self::Replaced { by, .. }
            | Self::Noted { by, .. } => Some(by.clone()),
            Self::Gate(event) => Some(event.get_author(owner)),
            Self::Retried => Some(Principal::User),
            Self::AttemptStarted { .. } | Self::Completed { .. } | Self::Failed { .. } => {
                Some(owner.cloned().map_or(Principal::Watchdog, Principal::Agent))
            }
            Self::Released { .. } | Self::Delayed { .. } | Self::Held => Some(Principal::Watchdog),
            Self::Queued { .. } | Self::Due | Self::AttemptEnded { .. } => None,
        }
    }
}

impl Event {
    /// Returns the task that this event concerns and what happens to it, if it concerns one.
    pub(crate) fn as_task_event(&self) -> Option<(&TaskId, TaskEvent<'_>)> {
        use TaskEvent::Gate;
        Some(match self {
            Self::TaskCreated { task, by, .. } => (task, TaskEvent::Created { by }),
            Self::TaskUpdated { by, patch } => (&patch.id, TaskEvent::Updated { by, patch }),
            Self::TaskReassigned { task, by, owner } => (task, TaskEvent::Reassigned { by, owner }),
            Self::TaskCancelled { task, by, reason } => (task, TaskEvent::Cancelled { by, reason }),
            Self::TaskReplaced { task, by, replacement } => {
                (task, TaskEvent::Replaced { by, replacement })
            }
            Self::TaskNoted { task, by, text } => (task, TaskEvent::Noted { by, text }),
            Self::TaskQueued { task, member, front } => {
                (task, TaskEvent::Queued { member, front: *front })
            }
            Self::TaskCompleted { task, turn, output, commit } => {
                (task, TaskEvent::Completed { turn: *turn, output, commit: commit.as_ref() })
            }
            Self::TaskFailed { task, turn, reason } => {
                (task, TaskEvent::Failed { turn: *turn, reason })
            }
            &Self::TaskReleased { ref task, turn, ref owner, reminder, failures, crashes } => (
                task,
                TaskEvent::Released { turn, owner: owner.as_ref(), reminder, failures, crashes },
            ),
            Self::TaskDelayed { task, until } => (task, TaskEvent::Delayed { until: *until }),
            Self::TaskDue { task } => (task, TaskEvent::Due),
            Self::TaskHeld { task } => (task, TaskEvent::Held),
            Self::TaskRetried { task } => (task, TaskEvent::Retried),
            Self::TaskSubmitted { task, turn, output } => {
                (task, Gate(GateEvent::Submitted { turn: *turn, output }))
            }
            &Self::WorkSaved { ref task, turn, ref work, stale, .. } => {
                (task.as_ref()?, Gate(GateEvent::WorkSaved { turn, work: work.as_ref(), stale }))
            }
            &Self::TaskStaged { ref task, stage, in_merge_queue } => {
                (task, Gate(GateEvent::Staged { stage, in_merge_queue }))
            }
            &Self::TaskChecked { ref task, job, ref base, ref outcome, flaky } => {
                (task, Gate(GateEvent::Checked { job, base, outcome, flaky }))
            }
            Self::TaskApproved { task, by, comment } => {
                (task, Gate(GateEvent::Approved { by, comment }))
            }
            &Self::TaskRejected { ref task, ref by, verdict, ref feedback, rounds } => {
                (task, Gate(GateEvent::Rejected { by, verdict, feedback, rounds }))
            }
            Self::TaskAsked { task, turn, question } => {
                (task, Gate(GateEvent::Asked { turn: *turn, question }))
            }
            Self::TaskAnswered { task, answer } => (task, Gate(GateEvent::Answered { answer })),
            Self::TaskSteered { task, text } => (task, Gate(GateEvent::Steered { text })),
            Self::TurnStarted { task, turn, agent, reason: TurnReason::Review, .. } => {
                (task.as_ref()?, Gate(GateEvent::ReviewStarted { turn: *turn, agent }))
            }
            Self::TurnStarted { task, turn, agent, .. } => {
                (task.as_ref()?, TaskEvent::AttemptStarted { turn: *turn, agent })
            }
            &Self::TurnEnded {
                ref task,
                turn,
                ending,
                ref error,
                ref usage,
                ref agent,
                ref denied_permissions,
                ..
            } => (
                task.as_ref()?,
                TaskEvent::AttemptEnded {
                    turn,
                    ending,
                    error: error.as_ref(),
                    usage,
                    agent,
                    denied_permissions: denied_permissions.as_deref().unwrap_or_default(),
                },
            ),
            Self::RunLaunched { .. }
            | Self::RunPrepared { .. }
            | Self::RunFailed { .. }
            | Self::RunActivated { .. }
            | Self::RunWentIdle { .. }
            | Self::RunPaused { .. }
            | Self::RunResumed { .. }
            | Self::RunArchived { .. }
            | Self::RunForked { .. }
            | Self::PolicyChanged { .. }
            | Self::MemberAdded { .. }
            | Self::SessionBound { .. }
            | Self::AccessRevoked { .. }
            | Self::TurnDeferred { .. }
            | Self::TurnSlow { .. }
            | Self::TurnProgressed { .. }
            | Self::TurnBilled { .. }
            | Self::AgentCharged { .. }
            | Self::AgentDelayed { .. }
            | Self::AgentDue { .. }
            | Self::AgentExhausted { .. }
            | Self::AgentRecovered { .. }
            | Self::AgentRetried { .. }
            | Self::RunnerMissed { .. }
            | Self::RunnerReturned { .. }
            | Self::RateLimitHit { .. }
            | Self::RateLimitLifted { .. }
            | Self::MailSent { .. }
            | Self::MailShown { .. }
            | Self::MailRead { .. }
            | Self::NoticeWithdrawn { .. }
            | Self::UserPaged { .. }
            | Self::ProblemRaised { .. }
            | Self::ProblemCleared { .. }
            | Self::ProblemEscalated { .. }
            | Self::FruitlessCountReset { .. }
            | Self::VerificationChanged { .. }
            | Self::GoalSet { .. }
            | Self::PlanApproved { .. }
            | Self::PlanTaskEdited { .. }
            | Self::PlanTasksClosed { .. }
            | Self::PlanTaskReopened { .. }
            | Self::CompletionsAcknowledged { .. }
            | Self::JobStarted { .. }
            | Self::JobEnded { .. }
            | Self::JobsRetried { .. }
            | Self::BatchFailed { .. }
            | Self::BaseChecked { .. }
            | Self::BaseInvalidated { .. }
            | Self::TargetChanged { .. }
            | Self::CallAnswered { .. } => return None,
        })
    }
}
