//! Several commands that use one data directory at the same time.

use std::fs::File;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{TestDirectory, wait_until};

#[test]
fn commands_wait_for_another_command_to_release_the_store() {
    let directory = TestDirectory::new();
    directory.expect_success("orgrun init --shell && orgrun run team.toml");
    // A host and a command that needs the store itself exclude each other, so they wait separately.
    for commands in [&["status", "export", "salvage copy"][..], &["run team.toml"]] {
        // The test holds the lock under the signature of an `orgrun` command.
        let lock = File::open(directory.path(".orgrun/store/lock")).unwrap();
        lock.lock().unwrap();
        directory.write(".orgrun/store/lock", format!("process {} (orgrun)\n", std::process::id()));
        let spawn_command = |arguments: &str| directory.spawn(&format!("orgrun {arguments} 2>&1"));
        let mut processes: Vec<_> = commands.iter().copied().map(spawn_command).collect();
        let mut serve = spawn_command("serve");
        for process in processes.iter_mut().chain([&mut serve]) {
            process.wait_for_line("waiting for process");
        }
        serve.send_signal(Signal::TERM);
        assert_eq!(serve.wait_for_exit().0, Some(130));
        drop(lock);
        for process in processes {
            let (exit_status, output) = process.wait_for_exit();
            assert_eq!(exit_status, Some(0), "{output}");
        }
    }
}

#[test]
fn command_continues_without_a_host_that_exits() {
    let directory = TestDirectory::new();
    directory.expect_success("orgrun demo --pace 1ms");
    let mut host = directory.spawn("orgrun serve");
    host.wait_for_line("Serving");
    // The log exceeds the output queue, so pages remain to be fetched when the host exits.
    directory.write(
        "message.json",
        json!({"to": "ada", "text": "x".repeat(60_000), "quiet": true}).to_string(),
    );
    directory
        .expect_success("for n in $(seq 40); do orgrun call message_send - < message.json; done");
    let expected = directory.expect_success("orgrun log --json");

    let mut reader = directory.spawn("orgrun log --json");
    let first_line = reader.wait_for_line("run_launched");
    host.send_signal(Signal::TERM);
    assert_eq!(host.wait_for_exit().0, Some(130));
    let (exit_status, remaining_lines) = reader.wait_for_exit();
    assert_eq!(exit_status, Some(0));
    assert!(format!("{first_line}\n{remaining_lines}") == expected);
}

#[test]
fn suspended_host_is_reported_as_suspended() {
    let directory = TestDirectory::new();
    directory.expect_success("orgrun init --shell");
    let mut host = directory.spawn("orgrun serve team.toml");
    host.wait_for_line("Serving");
    host.send_signal(Signal::STOP);
    let process_id = host.child.id();
    wait_until("the host to be suspended", || {
        directory.read(&format!("/proc/{process_id}/status")).contains("State:\tT")
    });
    for command in ["status", "run team.toml"] {
        let error = directory.expect_exit(1, &format!("orgrun {command}")).stderr;
        assert!(error.contains("is suspended"), "{error}");
        assert!(error.contains(&format!("kill -CONT {process_id}")), "{error}");
    }
    host.send_signal(Signal::CONT);
    directory.expect_success("orgrun status");
}
