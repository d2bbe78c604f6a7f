//! Applies the events that create and change tasks, and maintains the dependency edges.

use super::expect_possible;
use crate::event::{GateEvent, TaskEvent};
use crate::state::{AlertSubject, Node, Slot, TaskClaim, TaskIndex, set_membership};
use crate::{Event, Principal, State, Task, TaskField, TaskStatus};

/// The number of changed tasks that the coordinator's input lists.
const CHANGES_CAPACITY: usize = 50;

impl State {
    pub(super) fn create_task(&mut self, event: &Event) {
        let task =
            Task::from_created_event(event).filter(|task| self.graph.find(&task.id).is_none());
        let Some(task) = expect_possible(task, event) else { return };
        let index = TaskIndex(self.graph.slots.len() as u32);
        let dependents = self
            .graph
            .forward_references
            .remove(&task.id)
            .unwrap_or_default()
            .into_iter()
            .collect();
        let mut node = Node { dependents, depth: super::depth::UNKNOWN_DEPTH, ..Node::new(task) };
        if let Some(retry) = node.state.get_retry_mut() {
            retry.needs_start_approval = self.needs_plan_approval;
        }
        node.apply_event(event, self.last_entry);
        self.graph.slots.insert(node.task.id.clone(), Slot::Loaded(Box::new(node)));
        self.graph.open.insert(index);
        if let Event::TaskCreated { by: crate::Principal::Agent(creator), .. } = event
            && let Some(creator) = self.registry.find(creator.as_str())
        {
            self.generations.create_task(index, creator);
        }
        let unmet = self.set_dependency_edges(index, true);
        if let Some(node) = self.graph.node_mut(index) {
            node.unmet_count = unmet;
        }
        if self.graph.forward_references.is_empty() {
            self.graph.assign_new_depths();
        }
        self.set_indexed(index, true);
        self.update_diagnosis(index);
        self.record_task_change(index);
    }

    /// Applies an `event` about an existing task, and updates the indexes and the holding turn. The
    /// transition itself is `Node::apply_event`.
    pub(super) fn evolve_task(&mut self, event: &Event) {
        let Some((id, task_event)) = event.as_task_event() else { return };
        let Some(index) = expect_possible(self.graph.find(id), event) else { return };
        let stamp = self.last_entry;
        self.track_planned_task(index, task_event);
        if task_event.get_author(None).is_some() {
            self.record_task_change(index);
        }
        let (was_open, old_turn, old_submission) = match &mut self.graph.slots[index.0 as usize] {
            Slot::Loaded(node) => (
                node.task.status.is_open(),
                node.state.get_unfinished_turn().or(node.state.get_review_turn()),
                node.state.as_submitted().map(|submitted| submitted.job),
            ),
            Slot::Evicted(entry_seqs) => {
                entry_seqs.extend((entry_seqs.last() != Some(&stamp.seq)).then_some(stamp.seq));
                return;
            }
        };
        let mut queue_position = None;
        if let TaskEvent::Queued { member, front } = task_event {
            self.last_queue_sequence += 1;
            let sequence = if front { -self.last_queue_sequence } else { self.last_queue_sequence };
            queue_position = self.registry.find(member.as_str()).map(|member| (member, sequence));
        }
        let has_edge_changes = was_open && changes_dependencies(event);
        if has_edge_changes {
            self.set_dependency_edges(index, false);
        }
        // Until the plan is approved, an agent's edit also voids the approval of a single task.
        let voids_approval = self.needs_plan_approval
            && matches!(task_event, TaskEvent::Updated { by: Principal::Agent(_), .. });
        self.update_task(index, |node| {
            node.apply_event(event, stamp);
            if let Some(retry) = node.state.get_retry_mut() {
                retry.needs_start_approval |= voids_approval;
            }
            if let Some((member, sequence)) = queue_position {
                node.enqueue(member, sequence);
            }
        });
        if has_edge_changes {
            let unmet = self.set_dependency_edges(index, true);
            self.update_task(index, |node| node.unmet_count = unmet);
            self.graph.propagate_depth(index);
        }

        if let TaskEvent::Replaced { replacement, .. } = task_event {
            self.alerts.resolve(AlertSubject::FailedTask(index));
            if let Some(node) =
                self.graph.find(replacement).and_then(|index| self.graph.node_mut(index))
            {
                node.replaces = Some(index);
            }
        }

        let status = self.graph.status(index);
        if let Some(turn) = old_turn {
            self.update_claim(turn, index, task_event);
        }
        if let Some(job) = old_submission.filter(|_| status != TaskStatus::Submitted) {
            self.withdraw_submission(index, job);
        }
        if was_open && !status.is_open() {
            self.close_task(index, status);
        }
    }

