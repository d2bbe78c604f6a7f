//! The [`Leases`] implementation.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use orgrun_core::RunId;
use tokio::sync::oneshot;
use tokio_postgres::types::Type;

use super::connection::RETRY_INTERVAL;
use super::handle::PostgresLog;
use super::job::{Job, LeaseGuard};
use super::read_pool::OwnedArgument;
use super::rows::{get_column, get_scalar};
use crate::{Lease, Leases, StoreError};

/// Small enough that every surviving host gets a share of a dead host's runs.
const MAX_ORPHANS_PER_QUERY: i32 = 256;

/// Names are sent in batches, so one that PostgreSQL rejects would fail the others too.
pub(super) fn validate_run_name(run: &RunId) -> Result<(), StoreError> {
    run.check().map_err(|refusal| StoreError::Io(refusal.message.into()))
}

impl PostgresLog {
    pub(super) async fn acquire_guard(&self, run: &RunId) -> Result<LeaseGuard, StoreError> {
        validate_run_name(run)?;
        self.jobs.run_job(|reply| Job::Acquire(run.clone(), reply)).await
    }

    /// If `run` has no records, the latest expiry among the other live hosts that hold or claim it.
    async fn get_reservation_expiry(&self, run: &RunId) -> Result<Option<SystemTime>, StoreError> {
        const SQL: &str = "
            SELECT max(expires_at) FROM orgrun_hosts
            WHERE process <> $2 AND expires_at > now()
                AND id IN (
                    SELECT holder FROM orgrun_runs WHERE name = $1
                    UNION SELECT host FROM orgrun_claims WHERE name = $1
                )
                AND NOT EXISTS (SELECT FROM orgrun_runs WHERE name = $1 AND seq > 0)";
        let arguments: Vec<OwnedArgument> = vec![
            (Box::new(run.to_string()), Type::TEXT),
            (Box::new(self.membership.process_id), Type::INT8),
        ];
        get_scalar(&self.run_query(self.get_lease_duration(), SQL, arguments).await?)
    }

    async fn get_database_time(&self) -> Result<SystemTime, StoreError> {
        get_scalar(&self.run_query(self.get_lease_duration(), "SELECT now()", Vec::new()).await?)
    }
}

#[async_trait]
impl Leases for PostgresLog {
    async fn acquire(&self, run: &RunId) -> Result<Arc<dyn Lease>, StoreError> {
        Ok(Arc::new(self.acquire_guard(run).await?))
    }

    async fn wait_for_name(&self, run: &RunId) -> Result<(), StoreError> {
        validate_run_name(run)?;
        let Some(expires_at) = self.get_reservation_expiry(run).await? else { return Ok(()) };
        // A reservation that outlasts its first expiry has been renewed, so its host is live.
        while self.get_database_time().await? <= expires_at
            && self.get_reservation_expiry(run).await?.is_some()
        {
            tokio::time::sleep(2 * RETRY_INTERVAL).await;
        }
        Ok(())
    }

    async fn claim(&self, run: &RunId) -> Result<(), StoreError> {
        validate_run_name(run)?;
        self.membership.claims.lock().insert(run.clone());
        self.jobs.run_job(|reply| Job::SyncClaim(run.clone(), reply)).await
    }

    fn withdraw_claim(&self, run: &RunId) {
        if self.membership.claims.lock().remove(run) {
            self.jobs.send_job(Job::SyncClaim(run.clone(), oneshot::channel().0));
        }
    }

    async fn list_unheld_runs(&self, claimed_only: bool) -> Result<Vec<RunId>, StoreError> {
        const SQL: &str = "SELECT orgrun_orphans($1, $2, $3)";
        let host_id = self.membership.get_session().await?.host_id;
        let arguments: Vec<OwnedArgument> = vec![
            (Box::new(host_id), Type::INT8),
            (Box::new(claimed_only), Type::BOOL),
            (Box::new(MAX_ORPHANS_PER_QUERY), Type::INT4),
        ];
        let rows = self.run_query(self.get_lease_duration(), SQL, arguments).await?;
        rows.iter().map(|row| get_column::<&str>(row, 0).map(RunId::from)).collect()
    }

    fn advertise_address(&self, address: &str) {
        self.membership.set_address(address);
    }

    async fn list_addresses(&self) -> Result<Vec<String>, StoreError> {
        const SQL: &str =
            "SELECT address FROM orgrun_hosts WHERE address IS NOT NULL AND expires_at > now()";
        let rows = self.run_query(self.get_lease_duration(), SQL, Vec::new()).await?;
        rows.iter().map(|row| get_column(row, 0)).collect()
    }

    fn get_common_record_version(&self) -> u8 {
        self.membership.common_record_version.load(Ordering::Relaxed)
    }

    fn get_lease_duration(&self) -> Duration {
        self.membership.connector.lease_duration
    }
}
