//! The single connection that appends records and changes leases, which keeps those in order.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use orgrun_core::RunId;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::append_group::{AppendGroup, QueuedAppend};
use super::connection::{Arguments, ReconnectingClient};
use super::job::{Job, JobSender, LeaseGuard, Reply};
use super::membership::Membership;
use super::rows::{get_column, get_scalar};
use super::run_lease::RunLease;
use super::schema::{REQUIRE_VERSIONS, VERSIONED_HOSTS_VERSION};
use super::session::HostSession;
use crate::StoreError;

/// These two limits bound the latency that a batch adds to its first job.
const MAX_BATCH_JOBS: usize = 1024;
const MAX_BATCH_BYTES: usize = 16 << 20;

/// The jobs that were queued together. Each kind shares a statement, in the order of the fields.
#[derive(Default)]
struct WriteBatch {
    appends: Vec<QueuedAppend>,
    releases: Vec<Arc<RunLease>>,
    claim_syncs: Vec<(RunId, Reply<()>)>,
    acquisitions: Vec<(RunId, Reply<LeaseGuard>)>,
    flushes: Vec<Reply<()>>,
    closes_log: bool,
}

type AcquireResults = BTreeMap<RunId, Result<Arc<RunLease>, StoreError>>;

pub(super) struct Writer {
    pub membership: Arc<Membership>,
    pub jobs: JobSender,
    pub client: ReconnectingClient,
}

impl WriteBatch {
    fn collect_jobs(first_job: Job, queue: &mut UnboundedReceiver<Job>) -> Self {
        let (mut batch, mut byte_count) = (Self::default(), 0);
        let queued_jobs = std::iter::from_fn(|| queue.try_recv().ok());
        for job in [first_job].into_iter().chain(queued_jobs).take(MAX_BATCH_JOBS) {
            match job {
                Job::Append(append) => {
                    byte_count += append.byte_count;
                    batch.appends.push(append);
                }
                Job::Release(lease) => batch.releases.push(lease),
                Job::Acquire(run, reply) => batch.acquisitions.push((run, reply)),
                Job::SyncClaim(run, reply) => batch.claim_syncs.push((run, reply)),
                Job::Flush(reply) => batch.flushes.push(reply),
                Job::Close => batch.closes_log = true,
            }
            if batch.closes_log || byte_count >= MAX_BATCH_BYTES {
                break;
            }
        }
        batch
    }
}

impl Writer {
    /// Returns when the log is closed.
    pub async fn process_jobs(&mut self, mut queue: UnboundedReceiver<Job>) {
        while let Some(first_job) = queue.recv().await {
            let WriteBatch {
                appends,
                mut releases,
                claim_syncs,
                acquisitions,
                flushes,
                closes_log,
            } = WriteBatch::collect_jobs(first_job, &mut queue);
            releases.extend(self.write_appends(appends).await);
            self.release_leases(releases).await;
            if !claim_syncs.is_empty() {
                let result = self.sync_claims(claim_syncs.iter().map(|(run, _)| run)).await;
                claim_syncs.into_iter().for_each(|(_, reply)| drop(reply.send(result.clone())));
            }
            let runs = acquisitions.iter().map(|(run, _)| run).collect();
            let mut leases = self.acquire_leases(runs).await;
            // If several jobs request one run, the last one gets the lease.
            for (run, reply) in acquisitions.into_iter().rev() {
                let lease = leases.remove(&run);
                let lease = lease.unwrap_or(Err(StoreError::Elsewhere { run, address: None }));
                let create_guard =
                    |lease| LeaseGuard::new(lease, self.membership.clone(), self.jobs.clone());
                reply.send(lease.map(create_guard)).ok();
            }
            flushes.into_iter().for_each(|reply| drop(reply.send(Ok(()))));
            if closes_log {
                return;
            }
        }
    }

    /// An append that has no lease gets a temporary one. Returns those, for the caller to release.
    async fn write_appends(
        &mut self,
        appends: Vec<QueuedAppend>,
    ) -> impl Iterator<Item = Arc<RunLease>> + use<> {
        let unleased = appends.iter().filter(|append| append.lease.is_none());
        let temporary_leases =
            self.acquire_leases(unleased.map(|append| &append.run).collect()).await;
        let mut group = AppendGroup::default();
        for append in appends {
            let lease =
                append.lease.clone().map_or_else(|| temporary_leases[&append.run].clone(), Ok);
            let lease = match lease {
                Ok(lease) => {
                    let version = append.get_record_version();
                    self.require_record_version(&lease.session, version).await.map(|()| lease)
                }
                Err(error) => Err(error),
            };
            group.add_append(append, lease);
        }
        group.commit(&mut self.client).await;
        temporary_leases.into_values().flatten()
    }

