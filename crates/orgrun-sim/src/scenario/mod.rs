//! The inputs of a simulation other than its seed.

mod expect;
mod generate;
mod graph;
mod kinds;
mod work;

use orgrun::{
    AgentId, Coordinator, Member, Policy, Refusal, RunId, Span, TaskSpec, Team, Text, Verification,
};
use serde::{Deserialize, Serialize};

pub use expect::{Expectations, ExpectedCount};
pub use graph::{GraphConfig, GraphShape};
pub use kinds::{Behaviour, Fault, RepositoryChange, RunnerKind, StepAction, UserAction};
pub use work::WorkConfig;

/// A team, its tasks, and the faults to inject. A scenario file holds one as TOML.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scenario {
    /// The run's name.
    pub name: RunId,
    /// The seed to use when none is given.
    pub seed: Option<u64>,
    /// The duration of the phase in which faults, user actions and graph edits are injected.
    #[serde(rename = "storm")]
    pub fault_duration: Span,
    /// The mean duration of a turn that has a task.
    pub turn_time: Span,
    /// The percentage of a flaky agent's turns that fail.
    pub failure_percent: u8,
    /// The mean number of tokens per turn, at a cost of 10 per million.
    pub turn_tokens: u64,
    /// The faults that are injected at random during `fault_duration`.
    pub faults: Vec<Fault>,
    /// The actions that the user performs at random during `fault_duration`.
    #[serde(rename = "habits")]
    pub user_actions: Vec<UserAction>,
    /// Whether a final phase makes every agent `Good` and applies remedies until the run is done.
    #[serde(rename = "mend")]
    pub has_repair_phase: bool,
    /// Overrides `Options::evict_after`.
    #[serde(rename = "shelve_after")]
    pub evict_after: Option<u64>,
    /// Overrides `Options::snapshot_after`.
    pub snapshot_after: Option<u64>,
    /// The run's policy.
    pub policy: Policy,
    /// The run's gates.
    pub verification: Option<Verification>,
    /// The properties of the agents' work and of the check.
    #[serde(skip_serializing_if = "WorkConfig::is_default")]
    pub work: WorkConfig,
    /// The coordinator's agent, if it has one.
    pub coordinator: Option<AgentConfig>,
    /// The simulated members, of which there must be at least one.
    #[serde(rename = "member", skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<AgentConfig>,
    /// The parameters of the generated tasks.
    pub graph: Option<GraphConfig>,
    /// Explicit tasks, which follow the generated ones.
    #[serde(rename = "task", skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<TaskSpec>,
    /// Actions that are scheduled at fixed times.
    #[serde(rename = "step", skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Step>,
    /// The expected state of the run when it first settles after fault injection.
    pub expect: Option<Expectations>,
}

/// A simulated agent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentConfig {
    /// The member's id. The coordinator needs none.
    pub id: AgentId,
    /// The agent's behaviour in its turns.
    pub behaviour: Behaviour,
    /// The kind of runner that executes its turns.
    #[serde(rename = "runs")]
    pub runner_kind: RunnerKind,
    /// The role that `eligible_member_ids` and `links` can name.
    pub role: Option<Text>,
    /// The label of the agents that share a rate limit.
    pub provider: Option<Text>,
    /// Whether the member may edit the task graph.
    pub writer: bool,
    /// The members with which it may exchange messages.
    pub links: Vec<Text>,
    /// Whether it declares a secret through `Agent::secrets`, which all agents then quote.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub declares_secret: bool,
    /// Whether it acts as a preset does: it calls through `Run::for_model`, submits only with
    /// `task_complete`, and may ask a question in its last message.
    #[serde(rename = "model", skip_serializing_if = "std::ops::Not::not")]
    pub is_model: bool,
}

/// An action that is scheduled at a fixed time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    /// The delay from the import of the scenario's tasks.
    pub at: Span,
    /// The action to perform.
    #[serde(rename = "act")]
    pub action: StepAction,
}

/// The reason why a scenario cannot be simulated.
#[derive(Debug, thiserror::Error)]
pub enum ScenarioError {
    /// The text is not valid TOML, or has an unknown key or value.
    #[error(transparent)]
    Syntax(#[from] toml::de::Error),
    /// The engine would refuse its team, tasks or calls.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// A value is out of range.
    #[error("{0}")]
    Invalid(String),
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
            name: "sim".into(),
            seed: None,
            fault_duration: Span(0),
            turn_time: Span::minutes(1),
            failure_percent: 30,
            turn_tokens: 1000,
            faults: Vec::new(),
            user_actions: Vec::new(),
            has_repair_phase: true,
            evict_after: None,
            snapshot_after: None,
            policy: Policy::default(),
            verification: None,
            work: WorkConfig::default(),
            coordinator: None,
            members: Vec::new(),
            graph: None,
            tasks: Vec::new(),
            steps: Vec::new(),
            expect: None,
        }
    }
}

impl Scenario {
    /// Parses and validates the text of a scenario file.
    pub fn parse(text: &str) -> Result<Self, ScenarioError> {
        let scenario: Self = toml::from_str(text)?;
        scenario.check().map(|()| scenario)
    }

