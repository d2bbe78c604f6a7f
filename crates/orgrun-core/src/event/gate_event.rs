//! The task events of submissions, decisions and questions.

use crate::{AgentId, CheckOutcome, JobId, Principal, SavedWork, Stage, Text, TurnId, Verdict};

/// A borrowed view of an `Event` about one task's gates. The fields are documented on `Event`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum GateEvent<'a> {
    Submitted { turn: TurnId, output: &'a Text },
    WorkSaved { turn: TurnId, work: Option<&'a SavedWork>, stale: bool },
    Staged { stage: Stage, in_merge_queue: bool },
    Checked { job: JobId, base: &'a Text, outcome: &'a CheckOutcome, flaky: bool },
    ReviewStarted { turn: TurnId, agent: &'a AgentId },
    Approved { by: &'a Principal, comment: &'a Text },
    Rejected { by: &'a Principal, verdict: Verdict, feedback: &'a Text, rounds: u32 },
    Asked { turn: TurnId, question: &'a Text },
    Answered { answer: &'a Text },
    Steered { text: &'a Text },
}

impl GateEvent<'_> {
    /// Returns the principal that the task's history credits with this event. Each gate event is in
    /// the history, because an evicted task is rebuilt from the log entries that its history lists.
    pub fn get_author(self, owner: Option<&AgentId>) -> Principal {
        match self {
            Self::Submitted { .. } | Self::Asked { .. } => {
                owner.cloned().map_or(Principal::Watchdog, Principal::Agent)
            }
            Self::WorkSaved { .. } | Self::Staged { .. } | Self::Checked { .. } => {
                Principal::Watchdog
            }
            Self::ReviewStarted { agent, .. } => Principal::Agent(agent.clone()),
            Self::Approved { by, .. } | Self::Rejected { by, .. } => by.clone(),
            Self::Answered { .. } | Self::Steered { .. } => Principal::User,
        }
    }
}