    /// Fails if a live host cannot read `version`, and otherwise stops such a host from joining.
    async fn require_record_version(
        &mut self,
        session: &HostSession,
        version: u8,
    ) -> Result<(), StoreError> {
        if version <= session.required_record_version.load(Ordering::Relaxed) {
            return Ok(());
        }
        let versions = [VERSIONED_HOSTS_VERSION, version.into()];
        let arguments = versions.each_ref().map(|version| (version as _, Type::INT2));
        if !get_scalar(&self.update_ownership(session, REQUIRE_VERSIONS, &arguments).await?)? {
            return Err(StoreError::Io(format!(
                "this change needs record format version {version}, which a live host of an earlier \
                 release cannot read; upgrade or stop that host, then retry"
            )));
        }
        session.required_record_version.store(version, Ordering::Relaxed);
        Ok(())
    }

    async fn release_leases(&mut self, mut leases: Vec<Arc<RunLease>>) {
        // The leases of an ended session are released when its row is evicted.
        leases.retain(|lease| !lease.session.ended.is_cancelled());
        let Some(session) = leases.first().map(|lease| lease.session.clone()) else { return };
        let (row_ids, epochs): (Vec<_>, Vec<_>) =
            leases.iter().map(|lease| (lease.row_id, lease.epoch)).unzip();
        let arguments = [(&row_ids as _, Type::INT8_ARRAY), (&epochs as _, Type::INT8_ARRAY)];
        self.update_ownership(&session, "SELECT orgrun_release($1, $2)", &arguments).await.ok();
    }

    async fn sync_claims(&mut self, runs: impl Iterator<Item = &RunId>) -> Result<(), StoreError> {
        const SQL: &str = "
            WITH withdrawn AS (DELETE FROM orgrun_claims WHERE host = $1 AND name = ANY ($3))
            INSERT INTO orgrun_claims (name, host) SELECT unnest($2), $1 ON CONFLICT DO NOTHING";
        let session = self.membership.get_session().await?;
        let (claimed, withdrawn): (Vec<_>, Vec<_>) = runs
            .map(RunId::as_str)
            .partition(|run| self.membership.claims.lock().contains(&RunId::from(*run)));
        let arguments = [
            (&session.host_id as _, Type::INT8),
            (&claimed as _, Type::TEXT_ARRAY),
            (&withdrawn as _, Type::TEXT_ARRAY),
        ];
        self.update_ownership(&session, SQL, &arguments).await.map(drop)
    }

    /// Every host locks runs in name order, which prevents deadlocks.
    async fn acquire_leases(&mut self, runs: BTreeSet<&RunId>) -> AcquireResults {
        const SQL: &str = "SELECT * FROM orgrun_acquire($1, $2)";
        if runs.is_empty() {
            return AcquireResults::new();
        }
        let query = async {
            let session = self.membership.get_session().await?;
            let names: Vec<_> = runs.iter().map(|run| run.as_str()).collect();
            let arguments = [(&session.host_id as _, Type::INT8), (&names as _, Type::TEXT_ARRAY)];
            let rows = self.update_ownership(&session, SQL, &arguments).await?;
            Ok::<_, StoreError>((session, rows))
        };
        let result = query.await;
        let get_lease = |index: usize, run: &RunId| {
            let (session, rows) = result.as_ref().map_err(Clone::clone)?;
            let row = rows.get(index).ok_or_else(|| self.create_session_expired_error())?;
            parse_lease(row, run, session)
        };
        runs.iter()
            .enumerate()
            .map(|(index, run)| ((*run).clone(), get_lease(index, run)))
            .collect()
    }

    /// Runs a statement that changes this host's leases or claims. A failure ends the session,
    /// because the host and the database may then disagree about what the host holds.
    async fn update_ownership(
        &mut self,
        session: &HostSession,
        sql: &str,
        arguments: &Arguments<'_>,
    ) -> Result<Vec<Row>, StoreError> {
        let query = self.client.query_with_retry(sql, arguments);
        let result = session.ended.run_until_cancelled(query).await;
        result
            .ok_or_else(|| self.create_session_expired_error())?
            .inspect_err(|_| session.ended.cancel())
    }

    fn create_session_expired_error(&self) -> StoreError {
        StoreError::Unavailable(format!(
            "lease expired: no successful renewal within lease={:?}; retry the request",
            self.membership.connector.lease_duration
        ))
    }
}

/// Converts a result row of `orgrun_acquire`.
fn parse_lease(
    row: &Row,
    run: &RunId,
    session: &Arc<HostSession>,
) -> Result<Arc<RunLease>, StoreError> {
    let run = run.clone();
    let Some(row_id) = get_column(row, 0)? else {
        return Err(StoreError::Elsewhere { run, address: get_column(row, 3)? });
    };
    Ok(Arc::new(RunLease {
        run,
        row_id,
        epoch: get_column(row, 1)?,
        session: session.clone(),
        last_seq: (get_column::<i64>(row, 2)? as u64).into(),
        lost: session.ended.child_token(),
    }))
}
