//! Background synchronization with the other hosts of a shared log.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use orgrun_store::Leases;

use super::RunMessage;
use crate::host::{Host, RunActorEntry};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// The poll interval after orphaned runs were found, since more may remain.
const FAST_POLL_INTERVAL: Duration = Duration::from_millis(50);

pub(super) async fn sync_shared_log(host: Arc<Host>) {
    match host.log.leases() {
        Some(leases) if host.options.role.is_host() => take_over_orphans(&host, leases).await,
        Some(_) => refresh_loaded_runs(&host).await,
        None => {}
    }
}

/// Refreshes idle loaded runs for their followers. An engine without leases is not notified of
/// appends.
async fn refresh_loaded_runs(host: &Arc<Host>) {
    loop {
        tokio::time::sleep(2 * POLL_INTERVAL).await;
        let is_idle = |run: &RunActorEntry| run.status.queued_messages.load(Ordering::Relaxed) == 0;
        host.find_loaded_runs(is_idle).iter().for_each(|run| host.send(run, RunMessage::Inspect));
    }
}

/// Loads the runs that have pending work and no lease holder.
async fn take_over_orphans(host: &Arc<Host>, leases: &dyn Leases) {
    loop {
        // The log reports its own outages.
        let mut orphans = leases
            .list_unheld_runs(host.options.role == crate::EngineRole::ClaimedRunsHost)
            .await
            .unwrap_or_default();
        if host.closing.load(Ordering::Relaxed) {
            return;
        }
        orphans.retain(|run| !host.unloadable.contains(run));
        orphans.iter().for_each(|run| host.send(run, RunMessage::Inspect));
        tokio::time::sleep(if orphans.is_empty() { POLL_INTERVAL } else { FAST_POLL_INTERVAL })
            .await;
    }
}
