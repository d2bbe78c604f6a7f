//! Delivery of alerts to the `on_escalation` command.

use orgrun::{Alert, TaskSpec, Team};
use serde_json::json;

use super::*;
use crate::AlertDispatcher;

/// A run with an alert for each of two failed tasks, `bad` and then `good`.
async fn create_run_with_alerts() -> Run {
    let fail_task = |turn: Turn| async move {
        turn.call("1", "task_fail", json!({"reason": "no"})).await.unwrap().result.unwrap();
        TurnEnd::ok()
    };
    let engine = Engine::in_memory().await.unwrap();
    let launch =
        engine.launch(Team::new("test").member("ada"), Agents::new().with("ada", fail_task));
    let run = launch.await.unwrap();
    run.import(["bad", "good"].map(|id| TaskSpec::new(id, "Do it").owned_by("ada"))).await.unwrap();
    await_with_timeout(run.settled()).await.unwrap();
    assert_eq!(list_pending_alerts(&run).await.len(), 2);
    run
}

async fn list_pending_alerts(run: &Run) -> Vec<Alert> {
    run.list_alerts().await.unwrap()
}

fn start_dispatcher(run: &Run, directory: &TestDirectory, script: &str) -> AlertDispatcher {
    AlertDispatcher::start(
        run.clone(),
        ["sh", "-c", script].map(String::from).into(),
        directory.path(""),
    )
}

fn read_delivered_alerts(directory: &TestDirectory) -> Vec<Alert> {
    directory.read("delivered").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[tokio::test]
async fn finish_delivers_each_alert_and_a_restart_repeats_none() {
    let (run, directory) = (create_run_with_alerts().await, TestDirectory::new());
    let alerts = list_pending_alerts(&run).await;
    for _ in 0..2 {
        start_dispatcher(&run, &directory, "cat >>delivered").finish().await.unwrap();
        assert_eq!(read_delivered_alerts(&directory), alerts);
    }
}

#[tokio::test]
async fn failed_delivery_is_retried_after_a_restart_and_blocks_no_other_alert() {
    let (run, directory) = (create_run_with_alerts().await, TestDirectory::new());
    let alerts = list_pending_alerts(&run).await;
    let reject_bad = r#"grep -v '"bad"' >>delivered || { echo refused >&2; exit 3; }"#;
    let error =
        start_dispatcher(&run, &directory, reject_bad).finish().await.unwrap_err().to_string();
    assert!(
        error.ends_with("1 alert(s) for the next start: it exited with code 3. refused"),
        "{error}"
    );
    assert_eq!(read_delivered_alerts(&directory), alerts[1..]);

    start_dispatcher(&run, &directory, "cat >>delivered").finish().await.unwrap();
    assert_eq!(read_delivered_alerts(&directory)[1], alerts[0]);
    assert_eq!(list_pending_alerts(&run).await, []);
}

#[tokio::test]
async fn command_that_times_out_is_killed_and_retried() {
    let (run, directory) = (create_run_with_alerts().await, TestDirectory::new());
    let alerts = list_pending_alerts(&run).await;
    directory.run_shell("mkfifo fifo");
    let script = r#"if mkdir once; then echo >fifo; sleep 600; fi
        tee -a delivered | if grep -q '"bad"'; then echo >fifo; fi"#;
    let dispatcher = start_dispatcher(&run, &directory, script);
    directory.wait_for_fifo().await;
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(21)).await;
    tokio::time::resume();

    directory.wait_for_fifo().await;
    dispatcher.finish().await.unwrap();
    assert_eq!(read_delivered_alerts(&directory), [alerts[1].clone(), alerts[0].clone()]);
}

#[tokio::test]
async fn background_process_of_a_successful_command_keeps_running() {
    let (run, directory) = (create_run_with_alerts().await, TestDirectory::new());
    directory.run_shell("mkfifo fifo");
    start_dispatcher(&run, &directory, "if mkdir once; then echo sent >fifo & fi")
        .finish()
        .await
        .unwrap();
    assert_eq!(directory.wait_for_fifo().await, "sent");
}
