//! The simulated user's answers, approvals, rejections, steering and changes to the gates.

use orgrun::{Approval, Control, ProblemKind, Span, TaskId, TurnId};
use tokio::time::sleep_until;

use super::{User, writer};
use crate::check::{CheckResult, Gate, ensure};
use crate::environment::sleep;
use crate::{Fault, RepositoryChange, UserAction};

impl User {
    /// Responds to whatever waits for the user, about once for each `turn_time`. Never returns.
    pub(super) async fn respond_repeatedly(mut self) {
        let environment = self.client.environment.clone();
        let interval = environment
            .scenario
            .turn_time
            .max(Span(environment.scenario.get_fault_duration().0 / 200));
        loop {
            sleep(self.client.rng.sample_fraction(interval, 20, 180)).await;
            let needs_resume = {
                let has_host_failures = environment.is_fault_enabled(Fault::HostFailure);
                let model = &self.client.recorder.lock().model;
                model.pipeline.is_copied || has_host_failures && model.paused_from.is_some()
            };
            if needs_resume && self.client.rng.sample_one_in(2) {
                self.client.call_and_discard(Control::Resume {}).await;
            }
            self.respond_to_problems(environment.scenario.work.rejection_percent).await;
            if self.client.rng.sample_one_in(6) {
                self.decide_on_random_task().await;
            }
        }
    }

    /// Answers, approves or rejects each task that waits, and repairs what has stopped the jobs.
    pub(super) async fn respond_to_problems(&mut self, rejection_percent: u8) {
        let problems: Vec<_> = {
            let model = &self.client.recorder.lock().model;
            let problems = model.problems.values().filter(|problem| problem.kind.is_for_user());
            let get_id = |index: &usize| model.tasks[*index].id.clone();
            problems.map(|problem| (problem.kind, problem.tasks.first().map(get_id))).collect()
        };
        for (kind, task) in problems {
            let is_rejected = self.client.rng.sample_percent(rejection_percent);
            match (kind, task) {
                (ProblemKind::Question, Some(task)) => self.answer_question(task).await,
                (ProblemKind::StartApproval, _)
                    if !is_rejected && self.client.rng.sample_one_in(2) =>
                {
                    self.client.call_and_discard(Control::ApprovePlan {}).await
                }
                (_, Some(task)) => {
                    let submission = self.find_submission(&task);
                    self.decide_on_task(task, submission, is_rejected).await
                }
                (_, None) => {
                    self.repair_repository();
                    self.client.call_and_discard(Control::Retry { task: None }).await;
                }
            }
        }
    }

    /// Lets jobs run, and repairs a broken target, either directly or through the source branch.
    pub(super) fn repair_repository(&mut self) {
        let mut repository = self.client.environment.repository.lock();
        repository.apply_change(RepositoryChange::RepairJobs);
        if repository.get_commit(repository.get_head(self.client.recorder.number)).tree.is_broken {
            let changes = [RepositoryChange::RepairTarget, RepositoryChange::RepairSource];
            repository.apply_change(self.client.rng.pick_from(changes));
        }
    }

    pub(super) async fn answer_question(&mut self, task: TaskId) {
        let text = format!("Use database {}.", self.client.recorder.lock().model.seq).into();
        self.client.call_and_discard(Control::Answer { task, text }).await;
    }

    fn find_submission(&self, task: &TaskId) -> Option<TurnId> {
        let model = &self.client.recorder.lock().model;
        Some(model.tasks[model.find_task(task).ok()?].gates.submission.as_ref()?.turn)
    }

    /// Decides on a task that may not wait, or on a submission that has been superseded.
    async fn decide_on_random_task(&mut self) {
        let task = {
            let (model, rng) = (&self.client.recorder.lock().model, &mut self.client.rng);
            let reviewed =
                model.list_submitted_tasks().find(|task| task.get_gate() == Some(Gate::Review));
            let reviewed = reviewed.filter(|_| rng.sample_one_in(2)).map(|task| task.id.clone());
            reviewed.unwrap_or_else(|| writer::pick_task(model, rng))
        };
        let submission = self.find_submission(&task);
        sleep(self.client.rng.sample_fraction(self.client.environment.scenario.turn_time, 0, 200))
            .await;
        match self.client.rng.sample_range(0, 3) {
            0 => self.answer_question(task).await,
            number => self.decide_on_task(task, submission, number == 1).await,
        }
    }

    async fn decide_on_task(
        &mut self,
        task: TaskId,
        submission: Option<TurnId>,
        is_rejected: bool,
    ) {
        let control = match is_rejected {
            true => Control::Reject { task, submission, feedback: "Add a test.".into() },
            false => {
                let comment = self.client.rng.pick_from(["", "Go ahead."]).into();
                Control::Approve { task, submission, comment }
            }
        };
        if let (Ok(_), Some(turn)) = (self.client.call(control).await, submission) {
            self.client.environment.record_result(self.check_decided(turn));
        }
    }

    fn check_decided(&self, turn: TurnId) -> CheckResult {
        let is_decided = self
            .client
            .recorder
            .lock()
            .model
            .get_turn(turn)
            .is_some_and(|turn| turn.has_user_decision);
        ensure!(Gates, is_decided, "a decision on the submission of {turn} applied to another");
        Ok(())
    }

    /// Steers or cancels a task. Half of these calls target a task of a running job, and those of a
    /// check arrive at the instant at which it ends.
    pub(super) async fn intervene_in_task(&mut self, action: UserAction) {
        let (task, deadline) = {
            let (record, rng) = (self.client.recorder.lock(), &mut self.client.rng);
            let raced = record.find_job_task().filter(|_| rng.sample_one_in(2));
            raced.unwrap_or_else(|| (writer::pick_task(&record.model, rng), None))
        };
        if let Some(deadline) = deadline {
            sleep_until(deadline).await;
        }
        let text = format!("Change of plan {}.", self.client.recorder.lock().model.seq).into();
        let control = match action {
            UserAction::Steer => Control::Steer { task, text },
            _ => Control::Cancel { task, reason: text },
        };
        self.client.call_and_discard(control).await;
    }

    pub(super) async fn set_goal(&mut self) {
        let goal = self.client.rng.pick_from(["Ship it.", "Make it fast.", "Port it."]).into();
        let confirm_plan = self.client.rng.sample_one_in(2);
        self.client.call_and_discard(Control::SetGoal { goal, confirm_plan }).await;
    }

    /// Reconciles the run with a team whose gates differ. The workspace stays, and a check is never
    /// added, because the target may fail it by then.
    pub(super) async fn change_gates(&mut self) {
        let (scenario, rng) = (&self.client.environment.scenario, &mut self.client.rng);
        let mut gates = self.client.recorder.lock().model.pipeline.verification.clone();
        match rng.sample_range(0, 3) {
            _ if gates.workspace && rng.sample_one_in(8) => gates.check = None,
            0 => {
                let reviewer = rng.pick_item(&scenario.members).filter(|_| !rng.sample_one_in(3));
                gates.reviewers = Vec::from_iter(reviewer.map(|member| member.id.as_str().into()));
            }
            1 => gates.approval = rng.pick_item(Approval::ALL).copied().unwrap_or_default(),
            2 => gates.max_rounds = rng.sample_range(1, 4) as u32,
            _ => gates.require_passing_base ^= true,
        }
        let team = scenario.build_team().with_verification(gates);
        self.client.call_and_discard(Control::Reconcile(team)).await;
    }
}
