//! Compares the log with the model repository, which knows what each revision contains and
//! whether it passes the check.

use orgrun::{
    CheckReport, CheckStatus, Event, JobEnding, JobResult, JobSpec, LogEntry, Principal,
    StackOutcome, TaskId, Text, TurnInput, Verdict,
};

use super::{CheckResult, Gate, ReferenceModel, Rule, ensure};
use crate::environment::{CommitIndex, Repository};

/// In a run without a workspace, a submission fails the check if its output contains this text.
pub(crate) const DEFECT_MARKER: &str = "(with a defect)";

/// One run's reference model and the repository, at one moment.
pub(crate) struct RepositoryChecker<'a> {
    pub model: &'a ReferenceModel,
    pub repository: &'a Repository,
    pub run_number: u64,
}

impl RepositoryChecker<'_> {
    /// Checks the commits by which the executor is about to move the target to `candidate`.
    pub fn check_merge(&self, base: CommitIndex, candidate: CommitIndex) -> CheckResult {
        let (model, repository) = (self.model, self.repository);
        let commit = repository.get_commit(candidate);
        ensure!(PassingTarget, !commit.tree.has_markers, "{candidate} has conflict markers");
        ensure!(
            PassingTarget,
            commit.has_passed && (!model.has_check() || commit.tree.passes_check()),
            "the target moves to {candidate}, which has not passed the check"
        );
        for (_, work) in repository.list_merged_work(candidate, Some(base)) {
            let Some(id) = &work.task else { continue };
            let submission = model.tasks[model.find_task(id)?].gates.submission.as_ref();
            ensure!(
                MergedOnce,
                submission.is_some_and(|submission| submission.turn == work.turn),
                "the files of {} are merged, but are not the current submission of {id}",
                work.turn
            );
            ensure!(
                Gates,
                submission.is_some_and(|submission| submission.gate == Some(Gate::MergeQueue)),
                "{id} is merged before it has passed its gates"
            );
            let earlier = repository.find_merge_commit(self.run_number, id);
            ensure!(MergedOnce, earlier.is_none(), "{id} is merged again, after {earlier:?}");
        }
        Ok(())
    }

    /// Checks that the target contains each dependency of the turn's task.
    pub fn check_dependencies(&self, input: &TurnInput) -> CheckResult {
        for dependency in input.task.iter().flat_map(|task| &task.dependencies) {
            let id = &dependency.id;
            let logged = &self.model.tasks[self.model.find_task(id)?].gates.merge_commit;
            let merged = self.repository.find_merge_commit(self.run_number, id);
            ensure!(
                Order,
                *logged == merged.map(CommitIndex::to_revision),
                "{} starts on a target that lacks its dependency {id}",
                input.turn
            );
        }
        Ok(())
    }

    /// Checks `entry` before the model applies it. `result` is the executor's result for the job
    /// that the entry's first event ends, if any.
    pub fn check_entry(&self, entry: &LogEntry, result: Option<&JobResult>) -> CheckResult {
        let spec = match entry.events.first() {
            Some(Event::JobEnded { job, ending, .. }) => {
                let is_justified = match result {
                    _ if *ending == JobEnding::Cancelled => true,
                    Some(JobResult::Error(_)) => *ending == JobEnding::Failed,
                    Some(JobResult::MergeBlocked(_)) => *ending == JobEnding::Blocked,
                    Some(_) => *ending == JobEnding::Finished,
                    None => false,
                };
                ensure!(Jobs, is_justified, "{job} ended as {ending}, with the result {result:?}");
                self.model.pipeline.jobs.get(job)
            }
            _ => None,
        };
        let report =
            if let Some(JobResult::Checked(report)) = result { Some(report) } else { None };
        for event in &entry.events {
            match event {
                Event::WorkSaved { turn, work, .. } => {
                    let saved =
                        if let Some(JobResult::Saved(work)) = result { Some(work) } else { None };
                    ensure!(
                        SavedWork,
                        work.as_ref() == saved,
                        "{turn} saved {saved:?}, not {work:?}"
                    );
                }
                Event::TaskStaged { task, .. } if result == Some(&JobResult::CheckoutLost) => {
                    return Err(Rule::SavedWork
                        .build_violation(format!("{task} reached a gate without its files")));
                }
                Event::TaskChecked { task, outcome, flaky, .. } => {
                    check_reported_status(task, outcome.status, spec, report)?;
                    ensure!(
                        Blame,
                        !flaky || self.repository.has_external_influence,
                        "a deterministic check of {task} is reported as flaky"
                    );
                }
                Event::BaseChecked { outcome } => {
                    let reported = match result {
                        Some(JobResult::Merged) => Some(CheckStatus::Passed),
                        _ => report.and_then(|report| Some(report.check.as_ref()?.status)),
                    };
                    ensure!(
                        PassingTarget,
                        reported == Some(outcome.status),
                        "the target is logged as {}, and its check reported {reported:?}",
                        outcome.status
                    );
                }
                Event::TaskRejected { task, by: Principal::Watchdog, verdict, .. } => {
                    self.check_verdict(task, *verdict, spec, result)?
                }
                Event::TaskCompleted { task, commit, .. } if self.model.has_workspace() => {
                    ensure!(
                        MergedOnce,
                        result == Some(&JobResult::Merged),
                        "{task} was not merged"
                    );
                    self.check_merge_commit(task, commit.as_ref())?;
                }
                _ => {}
            }
        }
        self.check_merged_tasks_complete(entry, spec, result)
    }

    /// Checks that the entry that ends a merge completes exactly the tasks that the target gained.
    fn check_merged_tasks_complete(
        &self,
        entry: &LogEntry,
        spec: Option<&JobSpec>,
        result: Option<&JobResult>,
    ) -> CheckResult {
        let (Some(JobSpec::Merge { commits, .. }), Some(JobResult::Merged)) = (spec, result) else {
            return Ok(());
        };
        let is_completion = |event: &&Event| matches!(event, Event::TaskCompleted { .. });
        let completed_count = entry.events.iter().filter(is_completion).count();
        let is_finished =
            matches!(entry.events[0], Event::JobEnded { ending: JobEnding::Finished, .. });
        ensure!(
            MergedOnce,
            !is_finished || completed_count == commits.len(),
            "a merge of {} tasks completed {completed_count}",
            commits.len()
        );
        Ok(())
    }

    /// Checks that `commit` is the one commit of task `id` on the target, and that it holds the
    /// files of the task's current submission.
    fn check_merge_commit(&self, id: &TaskId, commit: Option<&Text>) -> CheckResult {
        let merged = self.repository.find_merge_commit(self.run_number, id);
        ensure!(
            MergedOnce,
            commit == merged.map(CommitIndex::to_revision).as_ref(),
            "{id} completed with the commit {commit:?}, and the target has {merged:?}"
        );
        let submission = self.model.tasks[self.model.find_task(id)?].gates.submission.as_ref();
        let submitted = submission.and_then(|submission| submission.work.as_ref());
        let merged_work = merged.and_then(|commit| self.repository.get_commit(commit).work);
        ensure!(
            SavedWork,
            submitted.map(|work| work.revision.clone())
                == merged_work.map(|entry| entry.to_revision()),
            "{id} submitted {submitted:?}, and its commit holds {merged_work:?}"
        );
        Ok(())
    }

    /// Checks that the author of task `id` caused the `verdict` with which the task is returned.
    fn check_verdict(
        &self,
        id: &TaskId,
        verdict: Verdict,
        spec: Option<&JobSpec>,
        result: Option<&JobResult>,
    ) -> CheckResult {
        let model = self.model;
        let is_justified = match (verdict, result) {
            (Verdict::FilesLost, Some(JobResult::CheckoutLost)) => true,
            (Verdict::UnresolvedConflict, Some(JobResult::Saved(work))) => {
                !work.conflicted_files.is_empty()
            }
            // A conflict with an unmerged commit of the same batch is one that no author can see.
            (Verdict::Conflict, Some(JobResult::Checked(report))) => find_stack_index(id, spec)
                .is_some_and(|index| {
                    let is_commit = |entry| matches!(entry, &StackOutcome::Commit(_));
                    matches!(report.entries[index], StackOutcome::Conflict(_))
                        && !report.entries[..index].iter().any(is_commit)
                }),
            (Verdict::CheckFailed, Some(JobResult::Checked(_))) if !model.has_workspace() => true,
            (Verdict::CheckFailed, Some(JobResult::Checked(report))) => {
                let submission = model.tasks[model.find_task(id)?].gates.submission.as_ref();
                let base = match spec {
                    Some(JobSpec::CheckWork { .. }) => Some(&report.base),
                    _ => submission.and_then(|entry| Some(&entry.failure.as_ref()?.0)),
                };
                let base = base.and_then(|base| CommitIndex::parse(base));
                base.is_some_and(|base| self.repository.get_commit(base).tree.passes_check())
                    || !model.has_check()
                    || model.is_base_failing() && !model.pipeline.verification.require_passing_base
            }
            _ => false,
        };
        ensure!(Blame, is_justified, "{id} was returned as {verdict}, after the result {result:?}");
        Ok(())
    }
}

