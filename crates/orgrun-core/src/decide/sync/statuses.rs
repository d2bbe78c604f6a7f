//! Compares which tasks are open in the plan and in the run.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use crate::results::{SyncResult, TaskReplacement};
use crate::state::{Node, TaskIndex};
use crate::{PlanSync, State, SyncScope, TaskId, TaskSpec, TaskStatus, limits};

/// The tasks that a sync creates, closes and reopens.
pub(super) struct StatusChanges<'a> {
    pub state: &'a State,
    pub sync: &'a PlanSync,
    /// The plan's version of each task of the run that the plan lists as open.
    pub planned: BTreeMap<TaskIndex, &'a TaskSpec>,
    /// The tasks to create, each with its id in the run.
    pub created: Vec<(TaskId, &'a TaskSpec)>,
    /// The new task for each task that is reopened.
    pub successors: BTreeMap<TaskIndex, TaskId>,
    /// The open tasks to cancel, each with the reason.
    pub cancelled: BTreeMap<TaskIndex, &'static str>,
    /// The finished tasks that did not complete in the run, whose dependents stop waiting.
    pub satisfied: BTreeSet<TaskIndex>,
    /// The plan ids to record as closed.
    pub closed_ids: Vec<TaskId>,
}

impl<'a> StatusChanges<'a> {
    pub fn compute(state: &'a State, sync: &'a PlanSync, result: &mut SyncResult) -> Self {
        let mut changes = Self {
            state,
            sync,
            planned: BTreeMap::new(),
            created: Vec::new(),
            successors: BTreeMap::new(),
            cancelled: BTreeMap::new(),
            satisfied: BTreeSet::new(),
            closed_ids: Vec::new(),
        };
        sync.finished.iter().for_each(|id| changes.close_task(id, true, result));
        sync.withdrawn.iter().for_each(|id| changes.close_task(id, false, result));
        for (id, spec) in sync.tasks.iter().filter_map(|spec| Some((spec.id.as_ref()?, spec))) {
            if let Some(origin) = state.find_origin(id) {
                changes.planned.insert(state.plan.get_current_task(origin), spec);
            } else if sync.scope == SyncScope::All && state.graph.find(id).is_none() {
                changes.created.push((id.clone(), spec));
                result.added.push(id.clone());
            }
        }
        if sync.scope == SyncScope::All {
            changes.reopen_tasks(result);
            changes.report_unapplied_tasks(result);
        }
        changes
    }

    fn close_task(&mut self, plan_id: &TaskId, is_finished: bool, result: &mut SyncResult) {
        let Self { state, sync, .. } = *self;
        let Some(origin) = state.find_origin(plan_id) else { return };
        let index = state.plan.get_current_task(origin);
        let (id, status, node) =
            (state.graph.id(index), state.graph.status(index), state.graph.node(index));
        if is_finished && node.is_some_and(|node| self.is_finish_disputed(node)) {
            return;
        }
        let is_recorded = state.plan.find_closing_time(origin, &sync.plan).is_some();
        let is_unstarted = matches!(sync.scope, SyncScope::Closed { unstarted_turn: Some(turn) }
            if node.and_then(|node| node.state.get_holder()) == Some(turn));
        let ends_task = match status {
            TaskStatus::InProgress | TaskStatus::Submitted if !is_unstarted => {
                result.running.push(id.clone());
                return;
            }
            TaskStatus::Pending | TaskStatus::InProgress | TaskStatus::Submitted => true,
            TaskStatus::Failed => !is_recorded,
            TaskStatus::Completed | TaskStatus::Cancelled => false,
        };
        if status.is_open() {
            let reason = match is_finished {
                true => "The plan marks it as finished.",
                false => "The plan has cancelled, deferred or blocked it, or a dependency of it.",
            };
            self.cancelled.insert(index, reason);
        }
        if ends_task {
            let ids = if is_finished { &mut result.finished } else { &mut result.withdrawn };
            ids.push(id.clone());
        }
        if is_finished && status != TaskStatus::Completed {
            self.satisfied.insert(index);
        }
        // Deferring a task that has ended in the run must not make it reopenable.
        if !is_recorded && (is_finished || ends_task) {
            self.closed_ids.push(plan_id.clone());
        }
    }

    /// Whether the task's own agent may have marked it as finished, against the run's verdict.
    /// Without a workspace, agents can write the user's copy of the plan.
    fn is_finish_disputed(&self, node: &Node) -> bool {
        let task = &node.task;
        let has_gates = self.state.verification().is_some() || !task.submissions.is_empty();
        let has_ended_attempt = task.attempts.iter().any(|attempt| attempt.end.is_some());
        let is_unverified = task.status.is_open() && has_gates && has_ended_attempt;
        self.sync.scope != SyncScope::All
            && !self.state.has_workspace()
            && (is_unverified || task.status == TaskStatus::Failed)
    }

