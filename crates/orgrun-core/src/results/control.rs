//! The results of the user's controls, of a launch and of the end of a turn.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{AgentId, Ending, Json, Policy, Remedy, RunStatus, SessionId, TaskId, TurnId};

/// The result of a launch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LaunchResult {
    /// False if the run already existed with the same team.
    pub created: bool,
}

/// The result of a control that only changes the status of the run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RunStatusResult {
    /// The status of the run after the control.
    pub status: RunStatus,
}

/// The result of `pause`.
pub type PauseResult = RunStatusResult;

/// The result of `archive`.
pub type ArchiveResult = RunStatusResult;

/// The result of `resume`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ResumeResult {
    /// The status of the run after the control: `idle` or `working`.
    pub status: RunStatus,
    /// Present if the run is still at a limit, and so pauses again before its next turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// The policy change that raises that limit. Present together with `warning`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<Remedy>,
}

/// The result of `retry`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RetryResult {
    /// The open tasks whose failure counts and waits were reset.
    pub tasks: Vec<TaskId>,
    /// The agents whose failure counts and waits were reset.
    pub agents: Vec<AgentId>,
    /// The failed or cancelled tasks that were replaced by copies.
    pub replaced: Vec<TaskReplacement>,
}

/// A task that `retry` replaced.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TaskReplacement {
    /// The id of the failed or cancelled task.
    pub task: TaskId,
    /// The id of its copy.
    pub by: TaskId,
}

/// The result of `interrupt`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct InterruptResult {
    /// The id of the interrupted turn.
    pub turn: TurnId,
    /// Always `interrupted`.
    pub ending: Ending,
}

/// The result of `policy`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PolicyResult {
    /// The complete policy after the change.
    pub policy: Policy,
}

/// The result of `add_member`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AddMemberResult {
    /// The id of the member.
    pub id: AgentId,
}

/// The result of `bind_session`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BindSessionResult {
    /// The id of the agent.
    pub agent: AgentId,
    /// The session of the agent's later turns.
    pub session: SessionId,
}

/// The result of `revoke`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RevokeResult {
    /// The agent whose tokens were revoked.
    pub revoked: AgentId,
}

/// The result of `reconcile`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ReconcileResult {
    /// The ids of the added members.
    pub added: Vec<AgentId>,
    /// The policy keys that the definition changed, with their new values.
    pub policy: Json,
    /// Describes each difference that was not applied.
    pub ignored: Vec<String>,
}

/// The result of `import`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ImportResult {
    /// The number of tasks created.
    pub added: usize,
    /// Describes the tasks of the plan that differ from existing tasks, which are unchanged.
    pub ignored: Vec<String>,
}

/// The result of reporting the end of a turn.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct EndTurnResult {
    /// The id of the ended turn.
    pub turn: TurnId,
    /// The ending that the log records, which can differ from the reported outcome.
    pub ending: Ending,
    /// Whether the reported output was discarded because the turn no longer held its task.
    pub output_dropped: bool,
    /// Explains `output_dropped`. Absent if that is false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// The result of `approve` and `approve_plan`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ApproveResult {
    /// The approved tasks.
    pub approved: Vec<TaskId>,
}

/// The result of `set_goal`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SetGoalResult {
    /// False if the run already had this goal.
    pub changed: bool,
}
