//! Reads a run's log entries in order, and verifies their hash chain.

use std::sync::Arc;

use orgrun_core::{Digest, LogEntry, RunId, Seq};

use crate::record::{self, DecodedRecord};
use crate::{Log, StoreError};

const PAGE_RECORDS: usize = 1024;

/// Reads the record at `seq`. Returns `None` if the run has no such record.
pub async fn read_record(
    log: &Arc<dyn Log>,
    run: &RunId,
    seq: Seq,
) -> Result<Option<DecodedRecord>, StoreError> {
    let Some(previous_seq) = seq.checked_sub(1) else { return Ok(None) };
    let records = log.read(run, previous_seq, 1).await?;
    records.first().map(|bytes| record::decode_record(bytes)).transpose()
}

/// A position in one run's log, from which it is read a page at a time.
pub struct Reader {
    log: Arc<dyn Log>,
    run: RunId,
    seq: Seq,
    hash: Digest,
}

impl Reader {
    /// Starts at the run's first log entry.
    pub fn new(log: Arc<dyn Log>, run: RunId) -> Self {
        Self::after(log, run, 0, Digest::default())
    }

    /// Starts after the log entry `seq`, whose record has the given `hash`.
    pub fn after(log: Arc<dyn Log>, run: RunId, seq: Seq, hash: Digest) -> Self {
        Self { log, run, seq, hash }
    }

    /// Starts after the log entry `seq`, and reads that entry's record for its hash.
    pub async fn open_after(log: Arc<dyn Log>, run: RunId, seq: Seq) -> Result<Self, StoreError> {
        let hash = read_record(&log, &run, seq).await?.map_or_default(|record| record.hash);
        Ok(Self::after(log, run, seq, hash))
    }

    /// Returns the next log entries, or none at the end of the log. A later call returns the
    /// entries that were appended since.
    ///
    /// A page ends before a damaged record, and every later call fails.
    pub async fn next_page(&mut self) -> Result<Vec<LogEntry>, StoreError> {
        let records = self.log.read(&self.run, self.seq, PAGE_RECORDS).await?;
        let mut entries = Vec::with_capacity(records.len());
        for bytes in records {
            match self.decode_next(&bytes) {
                Ok(entry) => entries.push(entry),
                Err(error) if entries.is_empty() => return Err(self.add_position(error)),
                Err(_) => break,
            }
        }
        Ok(entries)
    }

    /// The sequence number of the last log entry read.
    pub fn seq(&self) -> Seq {
        self.seq
    }

    /// The hash of the last record read.
    pub fn hash(&self) -> Digest {
        self.hash
    }

    fn decode_next(&mut self, bytes: &[u8]) -> Result<LogEntry, StoreError> {
        let DecodedRecord { log_entry: entry, previous, hash } = record::decode_record(bytes)?;
        if entry.seq != self.seq + 1 {
            return Err(StoreError::Damaged(format!("it has the sequence number {}", entry.seq)));
        }
        if previous != self.hash {
            return Err(StoreError::Damaged("it does not match the previous record's hash".into()));
        }
        (self.seq, self.hash) = (entry.seq, hash);
        Ok(entry)
    }

    fn add_position(&self, error: StoreError) -> StoreError {
        let (run, seq) = (&self.run, self.seq + 1);
        match error {
            StoreError::TooNew(cause) => StoreError::TooNew(format!(
                "run {run} cannot be read from log entry {seq}: {cause}"
            )),
            cause => {
                StoreError::damaged(format!("run {run} is damaged at log entry {seq}: {cause}"))
            }
        }
    }
}
