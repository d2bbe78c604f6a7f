//! The run view.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::state::{AgentIndex, RunLifecycle};
use crate::{
    AgentId, Counts, Need, PauseCause, Policy, ProblemView, RunId, RunStatus, Runner, RunningJob,
    Seq, State, Target, Task, TaskId, Text, Time, TurnId, TurnReason, Usage, UserMail,
    Verification, WaitCause,
};

/// The state of a run after one log entry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RunView {
    /// Every field except `tasks`.
    #[serde(flatten)]
    pub summary: Summary,
    /// Every task, oldest first.
    pub tasks: Vec<Task>,
}

/// The state of a run without its task list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Summary {
    /// The run's name.
    pub run: RunId,
    /// The run's lifecycle status.
    pub status: RunStatus,
    /// Whether the run can proceed without the user.
    pub standing: RunActivity,
    /// The cause of the pause, if the status is `paused`.
    pub pause_cause: Option<PauseCause>,
    /// The launch error, if the status is `failed`.
    pub failure: Option<Text>,
    /// The number of transitions from `idle` to `working`.
    pub generation: u64,
    /// The number of log entries that changed a task.
    pub work_revision: u64,
    /// The sequence number of the last log entry.
    pub seq: Seq,
    /// The time of the launch.
    pub launched_at: Time,
    /// The time of the last log entry.
    pub updated_at: Time,
    /// The number of turns that have started.
    pub turns_started: u64,
    /// The total tokens and cost of all turns.
    pub usage: Usage,
    /// The number of tasks in each status.
    pub counts: Counts,
    /// The failed tasks without a replacement.
    pub unreplaced_failures: Vec<TaskId>,
    /// The policy in effect.
    pub policy: Policy,
    /// The coordinator, if it has an agent.
    pub coordinator: Option<AgentView>,
    /// The members, in the order in which they were added.
    pub members: Vec<AgentView>,
    /// The open problems, oldest first.
    pub problems: Vec<ProblemView>,
    /// The conditions that the user must resolve before the run can finish, each with its remedy.
    pub needs_user: Vec<Need>,
    /// The latest 100 messages to the user, oldest first.
    pub user_mail: Vec<UserMail>,
    /// The goal that the user set, if any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub goal: Option<Text>,
    /// The gates that each task's work passes, if the run has any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verification: Option<Verification>,
    /// The branch that completed tasks are merged into, once the run has checked it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<Target>,
    /// The running jobs, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub jobs: Vec<RunningJob>,
    /// The tasks in the merge queue, in order of arrival.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub merge_queue: Vec<TaskId>,
}

crate::named_enum! {
    /// Whether a run can proceed without the user.
    #[schemars(rename = "Standing")]
    pub enum RunActivity {
        /// A turn or a job is running, or a turn or a report will follow without the user's action.
        Busy = "busy",
        /// No work remains, and every failed task has a replacement.
        Done = "done",
        /// The run cannot proceed until the user acts.
        NeedsUser = "needs_user",
    }
}

crate::named_enum! {
    /// The scheduling state of an agent.
    pub enum AgentState {
        /// Available for a turn.
        Idle = "idle",
        /// Running a turn.
        Working = "working",
        /// Delayed after a failed turn.
        Backoff = "backoff",
        /// Delayed by its provider's rate limit.
        RateLimited = "rate_limited",
        /// Has exhausted its retries, and starts no turn until the user's `retry`.
        Exhausted = "exhausted",
        /// Has had work and no runner for `stale_after`.
        Absent = "absent",
    }
}

/// A member or the coordinator.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct AgentView {
    /// The agent's id.
    pub id: AgentId,
    /// The member's role, if any.
    pub role: Option<Text>,
    /// Whether the agent may change the task graph.
    pub writer: bool,
    /// The agent's scheduling state.
    pub state: AgentState,
    /// The agent's running turn, if any.
    pub turn: Option<RunningTurn>,
    /// The earliest start of the agent's next turn, if it is delayed.
    pub waiting_until: Option<Time>,
    /// The number of tasks in the agent's queue.
    pub queued: usize,
    /// The number of the agent's unread messages.
    pub unread_mail: usize,
    /// The number of failures since the agent last recovered or was retried.
    pub failures: u32,
    /// The error of the agent's last failed turn, until the agent recovers.
    pub last_error: Option<Text>,
    /// The number of turns that the agent has started.
    pub turns: u64,
    /// The total tokens and cost of the agent's turns.
    pub usage: Usage,
}

/// A turn that has not ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RunningTurn {
    /// The turn's id.
    pub id: TurnId,
    /// The reason for starting the turn.
    pub reason: TurnReason,
    /// The task that the turn started with, if any.
    pub task: Option<TaskId>,
    /// The time at which the turn started.
    pub started_at: Time,
    /// Whether a remote worker runs the turn.
    pub remote: bool,
    /// Whether the turn has been reported as slow.
    pub slow: bool,
    /// The latest tool call or line of text in the turn's transcript. Only a live host has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub latest_action: Option<Text>,
}

