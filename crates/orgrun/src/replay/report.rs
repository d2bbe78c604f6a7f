//! The report of a run's outcomes, costs and waiting times.

use std::collections::HashMap;

use orgrun_core::{
    AgentId, Question, RunActivity, Span, Stage, State, Summary, Task, TaskId, TaskStatus, Text,
    Time, Usage, limits,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Denial, History, Moment, StallCause, Timeline, WorkReport, render};
use crate::Error;

const MAX_RESULT_BYTES: usize = 300;

/// What a run has done, what it cost, and what it needs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Report {
    /// The run's status and totals.
    #[serde(flatten)]
    pub summary: Summary,
    /// Every task, oldest first.
    pub tasks: Vec<TaskReport>,
    /// Every agent.
    pub agents: Vec<AgentReport>,
    /// The time lost to waits, by cause.
    pub time_lost: TimeLost,
    /// The chain of dependencies with the most time spent in turns, first task first.
    pub critical_path: Vec<TaskId>,
    /// The task graph as a Mermaid flowchart.
    pub mermaid: String,
    /// The turns that had a permission denied, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub denials: Vec<Denial>,
    /// The shell command that merges the target branch into the current branch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub merge_command: Option<String>,
}

/// A task's outcome and cost.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TaskReport {
    /// The task's id.
    pub id: TaskId,
    /// The task's one-line subject.
    pub subject: Text,
    /// The task's status at the time of the report.
    pub status: TaskStatus,
    /// The member that owns the task, if any.
    pub owner: Option<AgentId>,
    /// The start of its output, or of why it failed or was cancelled.
    pub result: Option<Text>,
    /// The end of the last error of a turn that held it.
    pub last_error: Option<Text>,
    /// The task that replaced this one.
    pub replaced_by: Option<TaskId>,
    /// The number of turns that have held the task.
    pub turns: u64,
    /// The total duration of those turns.
    pub worked: Span,
    /// The total tokens and cost of those turns.
    pub usage: Usage,
    /// The gate at which the task is, while it is submitted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<Stage>,
    /// The task's commit or unmerged work, its check and its decisions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub work: Option<WorkReport>,
    /// The task's questions to the user, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub questions: Vec<Question>,
}

/// An agent's work and cost.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct AgentReport {
    /// The agent's id.
    pub id: AgentId,
    /// The number of turns that the agent has started.
    pub turns: u64,
    /// The number of those turns that failed.
    pub failed_turns: u64,
    /// The total duration of the agent's turns.
    pub worked: Span,
    /// The total time that the agent was in backoff, rate-limited or exhausted.
    pub waited: Span,
    /// The total tokens and cost of the agent's turns.
    pub usage: Usage,
}

/// For each cause, the time during which it blocked at least one agent or task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TimeLost {
    /// Time in backoff after failures.
    pub backoff: Span,
    /// Time spent waiting for a provider's rate limit.
    pub rate_limit: Span,
    /// Time during which an agent was exhausted or a task was held.
    pub stuck: Span,
    /// Time during which the run was paused.
    pub paused: Span,
}

impl History {
    /// Creates the report at `moment`. At the latest moment, unfinished work is measured up to
    /// `now`.
    pub async fn report(&self, moment: Moment, now: Time) -> Result<Report, Error> {
        let (state, timeline) = self.timeline(moment).await?;
        let is_unfinished = moment == Moment::Latest && state.activity() != RunActivity::Done;
        Ok(Report::new(
            &state,
            &timeline,
            if is_unfinished { now } else { moment.time(&state) },
            &self.command_context,
        ))
    }
}

