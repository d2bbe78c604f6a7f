//! The keys of a team file.
//!
//! Each field defines one key: its parsing, its entry in the JSON Schema, and its acceptance by the
//! check for unknown keys. Doc comments become the schema's descriptions.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use orgrun_core::{Policy, Text, limits};
use schemars::JsonSchema;
use serde::Deserialize;

use super::sandbox::SandboxConfig;
use super::verification::{VerifyConfig, WorkspaceConfig};
use crate::file::{OptionalText, list_keys};
use crate::native::TaskConfig;

pub(super) const MEMBER_LIST_KEYS: &[&str] = &["member", "members"];
pub(super) static TEAM_KEYS: LazyLock<Vec<String>> = LazyLock::new(list_keys::<TeamSchema>);
pub(super) static MEMBER_KEYS: LazyLock<Vec<String>> = LazyLock::new(list_keys::<MemberSchema>);
pub(super) static COORDINATOR_KEYS: LazyLock<Vec<String>> =
    LazyLock::new(list_keys::<CoordinatorSchema>);
pub(super) static POLICY_KEYS: LazyLock<Vec<String>> = LazyLock::new(list_keys::<Policy>);
pub(super) static HOST_KEYS: LazyLock<Vec<String>> = LazyLock::new(list_keys::<HostConfig>);
pub(super) static PROGRAM_KEYS: LazyLock<Vec<String>> = LazyLock::new(list_keys::<ProgramConfig>);

const NAME_PATTERN: &str = "^[A-Za-z0-9_-]+$";

/// The top-level keys that describe the run.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("required" = ["name"]))]
pub(super) struct RunConfig {
    /// The run's id.
    #[schemars(extend("pattern" = NAME_PATTERN, "maxLength" = limits::ID_BYTES))]
    pub name: OptionalText,
    /// The member ids and roles that may claim tasks which name no member. The default is every
    /// member.
    pub plan_eligible: Vec<Text>,
}

/// The top-level keys that name a path or a command. An HTTP request may not have them.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct HostConfig {
    /// The plan file, relative to this file.
    pub plan: OptionalText,
    /// A command that receives each problem that is escalated to the user.
    pub on_escalation: Option<Vec<String>>,
    /// A command that runs at least once for each completed task, with the task as JSON.
    pub on_task_completed: Option<Vec<String>>,
    /// Whether to mark each completed task as finished in the plan file. With a workspace, a plan
    /// that git tracks is marked in each task's commit instead.
    pub write_back: bool,
}

/// The keys that only members have.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("required" = ["id"]))]
pub(super) struct MemberConfig {
    /// The member's id.
    #[schemars(extend("pattern" = NAME_PATTERN, "maxLength" = limits::ID_BYTES))]
    pub id: OptionalText,
    /// Creates the members ID-1, ID-2 and so on, whose role is ID by default.
    #[schemars(range(min = 1, max = limits::MEMBERS))]
    pub count: Option<i64>,
    /// A name that several members can share, for eligibility and links.
    #[schemars(extend("pattern" = NAME_PATTERN, "maxLength" = limits::ID_BYTES))]
    pub role: OptionalText,
    /// Whether the member may change the task graph.
    pub writer: bool,
    /// The member ids and roles that the member can exchange mail with.
    pub links: Vec<Text>,
}

/// The keys of a member or the coordinator that are stored in the log.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct ProfileConfig {
    /// Text that is included in the input of each of the agent's turns.
    pub instructions: OptionalText,
    /// A label for the model provider. Agents with the same label share a rate limit.
    pub provider: OptionalText,
}

/// The keys that say how an agent is started. An HTTP request may not have them.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct ProgramConfig {
    /// The program and its arguments, started once for each turn.
    pub command: Option<Vec<String>>,
    /// A coding agent to run instead of a command.
    pub preset: Option<Text>,
    /// A coding agent that implements the Agent Client Protocol, with its arguments.
    pub acp: Option<Vec<String>>,
    /// Additional arguments for the command or preset.
    pub args: Vec<String>,
    /// The working directory. `{member}` is replaced with the agent's id.
    pub cwd: OptionalText,
    /// Environment variables. `{member}` in a value is replaced with the agent's id.
    #[schemars(extend("additionalProperties" = {"type": ["string", "number", "boolean"]}))]
    pub env: BTreeMap<String, String>,
    /// Allows this preset to share its working directory with another preset.
    pub shared_cwd: bool,
}

// The structs below say which groups of keys make up each table. They are not deserialized,
// because `#[serde(flatten)]` buffers values and would lose their line numbers.

/// The agents of a run, how each is started, and their tasks.
#[derive(JsonSchema)]
#[schemars(title = "orgrun team file", deny_unknown_fields)]
#[expect(dead_code)]
pub(super) struct TeamSchema {
    /// The location of this schema, for editors.
    #[schemars(rename = "$schema")]
    schema: Option<String>,
    #[schemars(flatten)]
    run: RunConfig,
    #[schemars(flatten)]
    host: HostConfig,
    coordinator: Option<CoordinatorSchema>,
    member: Option<Vec<MemberSchema>>,
    members: Option<Vec<MemberSchema>>,
    policy: Option<Policy>,
    workspace: Option<WorkspaceConfig>,
    verify: Option<VerifyConfig>,
    sandbox: Option<SandboxConfig>,
    task: Option<Vec<TaskConfig>>,
    tasks: Option<Vec<TaskConfig>>,
}

/// An agent that runs tasks.
#[derive(JsonSchema)]
#[schemars(rename = "Member", deny_unknown_fields)]
#[expect(dead_code)]
struct MemberSchema {
    #[schemars(flatten)]
    member: MemberConfig,
    #[schemars(flatten)]
    profile: ProfileConfig,
    #[schemars(flatten)]
    program: ProgramConfig,
}

/// The agent that plans and repairs the task graph.
#[derive(JsonSchema)]
#[schemars(rename = "Coordinator", deny_unknown_fields)]
#[expect(dead_code)]
struct CoordinatorSchema {
    #[schemars(flatten)]
    profile: ProfileConfig,
    #[schemars(flatten)]
    program: ProgramConfig,
}
