//! Fault injection for tests and simulations: deferred appends, failures, crashes and corruption.

use std::sync::Arc;

use orgrun_core::{RunId, Seq};
use parking_lot::Mutex;

use super::{MemoryLog, State};
use crate::{AppendCallback, StoreError};

impl MemoryLog {
    /// Keeps later appends pending until [`sync`](Self::sync) or [`release`](Self::release).
    pub fn defer_appends(&self) {
        self.state.lock().defers_appends = true;
    }

    /// The number of pending appends.
    pub fn count_pending_appends(&self) -> usize {
        self.state.lock().pending.len()
    }

    /// Completes every pending append, and stops deferring appends.
    pub fn release(&self) {
        self.state.lock().defers_appends = false;
        self.sync(usize::MAX);
    }

    /// Closes this log permanently, and returns the log that a restart would find.
    ///
    /// The oldest `stored_count` pending appends are stored and the rest are lost. The callbacks
    /// of all of them get an error.
    pub fn crash(&self, stored_count: usize) -> MemoryLog {
        let mut state = self.state.lock();
        state.closed = true;
        let stored = std::iter::from_fn(|| state.store_oldest()).take(stored_count);
        let mut callbacks: Vec<AppendCallback> = stored.map(|(callback, _)| callback).collect();
        callbacks.extend(state.pending.drain(..).map(|lost| lost.append.done));
        let recovered = State {
            runs: state.runs.clone(),
            token_generation: state.token_generation,
            ..State::default()
        };
        drop(state);
        for callback in callbacks {
            callback(Err(StoreError::Io("the log crashed".into())));
        }
        Self { state: Arc::new(Mutex::new(recovered)), secret: self.secret }
    }

    /// Opens a closed log again. A log that is still open crashes first.
    pub fn reopen(&self) -> MemoryLog {
        self.crash(0)
    }

    /// Makes the next append fail with an I/O error, and every later one as closed.
    pub fn fail_next_append(&self) {
        self.state.lock().fail_next = true;
    }

    /// Flips one bit in the stored record `seq` of `run`.
    ///
    /// # Panics
    ///
    /// If there is no such record.
    pub fn corrupt(&self, run: &RunId, seq: Seq) {
        let mut state = self.state.lock();
        let record = &mut state.runs.get_mut(run).expect("no such run").records[seq as usize - 1];
        let middle = record.len() / 2;
        record[middle] ^= 1;
    }
}
