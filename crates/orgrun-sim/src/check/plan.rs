//! Checks that a sync applies what changed in the plan, and nothing else.

use std::collections::{BTreeMap, BTreeSet};

use orgrun::{Event, PlanSync, Priority, SyncScope, TaskId, TaskStatus};

use super::{CheckResult, ReferenceModel, ensure};

#[derive(Default)]
pub(crate) struct PlanModel {
    /// The request that the user is sending, if any.
    pub request: Option<PlanSync>,
    /// Each task that a sync created, by its id in the plan.
    tasks: BTreeMap<TaskId, PlannedTask>,
    acknowledged: BTreeSet<usize>,
}

struct PlannedTask {
    /// The index of the task, or of its latest replacement or successor.
    index: usize,
    /// The plan's priority at the last sync that could change the task.
    priority: Priority,
    is_closed: bool,
}

/// The state of a planned task before a sync.
#[derive(Clone, Copy)]
pub(super) struct TaskSnapshot {
    status: TaskStatus,
    priority: Priority,
    has_had_turn: bool,
    is_closed: bool,
}

impl PlanModel {
    /// Whether the plan has closed the task at `index`, so that its failure needs no retry.
    pub fn is_closed(&self, index: usize) -> bool {
        self.tasks.values().any(|task| task.index == index && task.is_closed)
    }
}

impl ReferenceModel {
    /// Records the planned tasks before `events` are applied, if those come from a sync.
    pub(super) fn begin_sync(&self, events: &[Event]) -> Option<BTreeMap<TaskId, TaskSnapshot>> {
        let is_sync = |event: &Event| {
            matches!(event, Event::CallAnswered { receipt }
                if receipt.tool == "sync_plan" && receipt.error.is_none())
        };
        let take_snapshot = |(id, planned): (&TaskId, &PlannedTask)| {
            let task = &self.tasks[planned.index];
            let has_had_turn = self.turns.iter().any(|turn| turn.task == Some(planned.index));
            let (status, priority, is_closed) = (task.status, task.priority, planned.is_closed);
            (id.clone(), TaskSnapshot { status, priority, has_had_turn, is_closed })
        };
        events.iter().any(is_sync).then(|| self.plan.tasks.iter().map(take_snapshot).collect())
    }

    pub(super) fn track_plan(&mut self, event: &Event) -> CheckResult {
        match event {
            Event::TaskReplaced { task, replacement, .. } => {
                let (old_index, index) = (self.find_task(task)?, self.find_task(replacement)?);
                for planned in self.plan.tasks.values_mut().filter(|task| task.index == old_index) {
                    (planned.index, planned.is_closed) = (index, false);
                }
            }
            Event::PlanTaskReopened { task, successor } => {
                let index = self.find_task(successor)?;
                let priority = self.tasks[index].priority;
                self.plan
                    .tasks
                    .insert(task.clone(), PlannedTask { index, priority, is_closed: false });
            }
            Event::PlanTasksClosed { tasks, .. } => {
                for (id, planned) in self.plan.tasks.iter_mut().filter(|(id, _)| tasks.contains(id))
                {
                    ensure!(
                        PlanSync,
                        !self.open.contains(&planned.index),
                        "{id} is closed and open"
                    );
                    planned.is_closed = true;
                    // Its failure, if any, is no longer reported when the run becomes idle.
                    self.tasks[planned.index].reported = true;
                }
            }
            Event::CompletionsAcknowledged { tasks } => {
                for id in tasks {
                    let index = self.find_task(id)?;
                    let is_valid = self.tasks[index].status == TaskStatus::Completed
                        && self.plan.acknowledged.insert(index);
                    ensure!(
                        PlanSync,
                        is_valid,
                        "{id} was acknowledged twice or before it completed"
                    );
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Compares the run after the sync in `events` with the request and with the run `before` it.
    pub(super) fn check_sync(
        &mut self,
        before: &BTreeMap<TaskId, TaskSnapshot>,
        events: &[Event],
    ) -> CheckResult {
        let request = self.plan.request.clone().unwrap_or_default();
        let is_full = request.scope == SyncScope::All;
        let has_creation = events.iter().any(|event| matches!(event, Event::TaskCreated { .. }));
        ensure!(PlanSync, is_full || !has_creation, "a host's sync created a task");
        for id in request.finished.iter().chain(&request.withdrawn) {
            let Some(old) = before.get(id) else { continue };
            let index = self.plan.tasks[id].index;
            let is_cancelled = self.tasks[index].status == TaskStatus::Cancelled;
            // A host does not trust the file about a task that an agent has worked on.
            let must_cancel = old.status == TaskStatus::Pending && (is_full || !old.has_had_turn);
            ensure!(PlanSync, is_cancelled || !must_cancel, "{id} is closed and can still start");
            let is_running = old.status.is_open() && old.status != TaskStatus::Pending;
            ensure!(PlanSync, !(is_running && is_cancelled), "{id} was cancelled while it ran");
            let is_blocking = self.list_open_tasks().any(|task| task.dependencies.contains(&index));
            let is_satisfied = must_cancel && request.finished.contains(id);
            ensure!(PlanSync, !(is_satisfied && is_blocking), "{id} is finished and still blocks");
        }
        for (id, spec) in request.tasks.iter().filter_map(|spec| Some((spec.id.as_ref()?, spec))) {
            let is_reopened = events
                .iter()
                .any(|event| matches!(event, Event::PlanTaskReopened { task, .. } if task == id));
            let was_closed = before.get(id).is_some_and(|old| old.is_closed);
            ensure!(
                PlanSync,
                is_reopened == (is_full && was_closed),
                "{id} has reopened={is_reopened}"
            );
            if is_full && !before.contains_key(id) {
                let (index, priority) = (self.find_task(id)?, spec.priority);
                self.plan
                    .tasks
                    .insert(id.clone(), PlannedTask { index, priority, is_closed: false });
            }
            let (Some(old), Some(planned)) = (before.get(id), self.plan.tasks.get_mut(id)) else {
                continue;
            };
            let is_edited =
                is_full && old.status == TaskStatus::Pending && spec.priority != planned.priority;
            let expected = if is_edited || is_reopened { spec.priority } else { old.priority };
            let actual = self.tasks[planned.index].priority;
            ensure!(PlanSync, actual == expected, "{id} has {actual:?} instead of {expected:?}");
            if is_edited {
                planned.priority = spec.priority;
            }
        }
        Ok(())
    }
}
