//! The error type of every git operation.

use std::io;
use std::path::{Path, PathBuf};

pub(crate) type Result<T, E = GitError> = std::result::Result<T, E>;

/// The reason that a git operation failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum GitError {
    /// The repository, the `git` program or a setting is unusable. The message names the fix.
    #[error("{0}")]
    Unusable(String),
    /// A git command failed.
    #[error("`git {subcommand}` failed: {message}")]
    Command {
        /// The name of the command, such as `read-tree`.
        subcommand: String,
        /// Its standard error, or the reason that it could not be started.
        message: String,
    },
    /// A file operation failed.
    #[error("{}: {source}", path.display())]
    File {
        /// The file or directory.
        path: PathBuf,
        /// The operating system's error.
        source: io::Error,
    },
}

impl GitError {
    pub(crate) fn for_command(subcommand: &str, message: impl ToString) -> Self {
        Self::Command { subcommand: subcommand.into(), message: message.to_string().trim().into() }
    }
}

/// Adds the path to the error of a file operation.
pub(crate) trait PathContext<T> {
    fn with_path(self, path: &Path) -> Result<T>;
}

impl<T> PathContext<T> for io::Result<T> {
    fn with_path(self, path: &Path) -> Result<T> {
        self.map_err(|source| GitError::File { path: path.to_owned(), source })
    }
}

/// Runs `operation` on the blocking pool. It finishes even if the returned future is dropped, so
/// a cancelled job or turn never interrupts a git command.
pub(crate) async fn run_blocking<T: Send + 'static>(
    operation: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let result = tokio::task::spawn_blocking(operation).await;
    result.map_err(|error| GitError::Unusable(format!("A git operation was aborted: {error}.")))?
}
