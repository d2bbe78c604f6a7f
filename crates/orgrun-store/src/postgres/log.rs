//! The [`Log`] implementation.

use std::sync::atomic::Ordering;
use std::time::Duration;

use async_trait::async_trait;
use orgrun_core::{RunId, RunStatus, Seq};
use tokio::time::{sleep, timeout};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::append_group::QueuedAppend;
use super::error::create_corruption_error;
use super::handle::PostgresLog;
use super::job::Job;
use super::leases::validate_run_name;
use super::read_pool::OwnedArgument;
use super::rows::{get_column, get_scalar};
use super::schema::{REQUIRE_VERSIONS, VERSIONED_HOSTS_VERSION};
use super::token_generation::CACHE_DURATION;
use crate::{Append, Leases, Log, RunListing, StoreError, StoredRun};

/// Long enough for the largest snapshot or deletion.
const QUERY_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_PAGE_RECORDS: usize = 2048;

#[async_trait]
impl Log for PostgresLog {
    fn append(&self, append: Append) {
        let lease = self.membership.leases.get(&append.run);
        match lease.is_none().then(|| validate_run_name(&append.run)) {
            Some(Err(error)) => (append.done)(Err(error)),
            Some(Ok(())) | None => {
                self.jobs.send_job(Job::Append(QueuedAppend::new(append, lease)))
            }
        }
    }

    async fn read(
        &self,
        run: &RunId,
        after: Seq,
        limit: usize,
    ) -> Result<Vec<Vec<u8>>, StoreError> {
        // A page ends with the record that takes it past 4 MiB.
        const SQL: &str = "
            SELECT page.record FROM orgrun_runs r LEFT JOIN LATERAL (
                SELECT seq, record, sum(length(record)) OVER (ORDER BY seq) - length(record) AS start
                FROM orgrun_records WHERE run = r.id AND seq > $2 AND seq <= $3
            ) page ON page.start < 4194304
            WHERE r.name = $1 AND r.seq > $2 AND $3 > $2 ORDER BY page.seq";
        let after = i64::try_from(after).unwrap_or(i64::MAX);
        let last_seq = after.saturating_add(limit.min(MAX_PAGE_RECORDS) as i64);
        let arguments = vec![
            bind_run_name(run),
            (Box::new(after), Type::INT8),
            (Box::new(last_seq), Type::INT8),
        ];
        let create_missing_error =
            || create_corruption_error(format!("log entry {} of run {run} is missing", after + 1));
        let rows = self.run_query(QUERY_TIMEOUT, SQL, arguments).await?;
        rows.iter()
            .map(|row| get_column::<Option<_>>(row, 0)?.ok_or_else(create_missing_error))
            .collect()
    }

    async fn get_run(&self, run: &RunId) -> Result<Option<StoredRun>, StoreError> {
        const SQL: &str =
            "SELECT name, seq, status, pending FROM orgrun_runs WHERE name = $1 AND seq > 0";
        self.run_query(QUERY_TIMEOUT, SQL, vec![bind_run_name(run)])
            .await?
            .first()
            .map(parse_run_entry)
            .transpose()
    }

    async fn list_runs(&self) -> Result<Vec<StoredRun>, StoreError> {
        const SQL: &str =
            "SELECT name, seq, status, pending FROM orgrun_runs WHERE seq > 0 ORDER BY name";
        self.run_query(QUERY_TIMEOUT, SQL, Vec::new()).await?.iter().map(parse_run_entry).collect()
    }

    async fn delete(&self, run: &RunId) -> Result<(), StoreError> {
        const SQL: &str = "SELECT orgrun_delete($1, $2)";
        self.jobs.run_job(Job::Flush).await?;
        let (lease, _temporary_guard) = match self.membership.leases.get(run) {
            Some(lease) => (lease, None),
            None => {
                self.acquire_guard(run).await.map(|guard| (guard.lease.clone(), Some(guard)))?
            }
        };
        // If the outcome is unknown, nothing more may be written under this lease.
        let invalidate_on_drop = lease.lost.clone().drop_guard();
        let arguments: Vec<OwnedArgument> =
            vec![(Box::new(lease.row_id), Type::INT8), (Box::new(lease.epoch), Type::INT8)];
        if !get_scalar(&self.run_query(QUERY_TIMEOUT, SQL, arguments).await?)? {
            return Err(lease.create_lost_error());
        }
        lease.last_seq.store(0, Ordering::Relaxed);
        invalidate_on_drop.disarm();
        Ok(())
    }

