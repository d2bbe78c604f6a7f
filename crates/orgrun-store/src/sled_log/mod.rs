//! The log on disk. docs/internals/storage.md gives its format, and the reason for each precaution.

mod block;
mod catalog;
mod data_directory;
mod database;
mod errors;
mod file_check;
mod files;
mod frame;
mod git_protection;
mod git_repository;
mod high_water_mark;
mod integrity_check;
mod metadata;
mod removal;
mod salvage;
mod sled_format;
mod store;
mod worker;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use async_trait::async_trait;
use orgrun_core::{RunId, Seq};

use self::data_directory::get_store_directory;
pub use self::data_directory::lock_data_directory;
use self::errors::WithPath;
use self::frame::RunHead;
use self::git_protection::GitProtectionMonitor;
use self::removal::PathLock;
pub use self::salvage::{SalvageReport, SalvagedRun};
use self::store::{CHUNK_BYTES, Store};
use self::worker::{DirectoryGuard, Worker};
use crate::{Append, Log, StoreError, StoredRun, checksum};

/// A page with at least this many records is assumed to be part of a replay.
const MIN_PREFETCH_RECORDS: usize = 128;

/// A log in a data directory, which one process at a time can have open.
///
/// A dedicated thread does all reading and writing, and the appends that are queued for it share
/// one sync. Dropping the log closes it, and blocks until it is closed.
pub struct SledLog {
    worker: Worker,
    secret: [u8; 32],
    /// Written only by the worker thread, after the new value is durable.
    token_generation: Arc<AtomicU64>,
    /// Snapshots are read and written in chunks so that appends can run in between. This keeps the
    /// chunks of concurrent snapshot operations from interleaving.
    snapshot_lock: tokio::sync::Mutex<()>,
    /// Set once a record has been read or written, after which sled's cache can hide damage.
    has_cached_records: AtomicBool,
    /// Allows one copy of the store at a time, for [`Log::check`].
    copy_lock: Arc<tokio::sync::Mutex<()>>,
}

/// The counts of a store that passed [`SledLog::verify`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub struct StoreCounts {
    /// The number of runs.
    pub runs: u64,
    /// The total number of log entries in those runs.
    pub commits: u64,
    /// The number of log entries ever acknowledged, including those of deleted runs.
    pub high_water_mark: u64,
}

impl SledLog {
    /// Opens the store in the data directory `directory`, creating either if it is missing.
    ///
    /// Blocks, and fails with [`StoreError::Locked`] if it is still locked after one second.
    pub fn open(directory: &Path) -> Result<Self, StoreError> {
        let store_directory = get_store_directory(directory);
        metadata::reject_newer_format(&store_directory)?;
        let lock_file = lock_data_directory(directory)?;
        let canonical_path = Path::new(".").join(directory).canonicalize().with_path(directory)?;
        let guard = DirectoryGuard {
            git_protection: GitProtectionMonitor::new(canonical_path.clone()),
            _path_lock: PathLock::acquire(&canonical_path),
            _lock_file: lock_file,
        };
        if !store_directory.exists() {
            data_directory::create_store(directory, |_| Ok(()))?;
        }
        Ok(Self {
            secret: metadata::read_secret(&store_directory)?,
            token_generation: Arc::new(metadata::read_token_generation(&store_directory)?.into()),
            worker: Worker::start(Store::open(&store_directory)?, guard)?,
            snapshot_lock: tokio::sync::Mutex::default(),
            has_cached_records: AtomicBool::new(false),
            copy_lock: Arc::default(),
        })
    }

    /// Whether `data_directory` has a store. Also `true` if an I/O error prevents the check.
    pub fn exists(data_directory: &Path) -> bool {
        get_store_directory(data_directory).try_exists().unwrap_or(true)
    }

    /// Checks the store's counts against its high-water mark, and that every record is present.
    /// A [`Reader`](crate::Reader) checks the contents of the records.
    pub async fn verify(&self) -> Result<StoreCounts, StoreError> {
        let high_water_mark = self.worker.call(|store| store.check_counts()).await?.record_count;
        let mut verified = StoreCounts { runs: 0, commits: 0, high_water_mark };
        for StoredRun { run, seq: last_seq, .. } in self.list_runs().await? {
            let mut seq = 0;
            // A page is empty at the end, or if the run has been deleted meanwhile.
            while let count @ 1.. = self.read(&run, seq, (last_seq - seq) as usize).await?.len() {
                seq += count as Seq;
            }
            verified.runs += 1;
            verified.commits += seq;
        }
        Ok(verified)
    }

    /// Copies the longest intact prefix of each run from the data directory `source` into a new
    /// store in the data directory `destination`, and reports what is missing. This blocks.
    ///
    /// `source` is only read. If the copy is interrupted, `destination` has no store, and the call
    /// can be repeated. The new store has a new secret, so no token of the old one is valid.
    pub fn salvage(source: &Path, destination: &Path) -> Result<SalvageReport, StoreError> {
        salvage::salvage(source, destination)
    }
}