    /// Gives a successor to each task that this plan had closed. A patch cannot add an approval, so
    /// a pending task that gains one gets a successor too.
    fn reopen_tasks(&mut self, result: &mut SyncResult) {
        let Self { state, sync, .. } = *self;
        let mut reserved_ids: Option<HashSet<TaskId>> = None;
        for (&index, &spec) in &self.planned {
            let origin = state.plan.get_origin(index);
            let gains_approval = state.graph.node(index).is_some_and(|Node { task, .. }| {
                task.status == TaskStatus::Pending
                    && task.approval.union(spec.approval.unwrap_or_default()) != task.approval
            });
            let closing_time = state.plan.find_closing_time(origin, &sync.plan);
            if gains_approval {
                self.cancelled.insert(index, "The plan has added an approval to it.");
            } else if closing_time.is_none() {
                continue;
            } else if sync.read_at.is_some() && sync.read_at < closing_time {
                self.satisfied.insert(index);
                continue;
            }
            let reserved_ids = reserved_ids.get_or_insert_with(|| {
                let open_ids = sync.tasks.iter().filter_map(|task| task.id.as_ref());
                open_ids.chain(&sync.finished).chain(&sync.withdrawn).cloned().collect()
            });
            let task = state.graph.id(index).clone();
            let successor = state.graph.find_copy_id(&task, |id| reserved_ids.insert(id.clone()));
            self.created.push((successor.clone(), spec));
            self.successors.insert(index, successor.clone());
            result.reopened.push(TaskReplacement { task, by: successor });
        }
    }

    fn report_unapplied_tasks(&self, result: &mut SyncResult) {
        let (state, graph) = (self.state, &self.state.graph);
        let (mut unrelated_ids, mut renamed) = (Vec::new(), Vec::new());
        for (id, spec) in self.sync.tasks.iter().filter_map(|spec| Some((spec.id.as_ref()?, spec)))
        {
            let Some(index) = graph.find(id) else { continue };
            let Some(Node { task, .. }) = graph.node(index) else { continue };
            let current = state.plan.get_current_task(index);
            if task.subject == spec.subject {
                continue;
            } else if !state.is_origin(index) {
                unrelated_ids.push(id);
            } else if current == index
                && !task.status.is_open()
                && !self.successors.contains_key(&index)
            {
                renamed.push(format!("{id} {}", limits::quote(&spec.subject)));
            }
        }
        if !unrelated_ids.is_empty() {
            let ids = limits::format_list(unrelated_ids, 20);
            result.ignored.push(format!(
                "the run has other tasks with these ids, so give the plan's tasks new ones: {ids}"
            ));
        }
        if !renamed.is_empty() {
            let renamed = limits::format_list(renamed, 5);
            result.ignored.push(format!("these ended under another subject, and will not be done again; if they are new work, give them new ids or start a new run under another name: {renamed}"));
        }
        if graph.open.is_empty() {
            return;
        }
        let open_ids = self.sync.tasks.iter().filter_map(|task| task.id.as_ref());
        let listed_ids: HashSet<_> =
            open_ids.chain(&self.sync.finished).chain(&self.sync.withdrawn).collect();
        let is_unplanned = |index: &&TaskIndex| {
            let origin = state.plan.get_origin(**index);
            state.is_origin(origin)
                && [origin, **index].iter().all(|index| !listed_ids.contains(graph.id(*index)))
        };
        let unplanned = graph.open.iter().filter(is_unplanned);
        result.unplanned = unplanned.map(|index| graph.id(*index).clone()).collect();
    }

    /// Returns the id in the run, after this sync, of the plan's task `plan_id`.
    pub fn resolve_planned_id<'s>(&'s self, plan_id: &'s TaskId) -> &'s TaskId {
        let Some(index) = self.state.graph.find(plan_id) else { return plan_id };
        let index = self.state.plan.get_current_task(index);
        self.successors.get(&index).unwrap_or(self.state.graph.id(index))
    }

    /// Returns the task that a stored dependency on `id` waits for after this sync, or `None` if it
    /// waits for nothing.
    pub fn resolve_dependency<'s>(&'s self, id: &'s TaskId) -> Option<&'s TaskId> {
        let graph = &self.state.graph;
        let id = graph.resolve_replacement(id);
        let Some(index) = graph.find(id) else { return Some(id) };
        let is_met =
            graph.status(index) == TaskStatus::Completed || self.satisfied.contains(&index);
        (!is_met).then(|| self.successors.get(&index).unwrap_or(id))
    }
}
