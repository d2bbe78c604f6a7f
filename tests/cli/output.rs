//! Commands whose standard output or standard error is closed, full or not read.

use std::io::{PipeReader, PipeWriter, Write};
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::harness::{TestDirectory, wait_until};

/// A process whose two output streams go to a pipe that is full, so that its first write blocks.
struct StalledProcess {
    child: Child,
    reader: PipeReader,
}

impl StalledProcess {
    fn start(directory: &TestDirectory, program: &str) -> Self {
        let (reader, writer) = std::io::pipe().unwrap();
        fill_pipe(&writer);
        let mut command = directory.build_command(&format!("exec {program}"));
        let child = command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
        Self { child, reader }
    }

    /// Sends `signal`, and returns the exit status without reading any output.
    fn stop(mut self, signal: Signal) -> Option<i32> {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        wait_until("the process to exit", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().code()
    }

    /// Reads all of the output, and returns it with the exit status.
    fn read_to_end(mut self) -> (Option<i32>, String) {
        let output = std::io::read_to_string(&mut self.reader).unwrap();
        (self.child.wait().unwrap().code(), output.trim_start_matches('\0').into())
    }

    /// Waits until the process has taken the store's lock and released it again.
    fn wait_until_store_released(&self, directory: &TestDirectory) {
        let signature = format!("process {} ", self.child.id());
        wait_until("the store to be released", || {
            directory.read(".orgrun/store/lock").starts_with(&signature)
                && directory.run_shell("flock --nonblock .orgrun/store/lock true").status == Some(0)
        });
    }
}

impl Drop for StalledProcess {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

fn fill_pipe(mut writer: &PipeWriter) {
    rustix::io::ioctl_fionbio(writer, true).unwrap();
    while writer.write(&[0; 4096]).is_ok() {}
    rustix::io::ioctl_fionbio(writer, false).unwrap();
}

fn write_team(directory: &TestDirectory, script: &str) {
    let team = json!({
        "name": "t",
        "member": [{"id": "dev", "command": ["sh", "-c", script]}],
        "task": [{"id": "a", "subject": "First"}],
    });
    directory.write("team.json", team.to_string());
}

#[test]
fn closed_pipe_does_not_change_the_exit_status() {
    let directory = TestDirectory::new();
    write_team(&directory, r#"orgrun call task_fail '{"reason": "no"}'"#);
    directory
        .write("wrong.toml", "member = [{ id = 'ada' }]\ngraph.tasks = 2\nexpect.turns.ada = 3");
    let cases = [
        ("run team.json", 3),
        (r#"call task_get '{"id": "unknown"}'"#, 1),
        ("status unknown --json", 1),
        ("sim wrong.toml --seed 4 --save seed.jsonl", 1),
        ("log", 0),
        ("log --follow", 0),
        ("export", 0),
        ("verify", 0),
    ];
    for (arguments, expected_status) in cases {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = directory.build_command(&format!("timeout 120 orgrun {arguments}"));
        let status = command.stdout(writer).stderr(Stdio::null()).status().unwrap();
        assert_eq!(status.code(), Some(expected_status), "{arguments}");
    }
    directory.expect_success("orgrun --file seed.jsonl verify");
}

#[test]
fn write_error_fails_the_command() {
    let directory = TestDirectory::new();
    directory.expect_success("orgrun demo --pace 1ms");
    for command in ["export", "log", "status"] {
        let output = directory.expect_exit(1, &format!("orgrun {command} > /dev/full"));
        assert_eq!(output.stderr.matches("cannot write the output").count(), 1, "{output:?}");
    }
}

#[test]
fn host_with_unread_output_stops_on_a_signal() {
    let cases = [
        ("orgrun run team.json", Signal::TERM),
        ("orgrun run team.json --json", Signal::INT),
        ("env ORGRUN_LOG=debug orgrun serve team.json", Signal::TERM),
    ];
    for (program, signal) in cases {
        let directory = TestDirectory::new();
        write_team(&directory, "exec flock agent.lock sh -c 'touch started; tail -f /dev/null'");
        let host = StalledProcess::start(&directory, program);
        wait_until("the agent to start", || directory.path("started").exists());
        assert_eq!(host.stop(signal), Some(130), "{program}");
        directory.expect_success("flock --nonblock agent.lock true");
    }
}

#[test]
fn unread_output_does_not_lock_the_store_and_is_not_lost() {
    // 40 messages of 60 KB exceed the output queue's capacity, so the spool file is used.
    let directory = TestDirectory::new();
    directory.write("message.json", json!({"to": "user", "text": "x".repeat(60_000)}).to_string());
    write_team(
        &directory,
        "for n in $(seq 40); do orgrun call message_send - < message.json; done",
    );
    let host = StalledProcess::start(&directory, "orgrun run team.json");
    host.wait_until_store_released(&directory);
    let (status, output) = host.read_to_end();
    assert_eq!((status, output.matches("dev writes:").count()), (Some(0), 40));
    assert!(output.ends_with("1 of 1 tasks completed; 1 turns.\n"));

    for program in ["orgrun export", "orgrun log --json"] {
        let expected = directory.expect_success(program);
        let process = StalledProcess::start(&directory, program);
        process.wait_until_store_released(&directory);
        directory.expect_success("orgrun status");
        assert!(process.read_to_end() == (Some(0), expected), "{program}");
    }

    let follower = StalledProcess::start(&directory, "orgrun log --follow --json");
    follower.wait_until_store_released(&directory);
    // A `run` that has finished, and only waits for its reader, also stops on a signal.
    let host = StalledProcess::start(&directory, "orgrun run team.json");
    host.wait_until_store_released(&directory);
    assert_eq!(host.stop(Signal::TERM), Some(130));
}

#[test]
fn unread_trace_lines_are_dropped_and_counted() {
    let directory = TestDirectory::new();
    // The progress output of these messages fills the queue, so later trace lines must be dropped.
    directory.write("message.json", json!({"to": "user", "text": "x".repeat(60_000)}).to_string());
    write_team(
        &directory,
        "for n in $(seq 40); do orgrun call message_send - < message.json; done",
    );
    let host =
        StalledProcess::start(&directory, "env ORGRUN_LOG=orgrun=debug orgrun run team.json");
    host.wait_until_store_released(&directory);
    let (status, output) = host.read_to_end();
    assert_eq!((status, output.matches("dev writes:").count()), (Some(0), 40));
    assert!(output.contains("trace lines while standard error was not read"));
}
