//! Spawns bubblewrap, and finds the first process of its PID namespace.

use std::io;
use std::sync::{LazyLock, mpsc};

use rustix::process::Pid;
use tokio::process::{Child, Command};
use tokio::runtime::Handle;

type SpawnRequest = (Command, Handle, mpsc::Sender<io::Result<Child>>);

/// `--die-with-parent` kills a sandbox when the thread that spawned it exits, which a thread of the
/// runtime may do at any time. This one lives as long as the host.
static SPAWNER: LazyLock<mpsc::Sender<SpawnRequest>> = LazyLock::new(|| {
    let (sender, requests) = mpsc::channel::<SpawnRequest>();
    std::thread::spawn(move || {
        for (mut command, runtime, reply) in requests {
            let _guard = runtime.enter();
            reply.send(command.spawn()).ok();
        }
    });
    sender
});

pub(super) fn spawn_from_permanent_thread(command: Command) -> io::Result<Child> {
    let (reply, result) = mpsc::channel();
    // If the thread has died, the request is dropped and `recv` fails.
    SPAWNER.send((command, Handle::current(), reply)).ok();
    result.recv().map_err(io::Error::other)?
}

/// Returns the host's id of process 1 in the namespace that `bubblewrap` created. It leads the
/// process group of the sandboxed program, and its death kills every process of the namespace.
pub(super) fn find_namespace_init(bubblewrap: Pid) -> Option<Pid> {
    let pid = bubblewrap.as_raw_pid();
    let children = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).ok()?;
    Pid::from_raw(children.split_whitespace().next()?.parse().ok()?)
}
