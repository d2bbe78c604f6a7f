//! The executor of a run's jobs.

use futures_util::future::BoxFuture;
use orgrun_core::{
    CheckOutcome, CheckReport, CheckStatus, Job, JobResult, StackOutcome, SubmittedWork, Text,
};

/// Executes the jobs of a run: it saves the files of turns, runs checks and merges work. Attach one
/// with [`Agents::with_executor`](crate::Agents::with_executor).
pub trait JobExecutor: Send + Sync + 'static {
    /// Executes `job`, whose start is durable. Several jobs can run at once: one save for each
    /// agent, up to eight checks that precede a review, and one job of the merge queue.
    ///
    /// The future is dropped when the job is cancelled or the engine stops. A job without a durable
    /// result is executed again, with the same id, when an executor is next attached.
    fn run_job(&self, job: Job) -> impl Future<Output = JobResult> + Send;
}

/// [`JobExecutor`] as a trait object.
pub(crate) trait DynJobExecutor: Send + Sync {
    fn run_job(&self, job: Job) -> BoxFuture<'_, JobResult>;
}

impl<E: JobExecutor> DynJobExecutor for E {
    fn run_job(&self, job: Job) -> BoxFuture<'_, JobResult> {
        Box::pin(async { JobExecutor::run_job(self, job).await })
    }
}

/// Executes the checks of a run without a workspace by calling a function.
pub(crate) struct FunctionCheck<F>(pub F);

impl<F, Verdict> JobExecutor for FunctionCheck<F>
where
    F: Fn(SubmittedWork) -> Verdict + Send + Sync + 'static,
    Verdict: Future<Output = Result<(), String>> + Send,
{
    async fn run_job(&self, job: Job) -> JobResult {
        let Ok([work]) = <[_; 1]>::try_from(job.submissions) else {
            return JobResult::Error(
                "A check function cannot serve a run with a workspace.".into(),
            );
        };
        let (status, output) = match self.0(work).await {
            Ok(()) => (CheckStatus::Passed, Text::default()),
            Err(feedback) => (CheckStatus::Rejected, feedback.into()),
        };
        JobResult::Checked(CheckReport {
            entries: vec![StackOutcome::Unchanged],
            check: Some(CheckOutcome { status, output }),
            ..CheckReport::default()
        })
    }
}
