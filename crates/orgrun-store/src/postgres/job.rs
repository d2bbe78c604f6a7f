//! The requests that the writer processes, and the guard that releases a lease through them.

use std::sync::Arc;

use async_trait::async_trait;
use orgrun_core::RunId;
use tokio::sync::{mpsc, oneshot};

use super::append_group::QueuedAppend;
use super::membership::Membership;
use super::run_lease::RunLease;
use crate::{Lease, StoreError};

pub(super) type Reply<T> = oneshot::Sender<Result<T, StoreError>>;

pub(super) enum Job {
    Append(QueuedAppend),
    Release(Arc<RunLease>),
    Acquire(RunId, Reply<LeaseGuard>),
    /// Stores whether this host currently claims the run.
    SyncClaim(RunId, Reply<()>),
    /// Replies when every earlier job is complete.
    Flush(Reply<()>),
    Close,
}

#[derive(Clone)]
pub(super) struct JobSender(pub mpsc::UnboundedSender<Job>);

impl JobSender {
    /// After the log is closed the job is dropped, which fails its caller with `Closed`.
    pub fn send_job(&self, job: Job) {
        self.0.send(job).ok();
    }

    /// Sends the job that `create_job` returns, and waits for its reply.
    pub async fn run_job<T>(
        &self,
        create_job: impl FnOnce(Reply<T>) -> Job,
    ) -> Result<T, StoreError> {
        let (reply, result) = oneshot::channel();
        self.send_job(create_job(reply));
        result.await.unwrap_or(Err(StoreError::Closed))
    }
}

/// Keeps a lease in the lease table, and releases it on drop.
pub(super) struct LeaseGuard {
    pub lease: Arc<RunLease>,
    membership: Arc<Membership>,
    jobs: JobSender,
}

impl LeaseGuard {
    pub fn new(lease: Arc<RunLease>, membership: Arc<Membership>, jobs: JobSender) -> Self {
        membership.leases.insert(lease.clone());
        Self { lease, membership, jobs }
    }
}

impl Drop for LeaseGuard {
    fn drop(&mut self) {
        self.membership.leases.remove(&self.lease);
        self.jobs.send_job(Job::Release(self.lease.clone()));
    }
}

#[async_trait]
impl Lease for LeaseGuard {
    fn is_valid(&self) -> bool {
        self.lease.is_valid()
    }

    async fn wait_until_lost(&self) {
        self.lease.lost.cancelled().await;
    }
}
