//! Sends SIGKILL to the host at pseudorandom times, including during store creation and recovery.
//! `ORGRUN_ROUNDS` sets the number of kills.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use orgrun::{Digest, Event, LogEntry};
use rustix::process::Signal;

use crate::harness::{TestDirectory, get_round_count};

const TASK_COUNT: usize = 24;

/// Each attempt locks its task, and leaves a grandchild that holds the lock for as long as it lives.
const AGENT_SCRIPT: &str = r#"
exec 9> "lock-$ORGRUN_TASK"
flock --nonblock 9 || echo "$ORGRUN_TASK" >> overlaps
echo "$ORGRUN_TURN $ORGRUN_TASK" >> started
sh -c 'tail -f /dev/null &' > /dev/null 2>&1
orgrun call task_note '{"text": "noted"}' --key note > /dev/null 2>&1 && echo "$ORGRUN_TURN" >> noted
echo done
"#;

fn create_project() -> TestDirectory {
    let format_task = |index: usize| {
        format!(
            "[[task]]\nid = \"t{index}\"\nsubject = \"T\"\ndepends_on = {:?}\n",
            Vec::from_iter(index.checked_sub(5).map(|dependency| format!("t{dependency}")))
        )
    };
    let team =
        "name = \"t\"\n[[member]]\nid = \"dev\"\ncount = 4\ncommand = [\"sh\", \"agent.sh\"]\n";
    // Consecutive host crashes count against a task, so the backoff schedule is long and fast.
    let policy = format!("[policy]\nbackoff = {:?}\n", ["50ms"; 32]);
    let directory = TestDirectory::new();
    directory.write("agent.sh", AGENT_SCRIPT);
    directory.write(
        "team.toml",
        [team.into(), policy]
            .into_iter()
            .chain((0..TASK_COUNT).map(format_task))
            .collect::<String>(),
    );
    directory
}

fn read_log(directory: &TestDirectory) -> Vec<LogEntry> {
    let output = directory.run_shell("orgrun log --json");
    if output.status != Some(0) {
        assert!(output.stderr.contains("no runs"), "{output:?}");
        return Vec::new();
    }
    output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Asserts that every printed completion, started turn and answered call is in the log.
fn assert_nothing_lost(directory: &TestDirectory, printed: &str, log: &[LogEntry]) {
    let mut logged = HashSet::new();
    let mut completed = HashSet::new();
    for event in log.iter().flat_map(|entry| &entry.events) {
        match event {
            Event::TurnStarted { turn, task: Some(task), .. } => {
                assert!(!completed.contains(task), "{task} ran again after it completed");
                logged.insert(format!("{turn} {task}"))
            }
            Event::TaskCompleted { task, .. } => {
                completed.insert(task) && logged.insert(format!("{task} completed"))
            }
            Event::CallAnswered { receipt } => logged.insert(receipt.turn.unwrap().to_string()),
            _ => false,
        };
    }
    let (started, noted) = (directory.read("started"), directory.read("noted"));
    let printed = printed
        .lines()
        .filter(|line| line.ends_with(" completed"))
        .filter_map(|line| Some(line.split_once("  ")?.1));
    for acknowledged in started.lines().chain(noted.lines()).chain(printed) {
        assert!(
            logged.contains(acknowledged),
            "{acknowledged:?} was acknowledged, and is not in the log"
        );
    }
    assert_eq!(
        HashSet::<&str>::from_iter(started.lines()).len(),
        started.lines().count(),
        "a turn was run twice"
    );
    let created_count = log
        .iter()
        .flat_map(|entry| &entry.events)
        .filter(|event| event.kind() == "task_created")
        .count();
    assert!([0, TASK_COUNT].contains(&created_count), "part of the plan was stored");
    assert_eq!(directory.read("overlaps"), "", "an orphan process overlapped its replacement");
}

#[test]
fn killed_host_loses_no_acknowledged_write_and_leaves_no_orphan_process() {
    // The delays span the duration of an uninterrupted run, with a bias toward its start.
    let (directory, started_at) = (create_project(), Instant::now());
    directory.expect_success("orgrun run team.toml");
    let run_duration = started_at.elapsed();
    let get_kill_delay = |attempt: usize| {
        run_duration.mul_f64((f64::from(Digest::compute(attempt.to_string()).0[0]) / 255.0).powi(3))
            + Duration::from_millis(1)
    };

    let (mut kill_count, mut attempts) = (0, 0..);
    while kill_count < get_round_count(20) {
        let (directory, mut printed, mut stored) = (create_project(), String::new(), Vec::new());
        for attempt in attempts.by_ref() {
            let host = directory.spawn("orgrun run team.toml");
            std::thread::sleep(get_kill_delay(attempt));
            host.send_signal(Signal::KILL);
            let (status, output) = host.wait_for_exit();
            printed += &output;
            // Reading the log recovers the store, so two of three recoveries are left to the next host.
            if status.is_some() || attempt % 3 == 0 {
                let current = read_log(&directory);
                assert!(current.starts_with(&stored), "existing log entries changed");
                stored = current;
                assert_nothing_lost(&directory, &printed, &stored);
            }
            match status {
                None => kill_count += 1,
                Some(0) => break,
                Some(status) => panic!("the host exited with {status}:\n{printed}"),
            }
        }
        assert_eq!(
            directory.expect_json("orgrun status --json")["counts"]["completed"],
            TASK_COUNT
        );
        directory.expect_success(
            "orgrun verify && for lock in lock-*; do flock --wait 60 $lock true || exit 1; done",
        );
    }
}
