//! The error type of every log back end.

use orgrun_core::{RunId, Seq};

/// The failure of a log operation.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// The append didn't follow the run's last record, so the run has another writer.
    #[error("run {run} expected to write log entry {seq}, but its log ends at {last}")]
    Conflict {
        /// The run that the append was for.
        run: RunId,
        /// The sequence number of the append's first record.
        seq: Seq,
        /// The sequence number of the run's last stored record.
        last: Seq,
    },
    /// Another process has the store open.
    #[error("{0}")]
    Locked(String),
    /// Stored data is missing or corrupt.
    #[error("{0}")]
    Damaged(String),
    /// A later release wrote the store.
    #[error("{0}")]
    TooNew(String),
    /// Reading or writing failed.
    #[error("{0}")]
    Io(String),
    /// The database is unreachable, or this host lost its lease. A write may still have succeeded.
    #[error("{0}")]
    Unavailable(String),
    /// Another host of a shared log holds the run.
    #[error("run {run} is {}", match address {
        Some(address) => format!("held by the host at {address}; call that host, or stop it first"),
        None => "being transferred between hosts, or held by a process that accepts no requests; try again".into(),
    })]
    Elsewhere {
        /// The run that was requested.
        run: RunId,
        /// The holder's URL. With `None`, the caller can only retry later.
        address: Option<String>,
    },
    /// The log was closed, or stopped writing after an earlier error.
    #[error("the log is closed; open it again")]
    Closed,
}

impl StoreError {
    /// Whether a later retry on the same host may succeed.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::Elsewhere { address: None, .. })
    }

    /// Builds a `Damaged` error from `description` and the advice to run `salvage`.
    pub(crate) fn damaged(description: impl std::fmt::Display) -> Self {
        Self::Damaged(format!(
            "{description}. `orgrun salvage NEW_DIR` copies what can still be read into a new store"
        ))
    }
}
