//! The transitions of a task at its gates: submission, check, review, approval and questions.

use std::mem::take;

use super::task_state::{PendingState, SubmittedState};
use super::{Decision, EntryStamp, Node, Question, Submission, SubmissionStep, TaskState};
use crate::event::GateEvent;
use crate::{
    CheckRecord, CheckStatus, Ending, Note, Principal, SavedWork, Stage, TurnId, TurnReason,
    Verdict,
};

impl Node {
    /// Returns `None`, and changes nothing, if `event` is impossible in the current state.
    pub(super) fn apply_gate_transition(
        &mut self,
        event: GateEvent,
        EntryStamp { seq, at }: EntryStamp,
    ) -> Option<()> {
        let Self { task, state, .. } = self;
        match event {
            GateEvent::Submitted { turn, output } => {
                let member = task.owner.clone()?;
                let mut retry = take(state.get_retry_if_held_by(turn)?);
                retry.resume_reason = None;
                retry.add_author(&member);
                *state = TaskState::Submitted(Box::new(SubmittedState::new(turn, retry)));
                task.submissions.push(Submission::new(turn, member, at));
                (task.output, task.stage) = (Some(output.clone()), Some(Stage::Checking));
            }
            GateEvent::WorkSaved { turn, work, stale } => self.record_work(turn, work, stale),
            GateEvent::Staged { stage, in_merge_queue } => {
                let submitted = state.as_submitted_mut()?;
                submitted.step = match stage {
                    Stage::Checking if !in_merge_queue => SubmissionStep::Checking,
                    Stage::Review => SubmissionStep::Review,
                    Stage::Approval => SubmissionStep::Approval,
                    Stage::Checking | Stage::Merging => SubmissionStep::Queued,
                };
                (submitted.staged_seq, task.stage) = (seq, Some(stage));
            }
            GateEvent::Checked { job, base, outcome, flaky } => {
                let (submitted, submission) =
                    (state.as_submitted_mut()?, task.submissions.last_mut()?);
                let flaky = flaky || submission.check.as_ref().is_some_and(|check| check.flaky);
                let (status, output) = (outcome.status, outcome.output.clone());
                submission.check = Some(CheckRecord { job, status, output, flaky });
                if status != CheckStatus::Passed {
                    submitted.failed_check_count += 1;
                    submitted.failed_base = base.clone();
                    return Some(());
                }
                submitted.failed_check_count = 0;
                match submitted.step == SubmissionStep::Queued {
                    true => task.stage = Some(Stage::Merging),
                    false => submitted.step = SubmissionStep::Unstaged,
                }
            }
            GateEvent::ReviewStarted { turn, .. } => {
                state.as_submitted_mut()?.review_turn = Some(turn)
            }
            GateEvent::Approved { by, comment } => match state.as_submitted_mut() {
                Some(submitted) => {
                    let (by, text) = (by.clone(), comment.clone());
                    let decision = Decision { at, by, verdict: Verdict::Approved, text };
                    task.submissions.last_mut()?.decisions.push(decision);
                    (submitted.step, submitted.review_turn) = (SubmissionStep::Unstaged, None);
                }
                None => state.as_pending_mut()?.retry.needs_start_approval = false,
            },
            GateEvent::Rejected { by, verdict, feedback, rounds } => {
                let (submitted, submission) =
                    (state.as_submitted_mut()?, task.submissions.last_mut()?);
                let (by, text) = (by.clone(), feedback.clone());
                submission.decisions.push(Decision { at, by, verdict, text });
                let mut retry = take(&mut submitted.retry);
                (retry.round_count, retry.resume_reason) = (rounds, Some(TurnReason::Rework));
                *state = TaskState::Pending(PendingState { retry, ..PendingState::default() });
            }
            GateEvent::Asked { turn, question } => {
                let member = task.owner.clone()?;
                let mut retry = take(state.get_retry_if_held_by(turn)?);
                retry.needs_answer = true;
                *state = TaskState::Pending(PendingState { retry, ..PendingState::default() });
                task.questions.push(Question { at, member, text: question.clone(), answer: None });
            }
            GateEvent::Answered { answer } => {
                let retry = state.get_retry_mut().filter(|retry| retry.needs_answer)?;
                task.questions.last_mut()?.answer = Some(answer.clone());
                (retry.needs_answer, retry.resume_reason) = (false, Some(TurnReason::Answer));
            }
            GateEvent::Steered { text } => {
                state.get_retry_mut()?.resume_reason = Some(TurnReason::Steer);
                task.notes.push(Note { at, by: Principal::User, text: text.clone() });
            }
        }
        Some(())
    }

    /// A turn can be saved after its task has ended, so this is possible in every state.
    fn record_work(&mut self, turn: TurnId, work: Option<&SavedWork>, stale: bool) {
        let Self { task, state, .. } = self;
        let mut retry = state.get_retry_mut();
        if let Some(retry) = &mut retry {
            retry.unfinished_turn.take_if(|unfinished| *unfinished == turn);
        }
        let attempt = task.attempts.iter_mut().rfind(|attempt| attempt.turn == turn);
        let Some((work, attempt)) = work.zip(attempt) else { return };
        attempt.revision = Some(work.revision.clone());
        if let Some(submission) = task.submissions.last_mut().filter(|last| last.turn == turn) {
            submission.revision = Some(work.revision.clone());
            submission.changed_files.clone_from(&work.changed_files);
            submission.changed_file_count = work.changed_file_count;
            submission.approval_reasons.clone_from(&work.approval_reasons);
        }
        if stale {
            return;
        }
        task.revision = Some(work.revision.clone());
        if let Some(retry) = retry {
            if work.changed_file_count > 0 {
                retry.add_author(&attempt.member);
            }
            retry.saved_work = Some(Box::new(work.clone()));
        }
    }

    /// Returns the submission to the reviewers if `turn` was reviewing it and made no decision.
    pub(super) fn release_review(&mut self, turn: TurnId, agent: &crate::AgentId, ending: Ending) {
        let Some(submitted) = self.state.as_submitted_mut() else { return };
        if submitted.review_turn.take_if(|review_turn| *review_turn == turn).is_none() {
            return;
        }
        let reviewers = match ending.is_success() {
            true => &mut submitted.reminded_reviewers,
            false => &mut submitted.failed_reviewers,
        };
        if (ending.is_success() || ending.is_failure()) && !reviewers.contains(agent) {
            reviewers.push(agent.clone());
        }
    }
}
