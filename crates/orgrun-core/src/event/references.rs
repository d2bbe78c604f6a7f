//! The tasks, turn and agents that an event refers to.

use crate::{AgentId, Event, Principal, TaskId, TurnId};

/// The ids in one event, other than that of the task which it changes.
#[derive(Default)]
struct References<'a> {
    turn: Option<TurnId>,
    other_tasks: &'a [TaskId],
    /// No event names more than two principals.
    principals: [Option<&'a str>; 2],
}

impl<'a> References<'a> {
    fn with_principal(self, principal: &'a Principal) -> Self {
        Self { principals: [Some(principal.as_str()), self.principals[0]], ..self }
    }

    fn with_agent(self, agent: Option<&'a AgentId>) -> Self {
        Self { principals: [agent.map(AgentId::as_str), self.principals[0]], ..self }
    }
}

impl Event {
    /// Returns the task that the event changes, if any.
    pub fn task(&self) -> Option<&TaskId> {
        self.as_task_event().map(|(id, _)| id)
    }

    /// Returns the turn that the event refers to, if any.
    pub fn turn(&self) -> Option<TurnId> {
        self.get_references().turn
    }

    /// Whether any field of the event holds task `id`.
    pub fn mentions_task(&self, id: &TaskId) -> bool {
        self.task() == Some(id) || self.get_references().other_tasks.contains(id)
    }

    /// Whether any field of the event holds agent `id`.
    pub fn mentions_agent(&self, id: &AgentId) -> bool {
        self.get_references().principals.contains(&Some(id.as_str()))
    }

    fn get_references(&self) -> References<'_> {
        let refs = References::default();
        match self {
            Self::MemberAdded { member } => refs.with_agent(Some(&member.id)),
            Self::TaskCreated { by, owner, .. } => {
                refs.with_principal(by).with_agent(owner.as_ref())
            }
            Self::TaskUpdated { by, patch } => {
                refs.with_principal(by).with_agent(patch.owner.as_ref())
            }
            Self::TaskReassigned { by, owner, .. } => {
                refs.with_principal(by).with_agent(Some(owner))
            }
            Self::TaskReplaced { by, replacement, .. } => References {
                other_tasks: std::slice::from_ref(replacement),
                ..refs.with_principal(by)
            },
            Self::TaskCancelled { by, .. } | Self::TaskNoted { by, .. } => refs.with_principal(by),
            Self::TaskApproved { by, .. } | Self::TaskRejected { by, .. } => {
                refs.with_principal(by)
            }
            Self::PlanTaskEdited { task, .. } | Self::PlanTaskReopened { task, .. } => {
                References { other_tasks: std::slice::from_ref(task), ..refs }
            }
            Self::BatchFailed { tasks }
            | Self::PlanTasksClosed { tasks, .. }
            | Self::CompletionsAcknowledged { tasks }
            | Self::JobStarted { spec: crate::JobSpec::CheckWork { tasks, .. }, .. } => {
                References { other_tasks: tasks, ..refs }
            }
            Self::TaskCompleted { turn, .. }
            | Self::TaskFailed { turn, .. }
            | Self::TaskSubmitted { turn, .. }
            | Self::TaskAsked { turn, .. }
            | Self::TaskReleased { turn, .. }
            | Self::TurnDeferred { turn }
            | Self::TurnSlow { turn }
            | Self::TurnProgressed { turn, .. }
            | Self::TurnBilled { turn, .. }
            | Self::MailShown { turn, .. } => References { turn: Some(*turn), ..refs },
            Self::TurnStarted { turn, agent, .. }
            | Self::TurnEnded { turn, agent, .. }
            | Self::WorkSaved { turn, agent, .. } => {
                References { turn: Some(*turn), ..refs.with_agent(Some(agent)) }
            }
            Self::CallAnswered { receipt } => References { turn: receipt.turn, ..refs },
            Self::MailSent { mail } => References {
                other_tasks: mail.task.as_slice(),
                ..refs.with_principal(&mail.from).with_principal(&mail.to)
            },
            Self::ProblemRaised { task_ids, agent, .. } => {
                References { other_tasks: task_ids, ..refs.with_agent(agent.as_ref()) }
            }
            Self::ProblemCleared { task_ids, .. } => References { other_tasks: task_ids, ..refs },
            Self::TaskQueued { member: agent, .. }
            | Self::SessionBound { agent, .. }
            | Self::AccessRevoked { agent }
            | Self::AgentCharged { agent, .. }
            | Self::AgentDelayed { agent, .. }
            | Self::AgentDue { agent }
            | Self::AgentExhausted { agent }
            | Self::AgentRecovered { agent }
            | Self::AgentRetried { agent }
            | Self::RunnerMissed { agent }
            | Self::RunnerReturned { agent }
            | Self::RateLimitHit { agent, .. }
            | Self::RateLimitLifted { agent }
            | Self::MailRead { agent, .. } => refs.with_agent(Some(agent)),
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
            | Self::TaskDelayed { .. }
            | Self::TaskDue { .. }
            | Self::TaskHeld { .. }
            | Self::TaskRetried { .. }
            | Self::NoticeWithdrawn { .. }
            | Self::UserPaged { .. }
            | Self::ProblemEscalated { .. }
            | Self::VerificationChanged { .. }
            | Self::GoalSet { .. }
            | Self::PlanApproved { .. }
            | Self::JobStarted { .. }
            | Self::JobEnded { .. }
            | Self::JobsRetried { .. }
            | Self::BaseChecked { .. }
            | Self::BaseInvalidated { .. }
            | Self::TargetChanged { .. }
            | Self::TaskStaged { .. }
            | Self::TaskChecked { .. }
            | Self::TaskAnswered { .. }
            | Self::TaskSteered { .. }
            | Self::FruitlessCountReset { .. } => refs,
        }
    }
}
