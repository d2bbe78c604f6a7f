//! Synchronizes a run with its plan, by a three-way comparison against the previous import.

mod edits;
mod statuses;

use std::collections::{BTreeSet, HashMap};
use std::mem::take;

use super::{Actor, DecisionContext, check_acyclic};
use crate::results::{AcknowledgeCompletionsResult, ChangedFields, SyncResult};
use crate::{
    Code, Event, PlanSync, Principal, Refusal, SyncScope, TaskId, TaskPatch, TaskSpec, TaskStatus,
    limits,
};
use edits::TaskEdit;
use statuses::StatusChanges;

impl DecisionContext<'_> {
    pub(super) fn sync_plan(&mut self, sync: &PlanSync) -> Result<SyncResult, Refusal> {
        let mut result = SyncResult::default();
        let changes = StatusChanges::compute(self.state, sync, &mut result);
        let mut edits = list_edits(&changes, &mut result);
        let new_tasks = build_new_tasks(&changes);
        check_not_truncated(sync, &result)?;
        if !(new_tasks.is_empty() && changes.cancelled.is_empty() && result.updated.is_empty()) {
            self.check_graph_mutable(Actor::User)?;
        }
        match (self.check_edits(&edits, &new_tasks), sync.scope) {
            // A reordered plan can contradict the run's order, which must not prevent the closing.
            (Err(_), SyncScope::Closed { .. }) => {
                edits.iter_mut().for_each(TaskEdit::discard_additions)
            }
            (outcome, _) => outcome?,
        }
        self.emit_changes(&changes, edits, &new_tasks)?;
        if sync.dry_run {
            self.discard_events();
        }
        Ok(result)
    }

    pub(super) fn acknowledge_completions(
        &mut self,
        tasks: &[TaskId],
    ) -> AcknowledgeCompletionsResult {
        let graph = &self.state.graph;
        let indexes = tasks.iter().filter_map(|id| graph.find(id));
        let indexes: BTreeSet<_> =
            indexes.filter(|index| self.state.is_unacknowledged(*index)).collect();
        if !indexes.is_empty() {
            let tasks = indexes.iter().map(|index| graph.id(*index).clone()).collect();
            self.emit(Event::CompletionsAcknowledged { tasks });
        }
        AcknowledgeCompletionsResult { acknowledged: indexes.len() }
    }

    /// Validates each patch, and the graph that all of them and `new_tasks` produce together.
    fn check_edits(&self, edits: &[TaskEdit], new_tasks: &[TaskSpec]) -> Result<(), Refusal> {
        let (state, graph) = (self.state, &self.state.graph);
        let (mut dependencies, mut starts) = (HashMap::new(), Vec::new());
        for patch in edits.iter().map(|edit| &edit.merge.patch) {
            let task = &state.resolve_open_task(&patch.id)?.task;
            let patched_ids = task.compute_patched_dependencies(patch);
            let check_patch = || {
                state.check_assignees(patch.owner.as_ref(), &patch.eligible_member_ids)?;
                limits::check(
                    "dependency list",
                    patched_ids.len(),
                    limits::DEPENDENCIES,
                    "entries",
                )?;
                let metadata = task.metadata.with_merge_patch(&patch.metadata);
                limits::check_text("merged metadata", metadata.as_str())
            };
            check_patch()
                .map_err(|refusal| refusal.with_context(format_args!("Task {}", task.id)))?;
            starts.extend((!patch.add_depends_on.is_empty()).then_some(&patch.id));
            dependencies.insert(&patch.id, patched_ids);
        }
        if starts.is_empty() {
            return Ok(());
        }
        for task in new_tasks {
            dependencies.extend(task.id.as_ref().map(|id| (id, task.depends_on.clone())));
        }
        let added_ids = edits.iter().flat_map(|edit| &edit.merge.patch.add_depends_on);
        for id in added_ids.filter(|id| !dependencies.contains_key(id)) {
            state.resolve_task(id)?;
        }
        check_acyclic(starts, |id| match (dependencies.get(id), graph.find_node(id)) {
            (Some(ids), _) => ids.iter().collect(),
            (None, Some(node)) if node.unmet_count > 0 => node.task.depends_on.iter().collect(),
            (None, _) => Vec::new(),
        })
    }

    /// All removals of dependencies precede all additions, so that no cycle exists in between.
    fn emit_changes(
        &mut self,
        changes: &StatusChanges,
        mut edits: Vec<TaskEdit>,
        new_tasks: &[TaskSpec],
    ) -> Result<(), Refusal> {
        let (state, by) = (self.state, || Principal::User);
        let create_update = |patch: TaskPatch| {
            let is_empty = patch == TaskPatch { id: patch.id.clone(), ..TaskPatch::default() };
            (!is_empty).then(|| Event::TaskUpdated { by: by(), patch: Box::new(patch) })
        };
        for patch in edits.iter_mut().map(|edit| &mut edit.merge.patch) {
            let (id, add_depends_on) = (patch.id.clone(), take(&mut patch.add_depends_on));
            let additions = TaskPatch { id, add_depends_on, ..TaskPatch::default() };
            let others = std::mem::replace(patch, additions);
            create_update(others).into_iter().for_each(|event| self.emit(event));
        }
        self.create_tasks(&by(), new_tasks)?;
        for (index, reason) in &changes.cancelled {
            let (task, reason) = (state.graph.id(*index).clone(), (*reason).into());
            self.emit(Event::TaskCancelled { task, by: by(), reason });
        }
        for (&index, successor) in &changes.successors {
            let task = state.graph.id(index);
            if state.graph.status(index) != TaskStatus::Completed {
                let (task, replacement) = (task.clone(), successor.clone());
                self.emit(Event::TaskReplaced { task, by: by(), replacement });
            }
            let (task, successor) = (state.get_plan_id(task).clone(), successor.clone());
            self.emit(Event::PlanTaskReopened { task, successor });
        }
        for TaskEdit { merge, baseline } in edits {
            let task = state.get_plan_id(&merge.patch.id).clone();
            let baseline =
                baseline.map(|fields| Event::PlanTaskEdited { task, fields: Box::new(fields) });
            create_update(merge.patch)
                .into_iter()
                .chain(baseline)
                .for_each(|event| self.emit(event));
        }
        if !changes.closed_ids.is_empty() {
            let (plan, tasks) = (changes.sync.plan.clone(), changes.closed_ids.clone());
            self.emit(Event::PlanTasksClosed { plan, tasks });
        }
        if new_tasks.is_empty() && !changes.cancelled.is_empty() {
            self.notify_if_last_tasks(&by(), changes.cancelled.len() as u64);
        }
        Ok(())
    }
}

