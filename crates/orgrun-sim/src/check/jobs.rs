//! Checks when jobs start and end, and which turns the state of the target allows.

use std::collections::{BTreeMap, BTreeSet};

use orgrun::{
    AgentId, CheckOutcome, CheckStatus, JobEnding, JobId, JobSpec, MailKind, Principal,
    ProblemKind, RecheckCause, SavedWork, TaskId, TaskStatus, Text, TurnId, Verification,
};

use super::model::Task;
use super::{CheckResult, Gate, ReferenceModel, Rule, ensure};

const MAX_BATCH_SIZE: usize = 256;
const MAX_CONCURRENT_CHECKS: usize = 8;

#[derive(Default)]
pub(crate) struct PipelineModel {
    /// The default, which has no gate, if the team has none.
    pub verification: Verification,
    pub reviewers: Vec<usize>,
    pub goal: Option<Text>,
    pub needs_plan_approval: bool,
    pub submitted: BTreeSet<usize>,
    pub jobs: BTreeMap<JobId, JobSpec>,
    pub job_count: u64,
    pub job_count_since_turn: u64,
    /// The logged merge whose outcome is not known yet.
    pub merge: Option<JobSpec>,
    /// The result of the check on the target, or `None` if it must be checked.
    pub base_status: Option<CheckStatus>,
    pub has_job_error: bool,
    /// Whether the run is paused because it is a copy.
    pub is_copied: bool,
}

/// Returns the tasks whose submission `spec` checks, or whose base it checks.
fn list_checked_tasks(spec: &JobSpec) -> &[TaskId] {
    match spec {
        JobSpec::CheckWork { tasks, .. } => tasks,
        JobSpec::CheckBase { task, .. } => task.as_slice(),
        JobSpec::SaveWork { .. } | JobSpec::Merge { .. } => &[],
    }
}

impl ReferenceModel {
    pub fn has_workspace(&self) -> bool {
        self.pipeline.verification.workspace
    }

    pub fn has_check(&self) -> bool {
        self.pipeline.verification.check.is_some()
    }

    pub(super) fn has_review(&self) -> bool {
        !self.pipeline.verification.reviewers.is_empty()
    }

    pub fn list_submitted_tasks(&self) -> impl Iterator<Item = &Task> {
        self.pipeline.submitted.iter().map(|index| &self.tasks[*index])
    }

    pub(super) fn is_base_failing(&self) -> bool {
        self.pipeline.base_status.is_some_and(|status| status != CheckStatus::Passed)
    }

    fn is_base_rejected(&self) -> bool {
        self.is_base_failing() && self.pipeline.verification.require_passing_base
    }

    /// Whether turns and checks may start on the target.
    pub(super) fn is_base_usable(&self) -> bool {
        let is_merging_source = matches!(&self.pipeline.merge,
            Some(JobSpec::Merge { commits, .. }) if commits.is_empty());
        !self.has_workspace()
            || self.pipeline.base_status.is_some() && !is_merging_source && !self.is_base_rejected()
    }

    /// On a target that is allowed to fail, tasks run one at a time.
    pub(super) fn allows_task_turns(&self) -> bool {
        self.is_base_usable()
            && (!self.is_base_failing()
                || self.list_open_tasks().all(|task| task.status == TaskStatus::Pending))
    }

    /// Whether `agent` waits for its files to be saved, or for the check in its own directory.
    pub(super) fn waits_for_job(&self, agent: usize) -> bool {
        let is_checked =
            |task: &Task| task.owner == Some(agent) && task.get_gate() == Some(Gate::Check);
        self.agents[agent].unsaved_turn.is_some()
            || !self.has_workspace() && self.list_submitted_tasks().any(is_checked)
    }

    fn has_unfinished_work(&self) -> bool {
        !self.open.is_empty()
            || self.agents.iter().any(|agent| agent.list_waking_mail().next().is_some())
    }

    /// Returns the kind of problem that must be open because jobs or turns cannot start.
    pub(super) fn diagnose_pipeline(&self) -> Option<ProblemKind> {
        let kind = match self.pipeline.has_job_error {
            true => ProblemKind::JobFailed,
            false => self.is_base_rejected().then_some(ProblemKind::BaseFailing)?,
        };
        let has_unsaved_turn = self.agents.iter().any(|agent| agent.unsaved_turn.is_some());
        (self.has_unfinished_work() || has_unsaved_turn).then_some(kind)
    }

