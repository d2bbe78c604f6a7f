//! Bounds memory use by evicting completed tasks, which can be rebuilt from the log.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{EntryStamp, Node, Slot, State, Task, TaskIndex};
use crate::{Event, LogEntry, Seq, TaskId, TurnId};

/// The tasks that must be in memory for an operation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum RequiredTasks {
    /// Only open tasks, their dependencies, and other tasks that are never evicted.
    #[default]
    Current,
    /// The current tasks and the listed ones.
    Tasks(Vec<TaskId>),
    /// Every task.
    All,
}

/// Rebuilds evicted tasks from their log entries.
#[derive(Debug, Default)]
pub struct TaskReload {
    entry_seqs: BTreeSet<Seq>,
    tasks: HashMap<TaskId, Option<Node>>,
    /// The task of each turn seen so far, because `TurnBilled` names only the turn.
    turn_tasks: HashMap<TurnId, TaskId>,
}

impl TaskReload {
    /// Returns the sequence numbers of the required log entries, in order.
    pub fn list_entry_seqs(&self) -> Vec<Seq> {
        self.entry_seqs.iter().copied().collect()
    }

    /// Applies `entry`, which must be the next required log entry.
    pub fn apply_entry(&mut self, entry: &LogEntry) {
        for event in &entry.events {
            if let Event::TurnBilled { turn, usage } = event
                && let Some(Some(node)) =
                    self.turn_tasks.get(turn).and_then(|id| self.tasks.get_mut(id))
            {
                node.add_late_usage(*turn, *usage, entry.seq);
            }
            let Some(slot) = event.task().and_then(|id| self.tasks.get_mut(id)) else { continue };
            if slot.is_none() {
                *slot = Task::from_created_event(event).map(Node::new);
            }
            let Some(node) = slot else { continue };
            node.apply_event(event, EntryStamp { seq: entry.seq, at: entry.at });
            if let Event::TurnStarted { turn, .. } = event {
                self.turn_tasks.insert(*turn, node.task.id.clone());
            }
        }
    }
}

impl State {
    /// Returns the number of completed tasks in memory.
    pub fn count_evictable_tasks(&self) -> usize {
        self.graph.evictable_tasks.len()
    }

    /// Evicts the completed tasks that no turn's input can require.
    pub fn evict_completed_tasks(&mut self) {
        let required_tasks: HashSet<_> = self.iter_required_tasks().collect();
        for index in std::mem::take(&mut self.graph.evictable_tasks) {
            match self.graph.node(index) {
                Some(node) if !required_tasks.contains(&index) => {
                    self.graph.slots[index.0 as usize] = Slot::Evicted(node.list_entry_seqs());
                }
                Some(_) => drop(self.graph.evictable_tasks.insert(index)),
                None => {}
            }
        }
    }

    /// Returns the reload of the evicted tasks among `required`, or `None` if all are in memory.
    pub fn find_missing_tasks(&self, required: &RequiredTasks) -> Option<TaskReload> {
        match required {
            _ if !self.has_evicted_tasks() => None,
            RequiredTasks::Current => None,
            RequiredTasks::Tasks(ids) => {
                self.plan_reload(ids.iter().filter_map(|id| self.graph.find(id)))
            }
            RequiredTasks::All => {
                self.plan_reload((0..self.graph.slots.len() as u32).map(TaskIndex))
            }
        }
    }

    /// Returns the reload of the evicted tasks that the log entries after a snapshot made current
    /// again, if any.
    pub fn find_missing_tasks_after_load(&self) -> Option<TaskReload> {
        self.has_evicted_tasks().then(|| self.plan_reload(self.iter_required_tasks()))?
    }

    /// Inserts the tasks that `reload` has rebuilt.
    pub fn restore_tasks(&mut self, reload: TaskReload) {
        for node in reload.tasks.into_values().flatten() {
            if let Some(index) = self.graph.find(&node.task.id) {
                self.graph.slots[index.0 as usize] = Slot::Loaded(Box::new(node));
                self.graph.evictable_tasks.insert(index);
            }
        }
    }

    pub(crate) fn has_evicted_tasks(&self) -> bool {
        self.graph.counts.completed > self.count_evictable_tasks() as u64
    }

    fn iter_required_tasks(&self) -> impl Iterator<Item = TaskIndex> {
        // The dependencies of failed and cancelled tasks may be evicted, because `retry` loads them
        // before it creates a replacement.
        let open = self.graph.iter_nodes(&self.graph.open);
        let dependencies =
            open.flat_map(|(_, node)| &node.task.depends_on).filter_map(|id| self.graph.find(id));
        let turn_tasks =
            self.registry.iter().filter_map(|(_, agent)| agent.turn.as_ref()?.claim.task());
        dependencies.chain(turn_tasks).chain(self.changes.latest.iter().map(|(_, index)| *index))
    }

    fn plan_reload(&self, indexes: impl Iterator<Item = TaskIndex>) -> Option<TaskReload> {
        let mut missing = TaskReload::default();
        for index in indexes {
            if let Slot::Evicted(entry_seqs) = &self.graph.slots[index.0 as usize] {
                missing.entry_seqs.extend(entry_seqs);
                missing.tasks.insert(self.graph.id(index).clone(), None);
            }
        }
        (!missing.tasks.is_empty()).then_some(missing)
    }
}
