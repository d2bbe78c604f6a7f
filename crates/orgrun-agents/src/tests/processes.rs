//! No process of a turn outlives the turn.

use orgrun::{Control, TurnId};

use super::*;

/// Locks the file `held`. Descendants inherit the lock, so it is released when all have exited.
const ACQUIRE_LOCK: &str = "exec 9>held; flock 9";

impl TestDirectory {
    async fn wait_for_lock_release(&self) {
        let held = std::fs::File::open(self.path("held")).unwrap();
        let (sender, receiver) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || sender.send(held.lock()));
        await_with_timeout(receiver).await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn background_process_neither_blocks_nor_outlives_the_turn() {
    for child in
        ["sleep 600", "sleep 600 >/dev/null 2>&1", "trap '' TERM; sleep 600", "setsid sleep 600"]
    {
        let directory = TestDirectory::new();
        let end = directory.run_script_turn(&format!("{ACQUIRE_LOCK}; {child} &\necho done")).await;
        assert_eq!(end, TurnEnd::completed("done"), "{child}");
        directory.wait_for_lock_release().await;
    }
}

#[tokio::test]
async fn failed_turn_kills_its_detached_children() {
    let directory = TestDirectory::new();
    let detach = "setsid sh -c 'echo >up; exec sleep 600' >/dev/null 2>&1 &";
    let end = directory
        .run_script_turn(&format!("mkfifo up; {ACQUIRE_LOCK}; {detach}\nread _ <up; exit 1"))
        .await;
    assert_failed(&end, "code 1");
    directory.wait_for_lock_release().await;
}

#[tokio::test]
async fn program_that_creates_its_own_process_group_is_killed() {
    let directory = TestDirectory::new();
    let exiting_script = "exec timeout 600 sh -c 'sleep 600 >/dev/null 2>&1 & echo done'";
    assert_eq!(
        directory.run_script_turn(&format!("{ACQUIRE_LOCK}; {exiting_script}")).await,
        TurnEnd::completed("done")
    );
    directory.wait_for_lock_release().await;

    directory.run_shell("mkfifo fifo");
    let hanging_script =
        format!("{ACQUIRE_LOCK}; exec env -i timeout 600 sh -c 'echo >fifo; sleep 600'");
    let host = directory.launch(&format!("{}{TASK}", format_member("ada", &hanging_script))).await;
    directory.wait_for_fifo().await;
    host.run.perform(Control::Pause { now: true }).await.unwrap();
    directory.wait_for_lock_release().await;
}

#[tokio::test]
async fn interrupted_agent_receives_sigterm_before_sigkill() {
    let directory = TestDirectory::new();
    directory.run_shell("mkfifo fifo");
    let script = "trap 'echo terminated >&2; exit 1' TERM; sleep 600 &\necho >fifo; wait";
    let mut host = directory.launch(&format!("{}{TASK}", format_member("ada", script))).await;
    directory.wait_for_fifo().await;
    host.run.perform(Control::Pause { now: true }).await.unwrap();
    assert_eq!(host.wait_for_turn_end().await, TurnEnd::failed("terminated"));
}

#[tokio::test]
async fn reassigned_task_waits_for_a_process_that_ignores_sigterm() {
    let directory = TestDirectory::new();
    directory.run_shell("mkfifo fifo");
    let ignore_sigterm =
        format!("trap '' TERM; {ACQUIRE_LOCK}; setsid sleep 600 &\necho >fifo; wait");
    let (ada, bob) =
        (format_member("ada", &ignore_sigterm), format_member("bob", "flock -n held echo alone"));
    let shared = "eligible_member_ids = ['ada', 'bob']";
    let mut host = directory.launch(&format!("{ada}{bob}{TASK}{shared}")).await;
    directory.wait_for_fifo().await;

    let to_bob = serde_json::json!({"id": "a", "owner": "bob"});
    host.run.perform(Control::Pause { now: false }).await.unwrap();
    host.run.perform(Control::Interrupt { turn: TurnId(1) }).await.unwrap();
    let moved = host.run.call(orgrun::Caller::User, Some("1".into()), "task_reassign", to_bob);
    moved.await.unwrap().result.unwrap();
    host.run.perform(Control::Resume {}).await.unwrap();

    assert_failed(&host.wait_for_turn_end().await, "signal 9");
    assert_eq!(host.wait_for_turn_end().await, TurnEnd::completed("alone"));
}

#[tokio::test]
async fn dropping_the_engine_kills_its_agents() {
    let directory = TestDirectory::new();
    directory.run_shell("mkfifo fifo");
    let script =
        format!("trap '' TERM; {ACQUIRE_LOCK}; setsid sleep 600 &\nsleep 600 &\necho >fifo; wait");
    let host = directory.launch(&format!("{}{TASK}", format_member("ada", &script))).await;
    directory.wait_for_fifo().await;
    drop(host);
    directory.wait_for_lock_release().await;
}

#[tokio::test]
async fn open_kills_only_the_orphans_of_unfinished_turns() {
    let directory = TestDirectory::new();
    directory.run_shell("mkdir -p data/orgrun-turns/running/old");
    let turn_directory = directory.path("data/orgrun-turns/running/old").canonicalize().unwrap();
    let build_sleep_command = || {
        let mut sleep = tokio::process::Command::new("sleep");
        sleep.arg("600").kill_on_drop(true);
        sleep
    };
    let mut orphan = build_sleep_command()
        .env("ORGRUN_INPUT", turn_directory.join("input.json"))
        .spawn()
        .unwrap();
    let mut unrelated =
        build_sleep_command().env("ORGRUN_INPUT", directory.path("input.json")).spawn().unwrap();

    ProcessAgentRuntime::open(&directory.path("data"), String::new(), |_| String::new()).unwrap();
    assert!(!await_with_timeout(orphan.wait()).await.unwrap().success());
    assert!(unrelated.try_wait().unwrap().is_none());
    assert!(!turn_directory.exists());
}

#[tokio::test]
async fn output_counts_as_progress() {
    let directory = TestDirectory::new();
    directory.run_shell("mkfifo fifo");
    let ada = format_member("ada", "echo >fifo; while echo busy; do sleep 0.05; done");
    let bob = format_member("bob", "sleep 600");
    let host =
        directory.launch(&format!("[policy]\nstale_after = '900ms'\n{ada}{bob}{TASK}")).await;
    directory.wait_for_fifo().await;
    host.run.send("bob", "Keep quiet").await.unwrap();

    assert_eq!(&*await_with_timeout(host.run.next_alert()).await.unwrap().kind, "turn_slow");
    let members = host.run.summary().await.unwrap().members;
    let slow: Vec<_> = members.into_iter().map(|member| member.turn.unwrap().slow).collect();
    assert_eq!(slow, [false, true]);
}
