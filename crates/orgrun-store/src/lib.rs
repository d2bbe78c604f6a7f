//! The durable, hash-chained event log behind orgrun.
//!
//! A [`Log`] keeps opaque records for many runs: [`SledLog`] on disk, and [`MemoryLog`] for tests
//! and simulations. [`record`] encodes log entries as records, and a [`Reader`] decodes a run's
//! records while it verifies their hash chain.
//!
//! The `postgres` feature adds `PostgresLog`, which several hosts share through [`Leases`].

mod checksum;
mod error;
mod format;
mod lease;
mod log;
mod memory;
#[cfg(feature = "postgres")]
mod postgres;
mod reader;
pub mod record;
mod sled_log;

pub use error::StoreError;
pub use lease::{Lease, Leases};
pub use log::{Append, AppendCallback, Log, RunListing, StoredRun};
pub use memory::MemoryLog;
#[cfg(feature = "postgres")]
pub use postgres::PostgresLog;
pub use reader::{Reader, read_record};
pub use sled_log::{SalvageReport, SalvagedRun, SledLog, StoreCounts, lock_data_directory};
