//! Questions to the user, and the user's answers, steering, cancellations and goal.

use super::{Actor, DecisionContext};
use crate::results::{SetGoalResult, TaskStatusResult};
use crate::state::{TaskClaim, TaskState};
use crate::{
    Code, Ending, Event, Principal, Refusal, TaskId, TaskStatus, Text, TurnEnd, Verdict, limits,
};

/// The total size of the messages that the refusal of a submission quotes.
const QUOTED_MAIL_BYTES: usize = 4000;

impl DecisionContext<'_> {
    pub(super) fn ask_question(
        &mut self,
        actor: Actor,
        question: &Text,
    ) -> Result<TaskStatusResult, Refusal> {
        let (node, turn) = self.resolve_held_task(actor, None)?;
        let id = node.task.id.clone();
        self.emit(Event::TaskAsked { task: id.clone(), turn, question: question.clone() });
        Ok(TaskStatusResult {
            id,
            status: TaskStatus::Pending,
            warning: Some("End your turn now. The task returns with the answer.".into()),
            unread_mail: self.state.count_unshown_mail(actor),
        })
    }

    pub(super) fn answer_question(
        &mut self,
        id: &TaskId,
        answer: &Text,
    ) -> Result<TaskStatusResult, Refusal> {
        if !self.state.resolve_open_task(id)?.state.needs_answer() {
            return Err(Code::NotWaiting.with_message(format!(
                "Task {id} has no open question. Steer the task to give it instructions."
            )));
        }
        self.emit(Event::TaskAnswered { task: id.clone(), answer: answer.clone() });
        Ok(TaskStatusResult::for_user(id, TaskStatus::Pending))
    }

    /// Adds the user's `text` to the notes of the task. A running turn restarts with it, and a
    /// submission returns to its author.
    pub(super) fn steer_task(
        &mut self,
        id: &TaskId,
        text: &Text,
    ) -> Result<TaskStatusResult, Refusal> {
        let node = self.state.resolve_open_task(id)?;
        self.state.check_not_merging(node)?;
        super::held_task::check_note_limits(&node.task, text)?;
        let (task, text) = (id.clone(), text.clone());
        match node.state {
            TaskState::InProgress { turn, .. } => {
                self.emit(Event::TaskSteered { task, text });
                if let Some((agent, turn)) = self.state.find_running_turn(turn) {
                    self.emit_turn_ended(agent, turn, Ending::Interrupted, &TurnEnd::ok(), false);
                    self.requeue_task(node, turn.id);
                }
            }
            // An input has only the latest rejection, so the note keeps the text in later ones.
            TaskState::Submitted(_) => {
                self.emit(Event::TaskNoted { task, by: Principal::User, text: text.clone() });
                self.reject_submission(node, Principal::User, Verdict::Rejected, text);
                self.interrupt_review(node);
            }
            TaskState::Pending(_)
            | TaskState::Completed
            | TaskState::Failed { .. }
            | TaskState::Cancelled { .. } => {
                self.emit(Event::TaskNoted { task, by: Principal::User, text })
            }
        }
        Ok(TaskStatusResult::for_user(id, TaskStatus::Pending))
    }

    /// Returns a task to its owner after an interrupted `turn`, with its failure counts unchanged.
    fn requeue_task(&mut self, node: &crate::state::Node, turn: crate::TurnId) {
        let Some(retry) = node.state.get_retry() else { return };
        self.emit(Event::TaskReleased {
            task: node.task.id.clone(),
            turn,
            owner: node.task.owner.clone(),
            reminder: false,
            failures: retry.failure_count,
            crashes: retry.crash_count,
        });
    }

    /// Cancels a task, and interrupts the turn that works on it or reviews it.
    pub(super) fn cancel_and_interrupt(
        &mut self,
        id: &TaskId,
        reason: &Text,
    ) -> Result<TaskStatusResult, Refusal> {
        let state = self.state;
        let node = state.resolve_open_task(id)?;
        let result = self.cancel_task(Actor::User, id, reason)?;
        let turns =
            node.state.get_unfinished_turn().into_iter().chain(node.state.get_review_turn());
        for (agent, turn) in turns.filter_map(|turn| state.find_running_turn(turn)) {
            self.emit_turn_ended(agent, turn, Ending::Interrupted, &TurnEnd::ok(), false);
        }
        Ok(result)
    }

    /// Repeating the current goal changes nothing, so a second `run` needs no second approval.
    pub(super) fn set_goal(&mut self, goal: &Text, confirm_plan: bool) -> SetGoalResult {
        let changed = self.state.goal.as_ref() != Some(goal);
        if changed {
            self.emit(Event::GoalSet { goal: goal.clone(), confirm_plan });
        }
        SetGoalResult { changed }
    }

    /// Refuses a model's `task_complete` if the user has sent a message that its turn has not been
    /// shown. The refusal quotes the messages that fit, and marks them as shown.
    pub(super) fn check_user_mail_shown(&mut self, actor: Actor) -> Result<(), Refusal> {
        let Actor::Agent(agent, turn) = actor else { return Ok(()) };
        let unshown = self.state.registry[agent].iter_unshown_mail(turn);
        let mut unshown = unshown.filter(|mail| mail.from == Principal::User).peekable();
        if !matches!(turn.claim, TaskClaim::Holding(_)) || unshown.peek().is_none() {
            return Ok(());
        }
        let (mut message, mut shown_ids) = (
            String::from(
                "The task was not submitted, because the user has written to you since it started.",
            ),
            Vec::new(),
        );
        while let Some(mail) =
            unshown.next_if(|mail| message.len() + mail.text.len() <= QUOTED_MAIL_BYTES)
        {
            message += &format!("\nFrom user ({}): {}", mail.id, mail.text);
            shown_ids.push(mail.id);
        }
        if unshown.peek().is_some() {
            message += "\nRead the rest with inbox_read.";
        }
        if !shown_ids.is_empty() {
            self.emit(Event::MailShown { turn: turn.id, mail: shown_ids });
        }
        Err(Code::UnreadMail.with_message(
            message + "\nAct on it, then call task_complete again, with a new call id.",
        ))
    }

    /// Shows the user the last message of an agent that stopped without finishing `task`.
    pub(super) fn forward_last_message(&mut self, from: Principal, task: &TaskId, text: &Text) {
        let text = limits::truncate_start(text, limits::TEXT_BYTES);
        let mail = self.create_mail(Principal::User, crate::MailKind::Message, text);
        self.emit(Event::MailSent { mail: crate::Mail { from, task: Some(task.clone()), ..mail } });
    }
}

/// Whether a sentence of `text`, outside code blocks, ends with a question mark.
pub(super) fn is_question(text: &str) -> bool {
    let words = text.split("```").step_by(2).flat_map(str::split_whitespace);
    words
        .map(|word| word.trim_end_matches(['*', '_', '"', '\'', ')', '”']))
        .any(|word| word.ends_with('?') || word.contains(['？', '؟']))
}
