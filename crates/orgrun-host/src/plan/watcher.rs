//! Closes a live run's tasks when the plan file closes them, and writes completions back to it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use orgrun::results::SyncResult;
use orgrun::{RequiredTasks, Run, State, SyncScope, TaskId, TaskStatus, TurnId};
use orgrun_plan::TeamFile;
use orgrun_server::SyncRequest;
use tokio::sync::Mutex;

use super::source::{Fingerprint, PlanSource};
use super::write_back;
use crate::definition::TeamDefinition;
use crate::error::Error;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// The wait after a poll is at least this many times as long as the poll took, so that a large plan
/// does not occupy the host.
const IDLE_RATIO: u32 = 4;

/// How a run's completions reach the plan.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WriteBack {
    Disabled,
    /// The host edits the user's copy.
    InPlace,
    /// Each task's commit edits the copy on the target branch.
    InCommits,
}

pub(crate) struct PlanWatcher {
    run: Run,
    files: Arc<(TeamFile, PlanSource)>,
    write_back: WriteBack,
    progress: Mutex<Progress>,
}

/// What the run has been told about the file, and the file about the run.
#[derive(Default)]
struct Progress {
    /// The version of the file that was read last.
    fingerprint: Option<Fingerprint>,
    /// Whether that version was valid, and was this run's plan.
    is_accepted: bool,
    /// The plan ids that the last accepted version closes.
    closed_ids: HashSet<TaskId>,
    /// The tasks that it closes and that were running, which are examined again when they stop.
    running_ids: Vec<TaskId>,
    /// The number of completed tasks at the last write-back.
    written_count: u64,
    last_warning: Option<String>,
}

impl PlanWatcher {
    /// Returns `None` unless `definition` has a plan file that can close tasks.
    pub fn create(run: &Run, definition: &TeamDefinition, write_back: WriteBack) -> Option<Self> {
        // A file that is still empty has no format yet.
        let can_close_tasks = definition.statuses.is_supported || definition.tasks.is_empty();
        let source = definition.plan_source.clone().filter(|_| can_close_tasks)?;
        let files = Arc::new((definition.file.clone(), source));
        Some(Self { run: run.clone(), files, write_back, progress: Mutex::default() })
    }

    /// Polls the file until the run has ended or the engine has stopped.
    pub async fn watch(self: Arc<Self>) {
        loop {
            let (mut progress, start_time) = (self.progress.lock().await, Instant::now());
            match self.synchronize(&mut progress).await {
                Err(Error::Engine(orgrun::Error::Stopped) | Error::RunEnded { .. }) => return,
                Err(Error::Engine(orgrun::Error::Refused(refusal)))
                    if refusal.code == orgrun::Code::UnknownRun =>
                {
                    return;
                }
                Err(error) => self.report_error(&mut progress, &error),
                Ok(()) => {}
            }
            drop(progress);
            tokio::time::sleep(POLL_INTERVAL.max(start_time.elapsed() * IDLE_RATIO)).await;
        }
    }

    /// Applies the file's current statuses, and writes back every completion.
    pub async fn flush(&self) -> Result<(), Error> {
        let mut progress = self.progress.lock().await;
        progress.fingerprint = None;
        match self.synchronize(&mut progress).await {
            Err(Error::RunEnded { .. }) => Ok(()),
            outcome => outcome,
        }
    }

    /// Applies the file's statuses if it has changed. `unstarted` is a turn whose agent has not been
    /// started, and its task. Returns whether that task was closed.
    pub async fn close_tasks(&self, unstarted: Option<(TurnId, &TaskId)>) -> bool {
        let mut progress = self.progress.lock().await;
        let outcome = async {
            if let Some((_, task)) = unstarted.filter(|_| !progress.closed_ids.is_empty()) {
                let task = task.clone();
                let plan_id =
                    self.read_state(move |state| state.get_plan_id(&task).clone()).await?;
                if progress.closed_ids.contains(&plan_id) {
                    progress.fingerprint = None;
                }
            }
            self.apply_changed_file(&mut progress, unstarted.map(|(turn, _)| turn)).await
        };
        match outcome.await {
            Ok(SyncResult { finished, withdrawn, .. }) => unstarted
                .is_some_and(|(_, task)| finished.contains(task) || withdrawn.contains(task)),
            Err(error) => {
                self.report_error(&mut progress, &error);
                false
            }
        }
    }