impl Report {
    /// Summarizes `state` and `timeline`, measuring unfinished work up to `now`.
    pub fn new(
        state: &State,
        timeline: &Timeline,
        now: Time,
        context: &crate::CommandContext,
    ) -> Self {
        let mut summary = state.summary();
        context.render_summary(&mut summary);
        let task_indexes: HashMap<_, _> =
            state.tasks().zip(0..).map(|(task, index)| (&task.id, index)).collect();
        let mut tasks: Vec<_> = state
            .tasks()
            .map(|task| build_task_report(task, WorkReport::new(task, &summary, timeline, context)))
            .collect();
        let mut agents: Vec<_> = (summary.coordinator.iter().chain(&summary.members))
            .map(|agent| AgentReport {
                id: agent.id.clone(),
                turns: agent.turns,
                usage: agent.usage,
                ..AgentReport::default()
            })
            .collect();
        let agent_indexes: HashMap<_, _> =
            agents.iter().zip(0..).map(|(agent, index)| (agent.id.clone(), index)).collect();
        for turn in &timeline.turns {
            if let Some(agent) =
                agent_indexes.get(&turn.agent).map(|index: &usize| &mut agents[*index])
            {
                agent.worked.0 += turn.duration(now).0;
                agent.failed_turns +=
                    u64::from(turn.end.is_some_and(|(_, ending)| ending.is_failure()));
            }
            if let Some(task) = turn
                .task
                .as_ref()
                .and_then(|id| task_indexes.get(id))
                .map(|index: &usize| &mut tasks[*index])
            {
                task.worked.0 += turn.duration(now).0;
                task.usage += turn.usage;
            }
        }
        for stall in &timeline.stalls {
            if let Some(index) = stall.agent.as_ref().and_then(|agent| agent_indexes.get(agent)) {
                agents[*index].waited.0 += (stall.get_end_time(now) - stall.from).0;
            }
        }
        let lost = |cause| sum_stall_time(timeline, cause, now);
        let edges: Vec<Vec<usize>> = state
            .tasks()
            .map(|task| {
                task.depends_on.iter().filter_map(|id| task_indexes.get(id).copied()).collect()
            })
            .collect();
        let critical = find_critical_path(&tasks, &edges);
        Self {
            time_lost: TimeLost {
                backoff: lost(StallCause::Backoff),
                rate_limit: lost(StallCause::RateLimit),
                stuck: lost(StallCause::Stuck),
                paused: lost(StallCause::Paused),
            },
            critical_path: critical.iter().map(|index| tasks[*index].id.clone()).collect(),
            mermaid: render::render_mermaid(&tasks, &edges, &critical),
            denials: timeline.denials.clone(),
            merge_command: crate::format_merge_command(&summary),
            summary,
            tasks,
            agents,
        }
    }
}

fn build_task_report(task: &Task, work: Option<WorkReport>) -> TaskReport {
    let last_error =
        task.attempts.iter().rev().find_map(|attempt| attempt.end.as_ref()?.error.as_ref());
    TaskReport {
        id: task.id.clone(),
        subject: task.subject.clone(),
        status: task.status,
        owner: task.owner.clone(),
        result: task
            .output
            .as_ref()
            .or(task.reason.as_ref())
            .map(|text| limits::truncate_end(text, MAX_RESULT_BYTES)),
        last_error: last_error.map(|text| limits::truncate_start(text, MAX_RESULT_BYTES)),
        replaced_by: task.replaced_by.clone(),
        turns: task.attempts.len() as u64,
        worked: Span(0),
        usage: Usage::default(),
        stage: task.stage,
        work,
        questions: task.questions.clone(),
    }
}

/// Overlapping stalls count once.
fn sum_stall_time(timeline: &Timeline, cause: StallCause, now: Time) -> Span {
    let (mut total, mut covered) = (0, Time(i64::MIN));
    for stall in timeline.stalls.iter().filter(|stall| stall.cause == cause) {
        total += (stall.get_end_time(now) - stall.from.max(covered)).0;
        covered = covered.max(stall.get_end_time(now));
    }
    Span(total)
}

/// Visits tasks iteratively in dependency order. Of two chains with equal duration, the one with
/// more tasks wins.
fn find_critical_path(tasks: &[TaskReport], edges: &[Vec<usize>]) -> Vec<usize> {
    let mut best = vec![None::<((u64, usize), Option<usize>)>; tasks.len()];
    let mut stack: Vec<_> = (0..tasks.len()).rev().collect();
    while let Some(&task) = stack.last() {
        let depth = stack.len();
        stack.extend(
            edges[task].iter().filter(|other| best[task].is_none() && best[**other].is_none()),
        );
        if stack.len() == depth {
            stack.pop();
            let longest =
                edges[task].iter().filter_map(|other| Some((best[*other]?.0, *other))).max();
            let (worked, length) = longest.map_or((0, 0), |(weight, _)| weight);
            best[task] = Some((
                (worked + tasks[task].worked.0, length + 1),
                longest.map(|(_, other)| other),
            ));
        }
    }
    let last =
        (0..tasks.len()).filter(|task| tasks[*task].turns > 0).max_by_key(|task| best[*task]);
    let mut path: Vec<_> = std::iter::successors(last, |task| best[*task]?.1).collect();
    path.reverse();
    path
}
