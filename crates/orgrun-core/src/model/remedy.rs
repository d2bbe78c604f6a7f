//! The actions that a run suggests to the user.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AgentId, Json, TaskId, TurnId};

/// An action with which the user lets stalled work proceed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum Remedy {
    /// Clear failure counts and delays, or replace a failed or cancelled task.
    Retry {
        /// The task to retry, or null for the whole run.
        task: Option<TaskId>,
    },
    /// Assign a task to an available member.
    Reassign {
        /// The task to reassign.
        task: TaskId,
        /// The new owner.
        owner: AgentId,
    },
    /// Cancel a task.
    Cancel {
        /// The task to cancel.
        task: TaskId,
    },
    /// Resume the run.
    Resume {
        /// The policy changes to apply first, which raise the limits that were reached.
        policy: Json,
    },
    /// Start a worker for an agent, which needs a token.
    StartWorker {
        /// The agent that has no runner.
        agent: AgentId,
    },
    /// Interrupt a turn.
    Interrupt {
        /// The turn to interrupt.
        turn: TurnId,
    },
    /// Approve a task, or reject it instead.
    Approve {
        /// The task that waits, or null for every task that waits to start.
        task: Option<TaskId>,
    },
    /// Answer a task's question.
    Answer {
        /// The task that waits for the answer.
        task: TaskId,
    },
}
