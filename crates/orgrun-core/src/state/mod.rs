//! The state of a run and its indexes. Only `evolve` changes it.

mod agent_set;
mod alerts;
pub(crate) mod as_json;
mod conversations;
mod eviction;
mod gate_transitions;
mod generations;
mod graph;
mod ids;
mod node;
mod pipeline;
mod plan;
mod problems;
mod receipts;
mod registry;
mod submission;
mod task;
mod task_state;
mod turn;
mod user_mail;
mod waits;

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

pub(crate) use agent_set::{AgentIndex, AgentSet};
pub(crate) use alerts::{AlertSubject, Alerts};
pub use eviction::{RequiredTasks, TaskReload};
pub use graph::Counts;
pub(crate) use graph::{Graph, Slot};
pub(crate) use ids::{QueueSequence, TaskIndex};
pub(crate) use node::Node;
pub(crate) use pipeline::{BaseState, Pipeline, TurnGate, UnsavedTurn};
pub use pipeline::{RunningJob, Target};
pub(crate) use plan::PlanState;
pub(crate) use problems::{Incident, Problem, Problems};
pub(crate) use receipts::Receipts;
pub(crate) use registry::{Agent, AgentRegistry, Pool, Throttle};
pub use submission::{CheckRecord, Decision, Question, Submission};
pub use task::{Attempt, AttemptEnd, Change, Note, Task};
pub(crate) use task_state::{Schedule, SubmissionStep, SubmittedState, TaskState};
pub use turn::CommittedCall;
pub(crate) use turn::{Calls, TaskClaim, Turn, TurnRecord};
pub use user_mail::{Alert, UserMail};
pub(crate) use waits::{Wait, Waits, set_membership};

use crate::{
    MailId, PauseCause, Policy, RunId, RunStatus, Seq, SessionId, Span, TaskId, Team, Text, Time,
    TurnId, Usage,
};

/// The state of a run, derived from its log.
///
/// Start from `State::default()` and [`apply`](State::apply) each log entry in order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    /// The definition at launch, updated with a fork's name and the last declared policy.
    #[serde(with = "crate::state::as_json")]
    pub(crate) team: Team,
    pub(crate) instance: Text,
    pub(crate) lifecycle: RunLifecycle,
    #[serde(with = "crate::state::as_json")]
    pub(crate) policy: Policy,
    pub(crate) last_entry: EntryStamp,
    pub(crate) launched_at: Time,
    /// The total duration of the pauses that have ended.
    pub(crate) paused_duration: Span,
    pub(crate) generation: u64,
    pub(crate) work_revision: u64,
    /// The last log entry that incremented `work_revision`.
    pub(crate) work_revision_seq: Seq,
    pub(crate) graph: Graph,
    pub(crate) registry: AgentRegistry,
    /// The member ids grouped by role, for the turn inputs of Writers.
    pub(crate) member_list_text: Text,
    pub(crate) sessions: Vec<SessionId>,
    pub(crate) turns: Vec<TurnRecord>,
    /// The task of each turn that the run ended itself, until its runner reports its usage.
    pub(crate) unbilled_turns: BTreeMap<TurnId, TaskIndex>,
    /// The usage that each such turn had reported when it ended. A later report adds the remainder.
    #[serde(with = "crate::state::as_json")]
    pub(crate) counted_usage: BTreeMap<TurnId, Usage>,
    pub(crate) conversations: conversations::Conversations,
    pub(crate) generations: generations::Generations,
    /// The last turn that a fork copied from its original, or 0.
    pub(crate) last_inherited_turn: TurnId,
    pub(crate) receipts: Receipts,
    pub(crate) problems: Problems,
    pub(crate) last_mail: MailId,
    pub(crate) last_queue_sequence: QueueSequence,
    /// The latest mail to the user.
    pub(crate) user_mail: VecDeque<UserMail>,
    pub(crate) alerts: Alerts,
    pub(crate) changes: Changes,
    #[serde(with = "crate::state::as_json")]
    pub(crate) usage: Usage,
    pub(crate) fruitless_turns: u32,
    pub(crate) pipeline: Pipeline,
    pub(crate) plan: PlanState,
    pub(crate) goal: Option<Text>,
    /// Whether new tasks wait to start until the user approves the plan.
    pub(crate) needs_plan_approval: bool,
}

/// The sequence number and time of the log entry that an event belongs to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct EntryStamp {
    pub seq: Seq,
    pub at: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum RunLifecycle {
    #[default]
    Starting,
    Idle,
    Working,
    Paused {
        was_working: bool,
        cause: PauseCause,
        since: Time,
    },
    Archived,
    Failed {
        reason: Text,
    },
}

