//! Runs a team's `on_escalation` command for each alert.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use orgrun::{Alert, MailId, Run};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::hook::Hook;

/// It exceeds a hook's timeout, so that one alert on which the command hangs leaves time for others.
const FINISH_TIMEOUT: Duration = Duration::from_secs(30);
const INITIAL_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);

/// Passes each of a run's alerts to a command, at least once, as JSON on standard input.
///
/// An alert counts as delivered once the command exits with code 0. A failed delivery is retried
/// with backoff and does not block later alerts. Dropping this handle stops the deliveries.
pub struct AlertDispatcher {
    finish_request: CancellationToken,
    task: AbortOnDropHandle<Result<(), AlertDeliveryError>>,
}

/// Why alerts remain undelivered until the next start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AlertDeliveryError {
    /// The command failed.
    #[error("on_escalation left {count} alert(s) for the next start: {cause}")]
    Undelivered {
        /// The number of alerts for which it failed.
        count: usize,
        /// The last failure.
        cause: String,
    },
    /// The command was still running when the timeout expired.
    #[error(
        "on_escalation timed out after {FINISH_TIMEOUT:?}; its alerts are left for the next start"
    )]
    Unfinished,
    /// The run could not be read or written.
    #[error(transparent)]
    Engine(#[from] orgrun::Error),
}

impl AlertDispatcher {
    /// Starts delivering alerts to `command`, which runs in `working_directory` with the host's
    /// environment.
    pub fn start(run: Run, command: Vec<String>, working_directory: PathBuf) -> Self {
        let finish_request = CancellationToken::new();
        let worker = DeliveryWorker {
            run,
            hook: Hook { command, working_directory },
            delivered: BTreeSet::new(),
            failure_counts: BTreeMap::new(),
        };
        let task = tokio::spawn(worker.deliver_until(finish_request.clone()));
        Self { finish_request, task: AbortOnDropHandle::new(task) }
    }

    /// Makes a last attempt to deliver the pending alerts, for up to 30 seconds. Call it before the
    /// engine shuts down.
    pub async fn finish(self) -> Result<(), AlertDeliveryError> {
        self.finish_request.cancel();
        match timeout(FINISH_TIMEOUT, self.task).await {
            Ok(Ok(result)) => result,
            Ok(Err(_)) | Err(_) => Err(AlertDeliveryError::Unfinished),
        }
    }
}

struct DeliveryWorker {
    run: Run,
    hook: Hook,
    /// Delivered but unacknowledged alerts. Acknowledgement is cumulative, so they wait for any
    /// earlier alert that keeps failing.
    delivered: BTreeSet<MailId>,
    failure_counts: BTreeMap<MailId, u32>,
}

impl DeliveryWorker {
    async fn deliver_until(
        mut self,
        finish_request: CancellationToken,
    ) -> Result<(), AlertDeliveryError> {
        let mut delay = INITIAL_RETRY_DELAY;
        while let Some(alert) = finish_request.run_until_cancelled(self.run.next_alert()).await {
            let result = match alert {
                Ok(_) => self.deliver_pending_alerts().await,
                Err(error) => Err(error.into()),
            };
            match result {
                Ok(()) => delay = INITIAL_RETRY_DELAY,
                // The engine has stopped, or the run was deleted.
                Err(AlertDeliveryError::Engine(
                    orgrun::Error::Stopped | orgrun::Error::Refused(_),
                )) => {
                    return result;
                }
                Err(_) => {
                    finish_request.run_until_cancelled(sleep(delay)).await;
                    delay = MAX_RETRY_DELAY.min(delay * 2);
                }
            }
        }
        self.deliver_pending_alerts().await
    }

    /// Tries each undelivered alert once, in ascending order of failure count.
    async fn deliver_pending_alerts(&mut self) -> Result<(), AlertDeliveryError> {
        let alerts = self.run.list_alerts().await?;
        // An alert leaves the list once it is acknowledged or its cause is resolved.
        let pending_ids: BTreeSet<_> = alerts.iter().map(|alert| alert.id).collect();
        self.delivered.retain(|id| pending_ids.contains(id));
        self.failure_counts.retain(|id, _| pending_ids.contains(id));

        let mut queue: Vec<_> =
            alerts.iter().filter(|alert| !self.delivered.contains(&alert.id)).collect();
        queue.sort_by_key(|alert| self.failure_counts.get(&alert.id).copied());
        let mut unacknowledged = alerts.iter().peekable();
        let (mut queue, mut causes) = (queue.into_iter(), Vec::new());
        loop {
            while let Some(alert) = unacknowledged.next_if(|next| self.delivered.contains(&next.id))
            {
                self.run.acknowledge(alert.id).await?;
            }
            let Some(alert) = queue.next() else { break };
            if let Err(cause) = self.deliver_alert(alert).await {
                tracing::warn!(run = %alert.run, alert = %alert.id, %cause, "on_escalation failed");
                *self.failure_counts.entry(alert.id).or_default() += 1;
                causes.push(cause.to_string());
            } else {
                self.delivered.insert(alert.id);
            }
        }
        let count = causes.len();
        causes.pop().map_or(Ok(()), |cause| Err(AlertDeliveryError::Undelivered { count, cause }))
    }

    async fn deliver_alert(&self, alert: &Alert) -> io::Result<()> {
        let input = serde_json::to_string(alert)?;
        self.hook.run(&input, &[("ORGRUN_RUN", alert.run.as_str())]).await
    }
}
