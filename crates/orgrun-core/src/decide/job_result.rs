//! Turns the result of a job into events: saved work, verdicts, bisection and merges.

use super::DecisionContext;
use crate::state::{BaseState, Node, SubmittedState};
use crate::{
    AgentId, CheckOutcome, CheckReport, CheckStatus, Code, Event, JobEnding, JobId, JobResult,
    JobSpec, MailKind, Principal, RecheckCause, Refusal, SavedWork, StackOutcome, TaskCommit,
    TaskId, Text, TurnId, Verdict, limits,
};

/// The end of a failing check's output that the log keeps.
const FAILURE_OUTPUT_BYTES: usize = 8 << 10;
/// The end of a passing check's output that the log keeps, once for each task of a batch.
const PASS_OUTPUT_BYTES: usize = 1000;
const MAX_LISTED_FILES: usize = 20;

impl DecisionContext<'_> {
    /// Records the result of a running job. The result of any other job is stale, and is refused.
    pub(super) fn finish_job(&mut self, job: JobId, result: JobResult) -> Result<(), Refusal> {
        let running = self.state.pipeline.jobs.get(&job).ok_or_else(|| {
            Code::StaleJob.with_message(format!("{job} is not running, so its result was dropped."))
        })?;
        let (ending, error) = match &result {
            JobResult::Error(cause) => (JobEnding::Failed, Some(cause.clone())),
            _ if !is_valid_result(&running.spec, &result) => {
                let cause = format!("The job executor returned a result that does not fit {job}.");
                (JobEnding::Failed, Some(cause.into()))
            }
            JobResult::MergeBlocked(cause) => (JobEnding::Blocked, Some(cause.clone())),
            JobResult::Saved(_)
            | JobResult::NoCheckout
            | JobResult::CheckoutLost
            | JobResult::Checked(_)
            | JobResult::SourceConflict(_)
            | JobResult::Merged
            | JobResult::TargetMoved => (JobEnding::Finished, None),
        };
        let error = error.map(|cause| limits::truncate_end(&cause, FAILURE_OUTPUT_BYTES));
        self.emit(Event::JobEnded { job, ending, error });
        match (&running.spec, result) {
            _ if ending == JobEnding::Failed => {}
            (JobSpec::SaveWork { turn, agent, task }, result) => {
                self.record_save(*turn, agent, task.as_ref(), result)
            }
            (JobSpec::CheckWork { tasks, for_merge }, JobResult::Checked(report)) => {
                self.record_work_check(job, tasks, *for_merge, report)
            }
            (JobSpec::CheckBase { task: Some(task), .. }, JobResult::Checked(report)) => {
                self.attribute_failure(task, &report)
            }
            (JobSpec::CheckBase { .. }, JobResult::Checked(report)) => {
                self.record_base_check(report)
            }
            (JobSpec::CheckBase { .. }, JobResult::SourceConflict(files)) => {
                let files = format_files(&files);
                self.reject_source(format!("they conflict with it in {files}. Merge the target into your branch, resolve the conflict, and retry."));
            }
            (JobSpec::Merge { candidate, commits, .. }, JobResult::Merged) => {
                self.record_merge(candidate, commits)
            }
            // The source branch's commits were not merged, so the target's state is unknown again.
            (JobSpec::Merge { commits, .. }, _) if commits.is_empty() => {
                self.emit(Event::BaseInvalidated { cause: RecheckCause::Refresh })
            }
            (JobSpec::Merge { .. } | JobSpec::CheckWork { .. } | JobSpec::CheckBase { .. }, _) => {}
        }
        Ok(())
    }

    /// Clears a job's error and checks the target again, after a restart or the user's `retry`.
    pub(super) fn refresh_jobs(&mut self) {
        if self.state.pipeline.job_error.is_some() {
            self.emit(Event::JobsRetried {});
        }
        let pipeline = &self.state.pipeline;
        let is_due = pipeline.base == BaseState::Unchecked(RecheckCause::Refresh);
        if self.state.has_workspace() && !(is_due && pipeline.queue_job.is_none()) {
            self.emit(Event::BaseInvalidated { cause: RecheckCause::Refresh });
        }
    }

    pub(crate) fn emit_job_started(&mut self, spec: JobSpec) {
        self.emit(Event::JobStarted { job: JobId(self.state.pipeline.last_job.0 + 1), spec });
    }

    fn record_save(
        &mut self,
        turn: TurnId,
        agent: &AgentId,
        task: Option<&TaskId>,
        result: JobResult,
    ) {
        let node = task.and_then(|id| self.state.graph.find_node(id));
        let stale = self.state.find_turn_record(turn).is_some_and(|record| record.is_stale);
        let is_lost = result == JobResult::CheckoutLost;
        let work = if let JobResult::Saved(work) = result { Some(bound_work(work)) } else { None };
        let conflicted_files =
            work.as_ref().map_or_default(|work| format_files(&work.conflicted_files));
        self.emit(Event::WorkSaved {
            turn,
            agent: agent.clone(),
            task: task.cloned(),
            work,
            stale,
        });
        let is_submission = |node: &&Node| {
            node.state.as_submitted().is_some_and(|submitted| submitted.turn == turn)
        };
        let Some(node) = node.filter(is_submission) else { return };
        if is_lost {
            let feedback = "The checkout was gone before its files were saved.";
            self.reject_submission(node, Principal::Watchdog, Verdict::FilesLost, feedback.into());
        } else if !conflicted_files.is_empty() {
            let feedback = format!("Conflict markers remain in {conflicted_files}.").into();
            self.reject_submission(
                node,
                Principal::Watchdog,
                Verdict::UnresolvedConflict,
                feedback,
            );
        }
    }

    fn record_work_check(
        &mut self,
        job: JobId,
        tasks: &[TaskId],
        for_merge: bool,
        report: CheckReport,
    ) {
        let state = self.state;
        if for_merge {
            self.observe_target(&report.branch, &report.base);
        }
        let mut stacked: Vec<(&Node, Option<Text>)> = Vec::new();
        for (id, entry) in tasks.iter().zip(report.entries) {
            let Some(node) = state.graph.find_node(id) else { continue };
            match entry {
                StackOutcome::Commit(commit) => stacked.push((node, Some(commit))),
                StackOutcome::Unchanged => stacked.push((node, None)),
                // The conflict may be with a commit of this batch, which its author cannot see yet.
                StackOutcome::Conflict(_) if stacked.iter().any(|entry| entry.1.is_some()) => {}
                StackOutcome::Conflict(files) => {
                    let feedback = format!("The target has changed {}.", format_files(&files));
                    self.reject_submission(
                        node,
                        Principal::Watchdog,
                        Verdict::Conflict,
                        feedback.into(),
                    );
                }
            }
        }
        let Some(outcome) = report.check.filter(|_| !stacked.is_empty()).map(bound_outcome) else {
            return;
        };
        let nodes: Vec<_> = stacked.iter().map(|entry| entry.0).collect();
        if outcome.status != CheckStatus::Passed {
            return self.record_failure(job, &nodes, for_merge, report.base, outcome);
        }
        self.record_pass(job, &nodes, for_merge, &report.base, &outcome);
        if for_merge {
            let commits = stacked
                .into_iter()
                .map(|(node, commit)| TaskCommit { task: node.task.id.clone(), commit });
            let (base, candidate) = (report.base, report.candidate);
            self.emit_job_started(JobSpec::Merge { base, candidate, commits: commits.collect() });
        }
    }

    fn record_pass(
        &mut self,
        job: JobId,
        nodes: &[&Node],
        for_merge: bool,
        base: &Text,
        outcome: &CheckOutcome,
    ) {
        let state = self.state;
        // The last suspect of a bisection completes the files on which the check failed.
        let flaky = match nodes.first().and_then(|node| node.state.as_submitted()) {
            _ if !state.has_check() => false,
            Some(submitted) if submitted.failed_check_count > 0 => submitted.failed_base == *base,
            Some(_) | None => for_merge && state.pipeline.suspects.len() == 1,
        };
        // A submission that waits for its own check needs a result even if the check was removed.
        for node in nodes.iter().filter(|_| state.has_check() || !for_merge) {
            let (task, base, outcome) = (node.task.id.clone(), base.clone(), outcome.clone());
            self.emit(Event::TaskChecked { task, job, base, outcome, flaky });
        }
        if let Some(node) = nodes.first().filter(|_| flaky) {
            let task = &node.task.id;
            let text = format!(
                "The check is flaky: it failed and then passed on the same files, with task {task}."
            );
            self.send_system_message(Principal::User, MailKind::FlakyCheck, Some(task), text);
        }
    }

    fn record_failure(
        &mut self,
        job: JobId,
        nodes: &[&Node],
        for_merge: bool,
        base: Text,
        outcome: CheckOutcome,
    ) {
        let state = self.state;
        if for_merge {
            let tasks = nodes.iter().map(|node| node.task.id.clone()).collect();
            self.emit(Event::BatchFailed { tasks });
        }
        let [node] = nodes else { return };
        let run_count = node.state.as_submitted().map_or(0, |state| state.failed_check_count) + 1;
        // A base that is known to fail, or that does not exist, cannot excuse the failure.
        let needs_base_check = state.has_workspace()
            && !matches!(state.pipeline.base, BaseState::Failing { .. })
            || state.is_base_rejected();
        let is_final = outcome.status == CheckStatus::Rejected
            || run_count >= SubmittedState::CHECK_RUNS_BEFORE_VERDICT && !needs_base_check;
        self.emit(Event::TaskChecked {
            task: node.task.id.clone(),
            job,
            base,
            outcome,
            flaky: false,
        });
        if is_final {
            self.reject_submission(
                node,
                Principal::Watchdog,
                Verdict::CheckFailed,
                Text::default(),
            );
        }
    }

    /// Blames the author of `task` if the base on which its submission failed passes alone.
    fn attribute_failure(&mut self, task: &TaskId, report: &CheckReport) {
        match self.state.graph.find_node(task).filter(|_| has_passed(report)) {
            Some(node) => self.reject_submission(
                node,
                Principal::Watchdog,
                Verdict::CheckFailed,
                Text::default(),
            ),
            None => self.emit(Event::BaseInvalidated { cause: RecheckCause::BaseFailed }),
        }
    }

    fn record_base_check(&mut self, report: CheckReport) {
        self.observe_target(&report.branch, &report.base);
        let (has_source_commits, is_passed) =
            (report.candidate != report.base, has_passed(&report));
        let Some(outcome) = report.check.map(bound_outcome) else { return };
        if has_source_commits && !is_passed {
            let output = limits::truncate_start(&outcome.output, PASS_OUTPUT_BYTES);
            return self.reject_source(format!("the check fails with them:\n{output}"));
        }
        self.emit(Event::BaseChecked { outcome });
        if has_source_commits {
            let (base, candidate) = (report.base, report.candidate);
            self.emit_job_started(JobSpec::Merge { base, candidate, commits: Vec::new() });
        }
    }

    fn reject_source(&mut self, cause: String) {
        self.emit(Event::BaseInvalidated { cause: RecheckCause::SourceRejected });
        let text = format!(
            "The new commits of your branch were not merged into the target, because {cause}"
        );
        self.send_system_message(Principal::User, MailKind::SourceRejected, None, text);
    }

    fn record_merge(&mut self, candidate: &Text, commits: &[TaskCommit]) {
        let state = self.state;
        if let Some(target) = &state.pipeline.target {
            self.observe_target(&target.branch, candidate);
        }
        if let BaseState::Failing { .. } = state.pipeline.base {
            let outcome = CheckOutcome { status: CheckStatus::Passed, output: Text::default() };
            self.emit(Event::BaseChecked { outcome });
        }
        self.complete_submissions(commits.iter().filter_map(|TaskCommit { task, commit }| {
            Some((state.graph.find_node(task)?, commit.clone()))
        }));
    }

    fn observe_target(&mut self, branch: &Text, revision: &Text) {
        let target = self.state.pipeline.target.as_ref();
        if target.is_none_or(|target| target.branch != *branch || target.revision != *revision) {
            self.emit(Event::TargetChanged { branch: branch.clone(), revision: revision.clone() });
        }
    }
}