    fn has_queue_job(&self) -> bool {
        self.pipeline.jobs.values().any(|spec| match spec {
            JobSpec::SaveWork { .. } => false,
            JobSpec::CheckWork { for_merge, .. } => *for_merge,
            JobSpec::CheckBase { task: Some(task), .. } => self
                .find_task(task)
                .is_ok_and(|index| self.tasks[index].get_gate() == Some(Gate::MergeQueue)),
            JobSpec::CheckBase { task: None, .. } | JobSpec::Merge { .. } => true,
        })
    }

    fn has_save_job(&self, unsaved_turn: TurnId) -> bool {
        let mut specs = self.pipeline.jobs.values();
        specs.any(|spec| matches!(spec, JobSpec::SaveWork { turn, .. } if *turn == unsaved_turn))
    }

    pub(super) fn start_job(&mut self, id: JobId, spec: &JobSpec) -> CheckResult {
        ensure!(Jobs, id.0 == self.pipeline.job_count + 1, "{id} is out of sequence");
        ensure!(Jobs, !self.pipeline.is_copied, "{id} started in a copy that was not resumed");
        match spec {
            JobSpec::SaveWork { turn, agent, .. } => {
                let agent = &self.agents[self.find_agent(agent)?];
                let is_due = agent.unsaved_turn == Some(*turn) && !agent.has_failed_save;
                ensure!(Jobs, is_due && !self.has_save_job(*turn), "{turn} needs no save");
            }
            JobSpec::CheckWork { tasks, for_merge } => self.check_batch(tasks, *for_merge)?,
            JobSpec::CheckBase { task, .. } => {
                ensure!(Jobs, task.is_some() || !self.has_queue_job(), "{id} overlaps a merge");
            }
            JobSpec::Merge { .. } => {
                self.check_merge_start(id, spec)?;
                self.pipeline.merge = Some(spec.clone());
            }
        }
        for task in list_checked_tasks(spec) {
            let other_job = self.get_submission(self.find_task(task)?)?.job.replace(id);
            ensure!(Jobs, other_job.is_none(), "{task} is in {id} and in {other_job:?}");
        }
        self.pipeline.job_count += 1;
        self.pipeline.job_count_since_turn += 1;
        self.pipeline.jobs.insert(id, spec.clone());
        Ok(())
    }

    /// A batch takes every queued task, unless it bisects a failure.
    fn check_batch(&self, tasks: &[TaskId], for_merge: bool) -> CheckResult {
        let may_start = !self.pipeline.has_job_error && self.is_base_usable();
        ensure!(Jobs, may_start, "{tasks:?} are checked after an error or on an unusable target");
        let (gate, mut is_bisection) =
            (if for_merge { Gate::MergeQueue } else { Gate::Check }, false);
        for id in tasks {
            let task = &self.tasks[self.find_task(id)?];
            ensure!(Gates, task.get_gate() == Some(gate), "{id} has not reached {gate:?}");
            is_bisection |= task.gates.submission.as_ref().is_some_and(|entry| entry.is_suspect);
        }
        if !for_merge {
            return Ok(());
        }
        let is_idle = !self.has_queue_job() && self.pipeline.merge.is_none();
        ensure!(Jobs, is_idle, "a batch started before the previous job of the queue had ended");
        let queued = self.list_submitted_tasks().filter(|task| task.get_gate() == Some(gate));
        let queued_count = queued.take(MAX_BATCH_SIZE).count();
        ensure!(
            Jobs,
            is_bisection || tasks.len() == queued_count,
            "a batch has {} of {queued_count} queued tasks",
            tasks.len()
        );
        Ok(())
    }

    /// A merge either repeats one whose outcome is unknown, or follows the check of its candidate.
    fn check_merge_start(&self, id: JobId, spec: &JobSpec) -> CheckResult {
        ensure!(Jobs, !self.has_queue_job(), "{id} overlaps another job of the merge queue");
        if let Some(pending) = &self.pipeline.merge {
            ensure!(MergedOnce, pending == spec, "{id} differs from the unfinished {pending:?}");
            return Ok(());
        }
        let follows_check = matches!(
            self.expected.finished_job,
            Some(
                JobSpec::CheckWork { for_merge: true, .. }
                    | JobSpec::CheckBase { include_source: true, .. }
            )
        );
        ensure!(PassingTarget, follows_check, "{id} does not follow the check of its candidate");
        Ok(())
    }

