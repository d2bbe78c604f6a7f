//! What a run remembers about its plan.
//!
//! A plan knows a task by the id that it was imported with, its *origin*. Replacing or reopening
//! the task creates another one, and the last of those is the origin's *current* task.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Node, TaskIndex};
use crate::{State, TaskFields, TaskId, TaskStatus, Text, Time};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PlanState {
    /// The origin of each task that replaced or reopened another.
    pub origins: BTreeMap<TaskIndex, TaskIndex>,
    /// The current task of each origin that was replaced or reopened.
    pub current_tasks: BTreeMap<TaskIndex, TaskIndex>,
    /// Each origin's fields as they were last imported. An origin has no entry while its current
    /// task still has those fields, so importing a plan needs no event of its own.
    pub baselines: BTreeMap<TaskIndex, TaskFields>,
    /// The name of the plan that has closed each origin, and the time at which the run saw that.
    pub closing_plans: BTreeMap<TaskIndex, (Text, Time)>,
    /// The ranges of task indexes that tool calls created, in ascending order. No plan has these.
    pub unplanned_ranges: Vec<Range<u32>>,
    /// The completed tasks that the user's completion hook has acknowledged.
    pub acknowledged: BTreeSet<TaskIndex>,
}

impl PlanState {
    pub fn get_origin(&self, index: TaskIndex) -> TaskIndex {
        self.origins.get(&index).copied().unwrap_or(index)
    }

    pub fn get_current_task(&self, index: TaskIndex) -> TaskIndex {
        let origin = self.get_origin(index);
        self.current_tasks.get(&origin).copied().unwrap_or(origin)
    }

    /// Returns the time at which the run saw that `plan` had closed `origin`, if it did.
    pub fn find_closing_time(&self, origin: TaskIndex, plan: &Text) -> Option<Time> {
        self.closing_plans.get(&origin).filter(|(name, _)| name == plan).map(|(_, time)| *time)
    }

    pub fn is_closed(&self, index: TaskIndex) -> bool {
        self.closing_plans.contains_key(&self.get_origin(index))
    }
}

impl Node {
    /// Returns the task's fields, without an owner that only claimed it.
    pub(crate) fn get_fields(&self) -> TaskFields {
        let task = &self.task;
        TaskFields {
            subject: task.subject.clone(),
            description: task.description.clone(),
            priority: task.priority,
            owner: task.owner.clone().filter(|_| !self.state.is_claimed()),
            eligible_member_ids: task.eligible_member_ids.clone(),
            depends_on: task.depends_on.clone(),
            metadata: task.metadata.clone(),
        }
    }
}

impl State {
    /// Returns the id that a plan has for task `id`. That is `id` itself, unless the task replaced
    /// or reopened another.
    pub fn get_plan_id<'a>(&'a self, id: &'a TaskId) -> &'a TaskId {
        self.graph.find(id).map_or(id, |index| self.graph.id(self.plan.get_origin(index)))
    }

    /// Like [`State::get_plan_id`], but returns `None` for a task that no plan has imported.
    pub fn find_plan_id<'a>(&'a self, id: &'a TaskId) -> Option<&'a TaskId> {
        Some(self.get_plan_id(id)).filter(|plan_id| self.find_origin(plan_id).is_some())
    }

    /// Returns the id and status of the task that now represents the plan's task `plan_id`.
    pub fn find_planned_task(&self, plan_id: &TaskId) -> Option<(&TaskId, TaskStatus)> {
        let index = self.plan.get_current_task(self.find_origin(plan_id)?);
        Some((self.graph.id(index), self.graph.status(index)))
    }

    /// Returns the plan ids of the completed tasks that no plan has marked as finished yet.
    pub fn list_unclosed_completions(&self) -> Vec<TaskId> {
        let is_listed = |index: &TaskIndex| {
            self.graph.status(self.plan.get_current_task(*index)) == TaskStatus::Completed
                && !self.plan.is_closed(*index)
                && self.is_origin(*index)
        };
        self.iter_task_indexes()
            .filter(is_listed)
            .map(|index| self.graph.id(index).clone())
            .collect()
    }

    /// Returns the completed tasks that [`Control::AcknowledgeCompletions`] has not named.
    ///
    /// [`Control::AcknowledgeCompletions`]: crate::Control::AcknowledgeCompletions
    pub fn list_unacknowledged_completions(&self) -> Vec<TaskId> {
        let indexes = self.iter_task_indexes().filter(|index| self.is_unacknowledged(*index));
        indexes.map(|index| self.graph.id(index).clone()).collect()
    }

    pub(crate) fn is_unacknowledged(&self, index: TaskIndex) -> bool {
        self.graph.status(index) == TaskStatus::Completed
            && !self.plan.acknowledged.contains(&index)
    }

    pub(crate) fn find_origin(&self, plan_id: &TaskId) -> Option<TaskIndex> {
        self.graph.find(plan_id).filter(|index| self.is_origin(*index))
    }

    /// Whether a plan can have imported the task. A task that a tool call created is unrelated to a
    /// plan's task that has its id.
    pub(crate) fn is_origin(&self, index: TaskIndex) -> bool {
        let ranges = &self.plan.unplanned_ranges;
        let range = ranges.get(ranges.partition_point(|range| range.end <= index.0));
        !self.plan.origins.contains_key(&index) && range.is_none_or(|range| index.0 < range.start)
    }

    fn iter_task_indexes(&self) -> impl Iterator<Item = TaskIndex> {
        (0..self.graph.slots.len() as u32).map(TaskIndex)
    }
}
