//! Runs a setup command or a check, supervised and optionally sandboxed.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::future::pending;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use orgrun::{Span, Text};
use orgrun_plan::TeamFile;
use rustix::process::Signal;
use tempfile::TempDir;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::process::Command;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::environment::remove_host_variables;
use crate::host_context::HostContext;
use crate::orphan_processes::{COMMAND_VARIABLE, kill_orphans_blocking};
use crate::output_redactor::OutputRedactor;
use crate::process::{
    BACKGROUND_GRACE_PERIOD, DRAIN_TIMEOUT, FLUSH_TIMEOUT, ProcessGroup, SpawnError,
    TERMINATION_GRACE_PERIOD, describe_exit_status,
};
use crate::sandbox::{ProcessAccess, Sandbox, SandboxError, find_start_failure};

const MAX_OUTPUT_FILE_BYTES: usize = 64 << 20;

/// Runs the setup commands and checks of one team. The default runner has no sandbox.
#[derive(Clone, Default)]
pub struct CommandRunner {
    pub(crate) sandbox: Option<Arc<Sandbox>>,
    /// With a host, the next host waits for the processes that this one leaves when it is killed.
    pub(crate) host: Option<Arc<HostContext>>,
    pub(crate) hidden_variables: Vec<OsString>,
}

/// The purpose of a command, which determines what the sandbox hides from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommandKind {
    /// It installs dependencies, so it can read the user's package registry credentials.
    Setup,
    /// It tests a checkout.
    Check,
}

/// A command for [`CommandRunner::run_command`].
#[derive(Clone, Debug)]
pub struct CommandSpec {
    /// The purpose of the command.
    pub kind: CommandKind,
    /// The program and its arguments. A relative program resolves in `working_directory`.
    pub command: Vec<String>,
    /// The directory that the sandbox makes writable.
    pub directory: PathBuf,
    /// The working directory.
    pub working_directory: PathBuf,
    /// Paths outside `directory` that the sandbox must not hide.
    pub readable_paths: Vec<PathBuf>,
    /// Variables to add to the host's environment.
    pub variables: BTreeMap<String, String>,
    /// The time after which the command is terminated.
    pub timeout: Duration,
    /// A file to which the first 64 MiB of the output and its last line are appended, unredacted.
    pub output_path: Option<PathBuf>,
}

/// The result of a command. Output is the redacted end of standard output and standard error.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CommandOutcome {
    /// It exited with code 0, with this output.
    Passed(Text),
    /// It failed. The last line of the output names the command and its exit status.
    Failed(Text),
    /// It was terminated. The last line of the output names the command and the timeout.
    TimedOut(Text),
    /// Its program or working directory is missing or unusable, for this cause.
    InvalidProgram(Text),
    /// The host could not run it, for this cause.
    HostError(Text),
}

impl CommandRunner {
    /// Creates a runner with the sandbox of `team_file`, without a host. The sandbox hides
    /// `data_directory`, which need not exist. This fails if the sandbox cannot start.
    pub fn open(team_file: &TeamFile, data_directory: &Path) -> Result<Self, SandboxError> {
        Ok(Self { sandbox: Sandbox::open(team_file, data_directory)?, ..Self::default() })
    }

    /// Runs a command with empty standard input. When the future returns or is dropped, the command
    /// and its descendants have exited.
    pub async fn run_command(&self, spec: &CommandSpec) -> CommandOutcome {
        self.supervise_command(spec).await.unwrap_or_else(|error| match error {
            SpawnError::Program(message) => CommandOutcome::InvalidProgram(message.into()),
            SpawnError::Host(error) => CommandOutcome::HostError(
                format!("The host cannot run `{}`: {error}", spec.command.join(" ")).into(),
            ),
        })
    }

