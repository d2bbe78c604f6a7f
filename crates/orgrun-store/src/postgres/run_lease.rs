//! The state of the leases that this host holds.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use orgrun_core::RunId;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::session::HostSession;
use crate::StoreError;

/// The values that fence a run's appends.
pub(super) struct RunLease {
    pub run: RunId,
    /// The run's `id` in `orgrun_runs`.
    pub row_id: i64,
    pub epoch: i64,
    pub session: Arc<HostSession>,
    /// The sequence number of the run's last record, which only the lease's holder can change.
    pub last_seq: AtomicU64,
    pub lost: CancellationToken,
}

impl RunLease {
    pub fn is_valid(&self) -> bool {
        self.session.is_active() && !self.lost.is_cancelled()
    }

    pub fn create_lost_error(&self) -> StoreError {
        let run = &self.run;
        StoreError::Unavailable(format!(
            "this host lost its lease on run {run}; retry the call with the same call id"
        ))
    }
}

/// The most recent lease on each run that this host holds.
#[derive(Default)]
pub(super) struct LeaseTable(Mutex<HashMap<RunId, Arc<RunLease>>>);

impl LeaseTable {
    pub fn get(&self, run: &RunId) -> Option<Arc<RunLease>> {
        self.0.lock().get(run).cloned()
    }

    /// Marks the run's previous lease as lost.
    pub fn insert(&self, lease: Arc<RunLease>) {
        let previous = self.0.lock().insert(lease.run.clone(), lease);
        previous.inspect(|previous| previous.lost.cancel());
    }

    /// Does nothing if a later lease has replaced `lease`.
    pub fn remove(&self, lease: &Arc<RunLease>) {
        let mut leases = self.0.lock();
        if leases.get(&lease.run).is_some_and(|current| Arc::ptr_eq(current, lease)) {
            leases.remove(&lease.run);
        }
    }
}
