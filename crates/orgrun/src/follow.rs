//! Subscriptions to a run's log, activity and alerts.

use std::time::Duration;

use futures_util::Stream;
use orgrun_core::{Alert, Command, LogEntry, MailId, RequiredTasks, RunActivity, Seq};
use orgrun_store::Reader;
use tokio::sync::watch;

use crate::actors::{DurableStatus, RunMessage};
use crate::{Error, Run};

/// The delay between retries while a shared log is unavailable.
pub(crate) const OUTAGE_RETRY_DELAY: Duration = Duration::from_millis(200);

/// Reads a run's durable log entries in order, and waits for new ones.
///
/// It reads directly from the log, so a slow follower does not block the run.
pub struct Follower {
    subscription: StatusSubscription,
    reader: Reader,
}

impl Follower {
    /// Waits for at least one new log entry, and returns the next page.
    pub async fn next_page(&mut self) -> Result<Vec<LogEntry>, Error> {
        let read = self.reader.seq();
        loop {
            self.subscription.wait_until(|status| status.seq > read).await?;
            match self.reader.next_page().await {
                Err(error) if error.is_transient() => tokio::time::sleep(OUTAGE_RETRY_DELAY).await,
                page => return Ok(page?),
            }
        }
    }

    /// Converts to a stream of log entries. The stream ends after an error, such as the engine
    /// stopping.
    pub fn into_stream(self) -> impl Stream<Item = Result<LogEntry, Error>> + Send {
        futures_util::stream::try_unfold(
            (self, Vec::new().into_iter()),
            async |(mut follower, mut page)| {
                loop {
                    match page.next() {
                        Some(log_entry) => return Ok(Some((log_entry, (follower, page)))),
                        None => page = follower.next_page().await?.into_iter(),
                    }
                }
            },
        )
    }
}

/// A subscription that survives restarts of the run actor, and keeps the run loaded.
struct StatusSubscription {
    run: Run,
    receiver: Option<watch::Receiver<DurableStatus>>,
}

impl StatusSubscription {
    async fn wait_until(
        &mut self,
        predicate: impl Fn(&DurableStatus) -> bool,
    ) -> Result<DurableStatus, Error> {
        loop {
            if let Some(receiver) = &mut self.receiver
                && let Ok(status) = receiver.wait_for(&predicate).await
            {
                return Ok(*status);
            }
            self.receiver = match self.run.ask(RunMessage::Subscribe).await {
                Err(Error::Restarted) => None,
                Err(error) if error.is_transient() => {
                    tokio::time::sleep(OUTAGE_RETRY_DELAY).await;
                    None
                }
                subscribed => Some(subscribed?),
            };
        }
    }
}

impl Run {
    /// Follows the log, starting after sequence number `after`. Pass 0 to read from the start.
    pub async fn follow(&self, after: Seq) -> Result<Follower, Error> {
        let (log, mut subscription) = (self.host.log.clone(), self.create_subscription());
        let after = after.min(subscription.wait_until(|_| true).await?.seq);
        Ok(Follower {
            subscription,
            reader: Reader::open_after(log, self.id.clone(), after).await?,
        })
    }

    /// Waits until the run has no work left or needs the user's action.
    pub async fn settled(&self) -> Result<RunActivity, Error> {
        Ok(self
            .create_subscription()
            .wait_until(|status| status.standing != RunActivity::Busy)
            .await?
            .standing)
    }

    /// Waits for the oldest alert that hasn't been [acknowledged](Run::acknowledge).
    ///
    /// Acknowledge it only after acting on it, and no crash can lose one.
    pub async fn next_alert(&self) -> Result<Alert, Error> {
        loop {
            // The subscription to a run actor that has stopped keeps its last status forever, so
            // each iteration subscribes again.
            self.create_subscription().wait_until(|status| status.has_alerts).await?;
            if let Some(mut alert) = self
                .read_state(RequiredTasks::Current, |state, _| state.alerts().next().cloned())
                .await?
            {
                self.command_context().render_alert(&mut alert);
                return Ok(alert);
            }
        }
    }

    /// Every alert that has not been acknowledged, oldest first.
    pub async fn list_alerts(&self) -> Result<Vec<Alert>, Error> {
        let mut alerts: Vec<_> = self
            .read_state(RequiredTasks::Current, |state, _| state.alerts().cloned().collect())
            .await?;
        alerts.iter_mut().for_each(|alert| self.command_context().render_alert(alert));
        Ok(alerts)
    }

    /// Records that all alerts up to and including `alert` were delivered to the user.
    pub async fn acknowledge(&self, alert: MailId) -> Result<(), Error> {
        self.execute(Command::AcknowledgeAlerts(alert)).await?.result?;
        Ok(())
    }

    fn create_subscription(&self) -> StatusSubscription {
        StatusSubscription { run: self.clone(), receiver: None }
    }
}