    async fn supervise_command(&self, spec: &CommandSpec) -> Result<CommandOutcome, SpawnError> {
        let mut directory = self.create_directory()?;
        let output_file = spec.output_path.as_deref().map(open_output_file).transpose()?;
        // The outcome has the end of the output, so a failed write does not fail the command.
        let append_output = |bytes: &[u8]| {
            if let Some(mut file) = output_file.as_ref() {
                file.write_all(bytes).ok();
            }
        };
        let (group, mut output_pipe) = self.spawn_command(spec, directory.path())?;
        let redactor = OutputRedactor::from_environment(&spec.variables);
        let (mut tail, output_closed) = (redactor.create_tail(), CancellationToken::new());
        let read_output = async {
            let mut chunk = Vec::with_capacity(64 << 10);
            let mut byte_count = 0;
            while let Ok(1..) = output_pipe.read_buf(&mut chunk).await {
                tail.push(&chunk);
                byte_count += chunk.len();
                if byte_count <= MAX_OUTPUT_FILE_BYTES {
                    append_output(&chunk);
                }
                chunk.clear();
            }
            output_closed.cancel();
            pending().await
        };
        let status = tokio::select! {
            biased;
            status = wait_and_clean_up(group, spec.timeout, &output_closed) => status?,
            never = read_output => never,
        };

        let command_line = spec.command.join(" ");
        let format_output = |ending: &str| {
            let mut bytes = tail.into_bytes();
            if !ending.is_empty() {
                append_output(format!("\n{ending}\n").as_bytes());
            }
            bytes.truncate(bytes.trim_ascii_end().len());
            if !bytes.is_empty() {
                bytes.push(b'\n');
            }
            bytes.extend(ending.as_bytes());
            redactor.redact(&bytes)
        };
        let outcome = match status {
            None => {
                let limit = Span::from(spec.timeout);
                let ending = format!("`{command_line}` timed out after {limit}.");
                CommandOutcome::TimedOut(format_output(&ending))
            }
            Some(status) if status.success() => CommandOutcome::Passed(format_output("")),
            Some(status) => {
                let ending = format!("`{command_line}` {}.", describe_exit_status(status));
                let output = format_output(&ending);
                let start_failure = (self.sandbox.as_ref())
                    .and_then(|_| find_start_failure(directory.path(), status, &output));
                match start_failure {
                    Some(cause) => CommandOutcome::HostError(cause.into()),
                    None => CommandOutcome::Failed(output),
                }
            }
        };
        if self.sandbox.is_none() {
            // Scanning `/proc` blocks. If this future is dropped first, the directory scans again.
            let path = directory.path().to_owned();
            tokio::task::spawn_blocking(|| kill_orphans_blocking(path)).await.ok();
        }
        directory.may_have_orphans = false;
        Ok(outcome)
    }

    fn create_directory(&self) -> io::Result<CommandDirectory> {
        let parent = match &self.host {
            Some(host) => {
                host.scratch_directory.restore()?;
                host.scratch_directory.get_running_path()
            }
            None => std::env::temp_dir(),
        };
        let directory = TempDir::with_prefix_in("orgrun-command-", parent)?;
        Ok(CommandDirectory { directory, may_have_orphans: true })
    }

    fn spawn_command(
        &self,
        spec: &CommandSpec,
        command_directory: &Path,
    ) -> Result<(ProcessGroup, pipe::Receiver), SpawnError> {
        let (executable, arguments) = (spec.command.split_first())
            .ok_or_else(|| SpawnError::Program("The command is empty. Name a program.".into()))?;
        let mut command = Command::new(executable);
        remove_host_variables(&mut command, &self.hidden_variables);
        command.args(arguments).current_dir(&spec.working_directory);
        command.env("PWD", &spec.working_directory).envs(&spec.variables);
        command.env(COMMAND_VARIABLE, command_directory);
        if let Some(sandbox) = &self.sandbox {
            let access = ProcessAccess {
                directory: &spec.directory,
                exchange_directory: command_directory,
                readable_paths: spec.readable_paths.clone(),
                reads_registry_credentials: spec.kind == CommandKind::Setup,
                agent_state: None,
            };
            command = sandbox.wrap_command(command.as_std(), &access)?;
        }
        let (reader, writer) = io::pipe()?;
        let output_pipe = pipe::Receiver::from_owned_fd(reader.into())?;
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
        let lock_file = match &self.host {
            Some(host) => host.scratch_directory.clone_lock_file()?.into(),
            None => Stdio::null(),
        };
        let group = match self.sandbox {
            Some(_) => ProcessGroup::spawn_sandbox(command, lock_file)?,
            None => ProcessGroup::spawn(command, lock_file)?,
        };
        Ok((group, output_pipe))
    }
}

/// Its path identifies the command's processes. Dropping it kills those that are left.
struct CommandDirectory {
    directory: TempDir,
    may_have_orphans: bool,
}

impl CommandDirectory {
    fn path(&self) -> &Path {
        self.directory.path()
    }
}

impl Drop for CommandDirectory {
    fn drop(&mut self) {
        if self.may_have_orphans {
            kill_orphans_blocking(self.path().to_owned());
        }
    }
}

fn open_output_file(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o600).open(path)
}

/// Returns the command's exit status, or `None` if `time_limit` expired.
async fn wait_and_clean_up(
    mut group: ProcessGroup,
    time_limit: Duration,
    output_closed: &CancellationToken,
) -> io::Result<Option<ExitStatus>> {
    let status = timeout(time_limit, group.wait()).await.ok().transpose()?;
    let grace_period = if status.is_some() {
        timeout(FLUSH_TIMEOUT, output_closed.cancelled()).await.ok();
        BACKGROUND_GRACE_PERIOD
    } else {
        TERMINATION_GRACE_PERIOD
    };
    group.terminate(Signal::TERM);
    let exit = async { tokio::join!(group.wait(), output_closed.cancelled()) };
    timeout(grace_period, exit).await.ok();
    group.kill().await?;
    timeout(DRAIN_TIMEOUT, output_closed.cancelled()).await.ok();
    Ok(status)
}