/// The tasks that changed since the start of the coordinator's last successful turn.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Changes {
    pub latest: VecDeque<(Seq, TaskIndex)>,
    /// The sequence number of the last change that was dropped from `latest`.
    pub overflow_seq: Option<Seq>,
}

impl State {
    /// Returns the run's name.
    pub fn run(&self) -> &RunId {
        &self.team.name
    }

    /// Returns the value that distinguishes this run from other runs with the same name.
    pub fn instance(&self) -> &Text {
        &self.instance
    }

    /// Returns the sequence number of the last applied log entry, or 0.
    pub fn seq(&self) -> Seq {
        self.last_entry.seq
    }

    /// Returns the time of the last applied log entry.
    pub fn updated_at(&self) -> Time {
        self.last_entry.at
    }

    /// Returns the policy in effect.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Returns the run's lifecycle status.
    pub fn status(&self) -> RunStatus {
        match self.lifecycle {
            RunLifecycle::Starting => RunStatus::Starting,
            RunLifecycle::Idle => RunStatus::Idle,
            RunLifecycle::Working => RunStatus::Working,
            RunLifecycle::Paused { .. } => RunStatus::Paused,
            RunLifecycle::Archived => RunStatus::Archived,
            RunLifecycle::Failed { .. } => RunStatus::Failed,
        }
    }

    /// Returns the number of tasks in each status.
    pub fn counts(&self) -> Counts {
        self.graph.counts
    }

    /// Returns task `id`, or `None` if it is unknown or evicted.
    pub fn task(&self, id: &TaskId) -> Option<&Task> {
        self.graph.find_node(id).map(|node| &node.task)
    }

    /// Returns the tasks that are not evicted, oldest first.
    pub fn tasks(&self) -> impl Iterator<Item = &Task> {
        (0..self.graph.slots.len() as u32)
            .filter_map(|index| Some(&self.graph.node(TaskIndex(index))?.task))
    }

    /// Returns the alerts that are neither acknowledged nor resolved, oldest first.
    pub fn alerts(&self) -> impl Iterator<Item = &Alert> {
        self.alerts.iter()
    }

    /// Returns the time from the launch to `now`, excluding pauses. `max_duration` limits it.
    pub fn get_active_duration(&self, now: Time) -> Span {
        let end = if let RunLifecycle::Paused { since, .. } = self.lifecycle { since } else { now };
        end - (self.launched_at + self.paused_duration)
    }

    /// Whether turns may start.
    pub(crate) fn is_active(&self) -> bool {
        matches!(self.lifecycle, RunLifecycle::Idle | RunLifecycle::Working)
    }

    pub(crate) fn find_turn_record(&self, turn: TurnId) -> Option<&TurnRecord> {
        self.turns.get(usize::try_from(turn.0.checked_sub(1)?).ok()?)
    }

    pub(crate) fn find_running_turn(&self, turn: TurnId) -> Option<(AgentIndex, &Turn)> {
        let agent = self.find_turn_record(turn)?.agent;
        self.registry[agent]
            .turn
            .as_ref()
            .filter(|running| running.id == turn)
            .map(|turn| (agent, turn))
    }

    pub(crate) fn iter_running_turns(&self) -> impl Iterator<Item = (AgentIndex, &Turn)> {
        self.registry
            .running
            .iter()
            .filter_map(|index| Some((index, self.registry[index].turn.as_ref()?)))
    }

    /// Returns the agents that have a queued task, waking mail, a review or a claimable task, and
    /// whose next turn waits for no job.
    pub(crate) fn get_agents_with_work(&self) -> AgentSet {
        let (registry, [everyone, by_role, by_id]) = (&self.registry, self.graph.claimers);
        let without_task = registry.with_waking_mail | registry.with_reviews;
        let agents = match self.get_turn_gate() {
            TurnGate::Open => without_task | registry.queued | everyone | by_role | by_id,
            TurnGate::NoTaskTurns => without_task,
            TurnGate::Closed => AgentSet::default(),
        };
        agents - registry.saving - registry.checking
    }

    /// Whether the coordinator has an agent that is neither exhausted nor absent.
    pub(crate) fn is_coordinator_available(&self) -> bool {
        (self.registry.get_all_agents() - self.registry.get_unavailable())
            .contains(AgentIndex::COORDINATOR)
    }
}
