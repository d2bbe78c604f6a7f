//! Runs team files. This crate holds the use cases that combine the engine, its server, command
//! agents and alert hooks. It returns typed results and errors, prints nothing, and installs no
//! signal handlers.
//!
//! Read a [`TeamDefinition`], start a [`Host`], and call [`Host::apply_team`]. To host several
//! teams with failover, use [`Failover`]. `examples/run_team_file.rs` is a complete program.

mod changes;
mod completion_hook;
mod definition;
mod deletion;
mod error;
mod failover;
mod host;
mod launch;
mod plan;
mod store;
mod work_reader;
mod workspace;

pub use changes::TeamChanges;
pub use definition::TeamDefinition;
pub use deletion::{create_delete_hook, get_transcript_directory};
pub use error::Error;
pub use failover::{Failover, TeamStatus};
pub use host::{AppliedTeam, Host, HostOptions, interrupt_local_turns};
pub use store::{check_lock_holder, digest_store_url, open_log, wait_for_store};
pub use work_reader::create_work_reader;
pub use workspace::run_git_operation;
