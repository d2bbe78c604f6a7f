//! Checks the gates of each task: submission, review, approval, questions and steering.

use orgrun::{
    Approval, Ending, Event, Principal, SavedWork, Seq, Stage, TaskId, TaskStatus, Text, TurnId,
    TurnReason, Verdict,
};

use super::model::Task;
use super::{CheckResult, ReferenceModel, Rule, ensure};

/// The state of one task at its gates.
#[derive(Default)]
pub(crate) struct TaskGates {
    pub approval: Approval,
    pub needs_start_approval: bool,
    pub needs_answer: bool,
    pub answers: Vec<Text>,
    /// The latest attempt, until it has ended and its files are saved, or it loses the task.
    pub unfinished_turn: Option<TurnId>,
    /// The files of the latest attempt that was not stale.
    pub saved_revision: Option<Text>,
    /// The agents that submitted the task or changed its files.
    pub authors: Vec<usize>,
    pub round_count: u32,
    pub submission_count: u32,
    pub resume_reason: Option<TurnReason>,
    /// The verdict and the text with which the latest submission was returned.
    pub rejection: Option<(Verdict, Text)>,
    pub submission: Option<Submission>,
    pub merge_commit: Option<Text>,
}

/// The current submission of a task. Every gate starts unpassed in a new one.
#[derive(Default)]
pub(crate) struct Submission {
    pub turn: TurnId,
    pub submitted_seq: Seq,
    /// `None` while its turn is unfinished, and between two gates.
    pub gate: Option<Gate>,
    pub staged_seq: Seq,
    pub work: Option<SavedWork>,
    pub job: Option<orgrun::JobId>,
    /// The entry that recorded its latest check, if that passed.
    pub passed_seq: Option<Seq>,
    pub failed_check_count: u32,
    /// The base and the result of its latest failed check.
    pub failure: Option<(Text, orgrun::CheckOutcome)>,
    /// Whether it was part of a batch that failed the check.
    pub is_suspect: bool,
    pub is_reviewed: bool,
    pub is_approved: bool,
    pub review_turn: Option<TurnId>,
    pub reminded_reviewers: Vec<usize>,
    pub failed_reviewers: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Gate {
    Check,
    Review,
    Approval,
    MergeQueue,
}

impl Task {
    pub fn get_gate(&self) -> Option<Gate> {
        self.gates.submission.as_ref()?.gate
    }

    pub fn waits_for_user(&self) -> bool {
        self.gates.needs_start_approval || self.gates.needs_answer
    }

    /// Whether its submission waits for a review that no turn performs.
    pub fn waits_for_review(&self) -> bool {
        let submission = self.gates.submission.as_ref();
        submission
            .is_some_and(|entry| entry.gate == Some(Gate::Review) && entry.review_turn.is_none())
    }
}

fn includes_approval(approval: Approval, required: Approval) -> bool {
    approval.is_before_start() >= required.is_before_start()
        && approval.is_before_completion() >= required.is_before_completion()
}

impl ReferenceModel {
    pub(super) fn get_submission(&mut self, index: usize) -> CheckResult<&mut Submission> {
        let Task { id, gates, .. } = &mut self.tasks[index];
        let submission = gates.submission.as_mut();
        submission.ok_or_else(|| Rule::Gates.build_violation(format!("{id} is not submitted")))
    }

    pub(super) fn list_eligible_reviewers(&self, task: &Task) -> impl Iterator<Item = usize> {
        let reviewers = self.pipeline.reviewers.iter().copied();
        reviewers.filter(|reviewer| !task.gates.authors.contains(reviewer))
    }

    pub fn has_gates(&self, task: &Task) -> bool {
        self.has_workspace()
            || self.has_check()
            || self.has_review()
            || task.gates.approval.is_before_completion()
    }

    pub(super) fn set_approval(&mut self, id: &TaskId, approval: Approval) -> CheckResult {
        let required = self.pipeline.verification.approval;
        ensure!(
            Gates,
            includes_approval(approval, required),
            "{id} has approval={approval}, and the team requires {required}"
        );
        let index = self.find_task(id)?;
        let gates = &mut self.tasks[index].gates;
        gates.approval = approval;
        gates.needs_start_approval =
            approval.is_before_start() || self.pipeline.needs_plan_approval;
        Ok(())
    }

