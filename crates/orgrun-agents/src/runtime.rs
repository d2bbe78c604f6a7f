//! The entry point through which a host creates its process agents.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use orgrun::{Agent, TurnInput};
use orgrun_plan::{Program, TeamFile};

use crate::active_turns::ActiveTurns;
use crate::agent::ProcessAgent;
use crate::checkout::CheckoutProvider;
use crate::command_runner::CommandRunner;
use crate::environment::ProgramEnvironment;
use crate::host_context::HostContext;
use crate::output::{OutputLimits, OutputStore};
use crate::resources::{ProcessLimit, ignore_file_size_signal};
use crate::sandbox::{Sandbox, SandboxError};
use crate::scratch_directory::{ScratchDirectory, create_private_directory};
use crate::turn_directory::remove_abandoned_directories;

/// How long a new host waits for the processes of a killed host to exit.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(10);

/// Runs the process agents of one host.
#[derive(Clone)]
pub struct ProcessAgentRuntime {
    host: Arc<HostContext>,
    hidden_variables: Vec<OsString>,
    sandbox: Option<Arc<Sandbox>>,
    checkouts: Option<Arc<dyn CheckoutProvider>>,
}

impl ProcessAgentRuntime {
    /// Opens the runtime in a data directory whose store the caller has locked, and blocks until the
    /// processes that a killed host left running have exited.
    ///
    /// Agents reach the host at `url`, each turn with the token that `issue_token` returns. From
    /// this call on, a write past `ulimit -f` fails with `EFBIG` instead of killing the process.
    ///
    /// # Panics
    ///
    /// Panics outside a Tokio runtime that has I/O enabled.
    pub fn open(
        data_directory: &Path,
        url: String,
        issue_token: impl Fn(&TurnInput) -> String + Send + Sync + 'static,
    ) -> io::Result<Self> {
        ignore_file_size_signal()?;
        create_private_directory(data_directory)?;
        let data_directory = data_directory.canonicalize()?;
        let scratch_directory = ScratchDirectory::open(&data_directory, RECOVERY_TIMEOUT)?;
        remove_abandoned_directories(&scratch_directory.get_running_path(), RECOVERY_TIMEOUT)?;
        let output_limits = OutputLimits::for_file_system(&data_directory)?;
        let host = HostContext {
            output_store: OutputStore::new(&data_directory, output_limits),
            data_directory,
            url,
            issue_token: Box::new(issue_token),
            scratch_directory,
            active_turns: ActiveTurns::default(),
            process_limit: ProcessLimit::from_open_file_limit(),
        };
        Ok(Self {
            host: Arc::new(host),
            hidden_variables: Vec::new(),
            sandbox: None,
            checkouts: None,
        })
    }

    /// Keeps the host's variables with these `names`, such as the store's credentials, from the
    /// agents that are created afterwards. A program's own `env` can still set them.
    #[must_use]
    pub fn hide_variables(mut self, names: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.hidden_variables.extend(names.into_iter().map(Into::into));
        self
    }

    /// Returns a runtime whose agents and commands run in the sandbox of `team_file`, if it has one.
    /// This fails if that sandbox cannot start.
    pub fn for_team(&self, team_file: &TeamFile) -> Result<Self, SandboxError> {
        Ok(Self { sandbox: Sandbox::open(team_file, &self.host.data_directory)?, ..self.clone() })
    }

    /// Makes the agents that are created afterwards work in checkouts from `provider`.
    #[must_use]
    pub fn with_checkouts(self, provider: Arc<dyn CheckoutProvider>) -> Self {
        Self { checkouts: Some(provider), ..self }
    }

    /// Creates a runner for setup commands and checks, with this runtime's sandbox.
    pub fn create_command_runner(&self) -> CommandRunner {
        let Self { host, hidden_variables, sandbox, .. } = self.clone();
        CommandRunner { sandbox, host: Some(host), hidden_variables }
    }

    /// Creates an agent that spawns `program` for each turn.
    pub fn agent(&self, program: Program) -> impl Agent + use<> {
        let Self { host, hidden_variables, sandbox, checkouts } = self.clone();
        ProcessAgent::new(
            host,
            ProgramEnvironment { program, hidden_variables, sandbox },
            checkouts,
        )
    }
}
