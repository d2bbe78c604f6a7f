//! The log in PostgreSQL. docs/internals/postgresql.md describes how its hosts cooperate.

mod append_group;
mod connection;
mod error;
mod handle;
mod job;
mod leases;
mod log;
mod membership;
mod read_pool;
mod rows;
mod run_lease;
mod schema;
mod session;
mod token_generation;
mod writer;

pub use handle::PostgresLog;
