//! A temporary directory in which a test runs shell commands.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Output, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

/// A directory with `orgrun` on its `PATH`, and no `ORGRUN_` variable in its environment.
pub struct TestDirectory(TempDir);

/// A command's exit status and output.
#[derive(Debug)]
pub struct CommandOutput {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// A background process, which is killed on drop.
pub struct BackgroundProcess {
    pub child: Child,
    pub stdout: BufReader<ChildStdout>,
}

impl TestDirectory {
    pub fn new() -> Self {
        let directory = Self(tempfile::tempdir().unwrap());
        std::fs::create_dir(directory.path(".bin")).unwrap();
        std::os::unix::fs::symlink(
            env!("CARGO_BIN_EXE_orgrun-under-test"),
            directory.path(".bin/orgrun"),
        )
        .unwrap();
        directory
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    /// Returns a file's text, or an empty string if the file does not exist.
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Builds a shell command that runs in this directory.
    pub fn build_command(&self, script: &str) -> Command {
        let mut command = Command::new("sh");
        let path = format!("{}:{}", self.path(".bin").display(), std::env::var("PATH").unwrap());
        command
            .args(["-c", script])
            .current_dir(self.0.path())
            .env("PATH", path)
            .env("TZ", "UTC")
            .stdin(Stdio::null());
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("ORGRUN_"))
        {
            command.env_remove(name);
        }
        command
    }

    pub fn run_shell(&self, script: &str) -> CommandOutput {
        let Output { status, stdout, stderr } = self.build_command(script).output().unwrap();
        let decode = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        CommandOutput { status: status.code(), stdout: decode(stdout), stderr: decode(stderr) }
    }

    /// Runs a command that must exit with `expected_status`.
    #[track_caller]
    pub fn expect_exit(&self, expected_status: i32, script: &str) -> CommandOutput {
        let output = self.run_shell(script);
        assert_eq!(
            output.status,
            Some(expected_status),
            "{script}\n{}{}",
            output.stdout,
            output.stderr
        );
        output
    }

    /// Runs a command that must succeed, and returns its standard output.
    #[track_caller]
    pub fn expect_success(&self, script: &str) -> String {
        self.expect_exit(0, script).stdout
    }

    /// Runs a command that must succeed, and parses its standard output.
    #[track_caller]
    pub fn expect_json(&self, script: &str) -> Value {
        serde_json::from_str(&self.expect_success(script)).unwrap()
    }

    /// Starts `program` with `exec`, so that signals reach it rather than the shell.
    pub fn spawn(&self, program: &str) -> BackgroundProcess {
        let mut child =
            self.build_command(&format!("exec {program}")).stdout(Stdio::piped()).spawn().unwrap();
        BackgroundProcess { stdout: BufReader::new(child.stdout.take().unwrap()), child }
    }
}

impl BackgroundProcess {
    /// Reads standard output up to the first line that contains `text`, and returns that line.
    #[track_caller]
    pub fn wait_for_line(&mut self, text: &str) -> String {
        let line = (&mut self.stdout).lines().map(Result::unwrap).find(|line| line.contains(text));
        line.unwrap_or_else(|| panic!("the process ended without printing {text:?}"))
    }

    pub fn send_signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for the process to exit, and returns its exit status and its unread output.
    pub fn wait_for_exit(mut self) -> (Option<i32>, String) {
        let unread_output = std::io::read_to_string(&mut self.stdout).unwrap();
        (self.child.wait().unwrap().code(), unread_output)
    }
}

impl Drop for BackgroundProcess {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// Polls `condition` until it is true. The timeout exists only to turn a hang into a failure.
#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    let start_time = Instant::now();
    while !condition() {
        assert!(
            start_time.elapsed() < Duration::from_secs(120),
            "timed out waiting for {description}"
        );
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The iteration count of a repeated test: `ORGRUN_ROUNDS` if it is set, and otherwise `default`.
pub fn get_round_count(default: usize) -> usize {
    std::env::var("ORGRUN_ROUNDS").map_or(default, |value| value.parse().unwrap())
}

/// Asserts that `text` contains each of `expected_parts`.
#[track_caller]
pub fn assert_contains(text: &str, expected_parts: &[&str]) {
    for part in expected_parts {
        assert!(text.contains(part), "{part:?} is missing from:\n{text}");
    }
}

/// Returns the first suggested command in `text` that starts with `prefix`.
#[track_caller]
pub fn find_command<'a>(text: &'a str, prefix: &str) -> &'a str {
    let mut commands = text.lines().filter_map(|line| Some(&line[line.find(prefix)?..]));
    commands.next().unwrap_or_else(|| panic!("{prefix:?} is missing from:\n{text}"))
}
