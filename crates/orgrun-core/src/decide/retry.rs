//! Implements the `retry` control, which resets failure counts and replaces failed tasks.

use std::collections::BTreeSet;

use super::{Actor, DecisionContext, check_acyclic};
use crate::results::{RetryResult, TaskReplacement};
use crate::state::{AgentSet, Node, TaskIndex};
use crate::{Code, Event, Principal, Refusal, TaskId, TaskSpec, TaskStatus};

impl DecisionContext<'_> {
    pub(super) fn retry_tasks(&mut self, task_id: Option<&TaskId>) -> Result<RetryResult, Refusal> {
        let (graph, registry) = (&self.state.graph, &self.state.registry);
        let (tasks, agents) = match task_id {
            Some(id) => self.select_retry_targets(id)?,
            None => (
                graph.open.union(&graph.unreplaced_failures).copied().collect(),
                registry.get_all_agents(),
            ),
        };
        let (open, ended): (Vec<_>, Vec<_>) = graph
            .iter_nodes(&tasks)
            .map(|(_, node)| node)
            .partition(|node| node.task.status.is_open());

        let reset_ids: Vec<_> = open
            .iter()
            .filter(|node| {
                node.state.get_retry().is_some_and(|retry| {
                    retry.failure_count > 0 || retry.crash_count > 0 || retry.round_count > 0
                })
            })
            .map(|node| node.task.id.clone())
            .collect();
        reset_ids.iter().for_each(|task| self.emit(Event::TaskRetried { task: task.clone() }));
        let needs_reset = |index: &_| {
            registry[*index].failures > 0
                || registry[*index].crashes > 0
                || (registry.exhausted | registry.delayed).contains(*index)
        };
        let agents: Vec<_> =
            agents.iter().filter(needs_reset).map(|index| registry[index].id().clone()).collect();
        agents.iter().for_each(|agent| self.emit(Event::AgentRetried { agent: agent.clone() }));

        self.refresh_jobs();

        let mut assigned_ids = BTreeSet::new();
        let copies: Vec<_> =
            ended.iter().map(|node| self.create_replacement(node, &mut assigned_ids)).collect();
        if !copies.is_empty() {
            self.check_graph_mutable(Actor::User)?;
            self.create_tasks(&Principal::User, &copies)?;
        }
        let replaced = copies
            .into_iter()
            .filter_map(|copy| Some(TaskReplacement { task: copy.replaces?, by: copy.id? }))
            .collect();
        Ok(RetryResult { tasks: reset_ids, agents, replaced })
    }

    /// Returns task `id` and its eligible agents. The agents are reset too, because the task cannot
    /// start while all of them are exhausted.
    fn select_retry_targets(
        &self,
        id: &TaskId,
    ) -> Result<(BTreeSet<TaskIndex>, AgentSet), Refusal> {
        let state = self.state;
        let index = state.resolve_task(id)?;
        let node = state.graph.node(index).filter(|node| node.task.status != TaskStatus::Completed);
        let node = node.ok_or_else(|| state.create_terminal_refusal(index))?;
        if let Some(other) = &node.task.replaced_by {
            return Err(Code::TaskTerminal.with_message(format!(
                "Task {id} is already replaced by {other}. Retry that one."
            )));
        }
        let agents = match node.state.as_submitted() {
            Some(_) => state.get_eligible_reviewers(node),
            None => state.get_eligible_agents(node),
        };
        Ok(([index].into(), agents))
    }

    /// Returns the replacement for `node`.
    fn create_replacement(&self, node: &Node, assigned_ids: &mut BTreeSet<TaskId>) -> TaskSpec {
        let id = Some(
            self.state.graph.find_copy_id(&node.task.id, |id| assigned_ids.insert(id.clone())),
        );
        let owner = node.task.owner.clone().filter(|_| !node.state.is_claimed());
        let mut copy =
            TaskSpec { id, owner, replaces: Some(node.task.id.clone()), ..node.task.to_spec() };
        copy.depends_on
            .retain(|dependency| !self.is_dependency_reversed(dependency, &node.task.id));
        copy
    }

    /// Whether `dependency` of the cancelled `task` has been replaced by a task that depends on
    /// `task`. The copy drops such an edge, because keeping it would create a cycle.
    fn is_dependency_reversed(&self, dependency: &TaskId, task: &TaskId) -> bool {
        let graph = &self.state.graph;
        let successor = graph.resolve_replacement(dependency);
        let get_dependencies = |id| match graph.find_node(id) {
            _ if id == task => vec![successor],
            Some(other) if other.unmet_count > 0 => other.task.depends_on.iter().collect(),
            Some(_) | None => Vec::new(),
        };
        successor != dependency && check_acyclic([task], get_dependencies).is_err()
    }
}
