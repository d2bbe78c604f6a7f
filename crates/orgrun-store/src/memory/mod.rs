//! A log in memory.

#[cfg(feature = "faults")]
mod faults;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use async_trait::async_trait;
use orgrun_core::{RunId, Seq};
use parking_lot::{Mutex, MutexGuard};

use crate::{Append, AppendCallback, Log, RunListing, StoreError, StoredRun};

/// A log that lasts as long as the process. Its clones share its contents.
///
/// It has no thread or clock, so a simulation with a fixed secret repeats exactly. An append
/// completes before `append` returns, unless the `faults` feature is used to defer it.
#[derive(Clone)]
pub struct MemoryLog {
    state: Arc<Mutex<State>>,
    secret: [u8; 32],
}

#[derive(Default)]
struct State {
    runs: BTreeMap<RunId, Run>,
    pending: VecDeque<PendingAppend>,
    token_generation: u64,
    defers_appends: bool,
    fail_next: bool,
    failed: bool,
    closed: bool,
}

#[derive(Clone)]
struct Run {
    records: Vec<Vec<u8>>,
    listing: RunListing,
    snapshot: Option<Vec<u8>>,
}

struct PendingAppend {
    append: Append,
    fails: bool,
}

impl Default for MemoryLog {
    fn default() -> Self {
        let mut secret = [0; 32];
        getrandom::fill(&mut secret).expect("the operating system provides random bytes");
        Self { state: Arc::default(), secret }
    }
}

impl MemoryLog {
    /// Creates an empty log with a random secret.
    pub fn new() -> Self {
        Self::default()
    }

    /// Replaces the random secret, so that tokens and keyed digests are reproducible.
    pub fn with_secret(self, secret: [u8; 32]) -> Self {
        Self { secret, ..self }
    }

    /// Stores the oldest `count` pending appends, and calls their callbacks.
    pub fn sync(&self, count: usize) {
        for _ in 0..count {
            let Some((callback, outcome)) = self.state.lock().store_oldest() else { return };
            callback(outcome);
        }
    }

    fn lock_for_reading(&self) -> Result<MutexGuard<'_, State>, StoreError> {
        Some(self.state.lock()).filter(|state| !state.closed).ok_or(StoreError::Closed)
    }

    fn lock_for_writing(&self) -> Result<MutexGuard<'_, State>, StoreError> {
        Some(self.lock_for_reading()?).filter(|state| !state.failed).ok_or(StoreError::Closed)
    }
}

impl State {
    fn store_oldest(&mut self) -> Option<(AppendCallback, Result<(), StoreError>)> {
        let PendingAppend { append, fails } = self.pending.pop_front()?;
        let Append { run, seq, records, listing, done } = append;
        let last = self.runs.get(&run).map_or(0, |run| run.records.len() as Seq);
        let outcome = if self.failed {
            Err(StoreError::Closed)
        } else if fails {
            self.failed = true;
            Err(StoreError::Io("injected append failure".into()))
        } else if seq != last + 1 {
            Err(StoreError::Conflict { run, seq, last })
        } else {
            if !records.is_empty() {
                let new = Run { records: Vec::new(), listing, snapshot: None };
                let run = self.runs.entry(run).or_insert(new);
                run.records.extend(records);
                run.listing = listing;
            }
            Ok(())
        };
        Some((done, outcome))
    }
}

fn describe_run((name, run): (&RunId, &Run)) -> StoredRun {
    StoredRun { run: name.clone(), seq: run.records.len() as Seq, listing: run.listing }
}

#[async_trait]
impl Log for MemoryLog {
    fn append(&self, append: Append) {
        let Ok(mut state) = self.lock_for_reading() else {
            return (append.done)(Err(StoreError::Closed));
        };
        let fails = std::mem::take(&mut state.fail_next);
        state.pending.push_back(PendingAppend { append, fails });
        if !state.defers_appends {
            let oldest = state.store_oldest();
            drop(state);
            if let Some((done, outcome)) = oldest {
                done(outcome);
            }
        }
    }

    async fn read(
        &self,
        run: &RunId,
        after: Seq,
        limit: usize,
    ) -> Result<Vec<Vec<u8>>, StoreError> {
        let state = self.lock_for_reading()?;
        let later = state.runs.get(run).and_then(|run| run.records.get(after as usize..));
        Ok(later.unwrap_or_default().iter().take(limit).cloned().collect())
    }

    async fn get_run(&self, run: &RunId) -> Result<Option<StoredRun>, StoreError> {
        Ok(self.lock_for_reading()?.runs.get_key_value(run).map(describe_run))
    }

    async fn list_runs(&self) -> Result<Vec<StoredRun>, StoreError> {
        Ok(self.lock_for_reading()?.runs.iter().map(describe_run).collect())
    }

    async fn delete(&self, run: &RunId) -> Result<(), StoreError> {
        // As on disk, the run's pending appends complete first, so that none recreates it.
        let last =
            self.lock_for_writing()?.pending.iter().rposition(|pending| pending.append.run == *run);
        self.sync(last.map_or(0, |index| index + 1));
        self.lock_for_writing()?.runs.remove(run);
        Ok(())
    }

    async fn save_snapshot(&self, run: &RunId, snapshot: Vec<u8>) -> Result<(), StoreError> {
        if let Some(run) = self.lock_for_writing()?.runs.get_mut(run) {
            run.snapshot = Some(snapshot);
        }
        Ok(())
    }

    async fn load_snapshot(&self, run: &RunId) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self.lock_for_reading()?.runs.get(run).and_then(|run| run.snapshot.clone()))
    }

    fn secret(&self) -> [u8; 32] {
        self.secret
    }

    async fn get_token_generation(&self) -> Result<u64, StoreError> {
        Ok(self.state.lock().token_generation)
    }

    async fn increment_token_generation(&self) -> Result<u64, StoreError> {
        let mut state = self.state.lock();
        state.token_generation += 1;
        Ok(state.token_generation)
    }

    async fn close(&self) {
        self.sync(usize::MAX);
        self.state.lock().closed = true;
    }
}