    pub(super) fn check_inherited_approval(&self, original: usize, new: usize) -> CheckResult {
        let (required, task) = (self.tasks[original].gates.approval, &self.tasks[new]);
        ensure!(
            Gates,
            includes_approval(task.gates.approval, required),
            "{} lacks approval={required} of the task that it replaces",
            task.id
        );
        Ok(())
    }

    /// Ends the claim of `turn`, which must hold task `id`, with a submission or a question.
    fn settle_claim(&mut self, id: &TaskId, turn: TurnId) -> CheckResult<usize> {
        let index = self.find_held_task(id, turn)?;
        self.tasks[index].holder = None;
        self.get_running_turn(turn)?.is_settled = true;
        Ok(index)
    }

    pub(super) fn submit_task(&mut self, id: &TaskId, turn: TurnId, output: &Text) -> CheckResult {
        let index = self.settle_claim(id, turn)?;
        ensure!(Gates, self.has_gates(&self.tasks[index]), "{id} was submitted with no gate");
        let author = self.get_running_turn(turn)?.agent;
        let task = &mut self.tasks[index];
        (task.status, task.output) = (TaskStatus::Submitted, Some(output.clone()));
        let gates = &mut task.gates;
        (gates.resume_reason, gates.rejection) = (None, None);
        gates.authors.push(author);
        gates.submission_count += 1;
        gates.submission = Some(Submission { turn, submitted_seq: self.seq, ..Default::default() });
        self.pipeline.submitted.insert(index);
        Ok(())
    }

    /// Returns the first gate that the submission of task `index` has not passed. Without a review
    /// or an approval, the merge queue performs the only check.
    fn find_next_gate(&self, index: usize) -> Option<Gate> {
        let gates = &self.tasks[index].gates;
        let submission = gates.submission.as_ref()?;
        let is_protected =
            submission.work.as_ref().is_some_and(|work| !work.approval_reasons.is_empty());
        let decision = if self.has_review() && !submission.is_reviewed {
            Some(Gate::Review)
        } else {
            let needs_approval = gates.approval.is_before_completion() || is_protected;
            (needs_approval && !submission.is_approved).then_some(Gate::Approval)
        };
        match decision {
            None if self.has_workspace() => Some(Gate::MergeQueue),
            _ if self.has_check() && submission.passed_seq.is_none() => Some(Gate::Check),
            decision => decision,
        }
    }

    /// Checks that `gate` is the next one of task `index`. `None` is its completion.
    fn check_next_gate(&self, index: usize, gate: Option<Gate>) -> CheckResult {
        let (task, expected) = (&self.tasks[index], self.find_next_gate(index));
        let id = &task.id;
        ensure!(
            SavedWork,
            task.gates.unfinished_turn.is_none(),
            "{id} reached a gate before its turn had ended and its files were saved"
        );
        ensure!(Gates, task.get_gate().is_none(), "{id} left {:?} unpassed", task.get_gate());
        ensure!(Gates, gate == expected, "the next gate of {id} is {expected:?}, not {gate:?}");
        Ok(())
    }

    pub(super) fn stage_task(&mut self, id: &TaskId, stage: Stage, is_queued: bool) -> CheckResult {
        let gate = match stage {
            Stage::Checking if !is_queued => Gate::Check,
            Stage::Review => Gate::Review,
            Stage::Approval => Gate::Approval,
            Stage::Checking | Stage::Merging => Gate::MergeQueue,
        };
        let (index, seq) = (self.find_task(id)?, self.seq);
        self.check_next_gate(index, Some(gate))?;
        let submission = self.get_submission(index)?;
        (submission.gate, submission.staged_seq) = (Some(gate), seq);
        Ok(())
    }

    /// Checks that the submission of `turn` has passed every gate of task `index`.
    pub(super) fn accept_submission(
        &mut self,
        index: usize,
        turn: TurnId,
        output: &Text,
        commit: Option<&Text>,
    ) -> CheckResult {
        let is_current = self.get_submission(index)?.turn == turn;
        let task = &self.tasks[index];
        ensure!(
            OneHolder,
            is_current && task.output.as_ref() == Some(output),
            "{} completed with a result other than its current submission",
            task.id
        );
        match self.has_workspace() {
            true => self.check_merge_finished(&task.id, commit)?,
            false => self.check_next_gate(index, None)?,
        }
        let gates = &mut self.tasks[index].gates;
        (gates.submission, gates.merge_commit) = (None, commit.cloned());
        self.pipeline.submitted.remove(&index);
        Ok(())
    }

