//! Maintains the invariant that an uncompleted task's depth exceeds that of each unmet dependency.
//!
//! Dependency paths therefore have strictly decreasing depths, so cycle detection for a new edge
//! visits only the depths between its two endpoints.

use std::collections::{BTreeSet, HashSet};

use crate::state::{Graph, TaskIndex};

/// The depth of a new task until all of its dependencies are created.
pub(super) const UNKNOWN_DEPTH: u32 = u32::MAX;

impl Graph {
    /// Assigns depths to the newly created tasks, dependencies first.
    pub(super) fn assign_new_depths(&mut self) {
        let is_new = |graph: &Self, index: TaskIndex| {
            graph.node(index).is_some_and(|node| node.depth == UNKNOWN_DEPTH)
        };
        let newest_first = (0..self.slots.len() as u32).rev().map(TaskIndex);
        let mut stack: Vec<_> = newest_first
            .take_while(|index| is_new(self, *index))
            .map(|index| (index, false))
            .collect();
        while let Some((index, is_expanded)) = stack.pop() {
            if is_expanded {
                self.set_depth(index, self.compute_min_depth(index));
            } else if is_new(self, index) {
                self.set_depth(index, 0);
                stack.push((index, true));
                let dependencies = self
                    .node(index)
                    .into_iter()
                    .flat_map(|node| self.iter_unmet_dependencies(&node.task));
                stack.extend(
                    dependencies.filter(|other| is_new(self, *other)).map(|other| (other, false)),
                );
            }
        }
    }

    /// Restores the invariant for `start` and its transitive dependents, after `start` gained
    /// dependencies.
    pub(super) fn propagate_depth(&mut self, start: TaskIndex) {
        let (mut queue, mut visited) = (BTreeSet::from([(0, start)]), HashSet::from([start]));
        // The old depths are a topological order, so each task is visited only once.
        while let Some((_, index)) = queue.pop_first() {
            let depth = self.compute_min_depth(index);
            let Some(node) = self.node(index).filter(|node| node.depth < depth) else { continue };
            let dependents =
                self.iter_nodes(node.dependents.iter().chain(&node.cancelled_dependents));
            queue.extend(
                dependents
                    .filter(|(index, node)| node.depth <= depth && visited.insert(*index))
                    .map(|(index, node)| (node.depth, index)),
            );
            self.set_depth(index, depth);
        }
    }

    fn compute_min_depth(&self, index: TaskIndex) -> u32 {
        let dependencies =
            self.node(index).into_iter().flat_map(|node| self.iter_unmet_dependencies(&node.task));
        dependencies
            .filter_map(|other| {
                Some(self.node(other)?.depth.saturating_add(1).min(UNKNOWN_DEPTH - 1))
            })
            .max()
            .unwrap_or(0)
    }

    fn set_depth(&mut self, index: TaskIndex, depth: u32) {
        if let Some(node) = self.node_mut(index) {
            node.depth = depth;
        }
    }
}