    /// Updates the claim of `turn`, which worked on or reviewed the task before `event`.
    fn update_claim(&mut self, turn: crate::TurnId, index: TaskIndex, event: TaskEvent) {
        let Some(node) = self.graph.node(index) else { return };
        let is_unchanged = node.state.get_holder().or(node.state.get_review_turn()) == Some(turn);
        if is_unchanged || matches!(event, TaskEvent::AttemptEnded { .. }) {
            return;
        }
        let is_settled = node.state.get_unfinished_turn() == Some(turn)
            || matches!(
                event,
                TaskEvent::Completed { .. }
                    | TaskEvent::Failed { .. }
                    | TaskEvent::Gate(
                        GateEvent::Approved { by: Principal::Agent(_), .. }
                            | GateEvent::Rejected { by: Principal::Agent(_), .. }
                    )
            );
        let claim = if is_settled { TaskClaim::Settled(index) } else { TaskClaim::Lost(index) };
        self.update_turn(turn, |turn| turn.claim = claim);
    }

    fn close_task(&mut self, index: TaskIndex, status: TaskStatus) {
        self.graph.open.remove(&index);
        self.conversations.remove_task(index);
        self.generations.close_task(index);
        match status {
            TaskStatus::Completed => {
                self.fruitless_turns = 0;
                self.graph.evictable_tasks.insert(index);
                let dependents = self.graph.node_mut(index).map(|node| {
                    // A node that is rebuilt after eviction has these defaults, and must be equal.
                    (node.depth, node.cancelled_dependents, node.replaces) = (0, Vec::new(), None);
                    std::mem::take(&mut node.dependents)
                });
                for dependent in dependents.unwrap_or_default() {
                    self.update_task(dependent, |node| {
                        node.unmet_count = node.unmet_count.saturating_sub(1)
                    });
                }
            }
            // Only a cancelled task can end with unmet dependencies.
            TaskStatus::Cancelled => {
                self.set_dependency_edges(index, false);
                let dependencies = self
                    .graph
                    .node(index)
                    .into_iter()
                    .flat_map(|node| self.graph.iter_unmet_dependencies(&node.task));
                for dependency in dependencies.collect::<Vec<_>>() {
                    self.graph
                        .node_mut(dependency)
                        .into_iter()
                        .for_each(|node| node.cancelled_dependents.push(index));
                }
            }
            TaskStatus::Failed
            | TaskStatus::Pending
            | TaskStatus::InProgress
            | TaskStatus::Submitted => {}
        }
    }

    /// Adds the task to the dependents of each unmet dependency, or removes it if `is_member` is
    /// false. Returns the number of unmet dependencies.
    fn set_dependency_edges(&mut self, index: TaskIndex, is_member: bool) -> u32 {
        let dependencies = self.graph.node(index).map(|node| node.task.depends_on.clone());
        let mut unmet = 0;
        for id in dependencies.unwrap_or_default() {
            match self.graph.find(&id) {
                Some(other) if self.graph.status(other) == TaskStatus::Completed => continue,
                Some(other) => {
                    if let Some(node) = self.graph.node_mut(other) {
                        set_membership(&mut node.dependents, index, is_member);
                    }
                    self.update_diagnosis(other);
                }
                None if is_member => {
                    self.graph.forward_references.entry(id).or_default().push(index)
                }
                None => {}
            }
            unmet += 1;
        }
        unmet
    }

    fn record_task_change(&mut self, index: TaskIndex) {
        if self.work_revision_seq != self.last_entry.seq {
            self.work_revision_seq = self.last_entry.seq;
            self.work_revision += 1;
        }
        if self.registry.coordinator_has_agent {
            let changes = &mut self.changes;
            changes.latest.retain(|(_, task)| *task != index);
            if changes.latest.len() == CHANGES_CAPACITY {
                changes.overflow_seq = changes.latest.pop_front().map(|(seq, _)| seq);
            }
            changes.latest.push_back((self.last_entry.seq, index));
        }
    }
}

fn changes_dependencies(event: &Event) -> bool {
    matches!(event, Event::TaskUpdated { patch, .. }
        if !patch.add_depends_on.is_empty()
            || !patch.remove_depends_on.is_empty()
            || patch.clear.contains(&TaskField::DependsOn))
}