fn has_passed(report: &CheckReport) -> bool {
    report.check.as_ref().is_some_and(|outcome| outcome.status == CheckStatus::Passed)
}

/// Whether `result` answers `spec`. A report that lacks a check is never taken for a pass.
fn is_valid_result(spec: &JobSpec, result: &JobResult) -> bool {
    match (spec, result) {
        (JobSpec::CheckWork { tasks, .. }, JobResult::Checked(report)) => {
            let is_conflict = |entry| matches!(entry, &StackOutcome::Conflict(_));
            report.entries.len() == tasks.len()
                && (report.check.is_some() || report.entries.iter().all(is_conflict))
        }
        (JobSpec::CheckBase { include_source, .. }, JobResult::Checked(report)) => {
            report.check.is_some() && (*include_source || report.candidate == report.base)
        }
        (JobSpec::CheckBase { include_source, .. }, JobResult::SourceConflict(_)) => {
            *include_source
        }
        (JobSpec::SaveWork { .. }, result) => {
            matches!(result, JobResult::Saved(_) | JobResult::NoCheckout | JobResult::CheckoutLost)
        }
        (JobSpec::Merge { .. }, result) => {
            matches!(
                result,
                JobResult::Merged | JobResult::TargetMoved | JobResult::MergeBlocked(_)
            )
        }
        (JobSpec::CheckWork { .. } | JobSpec::CheckBase { .. }, _) => false,
    }
}

fn bound_outcome(outcome: CheckOutcome) -> CheckOutcome {
    let is_passed = outcome.status == CheckStatus::Passed;
    let max_bytes = if is_passed { PASS_OUTPUT_BYTES } else { FAILURE_OUTPUT_BYTES };
    CheckOutcome { output: limits::truncate_start(&outcome.output, max_bytes), ..outcome }
}

fn bound_work(work: SavedWork) -> SavedWork {
    SavedWork {
        changed_files: limits::truncate_names(&work.changed_files),
        conflicted_files: limits::truncate_names(&work.conflicted_files),
        approval_reasons: limits::truncate_names(&work.approval_reasons),
        ..work
    }
}

fn format_files(files: &[Text]) -> String {
    limits::format_list(limits::truncate_names(files), MAX_LISTED_FILES)
}
