//! Runs a process under bubblewrap.
//!
//! `policy` decides which paths a process can read and write, and `mounts` turns that into
//! bubblewrap's arguments. `agent_state` gives each agent its own copy of its program's state.

mod agent_state;
mod default_paths;
mod error;
mod login;
mod mounts;
mod policy;
mod programs;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;

use orgrun_plan::TeamFile;
use tempfile::TempDir;
use tokio::process::Command;

pub(crate) use agent_state::AgentState;
pub use agent_state::remove_agent_state;
pub use error::SandboxError;
pub(crate) use policy::ProcessAccess;
use policy::SandboxPolicy;

use crate::executable::{find_executable, get_command_variable};
use crate::process::SpawnError;

/// With `--as-pid-1`, bubblewrap exits only after every process of the namespace has. A new session
/// has no controlling terminal, so it cannot inject input into the user's shell.
const ISOLATION_ARGUMENTS: [&str; 8] = [
    "--unshare-user-try",
    "--unshare-pid",
    "--unshare-ipc",
    "--as-pid-1",
    "--new-session",
    "--die-with-parent",
    "--cap-drop",
    "ALL",
];

/// Process 1 of the namespace. It creates the file `$0` to report that the sandbox has started,
/// reaps orphans, and gives a remaining filter such as `tee` time to flush. The program cannot be
/// process 1 itself, because that process ignores SIGTERM unless it has a handler.
const INIT_SCRIPT: &str = r#"command -v "$1" >/dev/null || { echo "$1 is hidden. Add it to [sandbox] readable." >&2; exit 1; }
: >"$0"
trap : INT
(exec "$@")
status=$?
! kill -s 0 -- -1 2>/dev/null || sleep 0.2 2>/dev/null
exit $status"#;
const START_MARKER_NAME: &str = "sandbox-started";

/// The sandbox of one team.
pub(crate) struct Sandbox {
    bubblewrap: PathBuf,
    policy: SandboxPolicy,
}

/// Checks that this machine can start a sandbox.
pub fn check_sandbox_support() -> Result<(), SandboxError> {
    let mut command = std::process::Command::new(find_bubblewrap()?);
    command.args(ISOLATION_ARGUMENTS);
    command.args(["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "/bin/sh", "-c", ":"]);
    run_probe(&mut command)
}

impl Sandbox {
    /// Returns `None` if the team has no sandbox. Otherwise it starts one, to check that it can.
    pub fn open(
        team_file: &TeamFile,
        data_directory: &Path,
    ) -> Result<Option<Arc<Self>>, SandboxError> {
        let Some(settings) = &team_file.sandbox else { return Ok(None) };
        let sandbox = Self {
            bubblewrap: find_bubblewrap()?,
            policy: SandboxPolicy::new(team_file, settings, data_directory)?,
        };
        sandbox.probe()?;
        Ok(Some(Arc::new(sandbox)))
    }

    /// Returns a command that runs `inner` in the sandbox. Its standard streams are not copied.
    pub fn wrap_command(
        &self,
        inner: &std::process::Command,
        access: &ProcessAccess,
    ) -> Result<Command, SpawnError> {
        let working_directory = inner.get_current_dir().unwrap_or(access.directory);
        let search_path = get_command_variable(inner, "PATH");
        let executable = find_executable(
            inner.get_program().as_ref(),
            working_directory,
            search_path.as_deref(),
        )
        .map_err(SpawnError::Program)?;
        let marker = access.exchange_directory.canonicalize()?.join(START_MARKER_NAME);
        // An earlier process of the same turn may have created it.
        std::fs::remove_file(&marker).ok();

        let mut command = Command::new(&self.bubblewrap);
        command.current_dir("/").args(ISOLATION_ARGUMENTS);
        command.args(self.policy.build_mounts(access, &executable, search_path)?.into_arguments()?);
        command.envs(self.policy.list_cache_variables());
        for (name, value) in inner.get_envs() {
            match value {
                // These would load a library from a writable directory into bubblewrap itself.
                Some(value) if name.as_bytes().starts_with(b"LD_") => {
                    command.args([OsStr::new("--setenv"), name, value])
                }
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        for name in default_paths::SOCKET_VARIABLES {
            if !inner.get_envs().any(|(set, _)| set == name) && !self.policy.reveals_variable(name)
            {
                command.env_remove(name);
            }
        }
        command.envs(access.agent_state.iter().flat_map(|state| state.list_variables()));
        command.arg("--chdir").arg(working_directory.canonicalize()?);
        command.args(["--", "/bin/sh", "-c", INIT_SCRIPT]).arg(marker);
        command.arg(executable).args(inner.get_args());
        Ok(command)
    }

    fn probe(&self) -> Result<(), SandboxError> {
        let directory = TempDir::with_prefix("orgrun-probe-").map_err(SandboxError::from_cause)?;
        let access = ProcessAccess {
            directory: directory.path(),
            exchange_directory: directory.path(),
            readable_paths: Vec::new(),
            reads_registry_credentials: false,
            agent_state: None,
        };
        let mut shell = std::process::Command::new("/bin/sh");
        let command = self.wrap_command(shell.args(["-c", ":"]), &access);
        run_probe(command.map_err(SandboxError::from_cause)?.as_std_mut())
    }
}

/// Returns the cause if a sandbox exited without starting its program. `output` is its standard error.
pub(crate) fn find_start_failure(
    exchange_directory: &Path,
    status: ExitStatus,
    output: &str,
) -> Option<String> {
    let has_started = || exchange_directory.join(START_MARKER_NAME).symlink_metadata().is_ok();
    (status.code() == Some(1) && !has_started()).then(|| {
        format!("The sandbox failed to start: {}", output.lines().next().unwrap_or("no output"))
    })
}

fn find_bubblewrap() -> Result<PathBuf, SandboxError> {
    if !cfg!(target_os = "linux") {
        return Err(SandboxError::UnsupportedPlatform);
    }
    which::which("bwrap").map_err(|_| SandboxError::NotInstalled)
}

fn run_probe(command: &mut std::process::Command) -> Result<(), SandboxError> {
    let output = command.stdin(Stdio::null()).output().map_err(SandboxError::from_cause)?;
    (output.status.success())
        .ok_or_else(|| SandboxError::from_cause(String::from_utf8_lossy(&output.stderr).trim()))
}
