//! Detects dependency cycles.

use std::collections::HashMap;

use crate::state::Graph;
use crate::{Code, Refusal, TaskId};

/// The number of tasks that a refusal lists at each end of a long cycle.
const LISTED_TASKS_PER_END: usize = 10;

impl Graph {
    /// Refuses the dependencies in `added` if they would create a cycle through the existing
    /// `task`.
    pub(crate) fn check_added_edges(&self, task: &TaskId, added: &[TaskId]) -> Result<(), Refusal> {
        let depth = self.find_node(task).map_or(0, |node| node.depth);
        check_acyclic([task], |id| match self.find_node(id) {
            _ if id == task => added.iter().collect(),
            Some(other) if other.depth > depth => other.task.depends_on.iter().collect(),
            Some(_) | None => Vec::new(),
        })
    }
}

/// Runs an iterative depth-first search from `starts`, and refuses the first cycle that it finds.
pub(crate) fn check_acyclic<'a>(
    starts: impl IntoIterator<Item = &'a TaskId>,
    get_dependencies: impl Fn(&'a TaskId) -> Vec<&'a TaskId>,
) -> Result<(), Refusal> {
    let mut is_on_path = HashMap::new();
    for start in starts {
        if is_on_path.contains_key(start) {
            continue;
        }
        is_on_path.insert(start, true);
        let mut path = vec![(start, get_dependencies(start).into_iter())];
        while let Some((task, remaining_edges)) = path.last_mut() {
            let Some(next) = remaining_edges.next() else {
                is_on_path.insert(*task, false);
                path.pop();
                continue;
            };
            match is_on_path.get(next) {
                Some(false) => {}
                Some(true) => {
                    let cycle = path.iter().map(|(task, _)| *task).skip_while(|task| *task != next);
                    return Err(create_cycle_refusal(cycle.chain([next])));
                }
                None => {
                    is_on_path.insert(next, true);
                    path.push((next, get_dependencies(next).into_iter()));
                }
            }
        }
    }
    Ok(())
}

/// The first and last ids of `cycle` are equal.
fn create_cycle_refusal<'a>(cycle: impl IntoIterator<Item = &'a TaskId>) -> Refusal {
    let mut names: Vec<_> = cycle.into_iter().map(TaskId::as_str).collect();
    if names.len() > 2 * LISTED_TASKS_PER_END {
        names.splice(LISTED_TASKS_PER_END..names.len() - LISTED_TASKS_PER_END, ["..."]);
    }
    let cycle = names.join(" -> ");
    Code::DependencyCycle.with_message(format!("That would make a cycle: {cycle}, each waiting for the next. Drop one of these dependencies."))
}
