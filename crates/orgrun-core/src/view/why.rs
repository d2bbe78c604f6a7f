//! Explains what prevents each open task from completing.

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::phase::{DelayCause, TaskCondition};
use crate::state::{Node, Problem, TaskIndex};
use crate::{ProblemId, Refusal, Remedy, State, TaskId, TaskStatus, Text, Time, WaitCause, limits};

const MAX_LISTED_ITEMS: usize = 5;

crate::named_enum! {
    /// The condition that prevents a task from completing, in ascending order of severity.
    pub enum Obstacle {
        /// The task has ended.
        Ended = "ended",
        /// A running turn holds the task.
        Running = "running",
        /// The task's work is being checked, reviewed or merged.
        Submitted = "submitted",
        /// The task is in its owner's queue.
        Queued = "queued",
        /// The next idle eligible member will claim the task.
        Ready = "ready",
        /// The task has dependencies that are not completed.
        Blocked = "blocked",
        /// The task, or every member that is eligible for it, is delayed until a known time or a job.
        Waiting = "waiting",
        /// The run is paused.
        Paused = "paused",
        /// The task is part of a problem.
        Problem = "problem",
    }
}

/// The reason why a task has not completed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Why {
    /// The task's id.
    pub task: TaskId,
    /// The task's subject.
    pub subject: Text,
    /// The kind of reason.
    pub state: Obstacle,
    /// A description of the reason.
    pub text: String,
    /// The task's dependencies that are not completed.
    pub blocked_on: Vec<TaskId>,
    /// The transitive dependency with the most severe obstacle among those that are not blocked
    /// themselves.
    pub root: Option<TaskId>,
    /// The end of the delay of the task or of `root`.
    pub until: Option<Time>,
    /// The problem of the task or of `root`.
    pub problem: Option<ProblemId>,
    /// The action that lets the task or `root` proceed, if the user has one.
    pub remedy: Option<Remedy>,
    /// The remedy as a shell command. The core leaves it empty, and the engine renders it.
    pub command: Option<String>,
}

impl State {
    /// Explains why task `id` has not completed, or every open task if `id` is `None`.
    pub fn why(&self, id: Option<&TaskId>, now: Time) -> Result<Vec<Why>, Refusal> {
        let tasks = match id {
            Some(id) => vec![self.resolve_task(id)?],
            None => self.graph.open.iter().copied().collect(),
        };
        let mut explainer =
            Explainer { state: self, now, roots: HashMap::new(), direct_reasons: HashMap::new() };
        Ok(self
            .graph
            .iter_nodes(&tasks)
            .map(|(index, node)| explainer.explain(index, node))
            .collect())
    }
}

/// Memoizes each task's root cause, so that a dependency chain is traversed once.
struct Explainer<'a> {
    state: &'a State,
    now: Time,
    roots: HashMap<TaskIndex, (Obstacle, TaskIndex)>,
    direct_reasons: HashMap<TaskIndex, Why>,
}

