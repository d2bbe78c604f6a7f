//! Tests replay, export and restore on simulated runs.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::TryStreamExt;
use orgrun::replay::{Export, History, Moment};
use orgrun::store::{MemoryLog, record};
use orgrun::{
    Caller, Code, Control, Digest, Engine, Event, Options, RunActivity, RunView, State, TaskStatus,
};
use orgrun_sim::{Scenario, SimulatedRun, Simulation};
use parking_lot::Mutex;

const SEED_COUNT: u64 = 12;

#[tokio::main(flavor = "current_thread")]
async fn block_on<T>(future: impl Future<Output = T>) -> T {
    future.await
}

#[test]
fn replayed_view_equals_live_view_at_every_entry() {
    let mut evicted_count = 0;
    for seed in 0..SEED_COUNT {
        let live = Arc::new(Mutex::new(HashMap::<Digest, RunView>::new()));
        let observed_views = live.clone();
        let commit_observer =
            move |hash, state: &State| drop(observed_views.lock().insert(hash, state.view()));
        let simulation = Simulation::run_with_observer(
            &Scenario::from_seed(seed),
            seed,
            Some(Arc::new(commit_observer)),
        );
        let live = live.lock();
        for run in &simulation.runs {
            let (mut state, mut hash) = (State::default(), Digest::default());
            let compare = |entry| {
                state.apply(&entry);
                hash = record::encode_record(&entry, hash).hash;
                let (view, location) = (&live[&hash], format!("seed {seed}, entry {}", entry.seq));
                assert_eq!(state.summary(), view.summary, "{location}");
                // The live run may have evicted some completed tasks.
                let mut loaded = view.tasks.iter().peekable();
                for task in state.tasks() {
                    match loaded.next_if(|live_task| live_task.id == task.id) {
                        Some(live_task) => assert_eq!(task, live_task, "{location}"),
                        None => {
                            assert_eq!(task.status, TaskStatus::Completed, "{location}");
                            evicted_count += 1;
                        }
                    }
                }
                assert_eq!(loaded.next(), None, "{location}");
            };
            block_on(run.to_history().read_until(Moment::Latest, compare)).unwrap();
            assert_eq!(hash, run.hash);
        }
    }
    assert!(evicted_count > 0, "no seed evicted a task");
}

async fn export_log(history: &History) -> String {
    history.export().await.unwrap().try_collect().await.unwrap()
}

/// Restores the export of `simulated`, and returns the number of replayed receipts.
async fn restore_run(simulated: &SimulatedRun) -> usize {
    let options = Options { role: orgrun::EngineRole::Client, ..Options::default() };
    let engine = Engine::start(Arc::new(MemoryLog::new()), options).await.unwrap();
    let first = export_log(&simulated.to_history()).await;
    let run = Export::read(first.as_bytes()).unwrap().restore(&engine).await.unwrap();
    let state = simulated.to_history().state_at(Moment::Latest).await.unwrap();
    assert_ne!(state.activity(), RunActivity::Busy);
    assert_eq!(export_log(&run.history()).await, first);

    let mut replayed_count = 0;
    for event in simulated.entries.iter().flat_map(|entry| &entry.events) {
        let Event::CallAnswered { receipt } = event else { continue };
        if receipt.turn.is_some() {
            continue;
        }
        // A receipt stores only a digest of its request, so the test repeats one without arguments.
        let key = Some(receipt.call_id.clone());
        let reply = run.request(Caller::User, key, Control::Resume {}).await.unwrap();
        if receipt.tool == "resume" {
            assert!(reply.replayed);
            assert_eq!(reply.result.ok(), receipt.result);
            replayed_count += 1;
        } else {
            assert_eq!(reply.result.unwrap_err().code, Code::CallIdConflict);
        }
    }
    assert_eq!(export_log(&run.history()).await, first);
    replayed_count
}

#[test]
fn restored_run_exports_identical_bytes_and_replays_receipts() {
    let runs = (0..SEED_COUNT).map(|seed| Simulation::of_seed(seed).runs.remove(0));
    assert!(
        runs.map(|run| block_on(restore_run(&run))).sum::<usize>() > 0,
        "no receipt was replayed"
    );
}
