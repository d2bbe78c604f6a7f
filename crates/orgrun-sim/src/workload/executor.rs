//! The simulated job executor. It performs whatever the run requests, and the checkers judge that.

use std::sync::Arc;
use std::time::Duration;

use orgrun::{
    AgentId, Agents, CheckOutcome, CheckReport, CheckStatus, Job, JobExecutor, JobId, JobResult,
    JobSpec, Span, StackOutcome, SubmittedWork, TurnId,
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::check::{DEFECT_MARKER, RepositoryChecker};
use crate::coverage::Probe;
use crate::environment::{CommitIndex, Environment, RunRecorder, SHARED_FILE, sleep};
use crate::rng::Rng;
use crate::{Fault, RunnerKind};

/// The maximum duration of a save, and of each half of a merge.
const MAX_GIT_TIME: Span = Span::seconds(1);
/// A check that hangs fails after this multiple of `check_time`.
pub(crate) const CHECK_TIMEOUT_FACTOR: u64 = 10;

pub(crate) struct SimulatedExecutor {
    environment: Arc<Environment>,
    recorder: Arc<RunRecorder>,
    rng: Mutex<Rng>,
}

impl JobExecutor for SimulatedExecutor {
    async fn run_job(&self, job: Job) -> JobResult {
        let started = self.recorder.lock().record_job_start(job.id);
        self.environment.record_result(started);
        let logged_target = job.target.as_deref().and_then(CommitIndex::parse).unwrap_or_default();
        self.environment.repository.lock().create_target(self.recorder.number, logged_target);
        let mut rng = self.rng.lock().fork();
        let result = match &job.spec {
            JobSpec::SaveWork { turn, agent, .. } => self.save_work(*turn, agent, &mut rng).await,
            JobSpec::CheckWork { .. } => self.check_work(&job, &mut rng).await,
            JobSpec::CheckBase { revision, include_source, .. } => {
                let base = revision.as_deref().and_then(CommitIndex::parse);
                self.check_base(job.id, base, *include_source, &mut rng).await
            }
            JobSpec::Merge { base, candidate, .. } => {
                let parse = |revision: &str| CommitIndex::parse(revision).unwrap_or_default();
                self.merge_candidate(parse(base), parse(candidate), &mut rng).await
            }
        };
        // The job may have had its effect, so the error leaves that unknown.
        let result = match self.environment.should_inject(Fault::JobError, 30, &mut rng) {
            true => JobResult::Error(self.environment.quote_secret("The disk is full.")),
            false => result,
        };
        self.recorder.lock().record_job_result(job.id, result.clone());
        result
    }
}

impl SimulatedExecutor {
    /// Adds the executor or the check function that the scenario needs to `agents`.
    pub fn attach(
        agents: Agents,
        environment: &Arc<Environment>,
        recorder: &Arc<RunRecorder>,
        rng: &mut Rng,
    ) -> Agents {
        let scenario = &environment.scenario;
        let Some(verification) = scenario.verification.as_ref().filter(|entry| entry.has_jobs())
        else {
            return agents;
        };
        let (environment, recorder) = (environment.clone(), recorder.clone());
        let executor = Self { environment, recorder, rng: rng.fork().into() };
        if !scenario.work.uses_check_function {
            return agents.with_executor(executor);
        }
        let executor = Arc::new(executor);
        agents.with_check(verification.check.clone().unwrap_or_default(), move |work| {
            executor.clone().call_check_function(work)
        })
    }

    async fn call_check_function(self: Arc<Self>, work: SubmittedWork) -> Result<(), String> {
        let mut rng = self.rng.lock().fork();
        sleep(rng.sample_fraction(self.environment.scenario.work.check_time, 50, 150)).await;
        if self.environment.should_inject(Fault::JobError, 15, &mut rng) {
            // Unlike `panic!`, this bypasses the hook that records the engine's own panics.
            std::panic::resume_unwind(Box::new("a simulated panic"));
        }
        let feedback = || self.environment.quote_secret("The output has a defect.").to_string();
        (!work.output.contains(DEFECT_MARKER)).ok_or_else(feedback)
    }

    async fn sleep_for_git(&self, rng: &mut Rng) {
        let max_time = MAX_GIT_TIME.min(Span(self.environment.scenario.turn_time.0 / 4));
        sleep(rng.sample_fraction(max_time, 0, 100)).await;
    }

    async fn save_work(&self, turn: TurnId, agent: &AgentId, rng: &mut Rng) -> JobResult {
        self.sleep_for_git(rng).await;
        if self.environment.scenario.get_agent_config(agent).runner_kind == RunnerKind::Pulled {
            return JobResult::NoCheckout;
        }
        let is_lost = self.environment.should_inject(Fault::LostCheckout, 10, rng);
        let mut repository = self.environment.repository.lock();
        if is_lost {
            repository.remove_checkout(self.recorder.number, turn);
        }
        let saved_work = repository.save_checkout(self.recorder.number, turn);
        saved_work.map_or(JobResult::CheckoutLost, JobResult::Saved)
    }

    async fn check_work(&self, job: &Job, rng: &mut Rng) -> JobResult {
        if !self.environment.scenario.has_workspace() {
            let passes = job.submissions.iter().all(|work| !work.output.contains(DEFECT_MARKER));
            let entries = vec![StackOutcome::Unchanged; job.submissions.len()];
            let report = CheckReport { entries, ..CheckReport::default() };
            return self.run_check(job.id, report, passes, rng).await;
        }
        let (base, candidate, entries) = {
            let mut repository = self.environment.repository.lock();
            let base = repository.get_head(self.recorder.number);
            let mut candidate = base;
            let stack = |work: &SubmittedWork| {
                repository.stack_work(&mut candidate, work.revision.as_deref())
            };
            let entries: Vec<_> = job.submissions.iter().map(stack).collect();
            (base, candidate, entries)
        };
        if entries.iter().all(|entry| matches!(entry, StackOutcome::Conflict(_))) {
            return JobResult::Checked(self.build_report(base, candidate, entries));
        }
        let result = self.check_candidate(job.id, base, candidate, entries, rng).await;
        if matches!(job.spec, JobSpec::CheckWork { for_merge: true, .. }) {
            self.inject_merge_crash(rng).await;
        }
        result
    }

    async fn check_base(
        &self,
        job: JobId,
        base: Option<CommitIndex>,
        include_source: bool,
        rng: &mut Rng,
    ) -> JobResult {
        let (base, candidate) = {
            let mut repository = self.environment.repository.lock();
            let base = base.unwrap_or(repository.get_head(self.recorder.number));
            (base, if include_source { repository.merge_source(base) } else { Some(base) })
        };
        match candidate {
            Some(candidate) => self.check_candidate(job, base, candidate, Vec::new(), rng).await,
            None => JobResult::SourceConflict(vec![SHARED_FILE.into()]),
        }
    }

    fn build_report(
        &self,
        base: CommitIndex,
        candidate: CommitIndex,
        entries: Vec<StackOutcome>,
    ) -> CheckReport {
        let branch = format!("orgrun/{}", self.recorder.name).into();
        let (base, candidate) = (base.to_revision(), candidate.to_revision());
        CheckReport { branch, base, candidate, entries, check: None }
    }

    async fn check_candidate(
        &self,
        job: JobId,
        base: CommitIndex,
        candidate: CommitIndex,
        entries: Vec<StackOutcome>,
        rng: &mut Rng,
    ) -> JobResult {
        let tree = self.environment.repository.lock().get_commit(candidate).tree;
        if tree.has_incompatible_pair(0) {
            self.environment.lock().coverage.add_probe(Probe::IncompatibleChanges);
        }
        let report = self.build_report(base, candidate, entries);
        let result = self.run_check(job, report, tree.passes_check(), rng).await;
        if let JobResult::Checked(CheckReport { check: Some(outcome), .. }) = &result
            && outcome.status == CheckStatus::Passed
        {
            self.environment.repository.lock().mark_passed(candidate);
        }
        result
    }

    /// Completes `report` with the outcome of a check, which `passes` unless it flakes or hangs.
    async fn run_check(
        &self,
        job: JobId,
        report: CheckReport,
        passes: bool,
        rng: &mut Rng,
    ) -> JobResult {
        let (environment, check_time) =
            (&self.environment, self.environment.scenario.work.check_time);
        let (mut status, mut output) = (CheckStatus::Passed, "");
        if self.recorder.lock().model.has_check() {
            if environment.repository.lock().is_check_missing {
                return JobResult::Error("The check's program does not exist.".into());
            }
            let is_hung = environment.should_inject(Fault::HungCheck, 12, rng);
            let is_random_failure = is_hung || environment.should_inject(Fault::FlakyCheck, 5, rng);
            environment.repository.lock().has_external_influence |= is_random_failure;
            let duration = match is_hung {
                true => Span(check_time.0 * CHECK_TIMEOUT_FACTOR),
                false => rng.sample_fraction(check_time, 50, 150),
            };
            let deadline = Instant::now() + Duration::from(duration);
            self.recorder.lock().record_job_deadline(job, deadline);
            sleep_until(deadline).await;
            if is_random_failure || !passes {
                status = CheckStatus::Failed;
                output = if is_hung { "The check timed out." } else { "1 test failed." };
            }
        }
        let check = Some(CheckOutcome { status, output: environment.quote_secret(output) });
        JobResult::Checked(CheckReport { check, ..report })
    }

    async fn merge_candidate(
        &self,
        base: CommitIndex,
        candidate: CommitIndex,
        rng: &mut Rng,
    ) -> JobResult {
        self.sleep_for_git(rng).await;
        self.inject_merge_crash(rng).await;
        let result = self.swap_target(base, candidate, rng);
        self.sleep_for_git(rng).await;
        self.inject_merge_crash(rng).await;
        result
    }

    fn swap_target(&self, base: CommitIndex, candidate: CommitIndex, rng: &mut Rng) -> JobResult {
        let (environment, run_number) = (&self.environment, self.recorder.number);
        let mut repository = environment.repository.lock();
        if repository.contains_commit(run_number, candidate) {
            if candidate != base {
                environment.lock().coverage.add_probe(Probe::RepeatedMerge);
            }
            return JobResult::Merged;
        }
        if repository.get_head(run_number) != base {
            environment.lock().coverage.add_probe(Probe::MergeOnMovedTarget);
            return JobResult::TargetMoved;
        }
        if repository.is_locked || environment.should_inject(Fault::BlockedMerge, 8, rng) {
            return JobResult::MergeBlocked("A local file would be overwritten.".into());
        }
        let model = &self.recorder.lock().model;
        let checker = RepositoryChecker { model, repository: &repository, run_number };
        environment.record_result(checker.check_merge(base, candidate));
        repository.move_target(run_number, candidate);
        JobResult::Merged
    }

    /// Crashes the host either at this step, or just after the executor has continued from it.
    async fn inject_merge_crash(&self, rng: &mut Rng) {
        if !self.environment.should_inject(Fault::MergeCrash, 10, rng) {
            return;
        }
        let needs_restore = self.environment.should_inject(Fault::Restore, 3, rng);
        self.environment.lock().is_restore_pending |= needs_restore;
        if rng.sample_one_in(2) {
            self.environment.crash.notify_one();
            return std::future::pending().await;
        }
        let (environment, delay) = (self.environment.clone(), Span(rng.sample_range(0, 4)));
        tokio::spawn(async move {
            sleep(delay).await;
            environment.crash.notify_one();
        });
    }
}