    async fn synchronize(&self, progress: &mut Progress) -> Result<(), Error> {
        let running_ids = progress.running_ids.clone();
        let (status, completed_count, has_stopped_task) = self
            .read_state(move |state| {
                let is_running = |id| {
                    let status = state.task(id).map(|task| task.status);
                    matches!(status, Some(TaskStatus::InProgress | TaskStatus::Submitted))
                };
                (state.status(), state.counts().completed, !running_ids.iter().all(is_running))
            })
            .await?;
        if status.is_final() {
            return Err(Error::RunEnded { run: self.run.id().clone(), status });
        }
        if has_stopped_task {
            progress.fingerprint = None;
            progress.running_ids.clear();
        }
        self.apply_changed_file(progress, None).await?;
        if self.write_back == WriteBack::InPlace
            && progress.is_accepted
            && progress.written_count != completed_count
        {
            let ids =
                self.read_state(State::list_unclosed_completions).await?.into_iter().collect();
            self.run_blocking(|_, source| write_back::mark_finished(source, ids)).await?;
            progress.written_count = completed_count;
            // The run must see the new statuses, so that it can tell when the user reverts one.
            self.apply_changed_file(progress, None).await?;
        }
        Ok(())
    }

    async fn apply_changed_file(
        &self,
        progress: &mut Progress,
        unstarted_turn: Option<TurnId>,
    ) -> Result<SyncResult, Error> {
        let known_fingerprint = progress.fingerprint;
        let (fingerprint, request) = self
            .run_blocking(move |team, source| {
                let fingerprint = source.compute_fingerprint();
                let is_changed = fingerprint.is_none() || fingerprint != known_fingerprint;
                (fingerprint, is_changed.then(|| source.read_request(team)))
            })
            .await;
        let Some(request) = request else { return Ok(SyncResult::default()) };
        (progress.fingerprint, progress.is_accepted) = (fingerprint, false);
        let request = match request {
            // A file that is being written is read again at the next poll.
            Err(_) if fingerprint.is_none() => return Ok(SyncResult::default()),
            request => request?,
        };
        let closed_tasks = request.finished.iter().chain(&request.withdrawn);
        let closed_ids = closed_tasks.filter_map(|task| task.id.clone()).collect();
        let outcome = self.send_request(request, SyncScope::Closed { unstarted_turn }).await;
        if outcome.as_ref().is_err_and(|error| !matches!(error, orgrun::Error::Refused(_))) {
            progress.fingerprint = None;
        }
        let result = outcome?;
        (progress.is_accepted, progress.closed_ids) = (true, closed_ids);
        progress.running_ids.clone_from(&result.running);
        Ok(result)
    }

    async fn send_request(
        &self,
        mut request: SyncRequest,
        scope: SyncScope,
    ) -> Result<SyncResult, orgrun::Error> {
        if self.write_back == WriteBack::InCommits {
            // The user may have checked out the target only to look at it. If the run recorded its
            // statuses, switching back would appear to reopen every completed task.
            let remove_completed = |state: &State| {
                request.finished.retain(|task| {
                    let stored = task.id.as_ref().and_then(|id| state.find_planned_task(id));
                    stored.is_some_and(|(_, status)| status != TaskStatus::Completed)
                });
                request
            };
            request = self.read_state(remove_completed).await?;
        }
        request.apply(&self.run, scope).await
    }

    async fn read_state<T: Send + 'static>(
        &self,
        read: impl FnOnce(&State) -> T + Send + 'static,
    ) -> Result<T, orgrun::Error> {
        self.run.read_state(RequiredTasks::Current, |state, _| read(state)).await
    }

    async fn run_blocking<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&TeamFile, &PlanSource) -> T + Send + 'static,
    ) -> T {
        let files = self.files.clone();
        match tokio::task::spawn_blocking(move || operation(&files.0, &files.1)).await {
            Ok(value) => value,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The runtime is shutting down.
            Err(_) => std::future::pending().await,
        }
    }

    fn report_error(&self, progress: &mut Progress, error: &Error) {
        let cause = error.to_string();
        if !error.is_run_unavailable() && progress.last_warning.as_ref() != Some(&cause) {
            tracing::warn!(run = %self.run.id(), %cause, "the plan file is not in sync");
            progress.last_warning = Some(cause);
        }
    }
}
