//! Compares an open task with its baseline and with its version in the plan.

use indexmap::IndexSet;

use super::statuses::StatusChanges;
use crate::model::FieldMerge;
use crate::state::{Node, TaskIndex};
use crate::{SyncScope, TaskFields, TaskId, Text};

type Dependencies<'a> = IndexSet<&'a TaskId>;

/// The changes to one open task.
pub(super) struct TaskEdit {
    /// Its patch includes the dependencies.
    pub merge: FieldMerge,
    /// The task's new baseline, if that must be recorded.
    pub baseline: Option<TaskFields>,
}

impl TaskEdit {
    /// Leaves the added dependencies to a later sync.
    pub fn discard_additions(&mut self) {
        let added_ids = std::mem::take(&mut self.merge.patch.add_depends_on);
        if let Some(baseline) = &mut self.baseline {
            baseline.depends_on.retain(|id| !added_ids.contains(id));
        }
    }
}

impl StatusChanges<'_> {
    pub fn compute_edit(&self, index: TaskIndex, node: &Node) -> TaskEdit {
        let origin = self.state.plan.get_origin(index);
        let stored = node.get_fields();
        let baseline = self.state.plan.baselines.get(&origin).unwrap_or(&stored);
        let spec = self.planned.get(&index);
        let (mut merge, mut new_baseline) = match spec.filter(|_| self.sync.scope == SyncScope::All)
        {
            Some(spec) => {
                let planned = TaskFields::from(*spec);
                (FieldMerge::compute(baseline, &planned, &stored), planned)
            }
            None => (FieldMerge::default(), baseline.clone()),
        };

        let old_planned = self.resolve_dependencies(&baseline.depends_on);
        let new_planned = match spec {
            Some(spec) => self.list_planned_dependencies(&spec.depends_on, &old_planned),
            None => old_planned.clone(),
        };
        let mut merged = self.resolve_dependencies(&stored.depends_on);
        merged.retain(|id| new_planned.contains(id) || !old_planned.contains(id));
        merged.extend(new_planned.difference(&old_planned).copied());

        let graph = &self.state.graph;
        let unmet: Dependencies =
            graph.iter_unmet_dependencies(&node.task).map(|index| graph.id(index)).collect();
        merge.patch.id = node.task.id.clone();
        merge.patch.add_depends_on = merged.difference(&unmet).copied().cloned().collect();
        merge.patch.remove_depends_on = unmet.difference(&merged).copied().cloned().collect();
        if merged != unmet {
            merge.updated.push(Text::new_static("depends_on"));
        } else if merged != new_planned && self.sync.scope == SyncScope::All && spec.is_some() {
            merge.kept.push(Text::new_static("depends_on"));
        }

        new_baseline.depends_on.clone_from(&baseline.depends_on);
        let is_changed =
            !merge.updated.is_empty() || new_baseline != *baseline || new_planned != old_planned;
        new_baseline.depends_on = new_planned.into_iter().cloned().collect();
        TaskEdit {
            merge,
            baseline: (is_changed && self.state.is_origin(origin)).then_some(new_baseline),
        }
    }

    fn resolve_dependencies<'s>(&'s self, ids: &'s [TaskId]) -> Dependencies<'s> {
        ids.iter().filter_map(|id| self.resolve_dependency(id)).collect()
    }

    /// Returns the unmet dependencies that the plan now gives a task, which had `old_planned`.
    fn list_planned_dependencies<'s>(
        &'s self,
        plan_ids: &'s [TaskId],
        old_planned: &Dependencies<'s>,
    ) -> Dependencies<'s> {
        let (graph, is_full_sync) = (&self.state.graph, self.sync.scope == SyncScope::All);
        let ids =
            plan_ids.iter().filter_map(|id| self.resolve_dependency(self.resolve_planned_id(id)));
        // Without the user's request, a task gains only dependencies that will be met.
        let is_addable = |id: &&TaskId| {
            is_full_sync || graph.find(id).is_some_and(|index| self.stays_open(index))
        };
        // A plan names no dependency on a task that it lacks or marks as finished. While that task
        // is open in the run, for example because its agent ticked it early, the dependency stays.
        let is_retained = |id: &&TaskId| {
            let is_unlisted = |index| self.stays_open(index) && !self.planned.contains_key(&index);
            !is_full_sync || graph.find(id).is_some_and(is_unlisted)
        };
        ids.filter(is_addable).chain(old_planned.iter().copied().filter(is_retained)).collect()
    }

    fn stays_open(&self, index: TaskIndex) -> bool {
        self.state.graph.status(index).is_open() && !self.cancelled.contains_key(&index)
    }
}