#[async_trait]
impl Log for SledLog {
    fn append(&self, append: Append) {
        self.has_cached_records.store(true, Ordering::Relaxed);
        self.worker.append(append);
    }

    async fn read(
        &self,
        run: &RunId,
        after: Seq,
        limit: usize,
    ) -> Result<Vec<Vec<u8>>, StoreError> {
        self.has_cached_records.store(true, Ordering::Relaxed);
        let owned_run = run.clone();
        let page = self.worker.call(move |store| store.read(&owned_run, after, limit)).await?;
        // In a replay, fetch the next page while the caller decodes this one.
        if page.len() >= MIN_PREFETCH_RECORDS {
            let (run, after) = (run.clone(), after + page.len() as Seq);
            self.worker.call_detached(move |store| store.prefetch(&run, after, limit));
        }
        Ok(page)
    }

    async fn get_run(&self, run: &RunId) -> Result<Option<StoredRun>, StoreError> {
        let run = run.clone();
        self.worker
            .call(move |store| Ok(store.catalog.runs.get(&run).map(RunHead::to_run_entry)))
            .await
    }

    async fn list_runs(&self) -> Result<Vec<StoredRun>, StoreError> {
        self.worker
            .call(|store| Ok(store.catalog.runs.values().map(RunHead::to_run_entry).collect()))
            .await
    }

    async fn delete(&self, run: &RunId) -> Result<(), StoreError> {
        let run = run.clone();
        if let Some(run_number) =
            self.worker.call(move |store| store.mark_run_deleted(&run)).await?
        {
            while !self.worker.call(move |store| store.purge_keys(run_number)).await? {}
        }
        Ok(())
    }

    async fn save_snapshot(&self, run: &RunId, snapshot: Vec<u8>) -> Result<(), StoreError> {
        let _guard = self.snapshot_lock.lock().await;
        let snapshot = checksum::append(snapshot);
        let chunk_count = snapshot.len().div_ceil(CHUNK_BYTES);
        for (index, chunk) in snapshot.chunks(CHUNK_BYTES).enumerate() {
            let (run, chunk, is_last) = (run.clone(), chunk.to_vec(), index + 1 == chunk_count);
            self.worker
                .call(move |store| store.write_snapshot_chunk(&run, index, &chunk, is_last))
                .await?;
        }
        Ok(())
    }

    async fn load_snapshot(&self, run: &RunId) -> Result<Option<Vec<u8>>, StoreError> {
        let _guard = self.snapshot_lock.lock().await;
        let mut snapshot = Vec::new();
        for index in 0.. {
            let run = run.clone();
            let chunk =
                self.worker.call(move |store| store.read_snapshot_chunk(&run, index)).await?;
            snapshot.extend(&chunk);
            if chunk.len() < CHUNK_BYTES {
                break;
            }
        }
        // An interrupted save leaves chunks of two snapshots, which fail the checksum.
        let length = checksum::strip(&snapshot).map(<[u8]>::len);
        snapshot.truncate(length.unwrap_or(0));
        Ok(length.map(|_| snapshot))
    }

    async fn check(&self) -> Result<(), StoreError> {
        self.worker
            .call(|store| store.check_not_removed().and(store.check_counts().map(drop)))
            .await?;
        if !self.has_cached_records.load(Ordering::Relaxed) {
            return Ok(());
        }
        let copy_guard = self.copy_lock.clone().lock_owned().await;
        let create_copy = move |store: &mut Store| {
            file_check::StoreCopy::create(&store.directory).map(|copy| (copy, copy_guard))
        };
        let (copy, copy_guard) = self.worker.call(create_copy).await?;
        let check = tokio::task::spawn_blocking(move || {
            let _copy_guard = copy_guard;
            copy.check()
        });
        check.await.map_err(|error| StoreError::Io(error.to_string()))?
    }

    async fn wait_for_failure(&self) -> StoreError {
        self.worker.wait_for_removal().await
    }

    fn secret(&self) -> [u8; 32] {
        self.secret
    }

    async fn get_token_generation(&self) -> Result<u64, StoreError> {
        Ok(self.token_generation.load(Ordering::Acquire))
    }

    async fn increment_token_generation(&self) -> Result<u64, StoreError> {
        let token_generation = self.token_generation.clone();
        let increment = move |store: &mut Store| {
            store.check_not_removed()?;
            let generation = token_generation.load(Ordering::Acquire) + 1;
            metadata::write_token_generation(&store.directory, generation)?;
            token_generation.store(generation, Ordering::Release);
            Ok(generation)
        };
        self.worker.call(increment).await
    }

    async fn close(&self) {
        self.worker.close().await;
    }
}
