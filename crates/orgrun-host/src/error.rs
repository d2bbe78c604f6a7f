//! The error type of every use case.

use std::io;
use std::path::PathBuf;

use orgrun::store::StoreError;
use orgrun::{Refusal, RunId, RunStatus};
use orgrun_agents::{AlertDeliveryError, ProgramError, SandboxError};
use orgrun_git::GitError;
use orgrun_plan::FileError;
use orgrun_server::StartError;

/// The reason that a use case failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A team file or a plan is invalid.
    #[error(transparent)]
    File(#[from] FileError),
    /// A command, preset or working directory of the team file is unusable.
    #[error(transparent)]
    Program(#[from] ProgramError),
    /// The sandbox of the team file cannot start.
    #[error(transparent)]
    Sandbox(#[from] SandboxError),
    /// The repository of the team file is unusable, or a git command failed.
    #[error(transparent)]
    Git(#[from] GitError),
    /// The engine or the store failed, or the run refused a request.
    #[error(transparent)]
    Engine(#[from] orgrun::Error),
    /// The HTTP server could not start.
    #[error(transparent)]
    Server(#[from] StartError),
    /// The `on_escalation` hook left alerts undelivered.
    #[error(transparent)]
    AlertHook(#[from] AlertDeliveryError),
    /// The `on_task_completed` hook left completions undelivered.
    #[error("on_task_completed left {count} task(s) for the next start: {source}")]
    CompletionHook {
        /// The number of tasks for which the command has not succeeded.
        count: usize,
        /// The last failure.
        source: io::Error,
    },
    /// A completed task could not be marked as finished in the plan.
    #[error("write_back could not update {}: {source}. It tries again at the next start.", path.display())]
    WriteBack {
        /// The plan's file.
        path: PathBuf,
        /// The cause.
        source: io::Error,
    },
    /// A control's result does not match its type in [`orgrun::results`], which is a bug.
    #[error("cannot parse the result of a control: {0}")]
    InvalidResult(#[from] serde_json::Error),
    /// A file operation in the data directory failed.
    #[error("{}: {source}", directory.display())]
    DataDirectory {
        /// The data directory.
        directory: PathBuf,
        /// The operating system's error.
        source: io::Error,
    },
    /// A running host holds the data directory's lock.
    #[error(
        "{} is already hosted by {holder}; stop that host, or choose another data directory",
        directory.display()
    )]
    AlreadyHosted {
        /// The data directory.
        directory: PathBuf,
        /// The lock holder, as `process PID (program)`.
        holder: String,
    },
    /// A suspended process holds the data directory's lock, so waiting for it would never end.
    #[error(
        "process {process_id} ({program}) holds the store in {} and is suspended; resume it with `fg` in its terminal or with `kill -CONT {process_id}`",
        directory.display()
    )]
    HolderSuspended {
        /// The data directory.
        directory: PathBuf,
        /// The lock holder's process id.
        process_id: u32,
        /// The lock holder's program name.
        program: String,
    },
    /// The team's run is archived or failed.
    #[error("run {run} is {status} and cannot continue; delete it, or give the team a new name")]
    RunEnded {
        /// The run's name.
        run: RunId,
        /// The run's final status.
        status: RunStatus,
    },
    /// The definition has a goal, and the run has no coordinator to receive it.
    #[error(
        "run {run} was launched without a coordinator, so it cannot receive a goal. Give the team a new name."
    )]
    NoCoordinator {
        /// The run's name.
        run: RunId,
    },
}

impl Error {
    /// Whether another host holds the run, or the shared store is temporarily unavailable.
    pub(crate) fn is_run_unavailable(&self) -> bool {
        match self {
            Self::Engine(orgrun::Error::Store(StoreError::Elsewhere { .. })) => true,
            Self::Engine(error) => error.is_transient(),
            _ => false,
        }
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self::Engine(error.into())
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::Engine(refusal.into())
    }
}
