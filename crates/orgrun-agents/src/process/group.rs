//! A process group that is killed when its handle is dropped or the host dies.

use std::io::{self, PipeWriter, Write};
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process, kill_process_group, test_kill_process_group};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};

use super::namespace::{find_namespace_init, spawn_from_permanent_thread};
use crate::executable::{find_executable, format_spawn_failure, get_command_variable};
use crate::resources::is_resource_shortage;

/// Only the host holds the write end of the supervisor's standard input, so end of file means that
/// the host has died. The last line is the program's process id, or empty if it is not running.
const SUPERVISOR_SCRIPT: &str = r#"trap '' HUP INT QUIT TERM TSTP TTIN TTOU
while read -r line; do program=$line; done
[ -z "$program" ] || kill -s KILL -- "-$program"
kill -s KILL 0"#;
/// How long dropping a group blocks until the processes of its sandbox have exited.
const SANDBOX_EXIT_TIMEOUT: Duration = Duration::from_secs(1);

/// A program in a new process group, which does not receive the terminal's SIGINT.
///
/// The group's leader is a supervisor process that kills the group if the host dies. It is spawned
/// first, so the program never runs unsupervised. A program such as `timeout` moves to a group
/// whose id is its own process id, so that group receives each signal too.
///
/// A process id is not reused before its process is reaped, and no signal is sent after that.
pub(crate) struct ProcessGroup {
    program: Child,
    supervisor: GroupSupervisor,
    has_detached_group: bool,
    /// Whether the program is bubblewrap. Signals then go to its namespace, because it would die of
    /// them without waiting for the processes there.
    is_sandbox: bool,
}

struct GroupSupervisor {
    process: Child,
    control_pipe: PipeWriter,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum SpawnError {
    /// The host lacks a resource, or cannot spawn the supervisor.
    #[error(transparent)]
    Host(#[from] io::Error),
    /// The program or its working directory is unusable.
    #[error("{0}")]
    Program(String),
}

impl ProcessGroup {
    /// Spawns `command`. The supervisor keeps `lock_file` open until it exits.
    pub fn spawn(command: Command, lock_file: Stdio) -> Result<Self, SpawnError> {
        Self::spawn_in_group(command, lock_file, false)
    }

    /// Like [`spawn`](Self::spawn), for a command that a sandbox has wrapped.
    pub fn spawn_sandbox(command: Command, lock_file: Stdio) -> Result<Self, SpawnError> {
        Self::spawn_in_group(command, lock_file, true)
    }

    fn spawn_in_group(
        mut command: Command,
        lock_file: Stdio,
        is_sandbox: bool,
    ) -> Result<Self, SpawnError> {
        let mut supervisor = GroupSupervisor::spawn(lock_file)?;
        let group_id = get_pid(&supervisor.process)
            .ok_or_else(|| io::Error::other("the group supervisor has no process id"))?;
        command.process_group(group_id.as_raw_pid());
        let program = if is_sandbox {
            spawn_from_permanent_thread(command)?
        } else {
            command.spawn().map_err(|error| classify_spawn_error(command.as_std(), error))?
        };
        supervisor.set_program(get_pid(&program));
        Ok(Self { program, supervisor, has_detached_group: false, is_sandbox })
    }

    /// Returns `None` unless all three streams were piped.
    pub fn take_pipes(&mut self) -> Option<(ChildStdin, ChildStdout, ChildStderr)> {
        let program = &mut self.program;
        Some((program.stdin.take()?, program.stdout.take()?, program.stderr.take()?))
    }

    /// Waits for the program to exit. Its descendants may still be running.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        let pid = get_pid(&self.program);
        let status = self.program.wait().await;
        if let Some(pid) = pid {
            self.has_detached_group = test_kill_process_group(pid).is_ok();
            self.supervisor.set_program(None);
        }
        status
    }

    /// Whether the program has exited and left processes in its own group, which is no longer
    /// signalled.
    pub fn has_detached_group(&self) -> bool {
        self.has_detached_group
    }

    pub fn is_sandbox(&self) -> bool {
        self.is_sandbox
    }

    /// Sends `signal`, which asks the program to exit, to the group.
    pub fn terminate(&self, signal: Signal) {
        // Until the namespace has its own group, the program has not started.
        if self.find_sandbox_init().is_none_or(|init| kill_process_group(init, signal).is_err()) {
            self.send_signal(signal);
        }
    }

    /// Sends SIGKILL to the group, and returns the program's exit status.
    pub async fn kill(mut self) -> io::Result<ExitStatus> {
        if self.kill_sandbox() {
            self.wait().await?;
        }
        self.send_signal(Signal::KILL);
        self.supervisor.process.wait().await?;
        self.program.wait().await
    }

    /// Stops supervising, so that the descendants of the exited program keep running.
    pub async fn detach(mut self) -> io::Result<()> {
        self.supervisor.process.kill().await
    }

    fn find_sandbox_init(&self) -> Option<Pid> {
        find_namespace_init(get_pid(&self.program).filter(|_| self.is_sandbox)?)
    }

    /// Kills the processes of a running sandbox, after which the program exits by itself.
    fn kill_sandbox(&self) -> bool {
        self.find_sandbox_init().is_some_and(|init| kill_process(init, Signal::KILL).is_ok())
    }

    fn send_signal(&self, signal: Signal) {
        for group_id in [&self.program, &self.supervisor.process].into_iter().filter_map(get_pid) {
            // This fails for a program that does not lead a group, which is the usual case.
            kill_process_group(group_id, signal).ok();
        }
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if self.kill_sandbox() {
            let deadline = Instant::now() + SANDBOX_EXIT_TIMEOUT;
            while matches!(self.program.try_wait(), Ok(None)) && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        self.send_signal(Signal::KILL);
    }
}

impl GroupSupervisor {
    fn spawn(lock_file: Stdio) -> io::Result<Self> {
        let (stdin, control_pipe) = io::pipe()?;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SUPERVISOR_SCRIPT]).env_clear().process_group(0);
        let process = shell.stdin(stdin).stdout(lock_file).stderr(Stdio::null()).spawn()?;
        Ok(Self { process, control_pipe })
    }

    fn set_program(&mut self, pid: Option<Pid>) {
        let line = pid.map_or("\n".into(), |pid| format!("{}\n", pid.as_raw_pid()));
        // This fails if the program has killed its whole group.
        self.control_pipe.write_all(line.as_bytes()).ok();
    }
}

/// Returns `None` once the process has been reaped.
fn get_pid(process: &Child) -> Option<Pid> {
    Pid::from_raw(process.id()?.cast_signed())
}

/// `ENOENT` does not distinguish a missing directory, program and interpreter, so they are checked.
fn classify_spawn_error(command: &std::process::Command, error: io::Error) -> SpawnError {
    if is_resource_shortage(&error) {
        return SpawnError::Host(error);
    }
    let executable = Path::new(command.get_program());
    let working_directory = command.get_current_dir().unwrap_or(Path::new("."));
    let search_path = get_command_variable(command, "PATH");
    SpawnError::Program(
        match find_executable(executable, working_directory, search_path.as_deref()) {
            Err(message) => message,
            Ok(_) if Errno::from_io_error(&error) == Some(Errno::NOEXEC) => format_spawn_failure(
                executable,
                "its format is not executable. Begin a script with a #! line, and no byte-order mark",
            ),
            Ok(_) => format_spawn_failure(executable, &error.to_string()),
        },
    )
}
