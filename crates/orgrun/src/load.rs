//! Loads a run's state from its log.

use std::sync::Arc;

use orgrun_core::{Digest, LogEntry, RunId, Seq, State, TaskReload};
use orgrun_store::{Log, Reader, StoreError, read_record, record};

/// Incremented whenever the layout of `State` changes. A snapshot with another layout is ignored.
const SNAPSHOT_LAYOUT: u32 = 6;

type Header = (u32, String, Digest);

pub(crate) struct Loaded {
    pub state: State,
    /// The hash of the last record.
    pub hash: Digest,
    /// The sequence number of the stored snapshot, or 0.
    pub snapshot_seq: Seq,
}

/// Loads the snapshot, if it is usable, and applies the log entries after it.
pub(crate) async fn load(
    log: &Arc<dyn Log>,
    run: &RunId,
    evict_after: u64,
) -> Result<Loaded, StoreError> {
    let (mut state, hash) = read_snapshot(log, run).await?.unwrap_or_default();
    let (snapshot_seq, mut completed_at_eviction) = (state.seq(), state.counts().completed);
    let mut reader = Reader::after(log.clone(), run.clone(), state.seq(), hash);
    loop {
        let page = reader.next_page().await?;
        if page.is_empty() {
            break;
        }
        page.iter().for_each(|log_entry| state.apply(log_entry));
        if state.counts().completed - completed_at_eviction
            >= evict_after.max(state.counts().open())
        {
            completed_at_eviction = state.counts().completed;
            state.evict_completed_tasks();
        }
    }
    if let Some(missing) = state.find_missing_tasks_after_load() {
        state.restore_tasks(rebuild_tasks(log, run, missing).await?);
    }
    Ok(Loaded { state, hash: reader.hash(), snapshot_seq })
}

pub(crate) fn encode_snapshot(state: &State, hash: Digest) -> Vec<u8> {
    record::encode_snapshot(&((SNAPSHOT_LAYOUT, env!("CARGO_PKG_VERSION"), hash), state))
}

/// The stored snapshot and its last record's hash, if it is of this log and this layout.
pub(crate) async fn read_snapshot(
    log: &Arc<dyn Log>,
    run: &RunId,
) -> Result<Option<(State, Digest)>, StoreError> {
    let decoded = log
        .load_snapshot(run)
        .await?
        .and_then(|bytes| record::decode_snapshot::<(Header, State)>(&bytes));
    let Some(((layout, release, hash), state)) = decoded else { return Ok(None) };
    let matches_log = match read_record(log, run, state.seq()).await {
        Ok(last) => last.is_some_and(|last| last.hash == hash),
        // Replaying the log reports these with their position.
        Err(StoreError::Damaged(_) | StoreError::TooNew(_)) => false,
        Err(error) => return Err(error),
    };
    Ok((matches_log && layout == SNAPSHOT_LAYOUT && release == env!("CARGO_PKG_VERSION"))
        .then_some((state, hash)))
}

/// Reads the log entry `seq`.
pub(crate) async fn read_entry(
    log: &Arc<dyn Log>,
    run: &RunId,
    seq: Seq,
) -> Result<LogEntry, StoreError> {
    let record = read_record(log, run, seq).await?;
    Ok(record.ok_or_else(|| create_missing_entry_error(run, seq))?.log_entry)
}

/// Rebuilds evicted tasks from their log entries, reading nearby entries in one page.
pub(crate) async fn rebuild_tasks(
    log: &Arc<dyn Log>,
    run: &RunId,
    mut tasks: TaskReload,
) -> Result<TaskReload, StoreError> {
    const PAGE_SIZE: Seq = 1024;
    let required_seqs = tasks.list_entry_seqs();
    let mut rest = required_seqs.as_slice();
    while let Some(&first) = rest.first() {
        let last = rest[rest.partition_point(|seq| *seq < first + PAGE_SIZE) - 1];
        let records = log.read(run, first - 1, (last - first + 1) as usize).await?;
        if records.is_empty() {
            return Err(create_missing_entry_error(run, first));
        }
        while let Some(bytes) = rest.first().and_then(|seq| records.get((seq - first) as usize)) {
            tasks.apply_entry(&record::decode_record(bytes)?.log_entry);
            rest = &rest[1..];
        }
    }
    Ok(tasks)
}

pub(crate) fn create_missing_entry_error(run: &RunId, seq: Seq) -> StoreError {
    StoreError::Damaged(format!(
        "run {run} has no log entry {seq}; it was deleted, or its log is damaged"
    ))
}