    async fn save_snapshot(&self, run: &RunId, snapshot: Vec<u8>) -> Result<(), StoreError> {
        const SQL: &str = "
            INSERT INTO orgrun_snapshots SELECT id, $2 FROM orgrun_runs WHERE name = $1 AND seq > 0
            ON CONFLICT (run) DO UPDATE SET snapshot = excluded.snapshot";
        self.run_query(
            QUERY_TIMEOUT,
            SQL,
            vec![bind_run_name(run), (Box::new(snapshot), Type::BYTEA)],
        )
        .await
        .map(drop)
    }

    async fn load_snapshot(&self, run: &RunId) -> Result<Option<Vec<u8>>, StoreError> {
        const SQL: &str =
            "SELECT snapshot FROM orgrun_snapshots JOIN orgrun_runs ON run = id WHERE name = $1";
        let rows = self.run_query(QUERY_TIMEOUT, SQL, vec![bind_run_name(run)]).await?;
        rows.first().map(|row| get_column(row, 0)).transpose()
    }

    fn leases(&self) -> Option<&dyn Leases> {
        Some(self)
    }

    fn secret(&self) -> [u8; 32] {
        self.secret
    }

    async fn get_token_generation(&self) -> Result<u64, StoreError> {
        // Schema version 1 has no such column, and a process that only reads does not migrate.
        const SQL: &str = "
            SELECT coalesce((to_jsonb(s) ->> 'token_generation')::bigint, 0) FROM orgrun_store s";
        let query = async {
            let rows = self.run_query(QUERY_TIMEOUT, SQL, Vec::new()).await?;
            get_scalar(&rows).map(i64::unsigned_abs)
        };
        let result =
            timeout(self.get_lease_duration(), self.token_generation.get_or_refresh(query)).await;
        result.unwrap_or_else(|_| Err(self.membership.connector.create_timeout_error()))
    }

    async fn increment_token_generation(&self) -> Result<u64, StoreError> {
        // A retry after a lost reply increments twice, which revokes the same tokens.
        const SQL: &str = "
            UPDATE orgrun_store SET token_generation = token_generation + 1
            RETURNING token_generation";
        // A session guarantees that the schema has been migrated.
        self.membership.get_session().await?;
        let versions: Vec<OwnedArgument> =
            vec![(Box::new(VERSIONED_HOSTS_VERSION), Type::INT2), (Box::new(1_i16), Type::INT2)];
        if !get_scalar(&self.run_query(QUERY_TIMEOUT, REQUIRE_VERSIONS, versions).await?)? {
            return Err(StoreError::Io(
                "the token was not rotated, because a live host of an earlier release would still \
                 accept the old one; upgrade or stop that host, then retry"
                    .into(),
            ));
        }
        let rows = self.run_query(QUERY_TIMEOUT, SQL, Vec::new()).await?;
        sleep(CACHE_DURATION).await;
        get_scalar(&rows).map(i64::unsigned_abs)
    }

    async fn close(&self) {
        self.jobs.send_job(Job::Close);
        self.thread_exited.cancelled().await;
    }
}

fn bind_run_name(run: &RunId) -> OwnedArgument {
    (Box::new(run.to_string()), Type::TEXT)
}

fn parse_run_entry(row: &Row) -> Result<StoredRun, StoreError> {
    let run = RunId::from(get_column::<&str>(row, 0)?);
    let status = RunStatus::from_name(get_column(row, 2)?);
    let status = status
        .ok_or_else(|| create_corruption_error(format!("run {run} has an unknown status")))?;
    let listing = RunListing { status, pending: get_column(row, 3)? };
    Ok(StoredRun { run, seq: get_column::<i64>(row, 1)? as Seq, listing })
}
