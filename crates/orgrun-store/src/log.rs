//! The `Log` trait, which every storage back end implements.

use async_trait::async_trait;
use orgrun_core::{RunActivity, RunId, RunStatus, Seq, State};
use serde::{Deserialize, Serialize};

use crate::{Leases, StoreError};

/// A callback that is called once, when an append has become durable or has failed. It may run on
/// the log's own thread, or before `append` returns, so it must not block.
pub type AppendCallback = Box<dyn FnOnce(Result<(), StoreError>) + Send>;

/// Records to add to one run's log atomically.
pub struct Append {
    /// The run whose log is extended.
    pub run: RunId,
    /// The sequence number of the first record. 1 creates the run.
    pub seq: Seq,
    /// The encoded records, in order. If empty, the append changes nothing.
    pub records: Vec<Vec<u8>>,
    /// The run's summary after these records.
    pub listing: RunListing,
    /// Receives the result.
    pub done: AppendCallback,
}

/// The summary of a run that is available without loading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunListing {
    /// The run's lifecycle status.
    pub status: RunStatus,
    /// Whether the run has pending work or a deadline, and so must be loaded at start-up.
    pub pending: bool,
}

impl RunListing {
    /// Returns the summary of a run in `state`.
    pub fn from_state(state: &State) -> Self {
        Self { status: state.status(), pending: state.activity() == RunActivity::Busy }
    }
}

/// A stored run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredRun {
    /// The run's name.
    pub run: RunId,
    /// The sequence number of its last durable record.
    pub seq: Seq,
    /// The run's summary as of that record.
    pub listing: RunListing,
}

/// An append-only log of opaque records for each of many runs.
///
/// Reads see only what is durable.
#[async_trait]
pub trait Log: Send + Sync + 'static {
    /// Queues an append and returns immediately. A run's appends become durable, and their callbacks
    /// run, in submission order. After a write fails, every later append fails too; in a shared log,
    /// every later one under the same lease.
    fn append(&self, append: Append);

    /// Returns up to `limit` records that follow `after`, in order. A page may be shorter, to bound
    /// its size, but is empty only at the end of the log or for an unknown run.
    async fn read(&self, run: &RunId, after: Seq, limit: usize)
    -> Result<Vec<Vec<u8>>, StoreError>;

    /// Returns the summary of `run`, if it is stored.
    async fn get_run(&self, run: &RunId) -> Result<Option<StoredRun>, StoreError>;

    /// Returns all stored runs, sorted by name.
    async fn list_runs(&self) -> Result<Vec<StoredRun>, StoreError>;

    /// Removes a run and its snapshot, durably. Its name can then be used again.
    async fn delete(&self, run: &RunId) -> Result<(), StoreError>;

    /// Replaces a run's snapshot. A snapshot is a cache: losing it loses nothing, and one for
    /// an unknown run is dropped.
    async fn save_snapshot(&self, run: &RunId, snapshot: Vec<u8>) -> Result<(), StoreError>;

    /// Returns the snapshot of `run`, if a complete one is stored.
    async fn load_snapshot(&self, run: &RunId) -> Result<Option<Vec<u8>>, StoreError>;

    /// Checks the store's metadata, such as its high-water mark, against its contents.
    async fn check(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// Waits until the log finds that it can no longer store anything, for example because its
    /// files were removed, and returns the cause. This needs no append, so an idle host learns of
    /// it too. The future stays pending for a log that is healthy or was closed normally.
    async fn wait_for_failure(&self) -> StoreError {
        std::future::pending().await
    }

    /// Returns the lease manager, if several hosts can use this log at the same time.
    fn leases(&self) -> Option<&dyn Leases> {
        None
    }

    /// Random bytes made with the store, from which tokens are derived. No export holds them.
    fn secret(&self) -> [u8; 32];

    /// The number of times that the user's token has been rotated. It is read for every request
    /// that carries a user token, so a back end answers from memory.
    async fn get_token_generation(&self) -> Result<u64, StoreError> {
        Ok(0)
    }

    /// Increments the token generation durably and returns the new value. Once this has returned,
    /// `get_token_generation` returns no earlier value on any host.
    async fn increment_token_generation(&self) -> Result<u64, StoreError> {
        Err(StoreError::Io("this log does not store a token generation".into()))
    }

    /// Completes the queued appends and releases the store.
    async fn close(&self);
}
