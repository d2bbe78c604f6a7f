//! The `orgrun` command, run as a real process.

mod acp;
mod agents;
mod crash_recovery;
mod data_directory;
mod harness;
mod hosts;
mod init;
mod output;
mod plan_import;
mod plan_sync;
mod replay;
mod rerun;
mod run;
mod run_selection;
mod sandbox;
mod schemas;
mod secrets;
mod serve;
mod shared_store;
mod sim;
mod spending;
mod stored_format;
mod suggested_commands;
mod tail;
mod workers;
mod workspace;
