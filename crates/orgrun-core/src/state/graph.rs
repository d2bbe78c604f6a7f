//! The task graph and its indexes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::{AgentSet, Node, Pool, Task, TaskIndex, Waits};
use crate::{Priority, Seq, TaskId, TaskStatus, limits};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Slot {
    Loaded(Box<Node>),
    /// A completed task, represented only by the sequence numbers of its log entries.
    Evicted(Vec<Seq>),
}

type Slots = IndexMap<TaskId, Slot, foldhash::fast::RandomState>;

/// Allocates the map once. The derived implementation would reallocate it repeatedly as it grows.
fn deserialize_slots<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Slots, D::Error> {
    struct SlotsVisitor;

    impl<'de> Visitor<'de> for SlotsVisitor {
        type Value = Slots;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("tasks by id")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Slots, A::Error> {
            let count = map.size_hint().unwrap_or(0).min(limits::TASKS_PER_RUN);
            // Spare capacity avoids a reallocation at the next insertion.
            let mut slots = Slots::with_capacity_and_hasher(count + count / 8, Default::default());
            while let Some((id, slot)) = map.next_entry()? {
                slots.insert(id, slot);
            }
            Ok(slots)
        }
    }

    deserializer.deserialize_map(SlotsVisitor)
}

/// The number of tasks in each status.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Counts {
    /// The number of open tasks that wait for a turn.
    pub pending: u64,
    /// The number of tasks that a running turn holds.
    pub in_progress: u64,
    /// The number of completed tasks.
    pub completed: u64,
    /// The number of failed tasks, including replaced ones.
    pub failed: u64,
    /// The number of cancelled tasks.
    pub cancelled: u64,
    /// The number of tasks whose work waits for a check, a review, an approval or a merge.
    #[serde(default)]
    pub submitted: u64,
}

impl Counts {
    /// Returns the number of pending, in-progress and submitted tasks.
    pub fn open(&self) -> u64 {
        self.pending + self.in_progress + self.submitted
    }

    /// Returns the number of tasks in all statuses.
    pub fn total(&self) -> u64 {
        self.open() + self.completed + self.failed + self.cancelled
    }

    pub(crate) fn get_mut(&mut self, status: TaskStatus) -> &mut u64 {
        match status {
            TaskStatus::Pending => &mut self.pending,
            TaskStatus::InProgress => &mut self.in_progress,
            TaskStatus::Submitted => &mut self.submitted,
            TaskStatus::Completed => &mut self.completed,
            TaskStatus::Failed => &mut self.failed,
            TaskStatus::Cancelled => &mut self.cancelled,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Graph {
    #[serde(deserialize_with = "deserialize_slots")]
    pub slots: Slots,
    pub counts: Counts,
    pub open: BTreeSet<TaskIndex>,
    /// The dependents of each task that is created later in the log entry being applied.
    pub forward_references: BTreeMap<TaskId, Vec<TaskIndex>>,
    /// Owned tasks that can start and are not yet in a queue.
    pub unqueued: BTreeSet<TaskIndex>,
    /// Tasks without an owner that can start, under each pool that may claim them.
    pub pools: BTreeMap<Pool, BTreeSet<(Priority, TaskIndex)>>,
    /// The members with a claimable task, for each kind of pool. A member is in one pool of each
    /// kind.
    pub claimers: [AgentSet; 3],
    pub waits: Waits<TaskIndex>,
    /// Failed tasks without a replacement.
    pub unreplaced_failures: BTreeSet<TaskIndex>,
    /// Completed tasks that are in memory.
    pub evictable_tasks: BTreeSet<TaskIndex>,
}

impl Graph {
    pub fn find(&self, id: &TaskId) -> Option<TaskIndex> {
        self.slots.get_index_of(id).map(|index| TaskIndex(index as u32))
    }

    pub fn id(&self, index: TaskIndex) -> &TaskId {
        self.slots.get_index(index.0 as usize).expect("every TaskIndex is an index of `slots`").0
    }

    /// Returns `None` if the task is evicted.
    pub fn node(&self, index: TaskIndex) -> Option<&Node> {
        match &self.slots[index.0 as usize] {
            Slot::Loaded(node) => Some(node),
            Slot::Evicted(_) => None,
        }
    }

    pub fn node_mut(&mut self, index: TaskIndex) -> Option<&mut Node> {
        match &mut self.slots[index.0 as usize] {
            Slot::Loaded(node) => Some(node),
            Slot::Evicted(_) => None,
        }
    }

    pub fn find_node(&self, id: &TaskId) -> Option<&Node> {
        self.node(self.find(id)?)
    }

    pub fn status(&self, index: TaskIndex) -> TaskStatus {
        self.node(index).map_or(TaskStatus::Completed, |node| node.task.status)
    }

    pub fn iter_nodes<'a>(
        &'a self,
        indexes: impl IntoIterator<Item = &'a TaskIndex>,
    ) -> impl Iterator<Item = (TaskIndex, &'a Node)> {
        indexes.into_iter().filter_map(|index| Some((*index, self.node(*index)?)))
    }

    /// Returns the dependencies of `task` that are not completed.
    pub fn iter_unmet_dependencies<'a>(
        &'a self,
        task: &'a Task,
    ) -> impl Iterator<Item = TaskIndex> {
        let dependencies = task.depends_on.iter().filter_map(|id| self.find(id));
        dependencies.filter(|index| self.status(*index) != TaskStatus::Completed)
    }

    /// Returns the first unused id for a copy of task `id` that `reserve_id` accepts. The copy of
    /// `build` is `build~2`, and its copy is `build~3`.
    pub fn find_copy_id(&self, id: &TaskId, mut reserve_id: impl FnMut(&TaskId) -> bool) -> TaskId {
        let base_id = (id.as_str().rsplit_once('~'))
            .filter(|(_, number)| number.parse::<u32>().is_ok())
            .map_or(id.as_str(), |(base_id, _)| base_id);
        let base_id = &base_id[..base_id.floor_char_boundary(limits::ID_BYTES - "~1000000".len())];
        let mut ids = (2..).map(|number| TaskId::from(format!("{base_id}~{number}")));
        ids.find(|id| self.find(id).is_none() && reserve_id(id)).unwrap_or_default()
    }

    /// Returns the last task in the chain of replacements that starts at `id`.
    pub fn resolve_replacement<'a>(&'a self, mut id: &'a TaskId) -> &'a TaskId {
        while let Some(next) = self.find_node(id).and_then(|node| node.task.replaced_by.as_ref()) {
            id = next;
        }
        id
    }
}
