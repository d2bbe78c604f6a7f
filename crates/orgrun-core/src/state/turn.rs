//! Turns, running and past.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AgentIndex, TaskIndex};
use crate::{CallId, Ending, MailId, Runner, Seq, Text, Time, TurnId, TurnReason, Usage};

/// A running turn.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Turn {
    pub id: TurnId,
    pub reason: TurnReason,
    pub runner: Runner,
    pub claim: TaskClaim,
    pub started_seq: Seq,
    pub started_at: Time,
    /// The run's number of completed tasks when the turn started.
    pub completed_count_at_start: u64,
    pub shown_mail: BTreeSet<MailId>,
    /// For each message that `inbox_read` has split, the number of bytes returned so far.
    pub mail_offsets: BTreeMap<MailId, usize>,
    pub is_deferred: bool,
    pub slow: bool,
    pub calls: Calls,
    /// The total that the turn has reported so far.
    #[serde(with = "crate::state::as_json")]
    pub usage: Usage,
}

/// The relation of a turn to the task that it started with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum TaskClaim {
    NoTask,
    Holding(TaskIndex),
    /// The turn reviews its submission, and has not decided yet.
    Reviewing(TaskIndex),
    /// The turn completed, failed or submitted it, asked a question, or decided its review.
    Settled(TaskIndex),
    /// It was cancelled, reassigned or released.
    Lost(TaskIndex),
}

impl TaskClaim {
    pub fn task(self) -> Option<TaskIndex> {
        match self {
            Self::NoTask => None,
            Self::Holding(task)
            | Self::Reviewing(task)
            | Self::Settled(task)
            | Self::Lost(task) => Some(task),
        }
    }
}

/// The data retained for every turn, to validate calls that arrive after it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TurnRecord {
    pub agent: AgentIndex,
    pub session: u32,
    pub started_seq: Seq,
    pub ending: Option<Ending>,
    /// Whether the turn had lost its task when it ended.
    pub is_stale: bool,
    pub is_billed: bool,
    pub is_review: bool,
}

/// A call that a turn committed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct CommittedCall {
    /// The turn that made the call.
    pub turn: TurnId,
    /// The caller's id for the call.
    pub call_id: CallId,
    /// The name of the tool that was called.
    pub tool: Text,
    /// The result as JSON text, truncated to 400 bytes.
    pub result: Text,
}

/// The latest committed calls.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Calls {
    pub latest: VecDeque<CommittedCall>,
    pub dropped_count: u64,
}

impl Calls {
    const CAPACITY: usize = 50;

    pub fn push(&mut self, call: CommittedCall) {
        if self.latest.len() == Self::CAPACITY {
            self.latest.pop_front();
            self.dropped_count += 1;
        }
        self.latest.push_back(call);
    }

    pub fn append(&mut self, later: &Calls) {
        self.dropped_count += later.dropped_count;
        later.latest.iter().cloned().for_each(|call| self.push(call));
    }
}