/// Compares each open task that the sync can affect, and returns the edits of the pending ones.
fn list_edits(changes: &StatusChanges, result: &mut SyncResult) -> Vec<TaskEdit> {
    let graph = &changes.state.graph;
    let dependents: BTreeSet<_>;
    let indexes = match changes.sync.scope {
        SyncScope::All => &graph.open,
        SyncScope::Closed { .. } => {
            let satisfied = graph.iter_nodes(&changes.satisfied);
            dependents = satisfied.flat_map(|(_, node)| node.dependents.iter().copied()).collect();
            &dependents
        }
    };
    let mut edits = Vec::new();
    let nodes =
        graph.iter_nodes(indexes).filter(|(index, _)| !changes.cancelled.contains_key(index));
    for (index, node) in nodes {
        let edit = changes.compute_edit(index, node);
        let describe = |fields: &Vec<_>| {
            (!fields.is_empty())
                .then(|| ChangedFields { task: node.task.id.clone(), fields: fields.clone() })
        };
        if node.task.status != TaskStatus::Pending {
            result.running.extend(describe(&edit.merge.updated).map(|changed| changed.task));
            continue;
        }
        result.updated.extend(describe(&edit.merge.updated));
        result.kept.extend(describe(&edit.merge.kept));
        if edit.baseline.is_some() || !edit.merge.updated.is_empty() {
            edits.push(edit);
        }
    }
    edits
}

fn build_new_tasks(changes: &StatusChanges) -> Vec<TaskSpec> {
    let build_task = |(id, spec): &(TaskId, &TaskSpec)| {
        let dependencies = spec.depends_on.iter().map(|id| changes.resolve_planned_id(id).clone());
        let is_satisfied = |id: &TaskId| {
            changes.state.graph.find(id).is_some_and(|index| changes.satisfied.contains(&index))
        };
        // A successor keeps the approvals of the task that it reopens.
        let previous = spec.id.as_ref().and_then(|id| changes.state.find_planned_task(id));
        let approval = previous
            .and_then(|(id, _)| changes.state.task(id))
            .map_or_default(|task| task.approval);
        TaskSpec {
            id: Some(id.clone()),
            depends_on: dependencies.filter(|id| !is_satisfied(id)).collect(),
            approval: approval.union(spec.approval.unwrap_or_default()).into_option(),
            ..(*spec).clone()
        }
    };
    changes.created.iter().map(build_task).collect()
}

/// Refuses a file that was cut off in its last task: that task differs, and others are missing.
fn check_not_truncated(sync: &PlanSync, result: &SyncResult) -> Result<(), Refusal> {
    let last_id = sync.tasks.last().and_then(|task| task.id.as_ref());
    let mut changed_ids = result.added.iter().chain(result.updated.iter().map(|edit| &edit.task));
    let is_truncated = sync.may_be_truncated
        && !result.unplanned.is_empty()
        && changed_ids.any(|id| Some(id) == last_id);
    (!is_truncated).ok_or_else(|| {
        Code::InvalidArguments.with_message(format!(
            "The plan ends in the middle of a line and lacks {}, so it may be half written. Nothing was changed. If it is complete, end it with a line break.",
            limits::format_list(&result.unplanned, 5)
        ))
    })
}
