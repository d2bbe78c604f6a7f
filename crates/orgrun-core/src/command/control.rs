//! The operations that only the user may request.

use serde::Serialize;

use crate::{
    AgentId, Json, Member, PlanSync, Refusal, SessionId, TaskId, TaskSpec, Team, Text, TurnId,
    limits,
};

/// An operation that only the user may request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Control {
    /// Prevents new turns from starting.
    Pause {
        /// Whether to interrupt the running turns too.
        now: bool,
    },
    /// Ends a pause.
    Resume {},
    /// Ends the run permanently, cancelling its open tasks and interrupting its turns.
    Archive {},
    /// Resets failure counts, backoffs and holds, and replaces failed tasks with copies.
    Retry {
        /// Restricts the retry to this task and its eligible members.
        task: Option<TaskId>,
    },
    /// Stops one turn without counting a failure.
    Interrupt {
        /// The id of a running turn.
        turn: TurnId,
    },
    /// Changes the policy.
    Policy {
        /// The keys to change. A null value resets a key to its default.
        changes: Json,
    },
    /// Adds a member, which must not be a Writer.
    AddMember(Member),
    /// Assigns an agent's later turns to a session that the embedding program chose.
    BindSession {
        /// The id of a member, or `coordinator`.
        agent: AgentId,
        /// A session id that no other agent is bound to.
        session: SessionId,
    },
    /// Invalidates all tokens issued so far for an agent and its turns.
    Revoke {
        /// The id of a member, or `coordinator`.
        agent: AgentId,
    },
    /// Applies the new members and policy changes of an edited definition, and reports the other
    /// differences.
    Reconcile(Team),
    /// Creates the tasks of a plan that the run doesn't have, and reports those that differ.
    Import {
        /// The plan's tasks, each with an id.
        tasks: Vec<TaskSpec>,
    },
    /// Applies what has changed in a plan since the run last imported it.
    SyncPlan(Box<PlanSync>),
    /// Records that the user's completion hook has handled these tasks.
    AcknowledgeCompletions {
        /// The ids of completed tasks. Any other id is ignored.
        tasks: Vec<TaskId>,
    },
    /// Approves a submission that waits for a review or an approval, or lets a task start.
    Approve {
        /// The task that waits.
        task: TaskId,
        /// The turn of the submission that the user has seen. Any other submission is refused.
        submission: Option<TurnId>,
        /// A comment, which may be empty.
        comment: Text,
    },
    /// Lets every task start that waits for an approval before its start.
    ApprovePlan {},
    /// Returns a submission to its author, or cancels a task that waits to start.
    Reject {
        /// The task that waits.
        task: TaskId,
        /// The turn of the submission that the user has seen. Any other submission is refused.
        submission: Option<TurnId>,
        /// The feedback for the author.
        feedback: Text,
    },
    /// Answers the question that a task waits with.
    Answer {
        /// The task that asked.
        task: TaskId,
        /// The answer, which every later attempt receives.
        text: Text,
    },
    /// Stops a task's turn at no cost, and continues the task with new instructions.
    Steer {
        /// An open task.
        task: TaskId,
        /// The instructions.
        text: Text,
    },
    /// Cancels a task like `task_cancel`, and also interrupts its turn.
    Cancel {
        /// An open task.
        task: TaskId,
        /// The explanation, which may be empty.
        reason: Text,
    },
    /// Sets the goal that every input of the coordinator contains. It starts no turn.
    SetGoal {
        /// The text of the goal.
        goal: Text,
        /// Whether new tasks wait to start until the user approves the plan.
        confirm_plan: bool,
    },
}

impl Control {
    /// The name that the control's receipt stores.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Pause { .. } => "pause",
            Self::Resume {} => "resume",
            Self::Archive {} => "archive",
            Self::Retry { .. } => "retry",
            Self::Interrupt { .. } => "interrupt",
            Self::Policy { .. } => "policy",
            Self::AddMember(_) => "add_member",
            Self::BindSession { .. } => "bind_session",
            Self::Revoke { .. } => "revoke",
            Self::Reconcile(_) => "reconcile",
            Self::Import { .. } => "import",
            Self::SyncPlan(_) => "sync_plan",
            Self::AcknowledgeCompletions { .. } => "acknowledge_completions",
            Self::Approve { .. } => "approve",
            Self::ApprovePlan {} => "approve_plan",
            Self::Reject { .. } => "reject",
            Self::Answer { .. } => "answer",
            Self::Steer { .. } => "steer",
            Self::Cancel { .. } => "cancel",
            Self::SetGoal { .. } => "set_goal",
        }
    }

    /// Whether a host sends the control by itself, so that it does not show that the user is present.
    pub(crate) fn is_automatic(&self) -> bool {
        matches!(self, Self::AcknowledgeCompletions { .. })
            || matches!(self, Self::SyncPlan(sync) if sync.scope != crate::SyncScope::All)
    }

    pub(super) fn check(&self) -> Result<(), Refusal> {
        match self {
            Self::Retry { task } => task.iter().try_for_each(TaskId::check),
            Self::AddMember(member) => member.check(),
            Self::BindSession { session, .. } => session.check(),
            Self::Reconcile(team) => team.check(),
            Self::Import { tasks } => TaskSpec::check_all(tasks),
            Self::SyncPlan(sync) => sync.check(),
            Self::AcknowledgeCompletions { tasks } => tasks.iter().try_for_each(TaskId::check),
            Self::Approve { task, comment: text, .. } | Self::Cancel { task, reason: text } => {
                task.check().and(limits::check_text("text", text))
            }
            Self::Reject { task, feedback: text, .. }
            | Self::Answer { task, text }
            | Self::Steer { task, text } => {
                task.check().and(check_required_text(self.name(), text))
            }
            Self::SetGoal { goal, .. } => check_required_text(self.name(), goal),
            Self::Pause { .. }
            | Self::ApprovePlan {}
            | Self::Resume {}
            | Self::Archive {}
            | Self::Interrupt { .. }
            | Self::Policy { .. }
            | Self::Revoke { .. } => Ok(()),
        }
    }
}

fn check_required_text(control: &str, text: &str) -> Result<(), Refusal> {
    if text.trim().is_empty() {
        let message =
            format!("The text for {control} is empty. Give the text that the agent needs.");
        return Err(crate::Code::InvalidArguments.with_message(message));
    }
    limits::check_text("text", text)
}
