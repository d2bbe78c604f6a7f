//! Exit statuses, and the errors with which a command can fail.

use std::path::Path;
use std::process::ExitCode;

use orgrun::store::StoreError;
use orgrun_plan::FileError;
use orgrun_server::ClientError;

pub type CommandResult = Result<ExitStatus, CommandError>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ExitStatus {
    Done = 0,
    Error = 1,
    Usage = 2,
    NeedsUser = 3,
    Interrupted = 130,
}

impl From<ExitStatus> for ExitCode {
    fn from(exit: ExitStatus) -> Self {
        Self::from(exit as u8)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    #[error("{0}")]
    Usage(String),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Engine(#[from] orgrun::Error),
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error(transparent)]
    Host(orgrun_host::Error),
    #[error("{0}")]
    Other(String),
}

impl From<orgrun_host::Error> for CommandError {
    fn from(error: orgrun_host::Error) -> Self {
        match error {
            orgrun_host::Error::File(error) => Self::File(error),
            orgrun_host::Error::Engine(error) => Self::Engine(error),
            other => Self::Host(other),
        }
    }
}

impl From<StoreError> for CommandError {
    fn from(error: StoreError) -> Self {
        Self::Engine(error.into())
    }
}

impl From<orgrun::Refusal> for CommandError {
    fn from(refusal: orgrun::Refusal) -> Self {
        Self::Engine(refusal.into())
    }
}

impl CommandError {
    /// A failure whose message starts with the `path` that it concerns.
    pub fn for_path(path: &Path, cause: impl std::fmt::Display) -> Self {
        Self::Other(format!("{}: {cause}", path.display()))
    }

    /// Whether a retry may succeed, as when a host is starting, stopping or suspended.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Client(ClientError::Refused { code, .. }) => code == "unavailable",
            Self::Client(_)
            | Self::Host(orgrun_host::Error::HolderSuspended { .. })
            | Self::Engine(orgrun::Error::Store(
                StoreError::Locked(_) | StoreError::Unavailable(_),
            )) => true,
            Self::Usage(_) | Self::File(_) | Self::Engine(_) | Self::Host(_) | Self::Other(_) => {
                false
            }
        }
    }

    /// The value of `error.code` in JSON output.
    pub fn code(&self) -> &str {
        use orgrun_host::Error::{AlreadyHosted, HolderSuspended, RunEnded};
        match self {
            Self::Usage(_) => "usage",
            Self::File(_) | Self::Host(orgrun_host::Error::Program(_)) => "invalid_file",
            Self::Engine(orgrun::Error::Refused(refusal)) => refusal.code.as_str(),
            Self::Engine(orgrun::Error::Store(_))
            | Self::Host(AlreadyHosted { .. } | HolderSuspended { .. }) => "storage",
            Self::Host(RunEnded { .. }) => orgrun::Code::RunNotAccepting.as_str(),
            Self::Client(ClientError::Refused { code, .. }) => code,
            Self::Engine(_) | Self::Client(_) | Self::Host(_) | Self::Other(_) => "error",
        }
    }
}
