//! A plan under construction, and the graph checks that every plan must pass.

use std::collections::{HashMap, HashSet};

use orgrun_core::{Code, TaskId, TaskSpec, limits};

use crate::file::text::truncate_middle;
use crate::file::{FileError, Result};
use crate::graph::Graph;
use crate::location::Location;
use crate::plan::PlanStatuses;

/// The tasks collected from a team file, a plan file or both.
#[derive(Default)]
pub(crate) struct PlanDraft<'a> {
    pub tasks: Vec<TaskDraft<'a>>,
    /// Imported records that are not in `tasks` and that satisfy a dependency on them.
    pub finished_ids: HashSet<TaskId>,
    /// Imported records that are not in `tasks` and that no task may depend on.
    pub excluded_ids: HashSet<TaskId>,
    pub warnings: Vec<String>,
    pub statuses: PlanStatuses,
}

/// A task and its location in a file.
pub(crate) struct TaskDraft<'a> {
    pub id: TaskId,
    /// The task with `spec.id` unset.
    pub spec: TaskSpec,
    pub location: Location<'a>,
}

/// Rejects a `task_count` over the plan limit, with the error at `location`.
pub(crate) fn check_task_count(task_count: usize, location: Location) -> Result<()> {
    let limit = limits::TASKS_PER_PLAN;
    (task_count <= limit).ok_or_else(|| {
        let message = format!("The plan is over the limit of {limit} tasks. Split it.");
        location.locate_refusal(Code::LimitExceeded.with_message(message))
    })
}

impl PlanDraft<'_> {
    /// Rejects duplicate ids, unknown dependencies and cycles. Removes duplicate dependencies and
    /// dependencies on finished tasks.
    pub fn resolve_dependencies(&mut self) -> Result<()> {
        let mut indexes = HashMap::with_capacity(self.tasks.len());
        for (index, TaskDraft { id, location, .. }) in self.tasks.iter().enumerate() {
            check_task_count(index + 1, *location)?;
            if indexes.insert(id.clone(), index).is_some() {
                let message =
                    format!("Two tasks have the id {}. Rename one.", limits::quote(id.as_str()));
                return Err(location
                    .locate_field("id")
                    .locate_refusal(Code::TaskExists.with_message(message)));
            }
        }
        // A task of the team file takes precedence over a closed record that has its id.
        for closed in [&mut self.statuses.finished, &mut self.statuses.withdrawn] {
            closed.retain(|task| task.id.as_ref().is_some_and(|id| !indexes.contains_key(id)));
        }
        let mut graph = Graph::new(self.tasks.len(), []);
        let mut last_dependent = vec![None; self.tasks.len()];
        for (from, task) in self.tasks.iter_mut().enumerate() {
            for id in std::mem::take(&mut task.spec.depends_on) {
                match indexes.get(&id) {
                    Some(&to) if last_dependent[to].replace(from) != Some(from) => {
                        graph.0[from].push(to);
                        task.spec.depends_on.push(id);
                    }
                    Some(_) => {}
                    None if self.finished_ids.contains(&id) => {}
                    None => return Err(make_dependency_error(task, &id, &self.excluded_ids)),
                }
            }
        }
        graph.find_cycle().map_or(Ok(()), |cycle| Err(make_cycle_error(&self.tasks, &cycle)))
    }
}

fn make_dependency_error(
    task: &TaskDraft,
    id: &TaskId,
    excluded_ids: &HashSet<TaskId>,
) -> FileError {
    let cause = match excluded_ids.contains(id) {
        true => "which the import excludes. Reopen that task, or remove the dependency",
        false => "which is no task's id. Correct the id, or add that task",
    };
    let (task_id, id) = (limits::quote(task.id.as_str()), id.as_str());
    let message = format!("Task {task_id} depends on {}, {cause}.", limits::quote(id));
    let location = task.location.locate_field("depends_on").locate_item(id);
    location.locate_refusal(Code::UnknownTask.with_message(message))
}

fn make_cycle_error(tasks: &[TaskDraft], cycle: &[usize]) -> FileError {
    let ids: Vec<_> = cycle.iter().map(|index| tasks[*index].id.as_str()).collect();
    let path = truncate_middle(&ids.join(" -> "), 400);
    let message = format!("The dependencies form a cycle: {path}. Remove one of them.");
    let location = tasks[cycle[0]].location.locate_field("depends_on").locate_item(ids[1]);
    location.locate_refusal(Code::DependencyCycle.with_message(message))
}
