//! Executes the jobs of a loaded run, and defers the calls that must wait for a merge.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use orgrun_core::{Code, Command, CommandResponse, Job, JobId, JobResult, JobSpec, Time};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::{LoadedRun, Responder, RunMessage};
use crate::Run;
use crate::actors::spawn_owned;
use crate::follow::OUTAGE_RETRY_DELAY;

/// How long a save or a merge may delay a shutdown. A check is stopped at once.
const SHUTDOWN_GRACE_PERIOD: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Jobs {
    /// Dropping a handle cancels its job, also when the run's actor dies.
    running: BTreeMap<JobId, AbortOnDropHandle<()>>,
    /// Cancelled when the engine begins to shut down.
    shutdown: CancellationToken,
    /// The commands that wait for the outcome of the running merge.
    deferred: Vec<(Command, Option<Responder<CommandResponse>>)>,
}

impl Jobs {
    pub fn remove(&mut self, job: JobId) {
        self.running.remove(&job);
    }

    pub fn begin_shutdown(&self) {
        self.shutdown.cancel();
    }
}

impl LoadedRun {
    /// Executes the running jobs that this host is not executing yet.
    pub(super) fn resume_jobs(&mut self) {
        let state = self.machine.state();
        let ids = state.iter_job_ids().filter(|id| !self.jobs.running.contains_key(id));
        let jobs: Vec<_> = ids.filter_map(|id| state.get_job(id)).collect();
        jobs.into_iter().for_each(|job| self.start_job(job));
    }

    /// Executes `job` once the current state is durable. Without an executor, it stays pending.
    pub(super) fn start_job(&mut self, job: Job) {
        let executor = self.host.agents.get(&self.id).and_then(|agents| agents.executor.clone());
        let Some(executor) = executor else { return };
        let (id, run) = (job.id, Run::unowned(&self.host, &self.id));
        let (barrier, seq) = (self.barrier.clone(), self.machine.state().seq());
        let is_check = matches!(job.spec, JobSpec::CheckWork { .. } | JobSpec::CheckBase { .. });
        let execute = async move {
            if barrier.wait_until_durable(seq).await.is_err() {
                return;
            }
            drop(barrier);
            let result = AssertUnwindSafe(executor.run_job(job)).catch_unwind().await;
            let result =
                result.unwrap_or_else(|_| JobResult::Error("The job executor panicked.".into()));
            let result = run.host.secrets.get_redactor(&run.id).redact_job_result(result);
            let command = Command::FinishJob(id, Box::new(result));
            while run.execute(command.clone()).await.is_err_and(|error| error.is_transient()) {
                tokio::time::sleep(OUTAGE_RETRY_DELAY).await;
            }
        };
        let shutdown = self.jobs.shutdown.clone();
        let stop = async move {
            shutdown.cancelled().await;
            if !is_check {
                tokio::time::sleep(SHUTDOWN_GRACE_PERIOD).await;
            }
        };
        let task = async {
            tokio::select! {
                biased;
                () = stop => {}
                () = execute => {}
            }
        };
        self.jobs.running.insert(id, spawn_owned(self.host.tasks.track_future(task)));
    }

    /// Steps the machine with `command`, unless it must wait for a merge that runs on this host.
    pub(super) async fn execute_command(
        &mut self,
        command: Command,
        responder: Option<Responder<CommandResponse>>,
        now: Time,
    ) {
        let mut commands = std::collections::VecDeque::new();
        let mut next = Some((command, responder));
        while let Some((command, responder)) = next {
            let is_job_result = matches!(command, Command::FinishJob(..));
            match self.load_tasks(command.list_required_tasks(self.machine.state())).await {
                Ok(()) if self.waits_for_merge(&command, now) => {
                    self.jobs.deferred.push((command, responder))
                }
                Ok(()) => self.step(command, responder, now),
                Err(error) => RunMessage::Command(command, responder).refuse(error),
            }
            if is_job_result {
                commands.extend(self.jobs.deferred.drain(..));
            }
            next = commands.pop_front();
        }
    }

    fn waits_for_merge(&self, command: &Command, now: Time) -> bool {
        let merge = self.machine.state().find_running_merge();
        merge.is_some_and(|job| self.jobs.running.contains_key(&job))
            && matches!(command, Command::Call(_))
            && self.machine.preview_refusal(command, now) == Some(Code::MergeInProgress)
    }
}
