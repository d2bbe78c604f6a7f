//! Creates and replaces tasks. Creating a task activates an idle run.

use std::collections::BTreeSet;

use indexmap::{IndexMap, IndexSet};

use super::cycle::check_acyclic;
use super::{Actor, DecisionContext};
use crate::results::{OmittedCounts, TaskCreateResult, TaskGraphCreateResult};
use crate::state::{Node, RunLifecycle, TaskIndex};
use crate::tool::result_size::{measure_json, truncate_lists};
use crate::{
    Code, Event, Principal, Refusal, State, TaskId, TaskPatch, TaskSpec, TaskStatus, limits,
};

/// The tasks of one call, keyed by their assigned ids.
type Batch<'a> = IndexMap<TaskId, &'a TaskSpec>;

/// Maps the id of each replaced task to its node and the id of its replacement.
type Replacements<'a> = IndexMap<&'a TaskId, (&'a Node, &'a TaskId)>;

impl DecisionContext<'_> {
    pub(super) fn create_task(
        &mut self,
        actor: Actor,
        task: &TaskSpec,
    ) -> Result<TaskCreateResult, Refusal> {
        let batch = self.create_tasks(&self.state.get_principal(actor), [task])?;
        Ok(TaskCreateResult {
            id: batch.keys()[0].clone(),
            subject: task.subject.clone(),
            status: TaskStatus::Pending,
            warning: self.describe_unclaimable_tasks(&batch),
            unread_mail: self.state.count_unshown_mail(actor),
        })
    }

    pub(super) fn create_graph(
        &mut self,
        actor: Actor,
        tasks: &[TaskSpec],
    ) -> Result<TaskGraphCreateResult, Refusal> {
        let batch = self.create_tasks(&self.state.get_principal(actor), tasks)?;
        let mut result = TaskGraphCreateResult {
            ids: batch.keys().cloned().collect(),
            omitted: None,
            warning: self.describe_unclaimable_tasks(&batch),
            unread_mail: None,
        };
        if let Actor::Agent(..) = actor {
            let [ids] = truncate_lists(measure_json(&result), [&mut result.ids]);
            result.omitted = OmittedCounts { ids, ..OmittedCounts::default() }.into_option();
            result.unread_mail = self.state.count_unshown_mail(actor);
        }
        Ok(result)
    }

    /// Creates `tasks` atomically.
    pub(super) fn create_tasks<'t>(
        &mut self,
        by: &Principal,
        tasks: impl IntoIterator<Item = &'t TaskSpec>,
    ) -> Result<Batch<'t>, Refusal> {
        let (state, graph) = (self.state, &self.state.graph);
        let batch = self.assign_ids(tasks.into_iter().collect())?;
        let replaced = resolve_replacements(state, &batch)?;
        // A dependency on a replaced task becomes a dependency on its latest replacement.
        let resolve_replacement = |id| replaced.get(id).map_or(id, |(_, new)| *new);
        let mut edges = Vec::with_capacity(batch.len());
        for task in batch.values() {
            let ids =
                task.depends_on.iter().map(|id| resolve_replacement(graph.resolve_replacement(id)));
            let ids: IndexSet<_> = ids.collect();
            ids.iter()
                .filter(|id| !batch.contains_key(**id))
                .try_for_each(|id| state.resolve_task(id).map(drop))?;
            edges.push(ids);
        }
        let min_replaced_depth = replaced.values().map(|(node, _)| node.depth).min();
        check_acyclic(batch.keys(), |id| match (batch.get_index_of(id), graph.find_node(id)) {
            (Some(index), _) => edges[index].iter().copied().collect(),
            // An existing task can depend on a new task only through a replacement.
            (None, Some(node)) if min_replaced_depth.is_some_and(|depth| node.depth > depth) => {
                let is_redirected = node.task.status.is_open() && !replaced.contains_key(id);
                node.task
                    .depends_on
                    .iter()
                    .map(|id| if is_redirected { resolve_replacement(id) } else { id })
                    .collect()
            }
            (None, _) => Vec::new(),
        })?;

        if state.lifecycle == RunLifecycle::Idle && !batch.is_empty() {
            self.emit(Event::RunActivated { generation: state.generation + 1 });
        }
        let team_approval = state.verification().map_or_default(|gates| gates.approval);
        for ((id, task), edges) in batch.iter().zip(edges) {
            let original = task.replaces.as_ref().and_then(|id| state.task(id));
            let approvals =
                original.map(|original| original.approval).into_iter().chain(task.approval);
            self.emit(Event::TaskCreated {
                task: id.clone(),
                by: by.clone(),
                subject: task.subject.clone(),
                description: task.description.clone(),
                priority: task.priority,
                owner: task.owner.clone(),
                eligible_member_ids: task.eligible_member_ids.clone(),
                depends_on: edges.into_iter().cloned().collect(),
                metadata: task.metadata.clone(),
                approval: approvals.fold(team_approval, crate::Approval::union).into_option(),
            });
        }
        self.apply_replacements(by, &replaced);
        Ok(batch)
    }

    fn assign_ids<'t>(&self, tasks: Vec<&'t TaskSpec>) -> Result<Batch<'t>, Refusal> {
        let (state, graph) = (self.state, &self.state.graph);
        let task_count = graph.slots.len() + tasks.len();
        limits::check("run", task_count, limits::TASKS_PER_RUN, "tasks")?;
        if let Some(max_tasks) = state.policy.max_tasks
            && task_count > max_tasks as usize
        {
            return Err(Code::LimitExceeded.with_message(format!(
                "The run would have {task_count} tasks, and its policy has max_tasks={max_tasks}. Create fewer tasks, or have the user raise or remove max_tasks."
            )));
        }
        let explicit_ids: BTreeSet<_> = match tasks.iter().all(|task| task.id.is_some()) {
            true => BTreeSet::new(),
            false => tasks.iter().filter_map(|task| task.id.as_ref()).collect(),
        };
        let mut unused_ids = (graph.slots.len() + 1..)
            .map(|number| TaskId::from(format!("task-{number}")))
            .filter(|id| graph.find(id).is_none() && !explicit_ids.contains(id));
        let mut batch = Batch::with_capacity(tasks.len());
        for task in &tasks {
            let id = task.id.clone().or_else(|| unused_ids.next()).unwrap_or_default();
            let validation = state.check_assignees(task.owner.as_ref(), &task.eligible_member_ids);
            validation.map_err(|refusal| {
                if tasks.len() > 1 {
                    refusal.with_context(format_args!("Task {id}"))
                } else {
                    refusal
                }
            })?;
            if let Some(Node { task: existing, .. }) = graph.find_node(&id) {
                return Err(Code::TaskExists.with_message(format!(
                    "Task {id} already exists: {:?}, {}. If that is this task, leave it; if not, pick another id.",
                    existing.subject, existing.status
                )));
            }
            if batch.insert(id.clone(), task).is_some() {
                return Err(Code::InvalidArguments
                    .with_message(format!("Two of these tasks have the id {id}. Rename one.")));
            }
        }
        Ok(batch)
    }

    /// Cancels the replaced tasks, and redirects their dependents to the replacements.
    fn apply_replacements(&mut self, by: &Principal, replaced: &Replacements) {
        let graph = &self.state.graph;
        let mut dependents = BTreeSet::<TaskIndex>::new();
        for (&old, &(node, new)) in replaced {
            if node.task.status.is_open() {
                let reason = format!("Replaced by {new}.").into();
                self.emit(Event::TaskCancelled { task: old.clone(), by: by.clone(), reason });
            }
            self.emit(Event::TaskReplaced {
                task: old.clone(),
                by: by.clone(),
                replacement: new.clone(),
            });
            dependents.extend(&node.dependents);
        }
        let redirects = graph
            .iter_nodes(&dependents)
            .map(|(_, node)| &node.task)
            .filter(|task| !replaced.contains_key(&task.id));
        let redirects = redirects.map(|task| {
            let redirected_edges = task
                .depends_on
                .iter()
                .filter_map(|id| Some((id.clone(), replaced.get(id)?.1.clone())));
            let (remove_depends_on, add_depends_on) = redirected_edges.unzip();
            TaskPatch {
                id: task.id.clone(),
                remove_depends_on,
                add_depends_on,
                ..TaskPatch::default()
            }
        });
        let mut patches: Vec<_> = redirects.collect();
        // All removals precede all additions, because one task's new edge and another task's old
        // edge could form a transient cycle.
        if replaced.len() > 1 {
            let split_additions = |patch: &mut TaskPatch| {
                let add_depends_on = std::mem::take(&mut patch.add_depends_on);
                TaskPatch { id: patch.id.clone(), add_depends_on, ..TaskPatch::default() }
            };
            let additions: Vec<_> = patches.iter_mut().map(split_additions).collect();
            patches.extend(additions);
        }
        for patch in patches {
            self.emit(Event::TaskUpdated { by: by.clone(), patch: Box::new(patch) });
        }
    }

    fn describe_unclaimable_tasks(&self, batch: &Batch) -> Option<String> {
        let is_unclaimable = |task: &TaskSpec| {
            task.owner.is_none()
                && self.state.registry.resolve_names(&task.eligible_member_ids).is_empty()
        };
        let ids = limits::format_list(
            batch.iter().filter(|(_, task)| is_unclaimable(task)).map(|(id, _)| id),
            20,
        );
        (!ids.is_empty()).then(|| {
            format!("Nobody can take {ids}. Set an owner or eligible_member_ids with task_update.")
        })
    }
}

fn resolve_replacements<'a>(
    state: &'a State,
    batch: &'a Batch,
) -> Result<Replacements<'a>, Refusal> {
    let mut replaced = Replacements::new();
    for (new, old) in batch.iter().filter_map(|(id, task)| Some((id, task.replaces.as_ref()?))) {
        let task_index = state.resolve_task(old)?;
        let node =
            state.graph.node(task_index).filter(|node| node.task.status != TaskStatus::Completed);
        let node = node.ok_or_else(|| state.create_terminal_refusal(task_index))?;
        if let Some(other) =
            node.task.replaced_by.as_ref().or(replaced.get(old).map(|(_, other)| *other))
        {
            return Err(Code::TaskTerminal.with_message(format!(
                "Task {old} is already replaced by {other}. Change or replace that one."
            )));
        }
        state.check_not_merging(node)?;
        replaced.insert(old, (node, new));
    }
    Ok(replaced)
}