impl Explainer<'_> {
    fn explain(&mut self, index: TaskIndex, node: &Node) -> Why {
        let (graph, task) = (&self.state.graph, &node.task);
        let root = self.find_root(index);
        let Some(cause) = self.direct_reasons.get(&root).cloned() else {
            return self.get_direct_reason(node);
        };
        if root == index {
            return cause;
        }
        let blocked_on: Vec<_> =
            graph.iter_unmet_dependencies(task).map(|index| graph.id(index).clone()).collect();
        let prefix = if blocked_on == [cause.task.clone()] { "That one" } else { "At the root," };
        let root_name =
            if prefix == "That one" { String::new() } else { format!(" {}", cause.task) };
        Why {
            task: task.id.clone(),
            subject: task.subject.clone(),
            state: Obstacle::Blocked,
            text: format!(
                "waits for {}. {prefix}{root_name} {}",
                limits::format_list(&blocked_on, MAX_LISTED_ITEMS),
                cause.text
            ),
            blocked_on,
            root: Some(cause.task.clone()),
            ..cause
        }
    }

    fn find_root(&mut self, start: TaskIndex) -> TaskIndex {
        let graph = &self.state.graph;
        let mut stack = vec![start];
        while let Some((index, node)) =
            stack.last().and_then(|index| Some((*index, graph.node(*index)?)))
        {
            let depth = stack.len();
            if self.roots.contains_key(&index) {
                stack.pop();
            } else if node.is_blocked() {
                stack.extend(
                    graph
                        .iter_unmet_dependencies(&node.task)
                        .filter(|other| !self.roots.contains_key(other)),
                );
                if stack.len() == depth {
                    let roots = graph
                        .iter_unmet_dependencies(&node.task)
                        .filter_map(|other| self.roots.get(&other).copied());
                    let most_severe =
                        roots.max_by_key(|(obstacle, root)| (*obstacle, std::cmp::Reverse(*root)));
                    self.roots.insert(index, most_severe.unwrap_or((Obstacle::Blocked, index)));
                }
            } else {
                let why = self.get_direct_reason(node);
                self.roots.insert(index, (why.state, index));
                self.direct_reasons.insert(index, why);
            }
        }
        self.roots.get(&start).map_or(start, |(_, root)| *root)
    }

    fn get_direct_reason(&self, node: &Node) -> Why {
        let (state, task) = (self.state, &node.task);
        let create_retry = || Some(Remedy::Retry { task: Some(task.id.clone()) });
        let mut until = None;
        let (obstacle, text, remedy) = match state.classify_task(node, self.now) {
            TaskCondition::Running(agent, turn) => {
                let member = state.registry[agent].id();
                let slow = if turn.slow { ", and shows no progress" } else { "" };
                let text =
                    format!("is with {member} in {}, since {}{slow}.", turn.id, turn.started_at);
                (Obstacle::Running, text, turn.slow.then_some(Remedy::Interrupt { turn: turn.id }))
            }
            TaskCondition::Problem(problem) => {
                // The description omits the other tasks that share the problem.
                let tasks = state.graph.find(&task.id).into_iter().collect();
                let description =
                    state.describe_problem(&Problem { tasks, agent: None, ..*problem });
                let remedy = state.get_task_remedy(problem.kind, node);
                let condition =
                    if problem.kind.is_decision() { "waits for you" } else { "is stuck" };
                (Obstacle::Problem, format!("{condition}. {description}"), Some(remedy))
            }
            TaskCondition::Submitted => {
                (Obstacle::Submitted, state.describe_submission(node), None)
            }
            TaskCondition::WaitsForJob => (Obstacle::Waiting, state.describe_job_wait(node), None),
            TaskCondition::Ended => {
                let replacement =
                    task.replaced_by.as_ref().map(|other| format!(", and replaced by {other}"));
                let remedy = create_retry()
                    .filter(|_| task.status == TaskStatus::Failed && replacement.is_none());
                let text = format!("is {}{}.", task.status, replacement.unwrap_or_default());
                (Obstacle::Ended, text, remedy)
            }
            TaskCondition::Paused(cause) => {
                let text = format!("can't start. {}", state.describe_pause(cause));
                (Obstacle::Paused, text, Some(state.get_pause_remedy(self.now)))
            }
            TaskCondition::Delayed(end, cause) => {
                until = Some(end);
                let cause = self.describe_delay(cause);
                (Obstacle::Waiting, format!("waits until {end}, {cause}."), create_retry())
            }
            TaskCondition::Ready => {
                let eligible_agents = state.get_eligible_agents(node);
                if let Some(owner) = &task.owner {
                    let detail = if (eligible_agents & state.registry.running).is_empty() {
                        "and starts when a runner asks for a turn"
                    } else {
                        "who is in another turn"
                    };
                    (Obstacle::Queued, format!("is queued for {owner}, {detail}."), None)
                } else {
                    let ids =
                        state.registry.iter_ids(eligible_agents - state.registry.get_unavailable());
                    let names = limits::format_list(ids, MAX_LISTED_ITEMS);
                    (Obstacle::Ready, format!("is ready for the first free one of {names}."), None)
                }
            }
        };
        Why {
            task: task.id.clone(),
            subject: task.subject.clone(),
            state: obstacle,
            text,
            blocked_on: Vec::new(),
            root: None,
            until,
            problem: node.problem.or(state.find_pipeline_problem(node).and(state.pipeline.problem)),
            command: None,
            remedy,
        }
    }

    fn describe_delay(&self, cause: DelayCause) -> String {
        let registry = &self.state.registry;
        match cause {
            DelayCause::Task { failure_count } => format!("after {failure_count} failures"),
            DelayCause::Agent(agent, WaitCause::Backoff) => {
                format!("when {} may try again after a failed turn", registry[agent].id())
            }
            DelayCause::Agent(agent, WaitCause::RateLimit) => {
                format!("when {}'s rate limit ends", registry[agent].id())
            }
        }
    }
}
