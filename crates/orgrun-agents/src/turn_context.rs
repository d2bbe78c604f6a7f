//! The files and settings with which an adapter spawns the processes of one turn.

use std::convert::Infallible;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use orgrun::Turn;

use crate::checkout::Checkout;
use crate::environment::ProgramEnvironment;
use crate::executable::create_working_directory;
use crate::host_context::HostContext;
use crate::output::OutputFile;
use crate::output_redactor::OutputRedactor;
use crate::process::{ProcessGroup, ProcessPipes, SpawnError, SupervisedProcess};
use crate::resources::{TurnError, is_resource_shortage, retry_host_operation};
use crate::sandbox::{AgentState, ProcessAccess};
use crate::turn_directory::TurnDirectory;

/// The interval between checks of a running turn's files.
const MAINTENANCE_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) struct TurnContext<'a> {
    pub turn: &'a Turn,
    pub host: &'a HostContext,
    pub environment: &'a ProgramEnvironment,
    pub directory: TurnDirectory,
    checkout: Option<&'a Checkout>,
    /// It follows `directory`, so that it is dropped after the turn's processes have exited.
    agent_state: Option<AgentState>,
    redactor: &'a OutputRedactor,
    output_file: OutputFile<'a>,
}

impl<'a> TurnContext<'a> {
    /// Creates the turn's files, waiting while the host cannot write them.
    pub async fn create(
        turn: &'a Turn,
        host: &'a HostContext,
        environment: &'a ProgramEnvironment,
        redactor: &'a OutputRedactor,
        checkout: Option<&'a Checkout>,
        agent_state: Option<AgentState>,
    ) -> Result<Self, TurnError> {
        let create_files = || {
            host.scratch_directory.restore()?;
            let parent = host.scratch_directory.get_running_path();
            let directory = TurnDirectory::create(&parent, turn.input())?;
            Ok((directory, host.output_store.create_file(turn.input())?))
        };
        let description = format!("write the turn's files in {}", host.data_directory.display());
        let (directory, output_file) =
            retry_host_operation(turn, &description, create_files).await?;
        Ok(Self {
            turn,
            host,
            environment,
            directory,
            checkout,
            agent_state,
            redactor,
            output_file,
        })
    }

    /// Whether the turn's processes run in the sandbox.
    pub fn is_sandboxed(&self) -> bool {
        self.environment.sandbox.is_some()
    }

    /// The absolute working directory of the turn's processes.
    pub fn working_directory(&self) -> &Path {
        self.checkout.map_or(&self.environment.program.cwd, |checkout| &checkout.working_directory)
    }

    /// Returns the host's path for a `path` that the program sees in its state directory. In a
    /// sandbox, the program can replace anything there with a symbolic link or a named pipe.
    pub fn resolve_state_path(&self, path: &Path) -> PathBuf {
        let private_path = self.agent_state.as_ref().and_then(|state| state.resolve_path(path));
        private_path.unwrap_or_else(|| path.to_owned())
    }

    /// Returns the turn's prompt, followed by the notes of its checkout.
    pub fn build_prompt(&self) -> String {
        let prompt = self.turn.prompt();
        match self.checkout.map_or("", |checkout| checkout.prompt_notes.trim()) {
            "" => prompt,
            notes => format!("{}\n\n{notes}\n", prompt.trim_end()),
        }
    }

    /// Spawns `executable` in its own process group, waiting while the host lacks the resources.
    ///
    /// The pipes carry data only while [`SupervisedProcess::supervise`] is being polled.
    pub async fn spawn(
        &self,
        executable: &str,
        arguments: &[String],
    ) -> Result<(SupervisedProcess<'_>, ProcessPipes), TurnError> {
        self.spawn_with_variables(executable, arguments, &[]).await
    }

    /// Like [`spawn`](Self::spawn), with `variables` that the host's environment and the program's
    /// `env` override.
    pub async fn spawn_with_variables(
        &self,
        executable: &str,
        arguments: &[String],
        variables: &[(&str, &str)],
    ) -> Result<(SupervisedProcess<'_>, ProcessPipes), TurnError> {
        let Self { turn, directory, redactor, output_file, .. } = self;
        let try_spawn = || {
            if turn.has_ended() {
                return Ok(Err(TurnError::Abandoned));
            }
            match self.spawn_group(executable, arguments, variables) {
                Ok(group) => Ok(Ok(group)),
                Err(SpawnError::Program(message)) => Ok(Err(TurnError::Program(message))),
                Err(SpawnError::Host(error))
                    if self.is_sandboxed() && !is_resource_shortage(&error) =>
                {
                    Ok(Err(TurnError::Host(format!("The sandbox failed to start: {error}."))))
                }
                Err(SpawnError::Host(error)) => Err(error),
            }
        };
        let group = retry_host_operation(turn, "spawn a process", try_spawn).await??;
        SupervisedProcess::new(group, turn, directory, output_file, redactor)
    }

    fn spawn_group(
        &self,
        executable: &str,
        arguments: &[String],
        variables: &[(&str, &str)],
    ) -> Result<ProcessGroup, SpawnError> {
        let Self { turn, host, environment, directory, checkout, .. } = self;
        let mut command =
            environment.build_command(executable, variables, host, turn.input(), directory);
        let working_directory = self.working_directory();
        command.args(arguments).current_dir(working_directory).env("PWD", working_directory);
        if let Some(checkout) = checkout {
            command.env("ORGRUN_SLOT", checkout.slot.to_string());
        } else {
            // If this fails, so does the spawn, whose error names the missing directory.
            create_working_directory(&environment.program).ok();
        }
        if let Some(sandbox) = &environment.sandbox {
            let checkout_paths = checkout.iter().flat_map(|checkout| &checkout.readable_paths);
            let access = ProcessAccess {
                directory: checkout.map_or(working_directory, |checkout| &checkout.directory),
                exchange_directory: directory.get_result_directory(),
                readable_paths: checkout_paths
                    .cloned()
                    .chain([directory.get_input_path()])
                    .collect(),
                reads_registry_credentials: false,
                agent_state: self.agent_state.as_ref(),
            };
            command = sandbox.wrap_command(command.as_std(), &access)?;
        }
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let lock_file = host.scratch_directory.clone_lock_file()?.into();
        match environment.sandbox {
            Some(_) => ProcessGroup::spawn_sandbox(command, lock_file),
            None => ProcessGroup::spawn(command, lock_file),
        }
    }

    /// Periodically recreates the turn's deleted files, and synchronizes the agent's logins.
    pub async fn maintain_files(&self) -> Infallible {
        loop {
            tokio::time::sleep(MAINTENANCE_INTERVAL).await;
            // After the turn has ended, the deletion may be that of its whole run.
            if !self.turn.has_ended()
                && let Err(error) = self.restore_files()
            {
                tracing::debug!(%error, "failed to recreate a turn's files");
            }
            if let Some(Err(error)) = self.agent_state.as_ref().map(AgentState::synchronize_logins)
            {
                tracing::debug!(%error, "failed to synchronize a login");
            }
        }
    }

    fn restore_files(&self) -> io::Result<()> {
        self.host.scratch_directory.restore()?;
        self.output_file.restore(self.turn.input())?;
        self.directory.restore(self.turn.input())
    }
}
