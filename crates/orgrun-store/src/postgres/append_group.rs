//! Group commit: appends that share one statement, and so one round trip and one sync.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use orgrun_core::{RunId, Seq};
use tokio_postgres::types::Type;

use super::connection::ReconnectingClient;
use super::rows::get_scalar;
use super::run_lease::RunLease;
use super::session::HostSession;
use crate::{Append, AppendCallback, RunListing, StoreError, record};

/// PostgreSQL rejects a message of more than 1 GiB.
const MAX_APPEND_BYTES: usize = 900 << 20;

/// An append whose callback is always called, with `Closed` if the append is dropped unprocessed.
pub(super) struct QueuedAppend {
    pub run: RunId,
    /// The run's lease at the time that the append was queued.
    pub lease: Option<Arc<RunLease>>,
    pub byte_count: usize,
    first_seq: Seq,
    records: Vec<Vec<u8>>,
    listing: RunListing,
    callback: Option<AppendCallback>,
}

impl QueuedAppend {
    pub fn new(
        Append { run, seq, records, listing, done }: Append,
        lease: Option<Arc<RunLease>>,
    ) -> Self {
        let byte_count = records.iter().map(Vec::len).sum();
        Self { run, lease, byte_count, first_seq: seq, records, listing, callback: Some(done) }
    }

    /// The highest format version among the records, each of which starts with its version.
    pub fn get_record_version(&self) -> u8 {
        let versions = self.records.iter().filter_map(|record| record.first().copied());
        versions.filter(|version| *version <= record::VERSION).max().unwrap_or(0)
    }

    /// A failure invalidates the lease before the callback observes it.
    fn report_result(&mut self, result: Result<(), StoreError>) {
        let Some(callback) = self.callback.take() else { return };
        if let (Err(_), Some(lease)) = (&result, &self.lease) {
            lease.lost.cancel();
        }
        callback(result);
    }
}

impl Drop for QueuedAppend {
    fn drop(&mut self) {
        self.report_result(Err(StoreError::Closed));
    }
}

/// The change that a group makes to one row of `orgrun_runs`.
struct RunUpdate {
    lease: Arc<RunLease>,
    previous_seq: Seq,
    last_seq: Seq,
    listing: RunListing,
}

#[derive(Default)]
pub(super) struct AppendGroup {
    /// Keyed by the run's row id.
    updates: BTreeMap<i64, RunUpdate>,
    /// In queue order, each with its lease or with the error that excludes it from the statement.
    appends: Vec<(QueuedAppend, Result<Arc<RunLease>, StoreError>)>,
    session: Option<Arc<HostSession>>,
}

impl AppendGroup {
    pub fn add_append(&mut self, append: QueuedAppend, lease: Result<Arc<RunLease>, StoreError>) {
        let staged = lease.and_then(|lease| self.stage_update(&append, &lease).map(|()| lease));
        if let (Err(_), Some(lease)) = (&staged, &append.lease) {
            lease.lost.cancel();
        }
        self.appends.push((append, staged));
    }

    fn stage_update(
        &mut self,
        append: &QueuedAppend,
        lease: &Arc<RunLease>,
    ) -> Result<(), StoreError> {
        if !lease.is_valid() {
            return Err(lease.create_lost_error());
        }
        let previous_seq = lease.last_seq.load(Ordering::Relaxed);
        let staged_seq =
            self.updates.get(&lease.row_id).map_or(previous_seq, |update| update.last_seq);
        if append.first_seq != staged_seq + 1 {
            let (run, seq) = (append.run.clone(), append.first_seq);
            return Err(StoreError::Conflict { run, seq, last: staged_seq });
        }
        if append.byte_count > MAX_APPEND_BYTES {
            return Err(StoreError::Io(format!(
                "an append of {} MiB to run {} exceeds the limit of {} MiB for PostgreSQL",
                append.byte_count.div_ceil(1 << 20),
                append.run,
                MAX_APPEND_BYTES >> 20,
            )));
        }
        if !append.records.is_empty() {
            let (last_seq, listing) = (staged_seq + append.records.len() as Seq, append.listing);
            let update = RunUpdate { lease: lease.clone(), previous_seq, last_seq, listing };
            self.updates.insert(lease.row_id, update);
            self.session.get_or_insert_with(|| lease.session.clone());
        }
        Ok(())
    }

    /// Stores the appends, and calls each one's callback with its result.
    pub async fn commit(self, client: &mut ReconnectingClient) {
        // `None` if the session ended before the database replied.
        let result = match &self.session {
            Some(session) => {
                session.ended.run_until_cancelled(self.send_statement(client, session)).await
            }
            None => Some(Ok(Vec::new())),
        };
        if let Some(Ok(rejected_ids)) = &result {
            for (_, update) in self.updates.iter().filter(|(id, _)| !rejected_ids.contains(id)) {
                update.lease.last_seq.store(update.last_seq, Ordering::Relaxed);
            }
        }
        // A host that was suspended after the transaction must not start a turn when it resumes.
        let is_active = self.session.as_ref().is_none_or(|session| session.is_active());
        for (mut append, staged) in self.appends {
            append.report_result(staged.and_then(|lease| match &result {
                Some(Ok(rejected_ids)) if is_active && !rejected_ids.contains(&lease.row_id) => {
                    Ok(())
                }
                Some(Err(error)) => Err(error.clone()),
                Some(Ok(_)) | None => Err(lease.create_lost_error()),
            }));
        }
    }

    /// Returns the row ids of the runs whose fencing check failed.
    async fn send_statement(
        &self,
        client: &mut ReconnectingClient,
        session: &HostSession,
    ) -> Result<Vec<i64>, StoreError> {
        const SQL: &str = "SELECT orgrun_append($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)";
        let (mut record_row_ids, mut record_seqs, mut records) =
            (Vec::new(), Vec::new(), Vec::new());
        for (append, staged) in &self.appends {
            let Ok(lease) = staged else { continue };
            for (seq, record) in (append.first_seq as i64..).zip(&append.records) {
                record_row_ids.push(lease.row_id);
                record_seqs.push(seq);
                records.push(record.as_slice());
            }
        }
        let row_ids = self.collect_column(|update| update.lease.row_id);
        let epochs = self.collect_column(|update| update.lease.epoch);
        let previous_seqs = self.collect_column(|update| update.previous_seq as i64);
        let last_seqs = self.collect_column(|update| update.last_seq as i64);
        let statuses = self.collect_column(|update| update.listing.status.as_str());
        let pending_flags = self.collect_column(|update| update.listing.pending);
        let arguments = [
            (&session.host_id as _, Type::INT8),
            (&row_ids as _, Type::INT8_ARRAY),
            (&epochs as _, Type::INT8_ARRAY),
            (&previous_seqs as _, Type::INT8_ARRAY),
            (&last_seqs as _, Type::INT8_ARRAY),
            (&statuses as _, Type::TEXT_ARRAY),
            (&pending_flags as _, Type::BOOL_ARRAY),
            (&record_row_ids as _, Type::INT8_ARRAY),
            (&record_seqs as _, Type::INT8_ARRAY),
            (&records as _, Type::BYTEA_ARRAY),
        ];
        get_scalar(&client.query_with_retry(SQL, &arguments).await?)
    }

    fn collect_column<T>(&self, get_field: impl Fn(&RunUpdate) -> T) -> Vec<T> {
        self.updates.values().map(get_field).collect()
    }
}