    pub(super) fn end_job(&mut self, id: JobId, ending: JobEnding) -> CheckResult {
        let spec = self.pipeline.jobs.remove(&id);
        let spec =
            spec.ok_or_else(|| Rule::Jobs.build_violation(format!("{id} is not running")))?;
        for task in list_checked_tasks(&spec) {
            let index = self.find_task(task)?;
            self.tasks[index].gates.submission.iter_mut().for_each(|entry| entry.job = None);
        }
        self.pipeline.has_job_error |= matches!(ending, JobEnding::Blocked | JobEnding::Failed);
        match (&spec, ending) {
            (JobSpec::SaveWork { agent, .. }, JobEnding::Failed) => {
                let index = self.find_agent(agent)?;
                self.agents[index].has_failed_save = true;
            }
            (JobSpec::Merge { .. }, JobEnding::Finished | JobEnding::Blocked) => {
                self.pipeline.merge = None
            }
            (JobSpec::Merge { .. }, JobEnding::Cancelled) => {
                ensure!(
                    MergedOnce,
                    self.expected.call.is_none(),
                    "a call cancelled the merge {id}"
                );
            }
            _ => {}
        }
        if ending == JobEnding::Finished {
            self.expected.finished_job = Some(spec);
        }
        Ok(())
    }

    pub(super) fn retry_jobs(&mut self) {
        self.pipeline.has_job_error = false;
        self.agents.iter_mut().for_each(|agent| agent.has_failed_save = false);
    }

    /// A logged merge is the point of no return. Only an archive overrides it, when no job is
    /// executing it, and its `reason` for the cancellation must then mention the merge.
    pub(super) fn check_not_merging(&self, index: usize, reason: &str) -> CheckResult {
        let id = &self.tasks[index].id;
        let is_merging = matches!(&self.pipeline.merge, Some(JobSpec::Merge { commits, .. })
            if commits.iter().any(|commit| commit.task == *id));
        ensure!(
            MergedOnce,
            !is_merging || self.expected.is_call_of("archive") && reason.contains("merge"),
            "{id} was withdrawn during its merge"
        );
        Ok(())
    }

    pub(super) fn check_merge_finished(&self, id: &TaskId, commit: Option<&Text>) -> CheckResult {
        let is_merged = matches!(&self.expected.finished_job, Some(JobSpec::Merge { commits, .. })
            if commits.iter().any(|entry| entry.task == *id && entry.commit.as_ref() == commit));
        ensure!(MergedOnce, is_merged, "{id} completed without a merge of {commit:?}");
        Ok(())
    }

    pub(super) fn save_work(
        &mut self,
        id: TurnId,
        agent: &AgentId,
        work: Option<&SavedWork>,
        is_stale: bool,
    ) -> CheckResult {
        let agent = self.find_agent(agent)?;
        let unsaved_turn = self.agents[agent].unsaved_turn.take();
        ensure!(SavedWork, unsaved_turn == Some(id), "{id} is not the agent's unsaved turn");
        let turn = &self.turns[id.0 as usize - 1];
        ensure!(SavedWork, is_stale == turn.is_stale, "{id} was saved with stale={is_stale}");
        let Some(index) = turn.task.filter(|_| !is_stale) else { return Ok(()) };
        let gates = &mut self.tasks[index].gates;
        gates.unfinished_turn = None;
        let Some(work) = work else { return Ok(()) };
        gates.saved_revision = Some(work.revision.clone());
        gates.authors.extend((work.changed_file_count > 0).then_some(agent));
        gates.submission.iter_mut().for_each(|submission| submission.work = Some(work.clone()));
        Ok(())
    }

