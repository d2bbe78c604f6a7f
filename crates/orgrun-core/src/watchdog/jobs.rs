//! Moves submissions from gate to gate, and starts and cancels jobs.

use super::WatchdogFinding;
use crate::decide::DecisionContext;
use crate::state::{BaseState, Node, RunLifecycle, SubmittedState};
use crate::{Event, JobEnding, JobSpec, PauseCause, Principal, RecheckCause, Stage, State, TaskId};

/// The number of submissions in one batch of the merge queue.
const MAX_BATCH_SIZE: usize = 256;
/// The number of concurrent checks that precede a review or an approval, in a run with a workspace.
const MAX_CONCURRENT_CHECKS: usize = 8;

impl DecisionContext<'_> {
    pub(super) fn cancel_obsolete_jobs(&mut self) -> Option<WatchdogFinding> {
        for job in &self.state.pipeline.obsolete_jobs {
            self.emit(Event::JobEnded { job: *job, ending: JobEnding::Cancelled, error: None });
        }
        self.report_if_emitted(WatchdogFinding::JobsObsolete)
    }

    /// Moves one submission to its next gate, or completes its task if it has passed all of them.
    pub(super) fn stage_submission(&mut self) -> Option<WatchdogFinding> {
        let state = self.state;
        let node = state.graph.node(*state.pipeline.unstaged.first()?)?;
        match state.find_next_gate(node) {
            Some((stage, in_merge_queue)) => {
                self.emit(Event::TaskStaged { task: node.task.id.clone(), stage, in_merge_queue })
            }
            None => self.complete_submissions([(node, None)]),
        }
        self.report_if_emitted(WatchdogFinding::SubmissionReady)
    }

    /// A copied run starts no job, because its original may still be merging the same work.
    pub(super) fn start_job(&mut self) -> Option<WatchdogFinding> {
        let state = self.state;
        if !state.verification()?.has_jobs()
            || matches!(state.lifecycle, RunLifecycle::Paused { cause: PauseCause::Copied, .. })
        {
            return None;
        }
        let spec = state.select_save().or_else(|| {
            state.pipeline.job_error.is_none().then_some(())?;
            state.select_queue_job().or_else(|| state.select_submission_check())
        })?;
        self.emit_job_started(spec);
        Some(WatchdogFinding::JobDue)
    }
}

impl State {
    /// Returns the first gate that the submission has not passed, and whether that gate is the merge
    /// queue. Without a review or an approval, the check of its batch is the only one.
    fn find_next_gate(&self, node: &Node) -> Option<(Stage, bool)> {
        let submission = node.task.submissions.last()?;
        let needs_check = self.has_check() && !submission.has_passed_check();
        let needs_review = self.has_review() && submission.iter_approvers().next().is_none();
        let needs_approval = (node.task.approval.is_before_completion()
            || !submission.approval_reasons.is_empty())
            && !submission.iter_approvers().any(|approver| *approver == Principal::User);
        if self.has_workspace() && !needs_review && !needs_approval {
            return Some((if needs_check { Stage::Checking } else { Stage::Merging }, true));
        }
        let gates = [
            (Stage::Checking, needs_check),
            (Stage::Review, needs_review),
            (Stage::Approval, needs_approval),
        ];
        gates.into_iter().find_map(|(stage, is_needed)| is_needed.then_some((stage, false)))
    }

    fn select_save(&self) -> Option<JobSpec> {
        let agent = &self.registry[(self.registry.saving - self.registry.save_started).first()?];
        let unsaved = agent.unsaved_turn?;
        Some(JobSpec::SaveWork {
            turn: unsaved.turn,
            agent: agent.id().clone(),
            task: unsaved.task.map(|index| self.graph.id(index).clone()),
        })
    }

    fn select_queue_job(&self) -> Option<JobSpec> {
        let pipeline = &self.pipeline;
        if pipeline.queue_job.is_some() || !self.has_workspace() {
            return None;
        }
        if pipeline.merge.is_some() {
            return pipeline.merge.clone();
        }
        if let BaseState::Unchecked(cause) = pipeline.base {
            let is_needed =
                self.is_active() && self.has_unfinished_work() || self.counts().submitted > 0;
            return is_needed.then_some(JobSpec::CheckBase {
                revision: None,
                include_source: cause == RecheckCause::Refresh,
                use_cache: cause != RecheckCause::BaseFailed,
                task: None,
            });
        }
        if !self.is_base_usable() {
            return None;
        }
        let batch = match pipeline.suspects.as_slice() {
            [] => pipeline.merge_queue.iter().take(MAX_BATCH_SIZE).map(|key| key.1).collect(),
            [suspect] => return self.select_next_check(self.graph.node(*suspect)?, true),
            suspects => suspects[..suspects.len() / 2].to_vec(),
        };
        let tasks: Vec<TaskId> = batch.iter().map(|index| self.graph.id(*index).clone()).collect();
        (!tasks.is_empty()).then_some(JobSpec::CheckWork { tasks, for_merge: true })
    }

    fn select_submission_check(&self) -> Option<JobSpec> {
        let pipeline = &self.pipeline;
        let node = self.graph.node(pipeline.unchecked.first()?.1)?;
        let running_checks = pipeline.jobs.values().filter(|job| {
            !matches!(job.spec, JobSpec::SaveWork { .. }) && Some(job.id) != pipeline.queue_job
        });
        let has_capacity = !self.has_workspace() || running_checks.count() < MAX_CONCURRENT_CHECKS;
        self.select_next_check(node, false).filter(|_| has_capacity && self.is_base_usable())
    }

    /// Returns the check of one submission, or of its base once the submission has failed twice.
    fn select_next_check(&self, node: &Node, for_merge: bool) -> Option<JobSpec> {
        let (task, submitted) = (node.task.id.clone(), node.state.as_submitted()?);
        Some(match submitted.failed_check_count >= SubmittedState::CHECK_RUNS_BEFORE_VERDICT {
            true => JobSpec::CheckBase {
                revision: Some(submitted.failed_base.clone()),
                include_source: false,
                use_cache: false,
                task: Some(task),
            },
            false => JobSpec::CheckWork { tasks: vec![task], for_merge },
        })
    }
}
