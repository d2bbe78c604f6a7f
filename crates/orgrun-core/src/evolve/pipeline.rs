//! Applies the events of jobs and of the target branch, and indexes submitted tasks.

use super::expect_possible;
use crate::state::{BaseState, RunningJob, Slot, SubmissionStep, TaskIndex, set_membership};
use crate::{
    AgentId, CheckOutcome, CheckStatus, Event, JobEnding, JobId, JobSpec, RecheckCause, State,
    TaskId, Text, Verification,
};

impl State {
    pub(super) fn start_job(&mut self, id: JobId, spec: &JobSpec) {
        self.pipeline.last_job = id;
        let job = RunningJob { id, started_at: self.last_entry.at, spec: spec.clone() };
        self.pipeline.jobs.insert(id, job);
        match spec {
            JobSpec::SaveWork { agent, .. } => self.set_save_started(agent, true),
            JobSpec::CheckWork { tasks, for_merge } => {
                self.pipeline.queue_job = for_merge.then_some(id).or(self.pipeline.queue_job);
                self.set_task_job(tasks, Some(id));
            }
            JobSpec::CheckBase { task: Some(task), .. } => {
                let node = self.graph.find_node(task).and_then(|node| node.state.as_submitted());
                if node.is_some_and(|submitted| submitted.step == SubmissionStep::Queued) {
                    self.pipeline.queue_job = Some(id);
                }
                self.set_task_job([task], Some(id));
            }
            JobSpec::CheckBase { task: None, .. } => self.pipeline.queue_job = Some(id),
            JobSpec::Merge { .. } => {
                (self.pipeline.queue_job, self.pipeline.merge) = (Some(id), Some(spec.clone()));
            }
        }
    }

    pub(super) fn end_job(&mut self, event: &Event) {
        let Event::JobEnded { job: id, ending, error } = event else { return };
        let Some(job) = expect_possible(self.pipeline.jobs.remove(id), event) else { return };
        self.pipeline.obsolete_jobs.remove(id);
        self.pipeline.queue_job.take_if(|queue_job| queue_job == id);
        if error.is_some() {
            self.pipeline.job_error.clone_from(error);
        }
        match &job.spec {
            // A save that failed stays marked as started, so that only a retry starts it again.
            JobSpec::SaveWork { agent, .. } => {
                self.set_save_started(agent, *ending == JobEnding::Failed)
            }
            JobSpec::CheckWork { tasks, .. } => self.set_task_job(tasks, None),
            JobSpec::CheckBase { task, .. } => self.set_task_job(task, None),
            // The outcome is still unknown, so the same merge is started again.
            JobSpec::Merge { .. } if matches!(ending, JobEnding::Failed | JobEnding::Cancelled) => {
            }
            JobSpec::Merge { .. } => self.pipeline.merge = None,
        }
    }

    pub(super) fn retry_jobs(&mut self) {
        self.pipeline.job_error = None;
        self.registry.save_started = Default::default();
        for job in self.pipeline.jobs.values() {
            if let JobSpec::SaveWork { agent, .. } = &job.spec
                && let Some(index) = self.registry.find(agent.as_str())
            {
                self.registry.save_started.set_membership(index, true);
            }
        }
    }

    pub(super) fn finish_save(&mut self, agent: &AgentId, event: &Event) {
        let Some(index) = expect_possible(self.registry.find(agent.as_str()), event) else {
            return;
        };
        self.registry[index].unsaved_turn = None;
        self.registry.saving.set_membership(index, false);
        self.evolve_task(event);
    }

    pub(super) fn record_failed_batch(&mut self, tasks: &[TaskId]) {
        self.pipeline.suspects = tasks.iter().filter_map(|id| self.graph.find(id)).collect();
    }

    pub(super) fn record_base_check(&mut self, outcome: &CheckOutcome) {
        self.pipeline.base = match outcome.status {
            CheckStatus::Passed => BaseState::Passing,
            CheckStatus::Failed | CheckStatus::Rejected => {
                BaseState::Failing { output: outcome.output.clone() }
            }
        };
    }