    pub(super) fn record_check(
        &mut self,
        id: &TaskId,
        base: &Text,
        outcome: &CheckOutcome,
        is_flaky: bool,
    ) -> CheckResult {
        let was_checked = matches!(&self.expected.finished_job,
            Some(JobSpec::CheckWork { tasks, .. }) if tasks.contains(id));
        ensure!(Gates, was_checked, "{id} has a check result without a finished check");
        let flaky_report = (MailKind::FlakyCheck, Principal::User);
        if is_flaky && !self.expected.reports.contains(&flaky_report) {
            self.expected.reports.push(flaky_report);
        }
        let seq = self.seq;
        let submission = self.get_submission(self.find_task(id)?)?;
        if outcome.status == CheckStatus::Passed {
            (submission.passed_seq, submission.failed_check_count) = (Some(seq), 0);
            submission.gate.take_if(|gate| *gate == Gate::Check);
        } else {
            submission.failed_check_count += 1;
            (submission.passed_seq, submission.failure) =
                (None, Some((base.clone(), outcome.clone())));
        }
        Ok(())
    }

    /// Returns the output of the failure for which task `index` is returned. Only a check
    /// function's rejection is not run twice.
    pub(super) fn get_confirmed_failure(&mut self, index: usize) -> CheckResult<Text> {
        let submission = self.get_submission(index)?;
        let run_count = submission.failed_check_count;
        match &submission.failure {
            Some((_, outcome)) if run_count >= 2 || outcome.status == CheckStatus::Rejected => {
                Ok(outcome.output.clone())
            }
            _ => Err(Rule::Blame.build_violation(format!(
                "{} was returned after {run_count} failed checks",
                self.tasks[index].id
            ))),
        }
    }

    pub(super) fn mark_suspects(&mut self, tasks: &[TaskId]) -> CheckResult {
        for task in tasks {
            self.get_submission(self.find_task(task)?)?.is_suspect = true;
        }
        Ok(())
    }

    pub(super) fn invalidate_base(&mut self, cause: RecheckCause) {
        self.pipeline.base_status = None;
        if cause == RecheckCause::SourceRejected {
            self.expected.reports.push((MailKind::SourceRejected, Principal::User));
        }
    }

    /// Checks that no job is obsolete, and that every job that is due has started.
    pub(super) fn check_jobs(&self) -> CheckResult {
        let (pipeline, mut check_count) = (&self.pipeline, 0);
        for (job, spec) in &pipeline.jobs {
            for id in list_checked_tasks(spec) {
                let task = &self.tasks[self.find_task(id)?];
                let is_current =
                    task.gates.submission.as_ref().is_some_and(|entry| entry.job == Some(*job));
                ensure!(Jobs, is_current, "{job} still checks a withdrawn submission of {id}");
                check_count += usize::from(task.get_gate() == Some(Gate::Check));
            }
        }
        for agent in self.agents.iter().filter(|agent| !agent.has_failed_save) {
            let turn = agent.unsaved_turn.filter(|turn| !self.has_save_job(*turn));
            ensure!(SavedWork, pipeline.is_copied || turn.is_none(), "no job saves {turn:?}");
        }
        let may_start = !pipeline.is_copied && !pipeline.has_job_error;
        let is_queue_idle = may_start && self.has_workspace() && !self.has_queue_job();
        ensure!(Progress, !is_queue_idle || pipeline.merge.is_none(), "a merge is not repeated");
        if is_queue_idle && pipeline.base_status.is_none() {
            let is_needed =
                !pipeline.submitted.is_empty() || self.is_active() && self.has_unfinished_work();
            ensure!(Progress, !is_needed, "no job checks the target");
        }
        let is_base_usable = self.is_base_usable();
        let has_capacity = !self.has_workspace() || check_count < MAX_CONCURRENT_CHECKS;
        for Task { id, gates, .. } in self.list_submitted_tasks() {
            let Some(submission) = &gates.submission else { continue };
            let is_overdue = match submission.gate {
                None => gates.unfinished_turn.is_none(),
                Some(Gate::Check) => {
                    may_start && is_base_usable && has_capacity && submission.job.is_none()
                }
                Some(Gate::MergeQueue) => is_queue_idle && is_base_usable,
                Some(Gate::Review | Gate::Approval) => false,
            };
            ensure!(Progress, !is_overdue, "{id} is left at the gate {:?}", submission.gate);
        }
        Ok(())
    }
}
