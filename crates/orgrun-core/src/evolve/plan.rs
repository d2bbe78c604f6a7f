//! Applies the events that synchronize a run with its plan, and tracks each task's baseline.

use super::expect_possible;
use crate::event::TaskEvent;
use crate::state::{AlertSubject, TaskIndex};
use crate::{Event, Receipt, State, TaskFields, TaskId, Text, Tool};

impl State {
    /// Updates the plan's record of a task. It must be called before `event` changes that task.
    pub(super) fn track_planned_task(&mut self, index: TaskIndex, event: TaskEvent) {
        let origin = self.plan.get_origin(index);
        if let TaskEvent::Completed { .. } = event {
            self.plan.baselines.remove(&origin);
            return;
        }
        let Some(node) = self.graph.node(index) else { return };
        let loses_assigned_owner =
            matches!(event, TaskEvent::Released { owner: None, .. }) && !node.state.is_claimed();
        let changes_fields = matches!(
            event,
            TaskEvent::Updated { .. } | TaskEvent::Reassigned { .. } | TaskEvent::Replaced { .. }
        );
        if (changes_fields || loses_assigned_owner) && self.is_origin(origin) {
            self.plan.baselines.entry(origin).or_insert_with(|| node.get_fields());
        }
        if let TaskEvent::Replaced { replacement, .. } = event
            && let Some(successor) = self.graph.find(replacement)
        {
            self.set_current_task(origin, successor);
        }
    }

    /// Records the tasks that the call of `receipt` has just created with a tool.
    pub(super) fn track_unplanned_tasks(&mut self, receipt: &Receipt) {
        if ![Tool::TaskCreate, Tool::TaskGraphCreate]
            .iter()
            .any(|tool| tool.as_str() == receipt.tool)
        {
            return;
        }
        let is_new = |index: &u32| {
            let creation =
                self.graph.node(TaskIndex(*index)).and_then(|node| node.task.history.first());
            creation.is_some_and(|change| change.seq == self.last_entry.seq)
        };
        let end = self.graph.slots.len() as u32;
        let Some(start) = (0..end).rev().take_while(is_new).last() else { return };
        match self.plan.unplanned_ranges.last_mut() {
            Some(last) if last.end >= start => last.end = end,
            Some(_) | None => self.plan.unplanned_ranges.push(start..end),
        }
    }

    pub(super) fn set_baseline(&mut self, task: &TaskId, fields: &TaskFields, event: &Event) {
        if let Some(origin) = expect_possible(self.graph.find(task), event) {
            self.plan.baselines.insert(origin, fields.clone());
        }
    }

    pub(super) fn close_planned_tasks(&mut self, plan: &Text, tasks: &[TaskId], event: &Event) {
        for task in tasks {
            let Some(origin) = expect_possible(self.graph.find(task), event) else { continue };
            let current = self.plan.get_current_task(origin);
            self.plan.closing_plans.insert(origin, (plan.clone(), self.last_entry.at));
            // A failed task that the plan has closed needs no retry.
            if self.graph.unreplaced_failures.remove(&current) {
                self.alerts.resolve(AlertSubject::FailedTask(current));
            }
        }
    }

    pub(super) fn reopen_planned_task(&mut self, task: &TaskId, successor: &TaskId, event: &Event) {
        let indexes = self.graph.find(task).zip(self.graph.find(successor));
        if let Some((origin, successor)) = expect_possible(indexes, event) {
            self.set_current_task(origin, successor);
            self.plan.baselines.remove(&origin);
        }
    }

    pub(super) fn acknowledge_completions(&mut self, tasks: &[TaskId]) {
        self.plan.acknowledged.extend(tasks.iter().filter_map(|id| self.graph.find(id)));
    }

    fn set_current_task(&mut self, origin: TaskIndex, successor: TaskIndex) {
        self.plan.origins.insert(successor, origin);
        self.plan.current_tasks.insert(origin, successor);
        self.plan.closing_plans.remove(&origin);
    }
}