fn find_stack_index(id: &TaskId, spec: Option<&JobSpec>) -> Option<usize> {
    let JobSpec::CheckWork { tasks, .. } = spec? else { return None };
    tasks.iter().position(|task| task == id)
}

/// Checks that the logged `status` of task `id` is that of a candidate that contained the task, and
/// that a failure is logged only for a task that was checked alone.
fn check_reported_status(
    id: &TaskId,
    status: CheckStatus,
    spec: Option<&JobSpec>,
    report: Option<&CheckReport>,
) -> CheckResult {
    let is_stacked = |entry: &StackOutcome| !matches!(entry, StackOutcome::Conflict(_));
    let (is_reported, stacked_count) =
        report.zip(find_stack_index(id, spec)).map_or((false, 0), |(report, index)| {
            let has_status = report.check.as_ref().is_some_and(|check| check.status == status);
            let stacked_count = report.entries.iter().filter(|entry| is_stacked(entry)).count();
            (has_status && is_stacked(&report.entries[index]), stacked_count)
        });
    ensure!(Gates, is_reported, "{id} is logged as {status}, and its check reported {report:?}");
    ensure!(
        Blame,
        status == CheckStatus::Passed || stacked_count == 1,
        "{id} is charged with the failure of a batch of {stacked_count} tasks"
    );
    Ok(())
}

/// Checks that, without a workspace, only output that passes the check completes a task.
pub(crate) fn check_completed_output(model: &ReferenceModel, entry: &LogEntry) -> CheckResult {
    for event in entry.events.iter().filter(|_| model.has_check() && !model.has_workspace()) {
        if let Event::TaskCompleted { task, output, .. } = event {
            ensure!(Gates, !output.contains(DEFECT_MARKER), "{task} completed with a defect");
        }
    }
    Ok(())
}
