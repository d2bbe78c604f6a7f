//! Loading and unloading of runs, task eviction, and the periodic sweep.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use orgrun::store::{Log, MemoryLog};
use orgrun::{
    Agents, Caller, Clock, Control, Engine, Options, RunActivity, TaskSpec, Team, Time, Turn,
    TurnEnd, VirtualClock,
};
use serde_json::json;
use tokio::time::sleep;

use crate::support::*;

const MINUTE: Duration = Duration::from_secs(60);

#[tokio::test(start_paused = true)]
async fn one_old_working_run_is_recovered_among_five_thousand_finished_ones() {
    let (engine, log, clock) = start_virtual_engine().await;
    let start = async |name: String| {
        let run = engine.launch(Team::new(name).member("ada"), Agents::new()).await.unwrap();
        run.import([TaskSpec::new("a", "A")]).await.unwrap();
        run
    };
    take_turn(&start("old".into()).await, "ada").await;
    for number in 0..5000 {
        let run = start(format!("done-{number}")).await;
        run.next_turn("ada")
            .await
            .unwrap()
            .end(TurnEnd::completed("done"))
            .await
            .unwrap()
            .result
            .unwrap();
    }
    sleep(MINUTE).await;
    assert_eq!(engine.loaded_run_count(), 1, "finished runs leave memory");

    engine.crash();
    let engine = start_engine(log.crash(0), &clock).await;
    run_until_stalled().await;
    assert_eq!(engine.loaded_run_count(), 1, "only the working run loads");
    sleep(16 * MINUTE).await;
    let old = engine.run("old").history().state_at(Default::default()).await.unwrap().view();
    assert_eq!(old.tasks[0].attempts[0].end.as_ref().unwrap().ending.as_str(), "lost");
    assert_eq!(old.summary.problems.len(), 1);
    sleep(MINUTE).await;
    assert_eq!(engine.loaded_run_count(), 0, "a run that waits only for the user leaves too");
}

/// Counts clock reads, which equal the number of messages that run actors handle.
struct CountingClock(VirtualClock, AtomicUsize);

impl Clock for CountingClock {
    fn now(&self) -> Time {
        self.1.fetch_add(1, Ordering::Relaxed);
        self.0.now()
    }
}

#[tokio::test(start_paused = true)]
async fn sweep_visits_only_runs_with_a_deadline_and_skips_missed_ticks() {
    let clock = Arc::new(CountingClock(VirtualClock::new(START), 0.into()));
    let engine = Engine::start(
        Arc::new(MemoryLog::new()),
        Options { clock: clock.clone(), ..Options::default() },
    )
    .await
    .unwrap();
    let visits = || clock.1.swap(0, Ordering::Relaxed);
    let run = engine.launch(Team::new("t").member("ada"), Agents::new()).await.unwrap();
    sleep(MINUTE / 2).await;
    visits();
    sleep(60 * MINUTE).await;
    assert_eq!(visits(), 0, "an idle run was touched");

    run.perform(Control::Policy { changes: json!({"stale_after": "100h"}).into() }).await.unwrap();
    run.import([TaskSpec::new("a", "A")]).await.unwrap();
    sleep(MINUTE).await;
    visits();
    sleep(10 * MINUTE).await;
    assert_eq!(visits(), 10);
    tokio::time::advance(480 * MINUTE).await;
    run_until_stalled().await;
    assert_eq!(visits(), 1);
}

#[tokio::test(start_paused = true)]
async fn corrupt_run_does_not_stop_other_watchdogs() {
    let (engine, log, clock) = start_virtual_engine().await;
    for name in ["broken", "sound"] {
        let run = engine.launch(Team::new(name).member("ada"), Agents::new()).await.unwrap();
        run.import([TaskSpec::new("a", "A")]).await.unwrap();
    }
    engine.crash();
    let log = log.crash(0);
    log.corrupt(&"broken".into(), 2);
    let engine = start_engine(log, &clock).await;
    sleep(16 * MINUTE).await;
    assert_eq!(count_events(&engine.run("sound"), "problem_escalated").await, 1);
}

#[tokio::test(start_paused = true)]
async fn attached_agents_survive_unload() {
    let (engine, ..) = start_virtual_engine().await;
    let agents = Agents::new().with("ada", |_: Turn| async { TurnEnd::completed("done") });
    let run = engine.launch(Team::new("t").member("ada"), agents).await.unwrap();
    for generation in 1..=2 {
        sleep(MINUTE).await;
        assert_eq!(engine.loaded_run_count(), 0);
        run.import([TaskSpec::new(format!("t{generation}"), "T")]).await.unwrap();
        assert_eq!(
            (run.settled().await, run.summary().await.unwrap().generation),
            (Ok(RunActivity::Done), generation)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn eviction_and_snapshots_are_invisible_to_callers() {
    let log = MemoryLog::new();
    let options = Options { evict_after: 2, snapshot_after: 1, ..Options::default() };
    let engine = Engine::start(Arc::new(log.clone()), options.clone()).await.unwrap();
    let agents = Agents::new().with("ada", |turn: Turn| async move {
        TurnEnd::completed(turn.task().unwrap().id.to_string())
    });
    let run = engine.launch(Team::new("t").member("ada"), agents).await.unwrap();
    run.import((0..40).map(|n| TaskSpec::new(format!("t{n}"), "T"))).await.unwrap();
    run.settled().await.unwrap();
    sleep(MINUTE).await;
    assert!(log.load_snapshot(run.id()).await.unwrap().is_some());

    // These writes follow the snapshot, and use tasks that it has evicted.
    run.detach().await.unwrap();
    assert_eq!(
        get_reply_code(
            &call(&run, &Caller::User, "note", "task_note", json!({"id": "t1", "text": "later"}))
                .await
        ),
        "ok"
    );
    run.import([TaskSpec::new("late", "Late").after(["t2"])]).await.unwrap();
    engine.crash();

    let engine = Engine::start(Arc::new(log.crash(0)), options).await.unwrap();
    let run = engine.run("t");
    assert_eq!(
        run.read_state(Default::default(), |state, _| state.count_evictable_tasks()).await,
        Ok(1),
        "all but the one dependency stay evicted"
    );
    let turn = run.next_turn("ada").await.unwrap();
    assert_eq!(turn.task().unwrap().dependencies[0].output, "t2");
    assert_eq!(
        get_reply_code(
            &call(&run, &Caller::User, "twin", "task_create", json!({"id": "t3", "subject": "s"}))
                .await
        ),
        "task_exists"
    );
    let page = call(&run, &Caller::User, "-", "task_list", json!({"after": "t9", "limit": 2}))
        .await
        .result
        .unwrap()
        .value();
    assert_eq!((&page["tasks"][0]["id"], &page["next"]), (&json!("t10"), &json!("t11")));
    assert_eq!(
        run.view().await.unwrap(),
        run.history().state_at(Default::default()).await.unwrap().view()
    );
    assert!(run.history().verify().await.unwrap().snapshot.is_some());
}
