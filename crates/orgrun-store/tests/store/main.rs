//! The store's tests, in one binary.

mod conformance;
#[cfg(feature = "postgres")]
mod connecting;
mod crashes;
mod damage;
mod data_directory;
#[cfg(feature = "postgres")]
mod database;
mod fixtures;
#[cfg(feature = "postgres")]
mod leases;
mod memory;
mod power_failures;
mod records;
#[cfg(feature = "postgres")]
mod relay;