    /// A running check of the target may have read it before the change, so it is obsolete.
    pub(super) fn invalidate_base(&mut self, cause: RecheckCause) {
        // A pending refresh checks more than the other causes do.
        if self.pipeline.base != BaseState::Unchecked(RecheckCause::Refresh)
            || cause == RecheckCause::SourceRejected
        {
            self.pipeline.base = BaseState::Unchecked(cause);
        }
        let queue_job = self.pipeline.queue_job.and_then(|id| self.pipeline.jobs.get(&id));
        if let Some(RunningJob { id, spec: JobSpec::CheckBase { task: None, .. }, .. }) = queue_job
        {
            self.pipeline.obsolete_jobs.insert(*id);
        }
        if cause != RecheckCause::BaseFailed {
            return;
        }
        // The failures so far may be those of the base, so they count against no submission.
        self.pipeline.suspects.clear();
        let waiting = self.pipeline.unchecked.union(&self.pipeline.merge_queue);
        for index in waiting.map(|(_, index)| *index).collect::<Vec<_>>() {
            let node = self.graph.node_mut(index);
            if let Some(submitted) = node.and_then(|node| node.state.as_submitted_mut()) {
                submitted.failed_check_count = 0;
            }
        }
    }

    pub(super) fn change_verification(&mut self, verification: Option<&Verification>) {
        self.reindex_open_tasks(|state| state.team.verification = verification.cloned());
    }

    pub(super) fn set_goal(&mut self, goal: &Text, confirm_plan: bool) {
        self.goal = Some(goal.clone());
        self.needs_plan_approval |= confirm_plan;
    }

    /// Inserts a submitted task into the index of its step, or removes it if `is_member` is false.
    pub(super) fn set_submission_indexed(&mut self, index: TaskIndex, is_member: bool) {
        let Slot::Loaded(node) = &self.graph.slots[index.0 as usize] else { return };
        let Some(submitted) = node.state.as_submitted() else { return };
        let shares_directory = !self.has_workspace();
        let (pipeline, registry) = (&mut self.pipeline, &mut self.registry);
        let key = (submitted.staged_seq, index);
        match submitted.step {
            SubmissionStep::Unstaged if submitted.retry.unfinished_turn.is_none() => {
                set_membership(&mut pipeline.unstaged, index, is_member)
            }
            SubmissionStep::Checking => {
                if submitted.job.is_none() {
                    set_membership(&mut pipeline.unchecked, key, is_member);
                }
                let owner = node.task.owner.as_ref().and_then(|id| registry.find(id.as_str()));
                if let Some(owner) = owner.filter(|_| shares_directory) {
                    registry.checking.set_membership(owner, is_member);
                }
            }
            SubmissionStep::Review if submitted.review_turn.is_none() => {
                for reviewer in registry.exclude_authors(&submitted.retry.authors).iter() {
                    set_membership(&mut registry[reviewer].reviews, key, is_member);
                    let has_reviews = !registry[reviewer].reviews.is_empty();
                    registry.with_reviews.set_membership(reviewer, has_reviews);
                }
            }
            SubmissionStep::Queued => set_membership(&mut pipeline.merge_queue, key, is_member),
            SubmissionStep::Unstaged | SubmissionStep::Review | SubmissionStep::Approval => {}
        }
    }

    /// Updates the jobs and the bisection after the task has left the status `submitted`.
    pub(super) fn withdraw_submission(&mut self, index: TaskIndex, job: Option<JobId>) {
        self.pipeline.obsolete_jobs.extend(job);
        let merge_commit = self.graph.node(index).map(|node| node.task.merge_commit.is_some());
        self.pipeline.has_merged_work |= merge_commit == Some(true);
        let is_completed = self.graph.status(index) == crate::TaskStatus::Completed;
        let suspects = &mut self.pipeline.suspects;
        if is_completed {
            suspects.retain(|suspect| *suspect != index);
        } else if suspects.contains(&index) {
            suspects.clear();
        }
    }

    fn set_save_started(&mut self, agent: &AgentId, is_started: bool) {
        if let Some(index) = self.registry.find(agent.as_str()) {
            self.registry.save_started.set_membership(index, is_started);
        }
    }

    fn set_task_job<'a>(
        &mut self,
        tasks: impl IntoIterator<Item = &'a TaskId>,
        job: Option<JobId>,
    ) {
        for id in tasks {
            let Some(index) = self.graph.find(id) else { continue };
            self.update_task(index, |node| {
                node.state.as_submitted_mut().into_iter().for_each(|state| state.job = job)
            });
        }
    }
}
