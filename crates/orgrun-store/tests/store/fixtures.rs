//! Helpers and test data for the store's tests.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use orgrun_core::{RunId, RunStatus, Seq};
use orgrun_store::{Append, Log, RunListing, StoreError};
use tokio::sync::oneshot;

pub const WORKING: RunListing = RunListing { status: RunStatus::Working, pending: true };
pub const IDLE: RunListing = RunListing { status: RunStatus::Idle, pending: false };

pub const DATABASE_FILE: &str = "store/sled/db";
pub const MARK_FILE: &str = "store/sled/mark";

pub type Outcome = oneshot::Receiver<Result<(), StoreError>>;

/// Queues an append, and returns the receiver of its result.
pub fn queue_append(
    log: &dyn Log,
    run: &str,
    seq: Seq,
    records: Vec<Vec<u8>>,
    listing: RunListing,
) -> Outcome {
    let (sender, receiver) = oneshot::channel();
    let done = Box::new(|result| drop(sender.send(result)));
    log.append(Append { run: run.into(), seq, records, listing, done });
    receiver
}

/// Appends `records` starting at `seq`, and waits for the result.
pub async fn append_and_wait(
    log: &dyn Log,
    run: &str,
    seq: Seq,
    records: &[Vec<u8>],
) -> Result<(), StoreError> {
    queue_append(log, run, seq, records.to_vec(), WORKING).await.unwrap()
}

pub async fn read_all_records(log: &dyn Log, run: &str) -> Result<Vec<Vec<u8>>, StoreError> {
    let (run, mut all) = (RunId::from(run), Vec::new());
    loop {
        let page = log.read(&run, all.len() as Seq, usize::MAX).await?;
        if page.is_empty() {
            return Ok(all);
        }
        all.extend(page);
    }
}

/// A seeded linear congruential generator.
pub struct Rng(pub u64);

impl Rng {
    pub fn next_below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }
}

/// Returns `length` pseudorandom bytes that are determined by `seed`.
pub fn generate_bytes(seed: u64, length: usize) -> Vec<u8> {
    let mut rng = Rng(seed);
    let pattern: Vec<u8> = (0..length.min(61)).map(|_| rng.next_below(256) as u8).collect();
    let mut bytes = pattern.repeat(length.div_ceil(61));
    bytes.truncate(length);
    bytes
}

pub fn generate_records(count: u64, length: usize) -> Vec<Vec<u8>> {
    (0..count).map(|seed| generate_bytes(seed, length)).collect()
}

/// Returns the value of `ORGRUN_ROUNDS`, or `default` if it is unset.
pub fn get_round_count(default: usize) -> usize {
    std::env::var("ORGRUN_ROUNDS").map_or(default, |rounds| rounds.parse().unwrap())
}

/// The contents of every file under a directory, by relative path.
pub type FileTree = BTreeMap<PathBuf, Vec<u8>>;

pub fn read_file_tree(directory: &Path) -> FileTree {
    let mut all = FileTree::new();
    for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
        let name = PathBuf::from(entry.file_name());
        if entry.path().is_dir() {
            all.extend(
                read_file_tree(&entry.path()).into_iter().map(|(path, it)| (name.join(path), it)),
            );
        } else {
            all.insert(name, fs::read(entry.path()).unwrap());
        }
    }
    all
}

pub fn create_directory_with(files: &FileTree) -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    for (path, bytes) in files {
        fs::create_dir_all(directory.path().join(path).parent().unwrap()).unwrap();
        fs::write(directory.path().join(path), bytes).unwrap();
    }
    directory
}

/// The records of every run, by run name.
pub type RunRecords = BTreeMap<String, Vec<Vec<u8>>>;

pub async fn read_all_runs(log: &dyn Log) -> Result<RunRecords, StoreError> {
    let mut all = RunRecords::new();
    for entry in log.list_runs().await? {
        all.insert(entry.run.to_string(), read_all_records(log, entry.run.as_str()).await?);
    }
    Ok(all)
}