    /// Discards the submission of task `index`, if it has one, without completing the task.
    fn withdraw_submission(&mut self, index: usize, reason: &str) -> CheckResult {
        self.check_not_merging(index, reason)?;
        let task = &mut self.tasks[index];
        (task.gates.submission, task.output) = (None, None);
        self.pipeline.submitted.remove(&index);
        Ok(())
    }

    /// Takes task `index` from its running turn and from its gates, for a cancellation or a
    /// reassignment. Only the user's controls also stop those turns.
    pub(super) fn revoke_claims(&mut self, index: usize, reason: &str) -> CheckResult {
        let gates = &self.tasks[index].gates;
        let review_turn = gates.submission.as_ref().and_then(|submission| submission.review_turn);
        let unfinished_turn = gates.unfinished_turn;
        if self.expected.is_call_of("cancel") {
            self.expected.ended_turns.extend(unfinished_turn.into_iter().chain(review_turn));
        }
        if let Some(Ok(turn)) = unfinished_turn.map(|turn| self.get_running_turn(turn)) {
            (turn.is_stale, turn.is_settled) = (true, false);
            self.tasks[index].gates.unfinished_turn = None;
        }
        self.withdraw_submission(index, reason)
    }

    pub(super) fn start_review(&mut self, index: usize, turn: TurnId, agent: usize) -> CheckResult {
        let (task, id) = (&self.tasks[index], self.get_agent_id(agent));
        ensure!(Gates, task.waits_for_review(), "{} does not wait for a reviewer", task.id);
        ensure!(
            Gates,
            self.list_eligible_reviewers(task).any(|reviewer| reviewer == agent),
            "{id} reviews {}, but is its author or is not a reviewer",
            task.id
        );
        self.get_submission(index)?.review_turn = Some(turn);
        Ok(())
    }

    /// Returns whether `turn` was reviewing task `index`, and succeeded without a decision.
    pub(super) fn end_review(
        &mut self,
        index: usize,
        turn: TurnId,
        agent: usize,
        ending: Ending,
    ) -> CheckResult<bool> {
        let Some(submission) = &mut self.tasks[index].gates.submission else { return Ok(false) };
        if submission.review_turn.take_if(|review_turn| *review_turn == turn).is_none() {
            return Ok(false);
        }
        ensure!(Gates, ending != Ending::Completed, "{turn} completed its review with no decision");
        if ending == Ending::Ok {
            let is_first = !submission.reminded_reviewers.contains(&agent);
            ensure!(Release, is_first, "the reviewer of {turn} received a second reminder");
            submission.reminded_reviewers.push(agent);
        } else if super::turns::is_failure(ending) {
            submission.failed_reviewers.push(agent);
        }
        Ok(ending == Ending::Ok)
    }

    /// Checks that `by` may decide on the submission of task `index`, and ends its review.
    fn record_decision(&mut self, index: usize, by: &Principal) -> CheckResult {
        let submission = self.get_submission(index)?;
        let (submitting_turn, review_turn) = (submission.turn, submission.review_turn.take());
        let Principal::Agent(id) = by else {
            self.expected.ended_turns.extend(review_turn);
            self.turns[submitting_turn.0 as usize - 1].has_user_decision |= *by == Principal::User;
            return Ok(());
        };
        let agent = self.find_agent(id)?;
        let turn = review_turn.filter(|turn| self.agents[agent].turn == Some(*turn));
        let turn = turn.ok_or_else(|| {
            let task = &self.tasks[index].id;
            Rule::Gates.build_violation(format!("{id} decided on {task} without reviewing it"))
        })?;
        // A decision is either a call of the review turn, or that turn's outcome.
        if self.expected.call.as_ref().is_none_or(|(caller, _)| *caller != Some(turn)) {
            self.expected.ended_turns.push(turn);
        }
        self.get_running_turn(turn)?.is_settled = true;
        Ok(())
    }

