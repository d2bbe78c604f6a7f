//! The input of a job executor.

use crate::{Job, JobId, JobSpec, State, SubmittedWork, TaskId};

impl State {
    /// Returns the ids of the running jobs, oldest first.
    pub fn iter_job_ids(&self) -> impl Iterator<Item = JobId> {
        self.pipeline.jobs.keys().copied()
    }

    /// Returns the input of job `id`, or `None` if it is not running.
    pub fn get_job(&self, id: JobId) -> Option<Job> {
        let spec = self.pipeline.jobs.get(&id)?.spec.clone();
        let tasks = if let JobSpec::CheckWork { tasks, .. } = &spec { &tasks[..] } else { &[] };
        Some(Job {
            run: self.run().clone(),
            id,
            submissions: tasks.iter().filter_map(|id| self.build_submitted_work(id)).collect(),
            spec,
            target: self.pipeline.target.as_ref().map(|target| target.revision.clone()),
            has_merged_work: self.pipeline.has_merged_work,
        })
    }

    fn build_submitted_work(&self, id: &TaskId) -> Option<SubmittedWork> {
        let task = self.task(id)?;
        let submission = task.submissions.last()?;
        Some(SubmittedWork {
            task: id.clone(),
            subject: task.subject.clone(),
            description: task.description.clone(),
            metadata: task.metadata.clone(),
            member: submission.member.clone(),
            turn: submission.turn,
            output: task.output.clone().unwrap_or_default(),
            revision: submission.revision.clone(),
        })
    }
}
