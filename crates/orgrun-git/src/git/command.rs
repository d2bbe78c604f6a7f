//! Runs one git command with no hook, no maintenance and no inherited repository.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use crate::error::{GitError, Result};

/// The oldest supported version of git, the first with `merge-tree --write-tree`.
pub const MIN_GIT_VERSION: (u32, u32) = (2, 38);

/// Overrides of the user's configuration, for every command.
const CONFIG_OVERRIDES: &[(&str, &str)] = &[
    ("core.hooksPath", "/dev/null"),
    ("core.fsmonitor", "false"),
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
    // A revision is logged as soon as its job ends, so it must survive a power failure by then.
    ("core.fsync", "objects,reference"),
    ("core.fsyncMethod", "fsync"),
    ("core.filesRefLockTimeout", "5000"),
    ("core.packedRefsTimeout", "5000"),
    ("core.warnAmbiguousRefs", "false"),
];
/// The variables that commands inherit. Other `GIT_` variables would select another repository or
/// index, as they do when orgrun is started from a git hook.
const INHERITED_PREFIXES: &[&str] = &[
    "GIT_CONFIG_GLOBAL",
    "GIT_CONFIG_SYSTEM",
    "GIT_CONFIG_NOSYSTEM",
    "GIT_AUTHOR_NAME",
    "GIT_AUTHOR_EMAIL",
    "GIT_EXEC_PATH",
    "GIT_CONFIG_COUNT",
    "GIT_CONFIG_KEY_",
    "GIT_CONFIG_VALUE_",
    "GIT_CEILING_DIRECTORIES",
];

/// An installed `git` that is new enough.
#[derive(Clone, Debug)]
pub(crate) struct GitProgram {
    path: PathBuf,
    pub version: String,
    /// The major and the minor number of `version`.
    pub release: (u32, u32),
}

impl GitProgram {
    pub fn find() -> Result<Self> {
        let (major, minor) = MIN_GIT_VERSION;
        let refuse = |cause: &str| {
            GitError::Unusable(format!(
                "[workspace] needs git {major}.{minor} or later, and {cause}. Install it."
            ))
        };
        let path = which::which("git").map_err(|_| refuse("git is not on the PATH"))?;
        let mut program = Self { path, version: String::new(), release: (0, 0) };
        let output = program.create_command("version").read_line()?;
        program.version = output.trim_prefix("git version ").to_owned();
        let mut numbers = program.version.split('.').map(|number| number.parse().unwrap_or(0));
        program.release = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
        if program.release < MIN_GIT_VERSION {
            let cause = format!("{} is version {}", program.path.display(), program.version);
            return Err(refuse(&cause));
        }
        Ok(program)
    }

    pub fn create_command(&self, subcommand: &'static str) -> GitCommand {
        let mut command = Command::new(&self.path);
        for (name, _) in std::env::vars_os() {
            let has_prefix = |prefix: &&str| name.as_bytes().starts_with(prefix.as_bytes());
            if has_prefix(&"GIT_") && !INHERITED_PREFIXES.iter().any(has_prefix) {
                command.env_remove(name);
            }
        }
        for (key, value) in CONFIG_OVERRIDES {
            command.arg("-c").arg(format!("{key}={value}"));
        }
        command
            .arg(subcommand)
            .env("LC_ALL", "C")
            .env("GIT_NO_REPLACE_OBJECTS", "1")
            .env("GIT_OPTIONAL_LOCKS", "0")
            .env("GIT_TERMINAL_PROMPT", "0")
            .current_dir("/")
            .stdin(Stdio::null())
            // A signal to the host's group must not kill git while it holds a lock file.
            .process_group(0);
        GitCommand { subcommand, command }
    }
}

/// A git command that has not started yet.
pub(crate) struct GitCommand {
    pub(super) subcommand: &'static str,
    pub(super) command: Command,
}

impl GitCommand {
    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.command.arg(argument);
        self
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Makes the command read only the configuration file of its git directory.
    pub fn ignore_user_config(self) -> Self {
        self.env("GIT_CONFIG_GLOBAL", "/dev/null")
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_CONFIG_COUNT", "0")
    }

    pub fn current_dir(mut self, directory: &Path) -> Self {
        self.command.current_dir(directory);
        self
    }

    pub fn stdin(mut self, file: File) -> Self {
        self.command.stdin(file);
        self
    }

    /// Passes `input` on standard input. A file, unlike a pipe, cannot deadlock with the output.
    pub fn with_input(self, input: &[u8]) -> Result<Self> {
        let create_file = || {
            let mut file = tempfile::tempfile()?;
            file.write_all(input)?;
            file.rewind().map(|()| file)
        };
        let file = create_file().map_err(|error| GitError::for_command(self.subcommand, error))?;
        Ok(self.stdin(file))
    }

    /// Returns the standard output of a command that must succeed.
    pub fn run(self) -> Result<Vec<u8>> {
        let subcommand = self.subcommand;
        let output = self.capture_output()?;
        if output.status.success() {
            Ok(output.stdout)
        } else {
            Err(describe_failure(subcommand, &output))
        }
    }

    /// Returns the standard output of a command that must succeed, without its final newline.
    pub fn read_line(self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.run()?).trim_suffix('\n').to_owned())
    }

    /// Runs a command whose exit code 1 is an answer. Returns whether it was 0, and the output.
    pub fn run_predicate(self) -> Result<(bool, Vec<u8>)> {
        let subcommand = self.subcommand;
        let output = self.capture_output()?;
        match output.status.code() {
            Some(code @ (0 | 1)) => Ok((code == 0, output.stdout)),
            Some(_) | None => Err(describe_failure(subcommand, &output)),
        }
    }

    pub fn capture_output(mut self) -> Result<Output> {
        self.command.output().map_err(|error| GitError::for_command(self.subcommand, error))
    }
}

fn describe_failure(subcommand: &str, output: &Output) -> GitError {
    match output.stderr.trim_ascii() {
        [] => GitError::for_command(subcommand, output.status),
        stderr => GitError::for_command(subcommand, String::from_utf8_lossy(stderr)),
    }
}

/// Splits the output of a command that ran with `-z`.
pub(crate) fn split_paths(output: &[u8]) -> impl Iterator<Item = &Path> {
    let fields = output.split(|&byte| byte == 0).filter(|field| !field.is_empty());
    fields.map(|field| Path::new(OsStr::from_bytes(field)))
}
