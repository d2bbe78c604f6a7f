//! The reasons for which a team's sandbox is refused at launch.

use std::fmt::Display;
use std::io;
use std::path::PathBuf;

const DISABLE_HINT: &str =
    "set `enabled = false` in [sandbox], which gives agents all of your permissions";

/// A team's sandbox cannot start. The message names the cause and the correction.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SandboxError {
    /// The operating system is not Linux.
    #[error(
        "the sandbox requires Linux. Run orgrun in a Linux virtual machine, or {DISABLE_HINT}."
    )]
    UnsupportedPlatform,
    /// `bwrap` is not on the `PATH`.
    #[error(
        "the sandbox requires bubblewrap, and bwrap is not on the PATH. Install it (`apt install \
         bubblewrap` or `dnf install bubblewrap`), or {DISABLE_HINT}."
    )]
    NotInstalled,
    /// `bwrap` failed with this message.
    #[error(
        "the sandbox cannot start: {0}\nbubblewrap needs permission to create user namespaces. On \
         Ubuntu, allow it in AppArmor with a profile for /usr/bin/bwrap that has the rule \
         `userns,`; in a container, allow it in the container's seccomp and AppArmor profiles. \
         Otherwise {DISABLE_HINT}."
    )]
    StartFailed(String),
    /// An agent's `cwd` is a directory whose contents the sandbox has to protect.
    #[error(
        "the sandbox cannot make {} writable, because it is {description}. Give the agent another \
         `cwd`, or add a [workspace].",
        directory.display()
    )]
    ProtectedDirectory {
        /// The working directory.
        directory: PathBuf,
        /// Its role, such as "the home directory".
        description: &'static str,
    },
    /// A writable directory cannot be created.
    #[error(
        "the sandbox cannot create the writable directory {}: {source}. Create it, or correct the path.",
        directory.display()
    )]
    WritableDirectory {
        /// The directory.
        directory: PathBuf,
        /// The operating system's error.
        source: io::Error,
    },
}

impl SandboxError {
    pub(super) fn from_cause(cause: impl Display) -> Self {
        Self::StartFailed(cause.to_string())
    }
}
