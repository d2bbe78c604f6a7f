//! The in-memory log, with fault injection. It passes each durable entry to the checkers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use orgrun::store::{Append, Log, MemoryLog, StoreError, StoredRun, record};
use orgrun::{RunId, Seq, Span};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::{Environment, sleep};
use crate::check::{CheckResult, ensure};
use crate::rng::Rng;
use crate::{Fault, Rule};

/// The log of one incarnation of the host.
pub(super) struct FaultyLog {
    environment: Arc<Environment>,
    log: MemoryLog,
    rng: Mutex<Rng>,
    appended: Notify,
    /// Set when a crash has been injected, after which nothing is synced.
    is_crashing: AtomicBool,
}

impl FaultyLog {
    pub fn new(environment: Arc<Environment>, log: MemoryLog, rng: Rng) -> Self {
        if environment.is_fault_enabled(Fault::SlowDisk) {
            log.defer_appends();
        }
        Self {
            environment,
            log,
            rng: rng.into(),
            appended: Notify::new(),
            is_crashing: false.into(),
        }
    }

    /// Syncs buffered appends in small batches, to simulate a slow disk. Never returns.
    pub async fn run_sync_loop(&self) {
        loop {
            self.appended.notified().await;
            while self.log.count_pending_appends() > 0 && !self.is_crashing.load(Ordering::Relaxed)
            {
                let (wait, count) = self.sample_next_sync();
                sleep(wait).await;
                if !self.is_crashing.load(Ordering::Relaxed) {
                    self.log.sync(count);
                }
            }
        }
    }

    fn sample_next_sync(&self) -> (Span, usize) {
        let rng = &mut *self.rng.lock();
        if !self.environment.is_fault_enabled(Fault::SlowDisk) {
            self.log.release();
        }
        let mut wait = Span(rng.sample_range(1, 8));
        if self.environment.should_inject(Fault::SlowDisk, 100, rng) {
            wait = rng.sample_fraction(Span::seconds(3), 1, 100);
            self.environment.extend_fault_window(wait);
        }
        (wait, rng.sample_range(1, 6) as usize)
    }

    /// Drops a random suffix of the unsynced appends, and returns the log that a restart would
    /// open.
    pub async fn simulate_power_loss(&self) -> MemoryLog {
        let kept_count = self.rng.lock().sample_index(self.log.count_pending_appends() + 1);
        let recovered_log = self.log.crash(kept_count);
        self.environment.record_result(self.verify_recovered_log(&recovered_log).await);
        recovered_log
    }

    /// Checks that `recovered_log` has every durable entry, and records the entries that were
    /// stored but never acknowledged.
    async fn verify_recovered_log(&self, recovered_log: &MemoryLog) -> CheckResult {
        let to_violation = |error: StoreError| Rule::NothingLost.build_violation(error.to_string());
        for recorder in self.environment.list_recorders() {
            let (seq, hash, is_deleted) = {
                let record = recorder.lock();
                (record.model.seq, record.hash, record.is_deleted)
            };
            let tail = recovered_log.read(&recorder.name, seq.saturating_sub(1), usize::MAX).await;
            let tail = tail.map_err(to_violation)?;
            let mut tail = tail.iter();
            if seq > 0 && !is_deleted {
                let last = tail.next().map(|bytes| record::decode_record(bytes));
                let last = last.transpose().map_err(to_violation)?.map(|last| last.hash);
                ensure!(NothingLost, last == Some(hash), "{} lost entry {seq}", recorder.name);
            }
            for bytes in tail {
                recorder.record_entry(&self.environment, bytes, None);
            }
        }
        Ok(())
    }

    fn inject_append_fault(&self) {
        let (environment, rng) = (&self.environment, &mut *self.rng.lock());
        if environment.should_inject(Fault::Crash, 120, rng) {
            self.is_crashing.store(true, Ordering::Relaxed);
            self.log.defer_appends();
            environment.crash.notify_one();
        } else if environment.should_inject(Fault::FailedAppend, 250, rng) {
            environment.extend_fault_window(Span::seconds(5));
            self.log.fail_next_append();
        }
    }
}

#[async_trait]
impl Log for FaultyLog {
    fn append(&self, append: Append) {
        self.inject_append_fault();
        let (environment, recorder) =
            (self.environment.clone(), self.environment.get_recorder(&append.run));
        let records = append.records.clone();
        // An append of several records is a copied log, whose decision times are unknown.
        let (decided_at, notify_caller) = ((records.len() == 1).then(Instant::now), append.done);
        let done = Box::new(move |outcome: Result<(), StoreError>| {
            if let Err(conflict @ StoreError::Conflict { .. }) = &outcome {
                environment
                    .first_violation
                    .record(Rule::NothingLost.build_violation(conflict.to_string()));
            }
            for bytes in records.iter().filter(|_| outcome.is_ok()) {
                recorder.record_entry(&environment, bytes, decided_at);
            }
            notify_caller(outcome);
        });
        self.log.append(Append { done, ..append });
        if self.log.count_pending_appends() > 0 {
            self.appended.notify_one();
        }
    }

    async fn read(
        &self,
        run: &RunId,
        after: Seq,
        limit: usize,
    ) -> Result<Vec<Vec<u8>>, StoreError> {
        self.log.read(run, after, limit).await
    }

    async fn get_run(&self, run: &RunId) -> Result<Option<StoredRun>, StoreError> {
        self.log.get_run(run).await
    }

    async fn list_runs(&self) -> Result<Vec<StoredRun>, StoreError> {
        self.log.list_runs().await
    }

    async fn delete(&self, run: &RunId) -> Result<(), StoreError> {
        self.log.delete(run).await?;
        self.environment.get_recorder(run).lock().is_deleted = true;
        Ok(())
    }

    async fn save_snapshot(&self, run: &RunId, snapshot: Vec<u8>) -> Result<(), StoreError> {
        self.log.save_snapshot(run, snapshot).await
    }

    async fn load_snapshot(&self, run: &RunId) -> Result<Option<Vec<u8>>, StoreError> {
        self.log.load_snapshot(run).await
    }

    fn secret(&self) -> [u8; 32] {
        self.log.secret()
    }

    async fn close(&self) {
        self.log.close().await;
    }
}
