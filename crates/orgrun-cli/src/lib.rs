//! The `orgrun` command. It parses arguments, handles signals and prints results. The rules are in
//! `orgrun-core`, and the use cases are in `orgrun-host`.

mod arguments;
mod change;
mod commands;
mod error;
mod hosting;
mod merge_command;
mod monitor;
mod need_text;
mod output;
mod plan_prompt;
mod progress;
mod progress_text;
mod repository;
mod run_session;
mod session;
mod signals;
mod status_text;
mod sync_text;
mod task_text;
mod terminal;

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use serde_json::json;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::commands::Cli;
use crate::error::{CommandError, ExitStatus};
use crate::output::{Stream, TraceWriter};

/// With the system allocator, allocation took a fifth of the CPU time under load.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How long an interrupted command waits for its remaining output to be read.
const INTERRUPTED_FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// Runs the command given by this process's arguments.
#[tokio::main]
pub async fn main() -> ExitCode {
    let Cli { command, globals } = Cli::parse_arguments();
    start_tracing();
    signals::handle_file_size_signal();
    let result = command.run(&globals).await;
    let has_reported_failure = result.is_err();
    let mut exit = result.unwrap_or_else(|error| report_failure(error, globals.json));
    TraceWriter::report_dropped_lines();
    if !flush_output(exit).await {
        return if exit == ExitStatus::Done { ExitStatus::Interrupted } else { exit }.into();
    }
    if !has_reported_failure && let Err(error) = Stream::Stdout.check_error() {
        exit = report_failure(error, false);
        flush_output(exit).await;
    }
    exit.into()
}

/// `ORGRUN_LOG` takes a level, or a list such as `orgrun=debug,warn`.
fn start_tracing() {
    let filter = std::env::var("ORGRUN_LOG").ok().and_then(|filter| filter.parse().ok());
    let filter = filter.unwrap_or_else(|| Targets::new().with_target("orgrun", LevelFilter::WARN));
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(|| TraceWriter)
        .with_ansi(std::io::stderr().is_terminal());
    tracing_subscriber::registry().with(layer).with(filter).init();
}

/// Prints `error` to standard error and, with `as_json`, also to standard output.
fn report_failure(error: CommandError, as_json: bool) -> ExitStatus {
    if as_json {
        let error = json!({"code": error.code(), "message": error.to_string()});
        terminal::print_json(&json!({"ok": false, "replayed": false, "error": error})).ok();
    }
    match &error {
        CommandError::File(error) => terminal::print_diagnostic(error),
        other => terminal::print_stderr(&format!("error: {other}")),
    }
    if matches!(error, CommandError::Usage(_)) { ExitStatus::Usage } else { ExitStatus::Error }
}

/// Waits until the queued output is written. Returns false if a signal ended the wait.
async fn flush_output(exit: ExitStatus) -> bool {
    let flush = async {
        Stream::Stdout.flush().await;
        Stream::Stderr.flush().await;
    };
    let interruption = async {
        if exit != ExitStatus::Interrupted {
            signals::wait_for_signal().await;
        }
        tokio::time::sleep(INTERRUPTED_FLUSH_TIMEOUT).await;
    };
    tokio::select! {
        () = flush => true,
        () = interruption => false,
    }
}
