//! The classification of a task that `why` and `get_task_phase` share.

use crate::state::{AgentIndex, Node, Problem, RunLifecycle, Turn, TurnGate};
use crate::{PauseCause, State, TaskId, TaskStatus, Time, WaitCause};

crate::named_enum! {
    /// A task's status, with `pending` split by cause, in descending order of urgency.
    pub enum TaskPhase {
        /// Open, and part of a problem.
        Stuck = "stuck",
        /// It waits for the user's answer, review or approval.
        NeedsUser = "needs_user",
        /// Its status is `failed`.
        Failed = "failed",
        /// A running turn holds it.
        Running = "running",
        /// Its work is being checked, reviewed or merged.
        Submitted = "submitted",
        /// Pending until a backoff, a rate limit or the run's pause ends.
        Waiting = "waiting",
        /// Pending, and starts when an eligible member is free.
        Ready = "ready",
        /// Pending until its dependencies complete.
        Blocked = "blocked",
        /// Its status is `completed`.
        Completed = "completed",
        /// Its status is `cancelled`.
        Cancelled = "cancelled",
    }
}

/// The condition of a task itself, ignoring its dependencies.
pub(super) enum TaskCondition<'a> {
    Running(AgentIndex, &'a Turn),
    Problem(&'a Problem),
    Ended,
    Submitted,
    /// It waits for a job before its next turn.
    WaitsForJob,
    Paused(PauseCause),
    Delayed(Time, DelayCause),
    Ready,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum DelayCause {
    /// The task's own backoff.
    Task { failure_count: u32 },
    /// Every eligible agent is delayed, and this agent's delay ends first.
    Agent(AgentIndex, WaitCause),
}

impl State {
    /// Returns the phase of task `id` at `now`, or `None` if the run has no such task. The cost is
    /// independent of the number of tasks. [`State::why`] gives the reason for the same phase.
    pub fn get_task_phase(&self, id: &TaskId, now: Time) -> Option<TaskPhase> {
        let index = self.graph.find(id)?;
        // Only completed tasks are evicted.
        let Some(node) = self.graph.node(index) else { return Some(TaskPhase::Completed) };
        Some(match node.task.status {
            TaskStatus::Completed => TaskPhase::Completed,
            TaskStatus::Failed => TaskPhase::Failed,
            TaskStatus::Cancelled => TaskPhase::Cancelled,
            TaskStatus::InProgress => TaskPhase::Running,
            TaskStatus::Pending if node.is_blocked() => TaskPhase::Blocked,
            TaskStatus::Pending | TaskStatus::Submitted => match self.classify_task(node, now) {
                TaskCondition::Problem(problem) if problem.kind.is_decision() => {
                    TaskPhase::NeedsUser
                }
                TaskCondition::Submitted => TaskPhase::Submitted,
                TaskCondition::Problem(_) => TaskPhase::Stuck,
                TaskCondition::Paused(_)
                | TaskCondition::Delayed(..)
                | TaskCondition::WaitsForJob => TaskPhase::Waiting,
                TaskCondition::Ready | TaskCondition::Running(..) | TaskCondition::Ended => {
                    TaskPhase::Ready
                }
            },
        })
    }

    pub(super) fn classify_task(&self, node: &Node, now: Time) -> TaskCondition<'_> {
        if let Some((agent, turn)) =
            node.state.get_holder().and_then(|turn| self.find_running_turn(turn))
        {
            TaskCondition::Running(agent, turn)
        } else if let Some(problem) = node.problem.and_then(|id| self.problems.open.get(&id)) {
            TaskCondition::Problem(problem)
        } else if !node.task.status.is_open() {
            TaskCondition::Ended
        } else if let Some(problem) = self.find_pipeline_problem(node) {
            TaskCondition::Problem(problem)
        } else if node.task.status == TaskStatus::Submitted {
            TaskCondition::Submitted
        } else if let RunLifecycle::Paused { cause, .. } = self.lifecycle {
            TaskCondition::Paused(cause)
        } else if let Some((until, cause)) = self.find_delay(node, now) {
            TaskCondition::Delayed(until, cause)
        } else if self.get_turn_gate() != TurnGate::Open
            || node.state.get_unfinished_turn().is_some()
        {
            TaskCondition::WaitsForJob
        } else {
            TaskCondition::Ready
        }
    }

    /// Returns the later of the task's own backoff and, if every available eligible agent is
    /// delayed, the earliest end of those delays.
    fn find_delay(&self, node: &Node, now: Time) -> Option<(Time, DelayCause)> {
        let failure_count = node.state.get_retry().map_or(0, |retry| retry.failure_count);
        let task_wait = node.state.get_wait().filter(|wait| !wait.is_due(now));
        let task_delay = task_wait.map(|wait| (wait.until, DelayCause::Task { failure_count }));
        let available_agents = self.get_eligible_agents(node) - self.registry.get_unavailable();
        let agent_delays = available_agents.iter().map(|agent| {
            let (wait, cause) = self.registry[agent].wait.filter(|(wait, _)| !wait.is_due(now))?;
            Some((wait.until, DelayCause::Agent(agent, cause)))
        });
        // `None` sorts first, so one agent without a delay makes the minimum `None`.
        task_delay.max(agent_delays.min().flatten())
    }
}