    pub(super) fn approve_task(&mut self, id: &TaskId, by: &Principal) -> CheckResult {
        let (index, is_user) = (self.find_task(id)?, *by == Principal::User);
        let task = &mut self.tasks[index];
        let is_allowed = match task.get_gate() {
            Some(Gate::Review) => *by != Principal::Watchdog,
            Some(Gate::Approval) => is_user,
            Some(Gate::Check | Gate::MergeQueue) => false,
            None => is_user && std::mem::take(&mut task.gates.needs_start_approval),
        };
        ensure!(Gates, is_allowed, "{by} approved {id} at the gate {:?}", task.get_gate());
        if task.status == TaskStatus::Pending {
            return Ok(());
        }
        self.record_decision(index, by)?;
        let submission = self.get_submission(index)?;
        (submission.gate, submission.is_reviewed) = (None, true);
        submission.is_approved |= is_user;
        Ok(())
    }

    pub(super) fn reject_task(
        &mut self,
        id: &TaskId,
        by: &Principal,
        verdict: Verdict,
        feedback: &Text,
        round_count: u32,
    ) -> CheckResult {
        let index = self.find_task(id)?;
        let is_allowed = (verdict == Verdict::Rejected) == (*by != Principal::Watchdog);
        ensure!(Gates, is_allowed, "{by} returned {id} with the verdict {verdict}");
        self.record_decision(index, by)?;
        let text = match verdict {
            Verdict::CheckFailed => self.get_confirmed_failure(index)?,
            _ => feedback.clone(),
        };
        self.withdraw_submission(index, feedback)?;

        let is_free =
            *by == Principal::User || matches!(verdict, Verdict::Conflict | Verdict::FilesLost);
        let task = &mut self.tasks[index];
        let gates = &mut task.gates;
        gates.round_count += u32::from(!is_free);
        let expected = gates.round_count;
        ensure!(Budgets, round_count == expected, "{id} used {expected} rounds, not {round_count}");
        (gates.resume_reason, gates.rejection) = (Some(TurnReason::Rework), Some((verdict, text)));
        task.status = TaskStatus::Pending;
        if !is_free && round_count >= self.pipeline.verification.max_rounds {
            task.held = true;
            self.expect_event(Rule::Budgets, Event::TaskHeld { task: id.clone() });
        }
        Ok(())
    }

    pub(super) fn ask_question(&mut self, id: &TaskId, turn: TurnId) -> CheckResult {
        let index = self.settle_claim(id, turn)?;
        let task = &mut self.tasks[index];
        (task.status, task.gates.needs_answer) = (TaskStatus::Pending, true);
        Ok(())
    }

    pub(super) fn answer_question(&mut self, id: &TaskId, answer: &Text) -> CheckResult {
        let index = self.find_open_task(id)?;
        let gates = &mut self.tasks[index].gates;
        ensure!(Gates, gates.needs_answer, "{id} was answered, but has no open question");
        (gates.needs_answer, gates.resume_reason) = (false, Some(TurnReason::Answer));
        gates.answers.push(answer.clone());
        Ok(())
    }

    pub(super) fn steer_task(&mut self, id: &TaskId, text: &Text) -> CheckResult {
        let index = self.find_task(id)?;
        let turn = self.tasks[index].holder.ok_or_else(|| {
            Rule::Gates.build_violation(format!("{id} was steered, but no turn holds it"))
        })?;
        self.get_running_turn(turn)?.is_steered = true;
        self.expected.ended_turns.push(turn);
        self.tasks[index].gates.resume_reason = Some(TurnReason::Steer);
        self.add_note(id, &Principal::User, text)
    }

    /// Whether `turn` submitted, asked about or reviewed a task that is still open, and that task
    /// had at most `max_rounds` submissions before this entry. Such a turn is not fruitless.
    pub(super) fn has_advanced_task(&self, id: TurnId) -> bool {
        let task = self.get_turn(id).filter(|turn| turn.is_settled).and_then(|turn| turn.task);
        task.filter(|index| self.open.contains(index)).is_some_and(|index| {
            let gates = &self.tasks[index].gates;
            let is_new =
                gates.submission.as_ref().is_some_and(|entry| entry.submitted_seq == self.seq);
            gates.submission_count - u32::from(is_new) <= self.pipeline.verification.max_rounds
        })
    }
}
