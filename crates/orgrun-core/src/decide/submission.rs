//! Submits, approves, rejects and completes a task's work.

use super::{Actor, DecisionContext};
use crate::results::{ApproveResult, TaskStatusResult};
use crate::state::{Node, SubmissionStep, TaskClaim};
use crate::{
    Code, Event, JobSpec, Principal, Refusal, State, TaskId, TaskStatus, Text, TurnId, Verdict,
};

impl<'a> DecisionContext<'a> {
    /// Completes the task that `turn` holds, or submits it if it has a gate. Returns its new status.
    pub(super) fn finish_task(&mut self, node: &Node, turn: TurnId, output: Text) -> TaskStatus {
        let (state, task) = (self.state, node.task.id.clone());
        if state.verification().is_some_and(|gates| gates.has_jobs())
            || state.has_review()
            || node.task.approval.is_before_completion()
        {
            self.emit(Event::TaskSubmitted { task, turn, output });
            return TaskStatus::Submitted;
        }
        self.emit(Event::TaskCompleted { task, turn, output, commit: None });
        TaskStatus::Completed
    }

    /// Completes submitted tasks that have passed every gate, each with its commit if it has one.
    pub(crate) fn complete_submissions<'n>(
        &mut self,
        tasks: impl IntoIterator<Item = (&'n Node, Option<Text>)>,
    ) {
        let mut completed_count = 0;
        for (node, commit) in tasks {
            let Some(submitted) = node.state.as_submitted() else { continue };
            let (task, output) =
                (node.task.id.clone(), node.task.output.clone().unwrap_or_default());
            self.emit(Event::TaskCompleted { task, turn: submitted.turn, output, commit });
            completed_count += 1;
        }
        if completed_count > 0 {
            self.notify_if_last_tasks(&Principal::Watchdog, completed_count);
        }
    }

    /// Returns a submitted task to its author, and holds it once it has used `max_rounds`.
    ///
    /// The user's own rejections cost no round, because the limit exists to reach the user.
    pub(super) fn reject_submission(
        &mut self,
        node: &Node,
        by: Principal,
        verdict: Verdict,
        feedback: Text,
    ) {
        let costs_round =
            by != Principal::User && !matches!(verdict, Verdict::Conflict | Verdict::FilesLost);
        let rounds =
            node.state.get_retry().map_or(0, |retry| retry.round_count) + u32::from(costs_round);
        let task = node.task.id.clone();
        self.emit(Event::TaskRejected { task: task.clone(), by, verdict, feedback, rounds });
        if costs_round && rounds >= self.state.get_max_rounds() {
            self.emit(Event::TaskHeld { task });
        }
    }

    /// Implements `task_approve` if `verdict` is `Approved`, and otherwise `task_reject`.
    pub(super) fn decide_review(
        &mut self,
        actor: Actor,
        verdict: Verdict,
        text: &Text,
    ) -> Result<TaskStatusResult, Refusal> {
        let node = self.resolve_reviewed_task(actor)?;
        let (id, by) = (node.task.id.clone(), self.state.get_principal(actor));
        let status = if verdict == Verdict::Approved {
            self.emit(Event::TaskApproved { task: id.clone(), by, comment: text.clone() });
            TaskStatus::Submitted
        } else {
            self.reject_submission(node, by, verdict, text.clone());
            TaskStatus::Pending
        };
        Ok(TaskStatusResult {
            id,
            status,
            warning: None,
            unread_mail: self.state.count_unshown_mail(actor),
        })
    }

    /// Implements the user's approval of task `id`.
    pub(super) fn approve_task(
        &mut self,
        id: &TaskId,
        submission: Option<TurnId>,
        comment: &Text,
    ) -> Result<ApproveResult, Refusal> {
        let node = self.resolve_waiting_task(id, submission)?;
        let (task, comment) = (id.clone(), comment.clone());
        if node.task.status == TaskStatus::Pending && !comment.is_empty() {
            self.emit(Event::TaskNoted {
                task: task.clone(),
                by: Principal::User,
                text: comment.clone(),
            });
        }
        self.emit(Event::TaskApproved { task, by: Principal::User, comment });
        self.interrupt_review(node);
        Ok(ApproveResult { approved: vec![id.clone()] })
    }

