//! Maintains the indexes that are derived from each task's state.

use std::collections::BTreeSet;

use crate::state::{AgentIndex, AgentSet, Node, Pool, Schedule, Slot, TaskIndex, set_membership};
use crate::{State, TaskStatus};

impl State {
    /// Removes the task from the indexes, applies `change`, and indexes it again.
    pub(super) fn update_task(&mut self, index: TaskIndex, change: impl FnOnce(&mut Node)) {
        self.set_indexed(index, false);
        if let Slot::Loaded(node) = &mut self.graph.slots[index.0 as usize] {
            change(node);
            node.dequeue_if_stale(|agent, task| {
                task.owner.as_ref() == Some(self.registry[agent].id())
            });
        }
        self.set_indexed(index, true);
        self.update_diagnosis(index);
    }

    /// Inserts the task into every index that matches its state, or removes it if `is_member` is
    /// false.
    pub(super) fn set_indexed(&mut self, index: TaskIndex, is_member: bool) {
        self.set_submission_indexed(index, is_member);
        let (graph, registry) = (&mut self.graph, &mut self.registry);
        let Slot::Loaded(node) = &graph.slots[index.0 as usize] else { return };
        let count = graph.counts.get_mut(node.task.status);
        *count = if is_member { *count + 1 } else { *count - 1 };

        if node.task.status == TaskStatus::Failed
            && node.task.replaced_by.is_none()
            && !self.plan.is_closed(index)
        {
            set_membership(&mut graph.unreplaced_failures, index, is_member);
        }
        if let Some(wait) = node.state.get_wait() {
            graph.waits.set_membership(index, wait, is_member);
        }
        if !node.can_start() {
            return;
        }
        if let Some(Schedule::Queued(owner, sequence)) = node.state.get_schedule() {
            let queue = &mut registry[owner].queue;
            if is_member {
                queue.insert(sequence, index)
            } else {
                queue.remove(&sequence)
            };
            let has_queue = !queue.is_empty();
            registry.queued.set_membership(owner, has_queue);
        } else if node.task.owner.is_some() {
            set_membership(&mut graph.unqueued, index, is_member);
        } else {
            for pool in node
                .task
                .eligible_member_ids
                .iter()
                .flat_map(|name| registry.find_pools_by_name(name))
            {
                let tasks = graph.pools.entry(pool).or_default();
                set_membership(tasks, (node.task.priority, index), is_member);
                let claimers = &mut graph.claimers[match pool {
                    Pool::Everyone => 0,
                    Pool::Role(_) => 1,
                    Pool::Member(_) => 2,
                }];
                let members = registry.get_pool_members(pool);
                *claimers =
                    if tasks.is_empty() { *claimers - members } else { *claimers | members };
            }
        }
    }

    /// Records whether the watchdog must raise or clear a problem for the task.
    pub(super) fn update_diagnosis(&mut self, index: TaskIndex) {
        let Some(node) = self.graph.node(index) else { return };
        let reclassified_tasks = self.diagnose_task(node) != self.problems.get_recorded_kind(node);
        set_membership(&mut self.problems.reclassified_tasks, index, reclassified_tasks);
    }

    /// Updates the diagnosis of the tasks that depend on the availability of `agent`.
    pub(super) fn update_agent_diagnoses(&mut self, agent: AgentIndex) {
        let unavailable = self.registry.get_unavailable() | AgentSet::singleton(agent);
        let pools = self
            .registry
            .iter_member_pools(agent)
            .filter(|pool| self.registry.get_pool_members(*pool).is_subset(unavailable));
        let tasks: BTreeSet<_> = (pools.filter_map(|pool| self.graph.pools.get(&pool)))
            .flat_map(|tasks| tasks.iter().map(|(_, index)| *index))
            .chain(self.registry[agent].queue.values().copied())
            .chain(self.graph.unqueued.iter().copied())
            .chain(self.registry[agent].reviews.iter().map(|(_, index)| *index))
            // A task that waits for the files of its last turn is in no other index.
            .chain(
                self.registry
                    .saving
                    .iter()
                    .filter_map(|index| self.registry[index].unsaved_turn?.task),
            )
            .chain(self.iter_running_turns().filter_map(|(_, turn)| turn.claim.task()))
            .chain(self.graph.waits.iter().map(|(_, index)| index))
            .collect();
        tasks.into_iter().for_each(|index| self.update_diagnosis(index));
    }
}
