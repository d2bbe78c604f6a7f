//! Updates, cancels and reassigns existing tasks for a Writer.
//!
//! Cancelling or reassigning a task does not end the turn that holds it. That turn continues, and
//! its next call about the task is refused as `stale_turn`.

use super::{Actor, DecisionContext};
use crate::results::{TaskCancelResult, TaskReassignResult, TaskUpdateResult};
use crate::{
    AgentId, Code, Event, Refusal, TaskField, TaskId, TaskPatch, TaskStatus, Text, limits,
};

impl DecisionContext<'_> {
    pub(super) fn update_task(
        &mut self,
        actor: Actor,
        patch: &TaskPatch,
    ) -> Result<TaskUpdateResult, Refusal> {
        let (state, id) = (self.state, &patch.id);
        state.check_assignees(patch.owner.as_ref(), &patch.eligible_member_ids)?;
        let node = state.resolve_open_task(id)?;
        if node.task.status != TaskStatus::Pending {
            return Err(Code::TaskInProgress.with_message(format!(
                "Task {id} is being worked on, so it can't be edited. Message its owner, or use task_reassign, task_cancel or task_create with replaces."
            )));
        }
        patch
            .add_depends_on
            .iter()
            .chain(&patch.remove_depends_on)
            .try_for_each(|id| state.resolve_task(id).map(drop))?;
        // A dependency on a replaced task becomes a dependency on its latest replacement.
        let resolve_replacements = |ids: &[TaskId]| {
            ids.iter().map(|id| state.graph.resolve_replacement(id).clone()).collect()
        };
        let (add_depends_on, remove_depends_on) = (
            resolve_replacements(&patch.add_depends_on),
            resolve_replacements(&patch.remove_depends_on),
        );
        let patch = TaskPatch { add_depends_on, remove_depends_on, ..patch.clone() };
        let dependency_count = node.task.compute_patched_dependencies(&patch).len();
        limits::check("dependency list", dependency_count, limits::DEPENDENCIES, "entries")?;
        state.graph.check_added_edges(&patch.id, &patch.add_depends_on)?;
        if !patch.metadata.is_empty() {
            limits::check_text(
                "merged metadata",
                node.task.metadata.with_merge_patch(&patch.metadata).as_str(),
            )?;
        }

        let is_kept = |field| !patch.clear.contains(&field);
        let has_owner =
            patch.owner.is_some() || node.task.owner.is_some() && is_kept(TaskField::Owner);
        let is_claimable = !patch.eligible_member_ids.is_empty()
            || !node.task.eligible_member_ids.is_empty() && is_kept(TaskField::EligibleMemberIds);
        let warning = (!has_owner && !is_claimable)
            .then(|| format!("Nobody can take {id}. Set an owner or eligible_member_ids."));
        self.emit(Event::TaskUpdated { by: state.get_principal(actor), patch: Box::new(patch) });
        Ok(TaskUpdateResult {
            id: id.clone(),
            status: TaskStatus::Pending,
            warning,
            unread_mail: self.state.count_unshown_mail(actor),
        })
    }

    pub(super) fn cancel_task(
        &mut self,
        actor: Actor,
        id: &TaskId,
        reason: &Text,
    ) -> Result<TaskCancelResult, Refusal> {
        let node = self.state.resolve_open_task(id)?;
        self.state.check_not_merging(node)?;
        let warning = (!node.dependents.is_empty()).then(|| {
            let dependent_ids = limits::format_list(node.dependents.iter().map(|index| self.state.graph.id(*index)), 10);
            format!("These tasks still wait for it: {dependent_ids}. Replace it, or cancel or update them.")
        });
        let by = self.state.get_principal(actor);
        self.emit(Event::TaskCancelled {
            task: id.clone(),
            by: by.clone(),
            reason: reason.clone(),
        });
        self.notify_if_last_tasks(&by, 1);
        Ok(TaskCancelResult {
            id: id.clone(),
            status: TaskStatus::Cancelled,
            warning,
            unread_mail: self.state.count_unshown_mail(actor),
        })
    }

    pub(super) fn reassign_task(
        &mut self,
        actor: Actor,
        id: &TaskId,
        owner: &AgentId,
    ) -> Result<TaskReassignResult, Refusal> {
        self.state.check_assignees(Some(owner), &[])?;
        self.state.check_not_merging(self.state.resolve_open_task(id)?)?;
        let by = self.state.get_principal(actor);
        self.emit(Event::TaskReassigned { task: id.clone(), by, owner: owner.clone() });
        Ok(TaskReassignResult {
            id: id.clone(),
            owner: owner.clone(),
            status: TaskStatus::Pending,
            unread_mail: self.state.count_unshown_mail(actor),
        })
    }
}
