//! What a runtime that embeds the engine relies on.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use orgrun::ractor::call as ask;
use orgrun::{
    Agent, Agents, BoxError, Caller, Control, Engine, EngineMessage, Error, Event, FaultTarget,
    RunActivity, TaskSpec, Team, Turn, TurnEnd,
};
use serde_json::json;
use tokio::sync::Notify;

use crate::support::*;

async fn complete_turn(_: Turn) -> TurnEnd {
    TurnEnd::completed("done")
}

struct SlowToPrepare(Arc<Notify>, Option<&'static str>);

impl Agent for SlowToPrepare {
    async fn prepare(&self) -> Result<(), BoxError> {
        self.0.notified().await;
        self.1.map_or(Ok(()), |cause| Err(cause.into()))
    }

    async fn run(&self, turn: Turn) -> TurnEnd {
        complete_turn(turn).await
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_is_starting_until_its_agents_are_prepared_and_fails_if_one_cannot_be() {
    for (cause, status, expected) in
        [(None, "idle", "ok"), (Some("no key"), "failed", "run_not_accepting")]
    {
        let (engine, ..) = start_virtual_engine().await;
        let (ready, run) = (Arc::new(Notify::new()), engine.run("t"));
        let agents = Agents::new().with("ada", SlowToPrepare(ready.clone(), cause));
        let launch =
            tokio::spawn(async move { engine.launch(build_team(), agents).await.map(drop) });
        run_until_stalled().await;
        let create = async || {
            get_reply_code(
                &call(&run, &Caller::User, "c", "task_create", json!({"subject": "s"})).await,
            )
        };
        assert_eq!(
            (run.summary().await.unwrap().status.as_str(), create().await),
            ("starting", "run_not_accepting")
        );

        ready.notify_one();
        assert_eq!(
            launch.await.unwrap().err().map(|error| error.to_string()),
            cause.map(|cause| format!("ada couldn't be prepared: {cause}"))
        );
        assert_eq!(
            (run.summary().await.unwrap().status.as_str(), create().await),
            (status, expected)
        );
        assert_eq!(run.summary().await.unwrap().generation, u64::from(cause.is_none()));
        assert_eq!(run.delete().await.is_ok(), cause.is_some(), "only a failed run can be deleted");
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_fails_one_turn_and_a_peer_takes_over() {
    let (engine, ..) = start_virtual_engine().await;
    let agents =
        Agents::new().with("ada", |_: Turn| async { panic!("boom") }).with("bob", complete_turn);
    let run = engine.launch(Team::new("t").member("ada").member("bob"), agents).await.unwrap();
    run_until_stalled().await;
    run.import([TaskSpec::new("a", "A")]).await.unwrap();
    assert_eq!(run.settled().await, Ok(RunActivity::Done));
    let attempts = run.view().await.unwrap().tasks.remove(0).attempts;
    let errors: Vec<_> =
        attempts.iter().map(|attempt| attempt.end.as_ref().unwrap().error.as_deref()).collect();
    assert_eq!(errors, [Some("The agent panicked: boom"), None]);
}

#[tokio::test(start_paused = true)]
async fn actor_failure_ends_at_most_one_turn() {
    for (victim, ending) in [
        (FaultTarget::Run, "crashed"),
        (FaultTarget::Watchdog, "crashed"),
        (FaultTarget::Member("ada".into()), "failed"),
    ] {
        let (engine, ..) = start_virtual_engine().await;
        let first_hangs = |turn: Turn| async move {
            if turn.input().turn.0 == 1 {
                std::future::pending().await
            } else {
                TurnEnd::completed("done")
            }
        };
        let run = engine
            .launch(Team::new("t").member("ada"), Agents::new().with("ada", first_hangs))
            .await
            .unwrap();
        run.import([TaskSpec::new("a", "A")]).await.unwrap();
        run_until_stalled().await;
        engine.fail_actor(run.id(), victim.clone());

        // No request reaches the run during this time, so the supervisor must restart it.
        tokio::time::sleep(Duration::from_secs(61)).await;
        let task = run.history().state_at(Default::default()).await.unwrap().view().tasks.remove(0);
        let endings: Vec<_> = task
            .attempts
            .iter()
            .map(|attempt| attempt.end.as_ref().map(|end| end.ending.as_str()))
            .collect();
        assert_eq!(endings, [Some(ending), Some("completed")], "{victim:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_crash_an_unanswered_call_is_replayed_or_stale() {
    let (engine, log, clock) = start_virtual_engine().await;
    let run = launch_team(&engine).await;
    run.perform(Control::BindSession { agent: "w1".into(), session: "my-thread".into() })
        .await
        .unwrap();
    run.send("w1", "plan it").await.unwrap();
    let turn = run.next_turn("w1").await.unwrap();
    assert_eq!(turn.input().session.as_str(), "my-thread");
    turn.call("applied", "task_create", json!({"id": "a", "subject": "A"}))
        .await
        .unwrap()
        .result
        .unwrap();
    engine.crash();
    turn.interrupted().await;

    let run = start_engine(log.crash(0), &clock).await.run("t");
    let old = Caller::Turn(turn.input().turn_ref());
    assert!(
        call(&run, &old, "applied", "task_create", json!({"id": "a", "subject": "A"}))
            .await
            .replayed
    );
    assert_eq!(
        get_reply_code(&call(&run, &old, "lost", "task_create", json!({"subject": "B"})).await),
        "stale_turn"
    );
    let again = run.next_turn("w1").await.unwrap();
    assert_eq!(again.input().mail, turn.input().mail);
    assert_eq!(
        Vec::from_iter(again.input().earlier_calls.iter().map(|call| call.call_id.as_str())),
        ["applied"]
    );
}

#[tokio::test(start_paused = true)]
async fn shutdown_stops_a_hung_agent_without_spending_budget() {
    let (mut engine, mut log, clock) = start_virtual_engine().await;
    for _ in 0..5 {
        let hangs = Agents::new().with("ada", |_: Turn| std::future::pending());
        let run = engine.launch(Team::new("t").member("ada"), hangs).await.unwrap();
        run.import([TaskSpec::new("a", "A")]).await.unwrap();
        run_until_stalled().await;
        engine.shut_down().await.unwrap();
        assert_eq!(run.summary().await.err(), Some(Error::Stopped));
        log = log.reopen();
        engine = start_engine(log.clone(), &clock).await;
    }
    let run = engine.run("t");
    assert_eq!(
        (
            count_events(&run, "turn_ended").await,
            count_events(&run, "task_delayed").await,
            count_events(&run, "agent_charged").await
        ),
        (5, 0, 0)
    );
}

#[tokio::test]
async fn the_engine_can_be_driven_by_message_and_followed_as_a_stream() {
    let engine = Engine::in_memory().await.unwrap();
    let actor = engine.actor();
    ask!(actor, |reply| EngineMessage::Launch { team: build_team(), agents: Agents::new(), reply })
        .unwrap()
        .unwrap();
    let log = engine.run("t").follow(2).await.unwrap().into_stream();

    let (tool, arguments) = ("task_create".into(), json!({"subject": "s", "owner": "ada"}));
    let create = |reply| EngineMessage::Call {
        run: "t".into(),
        caller: Caller::User,
        call_id: Some("c".into()),
        tool,
        arguments,
        reply,
    };
    assert_eq!(get_reply_code(&ask!(actor, create).unwrap().unwrap()), "ok");
    let turn = ask!(actor, |reply| EngineMessage::NextTurn {
        run: "t".into(),
        agent: "ada".into(),
        reply
    })
    .unwrap()
    .unwrap();
    turn.end(TurnEnd::completed("done")).await.unwrap().result.unwrap();
    assert_eq!(
        ask!(actor, |reply| EngineMessage::View { run: "t".into(), reply })
            .unwrap()
            .unwrap()
            .summary
            .counts
            .completed,
        1
    );

    let followed: Vec<_> = log.take(3).try_collect().await.unwrap();
    assert_eq!(followed, read_entries(&engine.run("t")).await[2..]);
    std::assert_matches!(followed[2].events[0], Event::TaskCompleted { .. });
}

#[tokio::test(start_paused = true)]
async fn turn_input_is_bounded_reports_truncation_and_can_be_rebuilt() {
    let (engine, ..) = start_virtual_engine().await;
    let run = launch_team(&engine).await;
    let parts: Vec<_> = (0..120).map(|n| format!("part{n}")).collect();
    let tasks = parts.iter().map(|id| TaskSpec::new(id.as_str(), "Part").owned_by("ada"));
    run.import(tasks.chain([TaskSpec::new("sum", "Sum").owned_by("bob").after(parts.clone())]))
        .await
        .unwrap();
    for _ in &parts {
        run.next_turn("ada")
            .await
            .unwrap()
            .end(TurnEnd::completed("x".repeat(60_000)))
            .await
            .unwrap()
            .result
            .unwrap();
    }
    for _ in 0..5 {
        run.send("bob", "m".repeat(30_000)).await.unwrap();
    }
    let turn = run.next_turn("bob").await.unwrap();
    let prompt = turn.prompt();
    assert!(prompt.len() < 140_000, "{}", prompt.len());
    assert!(
        prompt.contains("3 more messages: fetch them with inbox_read")
            && prompt.contains("fetch them with task_get")
    );
    let fetched = turn.call("c", "inbox_read", json!({})).await.unwrap().result.unwrap().value();
    assert_eq!(
        (fetched["mail"].as_array().unwrap().len(), &fetched["unread_mail"]),
        (1, &json!(2))
    );
    assert_eq!(run.history().turn(turn.input().turn).await.unwrap().input, *turn.input());

    turn.call("d", "inbox_read", json!({})).await.unwrap().result.unwrap();

    // Only the message that was never shown starts another turn.
    turn.end(TurnEnd::completed("done")).await.unwrap().result.unwrap();
    assert_eq!(run.next_turn("bob").await.unwrap().input().mail.len(), 1);
}

#[tokio::test]
async fn log_entries_use_the_system_clock_by_default() {
    let now = || orgrun::Time(std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64);
    let before = now();
    let engine = Engine::in_memory().await.unwrap();
    let launched = launch_team(&engine).await.summary().await.unwrap().launched_at;
    assert!((before..=now()).contains(&launched), "{launched}");
}

#[tokio::test(start_paused = true)]
async fn quiet_mail_backlog_neither_blocks_waking_mail_nor_starts_turns() {
    let (engine, ..) = start_virtual_engine().await;
    let run = launch_team(&engine).await;
    for sent in 0..1000 {
        let mail = json!({"to": "ada", "text": "q".repeat(500), "quiet": true});
        assert_eq!(
            get_reply_code(
                &call(&run, &Caller::User, &sent.to_string(), "message_send", mail).await
            ),
            "ok"
        );
    }
    run.send("ada", "Urgent").await.unwrap();
    let turn = run.next_turn("ada").await.unwrap();
    assert_eq!(turn.input().mail.last().unwrap().text, "Urgent");
    turn.end(TurnEnd::ok()).await.unwrap().result.unwrap();
    assert_eq!(run.summary().await.unwrap().standing, RunActivity::Done);
}

#[tokio::test(start_paused = true)]
async fn report_measures_an_ongoing_stall_up_to_now() {
    let (engine, ..) = start_virtual_engine().await;
    let fails = Agents::new().with("ada", |_: Turn| async { TurnEnd::failed("401") });
    let run = engine.launch(Team::new("t").member("ada"), fails).await.unwrap();
    run.import([TaskSpec::new("a", "A")]).await.unwrap();
    tokio::time::sleep(Duration::from_secs(8 * 3600)).await;
    let lost = run.history().report(Default::default(), engine.now()).await.unwrap().time_lost;
    assert_eq!(lost.stuck.to_string(), "7h 39m");
}
