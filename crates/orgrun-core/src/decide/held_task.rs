//! Implements `task_complete`, `task_fail` and `task_note`.

use super::decision_context::QUOTED_BYTES;
use super::mail::PREVIEW_BYTES;
use super::{Actor, DecisionContext};
use crate::results::{TaskCompleteResult, TaskFailResult, TaskNoteResult};
use crate::state::{Node, TaskClaim, TaskIndex};
use crate::{
    AgentId, Code, Event, MailKind, Principal, Refusal, Task, TaskId, TaskStatus, Text, TurnId,
    limits,
};

impl<'a> DecisionContext<'a> {
    pub(super) fn complete_task(
        &mut self,
        actor: Actor,
        id: Option<&TaskId>,
        output: &Text,
    ) -> Result<TaskCompleteResult, Refusal> {
        let (node, turn) = self.resolve_held_task(actor, id)?;
        let status = self.finish_task(node, turn, output.clone());
        if status == TaskStatus::Completed {
            self.notify_if_last_tasks(&self.state.get_principal(actor), 1);
        }
        Ok(TaskCompleteResult {
            id: node.task.id.clone(),
            status,
            warning: None,
            unread_mail: self.state.count_unshown_mail(actor),
        })
    }

    pub(super) fn fail_task(
        &mut self,
        actor: Actor,
        id: Option<&TaskId>,
        reason: &Text,
    ) -> Result<TaskFailResult, Refusal> {
        let (node, turn) = self.resolve_held_task(actor, id)?;
        let task = &node.task.id;
        let (by, to) = (self.state.get_principal(actor), self.get_acting_coordinator());
        self.emit(Event::TaskFailed { task: task.clone(), turn, reason: reason.clone() });
        self.report_failure(to, by.as_str(), task, reason);
        self.notify_if_last_tasks(&by, 1);
        Ok(TaskFailResult {
            id: task.clone(),
            status: TaskStatus::Failed,
            warning: None,
            unread_mail: self.state.count_unshown_mail(actor),
        })
    }

    pub(crate) fn report_failure(
        &mut self,
        to: Principal,
        owner: &str,
        task: &TaskId,
        reason: &Text,
    ) {
        let next_step = match to {
            Principal::User => "",
            Principal::Agent(_) | Principal::Watchdog => {
                "\nIf the work is still needed, use task_create with replaces."
            }
        };
        let reason = limits::truncate_end(reason, QUOTED_BYTES);
        self.send_system_message(
            to,
            MailKind::TaskFailed,
            Some(task),
            format!("{owner} gave up task {task}: {reason}{next_step}"),
        );
    }

    pub(super) fn add_note(
        &mut self,
        actor: Actor,
        id: Option<&TaskId>,
        text: &Text,
    ) -> Result<TaskNoteResult, Refusal> {
        let state = self.state;
        let task = match (self.get_own_claim(actor, id), id) {
            (Some((TaskClaim::Lost(task), _)), _) => return Err(self.create_stale_refusal(task)),
            (
                Some((
                    TaskClaim::Holding(task)
                    | TaskClaim::Reviewing(task)
                    | TaskClaim::Settled(task),
                    _,
                )),
                _,
            ) => task,
            _ if !state.get_actor_audience(actor).is_writer() => {
                return Err(Code::NotTaskHolder.with_message(
                    "You may add notes only to the task of this turn. Use message_send instead.",
                ));
            }
            (_, Some(id)) => state.resolve_task(id)?,
            (_, None) => {
                return Err(Code::InvalidArguments
                    .with_message("`id` is missing. Say which task the note is for."));
            }
        };
        if let Some(node) = state.graph.node(task) {
            check_note_limits(&node.task, text)?;
        }
        let task = state.graph.id(task);
        self.emit(Event::TaskNoted {
            task: task.clone(),
            by: state.get_principal(actor),
            text: text.clone(),
        });
        Ok(TaskNoteResult {
            id: task.clone(),
            note: limits::truncate_end(text, PREVIEW_BYTES),
            unread_mail: self.state.count_unshown_mail(actor),
        })
    }

    /// Sends `work_ended` mail to the coordinator if this decision ends `ended_count` tasks, and no
    /// other task is open.
    pub(super) fn notify_if_last_tasks(&mut self, by: &Principal, ended_count: u64) {
        let coordinator = Principal::Agent(AgentId::COORDINATOR);
        if self.state.counts().open() == ended_count
            && self.get_acting_coordinator() == coordinator
            && *by != coordinator
        {
            let text = "The last open task ended. Add tasks if the goal needs more; otherwise sum up for the user with message_send.";
            self.send_system_message(coordinator, MailKind::WorkEnded, None, text.into());
        }
    }

    /// Returns the claim and turn of `actor`, or `None` if it has no task or `id` names another
    /// task.
    fn get_own_claim(&self, actor: Actor, id: Option<&TaskId>) -> Option<(TaskClaim, TurnId)> {
        let Actor::Agent(_, turn) = actor else { return None };
        let own_id = self.state.graph.id(turn.claim.task()?);
        id.is_none_or(|id| id == own_id).then_some((turn.claim, turn.id))
    }

    pub(super) fn resolve_held_task(
        &self,
        actor: Actor,
        id: Option<&TaskId>,
    ) -> Result<(&'a Node, TurnId), Refusal> {
        match self.get_own_claim(actor, id) {
            Some((TaskClaim::Holding(task), turn)) => Ok((self.state.resolve_open_task(self.state.graph.id(task))?, turn)),
            Some((TaskClaim::Reviewing(_), _)) => Err(Code::NotTaskHolder.with_message("This turn reviews the task. Call task_approve or task_reject instead.")),
            Some((TaskClaim::Settled(task), _)) if self.state.graph.status(task).is_open() => Err(Code::NotTaskHolder.with_message("This turn has already submitted the task, asked about it or reviewed it. End your turn.")),
            Some((TaskClaim::Settled(task), _)) => Err(self.state.create_terminal_refusal(task)),
            Some((TaskClaim::Lost(task), _)) => Err(self.create_stale_refusal(task)),
            Some((TaskClaim::NoTask, _)) | None => Err(Code::NotTaskHolder.with_message(
                "Only the turn that holds a task can complete or fail it, and you don't hold that one. A Writer can use task_cancel or task_reassign.",
            )),
        }
    }

    fn create_stale_refusal(&self, task: TaskIndex) -> Refusal {
        let task = self.state.graph.id(task);
        Code::StaleTurn.with_message(format!("Task {task} was cancelled or reassigned, so this was not recorded. Stop working on it and end your turn."))
    }
}

/// Refuses a note with `text` if it would take `task` past either limit on notes.
pub(super) fn check_note_limits(task: &Task, text: &Text) -> Result<(), Refusal> {
    let note_count = task.notes.len() + 1;
    let byte_count = task.notes.iter().map(|note| note.text.len()).sum::<usize>() + text.len();
    if note_count <= limits::NOTES_PER_TASK && byte_count <= limits::NOTE_BYTES_PER_TASK {
        return Ok(());
    }
    Err(Code::LimitExceeded.with_message(format!(
        "Task {} would have {note_count} notes of {byte_count} bytes in total; the limits are {} notes and {} bytes. Use message_send, or put the text in a file.",
        task.id,
        limits::NOTES_PER_TASK,
        limits::NOTE_BYTES_PER_TASK
    )))
}