    /// Lets every task start that waits for an approval before its start.
    pub(super) fn approve_plan(&mut self) -> Result<ApproveResult, Refusal> {
        let graph = &self.state.graph;
        let waiting =
            graph.iter_nodes(&graph.open).filter(|(_, node)| node.state.needs_start_approval());
        let approved: Vec<_> = waiting.map(|(_, node)| node.task.id.clone()).collect();
        if approved.is_empty() {
            return Err(Code::NotWaiting.with_message(
                "No task waits for an approval before its start, so there is no plan to approve.",
            ));
        }
        for task in approved.iter().cloned() {
            self.emit(Event::TaskApproved { task, by: Principal::User, comment: Text::default() });
        }
        if self.state.needs_plan_approval {
            self.emit(Event::PlanApproved {});
        }
        Ok(ApproveResult { approved })
    }

    /// Implements the user's rejection. It cancels a task that waits to start.
    pub(super) fn reject_task(
        &mut self,
        id: &TaskId,
        submission: Option<TurnId>,
        feedback: &Text,
    ) -> Result<TaskStatusResult, Refusal> {
        let node = self.resolve_waiting_task(id, submission)?;
        if node.task.status == TaskStatus::Pending {
            return self.cancel_task(Actor::User, id, feedback);
        }
        self.reject_submission(node, Principal::User, Verdict::Rejected, feedback.clone());
        self.interrupt_review(node);
        Ok(TaskStatusResult::for_user(id, TaskStatus::Pending))
    }

    pub(super) fn interrupt_review(&mut self, node: &Node) {
        if let Some(turn) = node.state.get_review_turn() {
            self.interrupt_turn(turn).ok();
        }
    }

    /// Returns task `id` if it waits for a decision of the user, about `submission` if one is named.
    fn resolve_waiting_task(
        &self,
        id: &TaskId,
        submission: Option<TurnId>,
    ) -> Result<&'a Node, Refusal> {
        let node = self.state.resolve_open_task(id)?;
        let submitted = node.state.as_submitted();
        if let Some(turn) =
            submission.filter(|turn| Some(*turn) != submitted.map(|state| state.turn))
        {
            return Err(Code::NotWaiting.with_message(format!(
                "The submission of {turn} is no longer the current one of task {id}. Look at the task again."
            )));
        }
        let step = submitted.map(|submitted| submitted.step);
        if node.state.needs_start_approval()
            || matches!(step, Some(SubmissionStep::Review | SubmissionStep::Approval))
        {
            return Ok(node);
        }
        let condition = match node.task.stage {
            _ if node.state.needs_answer() => "waiting for an answer".into(),
            Some(stage) => format!("at the stage {stage}"),
            None => node.task.status.to_string(),
        };
        Err(Code::NotWaiting.with_message(format!(
            "Task {id} is {condition}, and does not wait for a review or an approval."
        )))
    }

    fn resolve_reviewed_task(&self, actor: Actor) -> Result<&'a Node, Refusal> {
        let claim = match actor {
            Actor::Agent(_, turn) if turn.reason == crate::TurnReason::Review => turn.claim,
            Actor::Agent(..) | Actor::User => TaskClaim::NoTask,
        };
        match claim {
            TaskClaim::Reviewing(task) => self.state.resolve_open_task(self.state.graph.id(task)),
            TaskClaim::Settled(_) => Err(Code::NotTaskHolder
                .with_message("You have already decided on this submission. End your turn.")),
            TaskClaim::Lost(_) => Err(Code::StaleTurn.with_message(
                "This submission no longer waits for your review, so this was not recorded. End your turn.",
            )),
            TaskClaim::NoTask | TaskClaim::Holding(_) => Err(Code::NotTaskHolder.with_message(
                "Only a review turn can call task_approve or task_reject. The user has the controls approve and reject.",
            )),
        }
    }
}

impl State {
    /// Refuses a change to a task whose merge is logged, because the target may already contain it.
    pub(super) fn check_not_merging(&self, node: &Node) -> Result<(), Refusal> {
        match self.is_merging(node) {
            true => Err(create_merge_refusal(format_args!("Task {}", node.task.id))),
            false => Ok(()),
        }
    }

    /// Returns the running merge job, if any.
    pub fn find_running_merge(&self) -> Option<crate::JobId> {
        let job = self.pipeline.jobs.get(&self.pipeline.queue_job?)?;
        matches!(job.spec, JobSpec::Merge { .. }).then_some(job.id)
    }
}

pub(super) fn create_merge_refusal(subject: impl std::fmt::Display) -> Refusal {
    Code::MergeInProgress.with_message(format!(
        "{subject} is in a merge whose outcome is not known yet. Let a host with the team finish or retry the merge, then repeat this."
    ))
}
