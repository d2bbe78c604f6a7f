//! Runs one of a team file's hook commands.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use orgrun::{Text, limits};
use tokio::process::Command;
use tokio::time::timeout;

use crate::output_redactor::OutputRedactor;
use crate::process::{ProcessGroup, describe_exit_status};

/// The time limit for one run of the command.
const HOOK_TIMEOUT: Duration = Duration::from_secs(20);
/// The length of the command's standard error that an error message quotes.
const MAX_STDERR_BYTES: usize = 1000;

/// A command of the user's, which runs outside any sandbox and with the host's environment.
#[derive(Clone, Debug)]
pub struct Hook {
    /// The program and its arguments.
    pub command: Vec<String>,
    /// The directory in which the command runs.
    pub working_directory: PathBuf,
}

impl Hook {
    /// Runs the command with the line `input` on standard input, and with the additional
    /// environment `variables`. It succeeds if the command exits with code 0 within 20 seconds.
    pub async fn run(&self, input: &str, variables: &[(&str, &str)]) -> io::Result<()> {
        let (executable, arguments) =
            self.command.split_first().ok_or_else(|| io::Error::other("the command is empty"))?;
        // With files instead of pipes, the command can ignore its input or finish in the background.
        let (mut stdin, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
        writeln!(stdin, "{input}")?;
        stdin.rewind()?;
        let mut command = Command::new(executable);
        command.args(arguments).current_dir(&self.working_directory);
        command.envs(variables.iter().copied());
        command.stdin(stdin).stdout(Stdio::null()).stderr(stderr.try_clone()?);

        let mut group = ProcessGroup::spawn(command, Stdio::null()).map_err(io::Error::other)?;
        let timed_out = |_| io::Error::other(format!("it timed out after {HOOK_TIMEOUT:?}"));
        let status = timeout(HOOK_TIMEOUT, group.wait()).await.map_err(timed_out)??;
        if status.success() {
            return group.detach().await;
        }
        group.kill().await?;
        let message = format!("it {}. {}", describe_exit_status(status), read_stderr(stderr)?);
        Err(io::Error::other(message.trim_end()))
    }
}

/// Returns the redacted end of `file`.
fn read_stderr(mut file: File) -> io::Result<Text> {
    // More is read than is kept, so that a secret that spans the cut is still recognized.
    let (read_limit, mut bytes) = (2 * limits::TEXT_BYTES as u64, Vec::new());
    let offset = file.metadata()?.len().saturating_sub(read_limit);
    file.seek(SeekFrom::Start(offset))?;
    file.take(read_limit).read_to_end(&mut bytes)?;
    Ok(limits::truncate_start(
        &OutputRedactor::from_host_environment().redact(&bytes),
        MAX_STDERR_BYTES,
    ))
}
