//! Runs a team's `on_task_completed` command at least once for each completed task.

use std::collections::VecDeque;
use std::time::Duration;

use orgrun::{Control, Event, RequiredTasks, Run, Seq, State, TaskId};
use orgrun_agents::Hook;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::error::Error;

const INITIAL_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);
/// The last attempt gives up on the remaining tasks once no delivery has succeeded for this long.
const FINISH_TIMEOUT: Duration = Duration::from_secs(30);

/// Delivers completions in the background. Dropping this handle stops the deliveries.
///
/// A delivery is acknowledged in the run's log after the command has succeeded, so a crash repeats
/// it. A failed one is retried with backoff, and does not block the others.
pub(crate) struct CompletionHook {
    finish_request: CancellationToken,
    task: AbortOnDropHandle<Result<(), Error>>,
}

struct DeliveryWorker {
    run: Run,
    hook: Hook,
    finish_request: CancellationToken,
}

impl CompletionHook {
    pub fn start(run: Run, hook: Hook) -> Self {
        let finish_request = CancellationToken::new();
        let worker = DeliveryWorker { run, hook, finish_request: finish_request.clone() };
        Self { finish_request, task: AbortOnDropHandle::new(tokio::spawn(worker.deliver_all())) }
    }

    /// Makes a last attempt to deliver each outstanding completion.
    pub async fn finish(self) -> Result<(), Error> {
        self.finish_request.cancel();
        self.task.await.unwrap_or(Err(orgrun::Error::Stopped.into()))
    }
}

impl DeliveryWorker {
    async fn deliver_all(self) -> Result<(), Error> {
        while let Err(error) = self.deliver_until_finish().await {
            // The engine has stopped, or the run was archived or deleted.
            if matches!(error, orgrun::Error::Stopped | orgrun::Error::Refused(_)) {
                return Ok(());
            }
            let delay = tokio::time::sleep(INITIAL_RETRY_DELAY);
            if self.finish_request.run_until_cancelled(delay).await.is_none() {
                break;
            }
        }
        self.deliver_remaining().await
    }

    async fn deliver_until_finish(&self) -> Result<(), orgrun::Error> {
        let (backlog, seq) = self.list_undelivered().await?;
        let (sender, receiver) = mpsc::unbounded_channel();
        tokio::select! {
            outcome = self.follow_completions(seq, sender) => outcome,
            outcome = self.deliver_queue(backlog.into(), receiver) => outcome,
        }
    }

    async fn list_undelivered(&self) -> Result<(Vec<TaskId>, Seq), orgrun::Error> {
        // An archived run cannot record an acknowledgement, so its deliveries would repeat forever.
        let list_tasks = |state: &State, _| match state.status().is_final() {
            true => (Vec::new(), state.seq()),
            false => (state.list_unacknowledged_completions(), state.seq()),
        };
        self.run.read_state(RequiredTasks::Current, list_tasks).await
    }

    /// Sends each task that completes after log entry `seq`. It returns only on an error.
    async fn follow_completions(
        &self,
        seq: Seq,
        sender: mpsc::UnboundedSender<TaskId>,
    ) -> Result<(), orgrun::Error> {
        let mut follower = self.run.follow(seq).await?;
        loop {
            for event in follower.next_page().await?.into_iter().flat_map(|entry| entry.events) {
                if let Event::TaskCompleted { task, .. } = event {
                    sender.send(task).ok();
                }
            }
        }
    }

    async fn deliver_queue(
        &self,
        mut queue: VecDeque<TaskId>,
        mut receiver: mpsc::UnboundedReceiver<TaskId>,
    ) -> Result<(), orgrun::Error> {
        let (mut failed, mut delay) = (Vec::new(), INITIAL_RETRY_DELAY);
        let mut retry_time = Instant::now();
        while !self.finish_request.is_cancelled() {
            let Some(task) = queue.pop_front() else {
                if failed.is_empty() {
                    delay = INITIAL_RETRY_DELAY;
                }
                tokio::select! {
                    () = self.finish_request.cancelled() => {}
                    task = receiver.recv() => queue.extend(task),
                    () = sleep_until(retry_time), if !failed.is_empty() => {
                        queue.extend(failed.drain(..));
                        delay = MAX_RETRY_DELAY.min(delay * 2);
                    }
                }
                continue;
            };
            if let Err(cause) = self.deliver_task(&task).await? {
                tracing::warn!(run = %self.run.id(), %task, %cause, "on_task_completed failed");
                if failed.is_empty() {
                    retry_time = Instant::now() + delay;
                }
                failed.push(task);
            }
        }
        Ok(())
    }

    async fn deliver_remaining(&self) -> Result<(), Error> {
        let (tasks, _) = self.list_undelivered().await?;
        let (mut count, mut success_time, mut last_cause) = (tasks.len(), Instant::now(), None);
        for task in &tasks {
            match self.deliver_task(task).await? {
                Ok(()) => (count, success_time) = (count - 1, Instant::now()),
                Err(cause) => last_cause = Some(cause),
            }
            if success_time.elapsed() > FINISH_TIMEOUT {
                break;
            }
        }
        last_cause.map_or(Ok(()), |source| Err(Error::CompletionHook { count, source }))
    }

    /// Runs the command for task `id`. The inner result is the command's.
    async fn deliver_task(&self, id: &TaskId) -> Result<std::io::Result<()>, orgrun::Error> {
        let task_id = id.clone();
        let read_task = move |state: &State, _| {
            (state.task(&task_id).cloned(), state.find_plan_id(&task_id).cloned())
        };
        let required_tasks = RequiredTasks::Tasks(vec![id.clone()]);
        let (task, plan_id) = self.run.read_state(required_tasks, read_task).await?;
        let commit = task.as_ref().and_then(|task| task.merge_commit.as_deref());
        let run_id = self.run.id();
        let input = json!({"run": run_id, "task": task, "plan_id": plan_id, "commit": commit});
        let variables = [
            ("ORGRUN_RUN", run_id.as_str()),
            ("ORGRUN_TASK", id.as_str()),
            ("ORGRUN_PLAN_ID", plan_id.as_ref().map_or("", TaskId::as_str)),
            ("ORGRUN_COMMIT", commit.unwrap_or_default()),
        ];
        let outcome = self.hook.run(&input.to_string(), &variables).await;
        if outcome.is_ok() {
            self.run.perform(Control::AcknowledgeCompletions { tasks: vec![id.clone()] }).await?;
        }
        Ok(outcome)
    }
}
