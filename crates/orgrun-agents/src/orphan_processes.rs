//! Kills the processes that left the process group of a turn or a check, and so escaped its supervisor.
//!
//! They are identified by a path in their environment. No process id is stored, so
//! neither id reuse nor a reboot can select an unrelated process. This requires Linux's `/proc`;
//! on other systems no process is found.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, getpgrp, getpid, kill_process, kill_process_group};

use crate::resources::is_resource_shortage;

/// Identifies the processes of a setup command or a check, as `ORGRUN_INPUT` does those of a turn.
pub(crate) const COMMAND_VARIABLE: &str = "ORGRUN_COMMAND_DIRECTORY";
pub(crate) const ORPHAN_KILL_TIMEOUT: Duration = Duration::from_secs(1);

/// Kills the processes that `path` identifies. A failure is only traced.
pub(crate) fn kill_orphans_blocking(path: PathBuf) {
    if let Err(error) = kill_processes(&[path], ORPHAN_KILL_TIMEOUT) {
        tracing::warn!(%error, "a process may have outlived its turn or check");
    }
}

/// Kills the processes that one of `identifying_paths` identifies, and blocks until they have exited.
pub(crate) fn kill_processes(identifying_paths: &[PathBuf], timeout: Duration) -> io::Result<()> {
    if identifying_paths.is_empty() || !cfg!(target_os = "linux") {
        return Ok(());
    }
    let started_at = Instant::now();
    loop {
        let error = match signal_matching_processes(identifying_paths) {
            Ok(None) => return Ok(()),
            Ok(Some(pid)) => io::Error::other(format!(
                "process {} of an earlier turn is still running {timeout:?} after SIGKILL; stop \
                 it first",
                pid.as_raw_pid()
            )),
            Err(error) if is_resource_shortage(&error) => error,
            Err(error) => return Err(error),
        };
        if started_at.elapsed() >= timeout {
            return Err(error);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Sends SIGKILL to each matching process, and returns the id of the last one.
fn signal_matching_processes(identifying_paths: &[PathBuf]) -> io::Result<Option<Pid>> {
    let mut last_match = None;
    for entry in fs::read_dir("/proc")?.flatten() {
        let pid = entry.file_name().to_str().and_then(|name| Pid::from_raw(name.parse().ok()?));
        let Some(pid) = pid.filter(|pid| ![getpid(), getpgrp()].contains(pid)) else { continue };
        if has_identifying_path(&entry.path(), identifying_paths)? {
            // The first call fails unless the process leads a group, and the second if it has exited.
            kill_process_group(pid, Signal::KILL).ok();
            kill_process(pid, Signal::KILL).ok();
            last_match = Some(pid);
        }
    }
    Ok(last_match)
}

fn has_identifying_path(
    process_directory: &Path,
    identifying_paths: &[PathBuf],
) -> io::Result<bool> {
    let environment = match fs::read(process_directory.join("environ")) {
        Err(error) if is_resource_shortage(&error) => return Err(error),
        // Any other error means that the process has exited or belongs to another user.
        environment => environment.unwrap_or_default(),
    };
    Ok((environment.split(|&byte| byte == 0))
        .filter_map(|variable| {
            let mut names = ["ORGRUN_INPUT", COMMAND_VARIABLE].into_iter();
            names.find_map(|name| variable.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
        })
        .any(|value| identifying_paths.iter().any(|path| path.as_os_str().as_bytes() == value)))
}
