//! The leases through which the hosts of a shared log divide its runs.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use orgrun_core::RunId;

use crate::StoreError;

/// Assigns each run to at most one host at a time.
#[async_trait]
pub trait Leases: Send + Sync {
    /// Acquires the lease on `run`, which need not exist yet, or fails with
    /// [`Elsewhere`](StoreError::Elsewhere).
    ///
    /// Once it returns, no append under an earlier lease can succeed. The run's appends use this
    /// lease until it is dropped.
    async fn acquire(&self, run: &RunId) -> Result<Arc<dyn Lease>, StoreError>;

    /// Waits while another host holds or claims the name `run` without having stored a record.
    ///
    /// It returns when that host stores the run or releases the name, and at the latest after that
    /// host's lease duration, by which time a dead host's reservation has expired.
    async fn wait_for_name(&self, run: &RunId) -> Result<(), StoreError>;

    /// Adds this host to the queue of claimants of `run`, because it has the run's agents.
    ///
    /// Only the first claimant may hold a claimed run, loaded or not. Any other holder releases it.
    async fn claim(&self, run: &RunId) -> Result<(), StoreError>;

    /// Removes this host from the queue of claimants of `run`.
    fn withdraw_claim(&self, run: &RunId);

    /// A sample of the runs that have pending work and no holder, and that this host may acquire.
    /// With `claimed_only`, it includes only runs for which this host is the first claimant.
    async fn list_unheld_runs(&self, claimed_only: bool) -> Result<Vec<RunId>, StoreError>;

    /// Publishes the `address` to which other hosts forward requests for this host's runs.
    fn advertise_address(&self, address: &str);

    /// The advertised addresses of the live hosts.
    async fn list_addresses(&self) -> Result<Vec<String>, StoreError>;

    /// The highest record format version that every live host, including this one, can read.
    ///
    /// The value is cached at each renewal, and is 1 until this host has first needed a lease. The
    /// log also rejects an append whose version a live host cannot read, in case the value is stale.
    fn get_common_record_version(&self) -> u8;

    /// How long a host keeps its leases after its last successful renewal.
    fn get_lease_duration(&self) -> Duration;
}

/// One host's exclusive right to one run. Dropping it releases the run after the queued appends.
#[async_trait]
pub trait Lease: Send + Sync {
    /// Whether this host's own clocks guarantee that no other host holds the run.
    fn is_valid(&self) -> bool;

    /// Waits until the lease expires, an append under it fails, or another host claims the run.
    async fn wait_until_lost(&self);
}