    /// Returns an error if the scenario cannot be simulated.
    pub fn check(&self) -> Result<(), ScenarioError> {
        self.build_team().check()?;
        self.tasks.iter().try_for_each(TaskSpec::check)?;
        for step in &self.steps {
            if let StepAction::Call { tool, arguments } = &step.action {
                orgrun::Invocation::parse(tool, arguments.value())?;
            }
        }
        let month = Span::hours(30 * 24);
        let generated_count = self.graph.as_ref().map_or(0, |graph| graph.task_count);
        let (mut work, gates) = (self.work.clone(), self.verification.clone().unwrap_or_default());
        let approval_percent = self.graph.as_ref().map_or(0, |graph| graph.approval_percent);
        let needs_format_2 = self.verification.is_some()
            || work.question_percent > 0
            || approval_percent > 0
            || self.tasks.iter().any(|task| task.approval.is_some())
            || self.list_agents().any(|agent| agent.is_model)
            || self.faults.contains(&Fault::HostFailure)
            || self.user_actions.contains(&UserAction::SyncPlan)
            || self.user_actions.iter().any(|action| action.is_for_gates());
        let requirements = [
            (
                approval_percent <= 100
                    && work.list_percentages().iter().all(|percent| **percent <= 100),
                "a percentage in `work` or `graph` exceeds 100; lower it",
            ),
            (work.check_time <= month, "`work.check_time` exceeds 30 days; shorten it"),
            (
                self.steps.iter().all(|step| match &step.action {
                    StepAction::Verification(new) => {
                        new.workspace == gates.workspace
                            && (new.check == gates.check || new.workspace && new.check.is_none())
                    }
                    _ => true,
                }),
                "`act.verification` must keep `workspace`, and may only remove a workspace's `check`",
            ),
            (
                !work.uses_check_function || gates.check.is_some() && !gates.workspace,
                "`work.check_function` requires `verification.check` and no workspace",
            ),
            (
                !self.faults.contains(&Fault::Upgrade) || !needs_format_2,
                "gates, questions, `sync` and `host_failure` require format 2, but the `upgrade` \
                 fault starts in format 1; remove one of them",
            ),
            (!self.members.is_empty(), "the team has no member; add a [[member]]"),
            (self.failure_percent <= 100, "`failure_percent` exceeds 100; lower it"),
            (self.turn_tokens <= 1 << 32, "`turn_tokens` exceeds 2^32; lower it"),
            (self.turn_time.0 > 0, "`turn_time` is zero; set a duration such as \"5m\""),
            (
                self.turn_time.max(self.get_fault_duration()) <= month,
                "`turn_time`, `storm` or a step's `at` exceeds 30 days; shorten it",
            ),
            (
                generated_count <= orgrun::limits::TASKS_PER_PLAN,
                "`graph.tasks` exceeds 200,000; lower it",
            ),
            (self.snapshot_after < Some(1 << 32), "`snapshot_after` exceeds 2^32; lower it"),
            (
                !self.faults.contains(&Fault::Upgrade) || self.policy.max_tasks.is_none(),
                "`policy.max_tasks` requires format 2, but the `upgrade` fault starts in format 1; \
                 remove one of them",
            ),
            (
                self.list_agents().all(|agent| {
                    !agent.declares_secret || agent.runner_kind == RunnerKind::InProcess
                }),
                "`declares_secret` requires an in-process agent; set `runs = \"in_process\"`",
            ),
        ];
        let error_message =
            requirements.iter().find(|(holds, _)| !holds).map(|(_, message)| message.to_string());
        let error_message = error_message.or_else(|| self.expect.as_ref()?.find_unknown_name(self));
        error_message.map_or(Ok(()), |message| Err(ScenarioError::Invalid(message)))
    }

    /// Serializes the scenario in the format of a scenario file.
    pub fn to_toml(&self) -> String {
        toml::to_string(self)
            .unwrap_or_else(|error| format!("# TOML serialization failed: {error}\n"))
    }

    /// Returns `fault_duration`, or the time of the last step if that is later.
    pub(crate) fn get_fault_duration(&self) -> Span {
        self.steps.iter().map(|step| step.at).fold(self.fault_duration, Ord::max)
    }

    pub(crate) fn build_team(&self) -> Team {
        let build_coordinator = |agent: &AgentConfig| Coordinator {
            provider: agent.provider.clone(),
            ..Coordinator::default()
        };
        let build_member = |agent: &AgentConfig| Member {
            role: agent.role.clone(),
            provider: agent.provider.clone(),
            writer: agent.writer,
            links: agent.links.clone(),
            ..Member::new(&agent.id)
        };
        Team {
            verification: self.verification.clone(),
            name: self.name.clone(),
            coordinator: self.coordinator.as_ref().map(build_coordinator),
            members: self.members.iter().map(build_member).collect(),
            policy: self.policy.clone(),
        }
    }

    pub(crate) fn list_agents(&self) -> impl Iterator<Item = &AgentConfig> {
        self.members.iter().chain(&self.coordinator)
    }

    pub(crate) fn has_workspace(&self) -> bool {
        self.verification.as_ref().is_some_and(|gates| gates.workspace)
    }

    pub(crate) fn has_secret(&self) -> bool {
        self.list_agents().any(|agent| agent.declares_secret)
    }

    /// Returns the configuration of `agent`, or the default for a member that the user added later.
    pub(crate) fn get_agent_config(&self, agent: &AgentId) -> AgentConfig {
        let coordinator = self.coordinator.as_ref().filter(|_| *agent == AgentId::COORDINATOR);
        let config = coordinator.or_else(|| self.members.iter().find(|member| member.id == *agent));
        config.cloned().unwrap_or_default()
    }
}