impl State {
    /// Returns the summary and the tasks. Every task must be in memory.
    pub fn view(&self) -> RunView {
        RunView { summary: self.summary(), tasks: self.tasks().cloned().collect() }
    }

    /// Returns the state of the run without its task list.
    pub fn summary(&self) -> Summary {
        let (pause_cause, failure) = match &self.lifecycle {
            RunLifecycle::Paused { cause, .. } => (Some(*cause), None),
            RunLifecycle::Failed { reason } => (None, Some(reason.clone())),
            RunLifecycle::Starting
            | RunLifecycle::Idle
            | RunLifecycle::Working
            | RunLifecycle::Archived => (None, None),
        };
        Summary {
            run: self.run().clone(),
            status: self.status(),
            standing: self.activity(),
            pause_cause,
            failure,
            generation: self.generation,
            work_revision: self.work_revision,
            seq: self.seq(),
            launched_at: self.launched_at,
            updated_at: self.last_entry.at,
            turns_started: self.turns.len() as u64,
            usage: self.get_total_usage(),
            counts: self.counts(),
            unreplaced_failures: self
                .graph
                .unreplaced_failures
                .iter()
                .map(|index| self.graph.id(*index).clone())
                .collect(),
            policy: self.policy.clone(),
            coordinator: self
                .registry
                .coordinator_has_agent
                .then(|| self.build_agent_view(AgentIndex::COORDINATOR)),
            members: self
                .registry
                .members
                .iter()
                .map(|index| self.build_agent_view(index))
                .collect(),
            problems: self.problems().collect(),
            needs_user: self.list_needs(),
            user_mail: self.user_mail.iter().cloned().collect(),
            goal: self.goal.clone(),
            verification: self.verification().cloned(),
            target: self.pipeline.target.clone(),
            jobs: self.pipeline.jobs.values().cloned().collect(),
            merge_queue: self
                .pipeline
                .merge_queue
                .iter()
                .map(|key| self.graph.id(key.1).clone())
                .collect(),
        }
    }

    /// Returns whether the run can proceed without the user.
    pub fn activity(&self) -> RunActivity {
        let will_be_retried =
            |(_, index)| self.graph.node(index).is_some_and(|node| node.problem.is_none());
        let can_proceed = || {
            !(self.get_agents_with_work() - self.registry.get_unavailable()).is_empty()
                || !self.problems.unescalated.is_empty()
                || self.get_next_notice_wait().is_some()
                || self.graph.waits.iter().any(will_be_retried)
        };
        match self.lifecycle {
            _ if !self.registry.running.is_empty() || !self.pipeline.jobs.is_empty() => {
                RunActivity::Busy
            }
            RunLifecycle::Starting => RunActivity::Busy,
            RunLifecycle::Idle | RunLifecycle::Working if can_proceed() => RunActivity::Busy,
            RunLifecycle::Idle
                if self.graph.unreplaced_failures.is_empty() && self.problems.open.is_empty() =>
            {
                RunActivity::Done
            }
            RunLifecycle::Archived => RunActivity::Done,
            RunLifecycle::Idle
            | RunLifecycle::Working
            | RunLifecycle::Paused { .. }
            | RunLifecycle::Failed { .. } => RunActivity::NeedsUser,
        }
    }

    pub(super) fn build_agent_view(&self, index: AgentIndex) -> AgentView {
        let (registry, agent) = (&self.registry, &self.registry[index]);
        // No event records the end of a delay while the agent has no work.
        let wait = agent.wait.filter(|(wait, _)| wait.until > self.last_entry.at);
        let state = match wait {
            _ if agent.turn.is_some() => AgentState::Working,
            _ if registry.exhausted.contains(index) => AgentState::Exhausted,
            _ if registry.absent.contains(index) => AgentState::Absent,
            Some((_, WaitCause::Backoff)) => AgentState::Backoff,
            Some((_, WaitCause::RateLimit)) => AgentState::RateLimited,
            None => AgentState::Idle,
        };
        AgentView {
            id: agent.id().clone(),
            role: agent.profile.role.clone(),
            writer: agent.profile.writer,
            state,
            turn: agent.turn.as_ref().map(|turn| RunningTurn {
                id: turn.id,
                reason: turn.reason,
                task: turn.claim.task().map(|task| self.graph.id(task).clone()),
                started_at: turn.started_at,
                remote: turn.runner != Runner::InProcess,
                slow: turn.slow,
                latest_action: None,
            }),
            waiting_until: wait.map(|(wait, _)| wait.until),
            queued: agent.queue.len(),
            unread_mail: agent.unread.len(),
            failures: agent.failures,
            last_error: agent.last_error.clone(),
            turns: agent.turns,
            usage: agent.usage + agent.turn.as_ref().map_or_default(|turn| turn.usage),
        }
    }
}
