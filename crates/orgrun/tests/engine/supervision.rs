//! Failures of the engine's own parts, late timers, and engines that do not host runs.

use std::sync::Arc;
use std::time::Duration;

use orgrun::store::{MemoryLog, StoreError};
use orgrun::{
    Agents, Control, DeleteHook, Engine, Error, FaultTarget, Options, Poll, Run, Span, TaskSpec,
    Team, Turn, TurnEnd, TurnRef,
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{advance, timeout};

use crate::support::*;

const HOUR: Duration = Duration::from_hours(1);

async fn launch_with_task(engine: &Engine) -> Run {
    let run = engine.launch(Team::new("t").member("ada"), Agents::new()).await.unwrap();
    run.import([TaskSpec::new("a", "A")]).await.unwrap();
    run
}

async fn poll_with_lease(run: &Run, lease: Span) -> TurnRef {
    let poll = Poll { lease: Some(lease), ..Poll::new("key", Duration::ZERO) };
    let turn = run.poll("ada", poll).await.unwrap().unwrap().turn_ref();
    run_until_stalled().await;
    turn
}

/// Advances time in one step, so that every timer in that interval fires late.
async fn stall_runtime(seconds: u64) {
    advance(Duration::from_secs(seconds)).await;
    run_until_stalled().await;
}

#[tokio::test(start_paused = true)]
async fn exit_of_the_engine_actor_stops_the_engine() {
    for method in ["stop", "kill", "drain"] {
        let (engine, ..) = start_virtual_engine().await;
        let run = launch_with_task(&engine).await;
        let turn = run.next_turn("ada").await.unwrap();
        match method {
            "stop" => engine.actor().stop(None),
            "kill" => engine.actor().kill(),
            _ => engine.actor().drain().unwrap(),
        }
        assert_eq!(timeout(HOUR, engine.stopped()).await, Ok(Ok(())), "{method}");
        turn.interrupted().await;
        assert_eq!(run.next_turn("ada").await.err(), Some(Error::Stopped), "{method}");
    }
}

#[tokio::test(start_paused = true)]
async fn turn_dropped_on_the_log_thread_restarts_a_dead_run() {
    let (engine, log, _) = start_virtual_engine().await;
    let run = launch_with_task(&engine).await;
    let kill_run_actor = async || {
        engine.fail_actor(run.id(), FaultTarget::Run);
        run_until_stalled().await;
    };
    // After five restarts the supervisor leaves a dead actor to the next message or sweep.
    for _ in 0..5 {
        kill_run_actor().await;
    }
    log.defer_appends();
    assert!(timeout(Duration::from_millis(1), run.next_turn("ada")).await.is_err());
    assert_eq!(log.count_pending_appends(), 1, "the start of the turn is not yet durable");
    kill_run_actor().await;

    assert!(std::thread::spawn(move || log.release()).join().is_ok());
    assert_eq!(run.next_turn("ada").await.unwrap().input().turn.0, 2);
}

#[tokio::test(start_paused = true)]
async fn lease_expires_when_every_timer_is_late() {
    let (engine, ..) = start_virtual_engine().await;
    let run = launch_with_task(&engine).await;
    poll_with_lease(&run, Span::seconds(10)).await;
    for _ in 0..40 {
        stall_runtime(4).await;
    }
    assert_eq!(count_events(&run, "turn_ended").await, 1);
}

#[tokio::test(start_paused = true)]
async fn turn_timeout_expires_when_every_timer_is_late() {
    let (engine, ..) = start_virtual_engine().await;
    let run = launch_with_task(&engine).await;
    run.perform(Control::Policy { changes: json!({"turn_timeout": "10s"}).into() }).await.unwrap();
    let turn = run.next_turn("ada").await.unwrap();
    run_until_stalled().await;
    for _ in 0..40 {
        stall_runtime(4).await;
    }
    assert!(turn.is_interrupted());
}

#[tokio::test(start_paused = true)]
async fn repeated_stalls_do_not_expire_the_lease_of_a_live_worker() {
    let (engine, ..) = start_virtual_engine().await;
    let run = launch_with_task(&engine).await;
    let turn = poll_with_lease(&run, Span::seconds(2)).await;
    for seconds in [5, 30, 5, 59, 3600, 5, 5] {
        stall_runtime(seconds).await;
        assert_eq!(run.heartbeat(turn.clone()).await, Ok(true), "after {seconds} s");
        run_until_stalled().await;
    }
}

#[tokio::test(start_paused = true)]
async fn engine_that_is_not_hosting_grants_no_turn() {
    let options = Options { role: orgrun::EngineRole::Client, ..Options::default() };
    let engine = Engine::start(Arc::new(MemoryLog::new()), options).await.unwrap();
    let run = launch_with_task(&engine).await;
    let agents = Agents::new().with("ada", |_: Turn| async { TurnEnd::ok() });
    assert_eq!(run.poll("ada", Poll::new("key", HOUR)).await.err(), Some(Error::NotHosting));
    assert_eq!(run.next_turn("ada").await.err(), Some(Error::NotHosting));
    assert_eq!(run.attach(agents).await, Err(Error::NotHosting));
    assert_eq!(count_events(&run, "turn_started").await, 0);
}

#[tokio::test]
async fn failed_delete_hook_keeps_the_run_for_a_retry() {
    let calls = Arc::new(Mutex::new(Vec::new()));
    let recorded_calls = calls.clone();
    let hook: DeleteHook = Arc::new(move |run| {
        let mut calls = recorded_calls.lock();
        calls.push(run.to_string());
        (calls.len() > 1).ok_or_else(|| std::io::Error::other("read-only"))
    });
    let options = Options { on_delete: Some(hook), ..Options::default() };
    let engine = Engine::start(Arc::new(MemoryLog::new()), options).await.unwrap();
    let run = launch_with_task(&engine).await;
    assert!(run.delete().await.is_err());
    assert!(calls.lock().is_empty(), "a refused deletion removes nothing");

    run.perform(Control::Archive {}).await.unwrap();
    let expected = StoreError::Io("cannot remove the files of run t: read-only".into());
    assert_eq!(run.delete().await, Err(expected.into()));
    run.delete().await.unwrap();
    assert_eq!(*calls.lock(), ["t", "t"]);
    assert_eq!(engine.runs().await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn agent_that_hangs_after_ending_its_turn_is_interrupted() {
    let (engine, ..) = start_virtual_engine().await;
    let run = launch_with_task(&engine).await;
    let (sender, mut turns) = tokio::sync::mpsc::unbounded_channel();
    let agent = move |turn: Turn| {
        sender.send(turn).unwrap();
        std::future::pending()
    };
    run.attach(Agents::new().with("ada", agent)).await.unwrap();
    let turn = turns.recv().await.unwrap();
    assert!(!turn.has_ended());
    run.end_turn(turn.input().turn_ref(), TurnEnd::completed("done"))
        .await
        .unwrap()
        .result
        .unwrap();
    assert_eq!((turn.has_ended(), turn.is_interrupted()), (true, false));

    assert_eq!(timeout(HOUR, turn.interrupted()).await, Ok(()));
    assert_eq!(timeout(HOUR, engine.shut_down()).await, Ok(Ok(())));
}

#[tokio::test(start_paused = true)]
async fn abandoned_turn_spends_no_budget() {
    let (engine, ..) = start_virtual_engine().await;
    let run = launch_with_task(&engine).await;
    let turn = run.next_turn("ada").await.unwrap();
    assert_eq!(turn.get_timeout().await, Ok(2 * HOUR));
    turn.abandon().await;
    assert!(turn.is_interrupted());
    assert_eq!(
        (count_events(&run, "turn_ended").await, count_events(&run, "agent_charged").await),
        (1, 0)
    );
}
