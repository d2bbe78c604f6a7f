//! Simulates one scenario with one seed.

use std::sync::Arc;

use orgrun::replay::History;
use orgrun::store::{Append, Log, MemoryLog, RunListing, record};
use orgrun::{CommitObserver, Digest, LogEntry, RunId, RunView, State, Summary};

use crate::environment::{Environment, FirstViolation, RunRecorder, run_host};
use crate::rng::Rng;
use crate::{Coverage, Scenario, Violation, phases};

/// The result of one simulation.
#[derive(Clone, Debug)]
pub struct Simulation {
    /// The first violation. The logs end at the entry that caused it.
    pub violation: Option<Violation>,
    /// The scenario's run, followed by the runs that the simulated user forked or launched.
    pub runs: Vec<SimulatedRun>,
    /// The summary of the scenario's run when it first settled after fault injection.
    pub settled_summary: Option<Summary>,
    /// Counts of the events, refusals and faults that occurred.
    pub coverage: Coverage,
}

/// One run of a simulation.
#[derive(Clone, Debug)]
pub struct SimulatedRun {
    /// The run's id.
    pub name: RunId,
    /// All of its durable log entries, in order.
    pub entries: Vec<LogEntry>,
    /// The views that callers received from the live engine, ordered by `seq`. The last reflects
    /// the whole log, unless the run failed to start or a rule was violated.
    pub views: Vec<RunView>,
    /// The hash of its last record, which covers every byte of its log.
    pub hash: Digest,
}

impl SimulatedRun {
    /// Encodes the entries into an in-memory log, for replay and export.
    pub fn to_history(&self) -> History {
        let (mut state, mut hash) = (State::default(), Digest::default());
        let mut encode = |entry| {
            state.apply(entry);
            let encoded = record::encode_record(entry, hash);
            hash = encoded.hash;
            encoded.bytes
        };
        let records = self.entries.iter().map(&mut encode).collect();
        let listing = RunListing::from_state(&state);
        let log = MemoryLog::new();
        log.append(Append {
            run: self.name.clone(),
            seq: 1,
            records,
            listing,
            done: Box::new(drop),
        });
        History::new(Arc::new(log), self.name.clone())
    }
}

impl Simulation {
    /// Simulates the scenario that `seed` generates.
    pub fn of_seed(seed: u64) -> Self {
        Self::run(&Scenario::from_seed(seed), seed)
    }

    /// Simulates a scenario that has passed its [check](Scenario::check).
    ///
    /// It blocks, and creates its own runtime. From async code, call it in `spawn_blocking`.
    pub fn run(scenario: &Scenario, seed: u64) -> Self {
        Self::run_with_observer(scenario, seed, None)
    }

    /// Like [`Simulation::run`], and calls `commit_observer` with the live state at every entry.
    pub fn run_with_observer(
        scenario: &Scenario,
        seed: u64,
        commit_observer: Option<CommitObserver>,
    ) -> Self {
        let first_violation = Arc::new(FirstViolation::default());
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .expect("a runtime without I/O or threads requires no system resources");
        let simulation =
            run_simulation(scenario.clone(), seed, first_violation.clone(), commit_observer);
        first_violation.record_panics(|| runtime.block_on(simulation))
    }

    /// Returns the total number of log entries in all runs.
    pub fn count_entries(&self) -> u64 {
        self.runs.iter().map(|run| run.entries.len() as u64).sum()
    }
}

async fn run_simulation(
    scenario: Scenario,
    seed: u64,
    first_violation: Arc<FirstViolation>,
    commit_observer: Option<CommitObserver>,
) -> Simulation {
    let environment = Arc::new(Environment::new(scenario, seed, first_violation.clone()));
    environment.get_recorder(&environment.scenario.name).lock().needs_runners = true;
    let (mut rng, mut settled_summary) = (Rng::new(seed, 0), None);
    let phases = tokio::spawn(phases::run_phases(environment.clone(), rng.fork()));
    let workload = async {
        tokio::select! {
            biased;
            () = first_violation.wait_until_recorded() => {}
            // A panic has already been recorded.
            Ok(outcome) = phases => environment.record_result(outcome.map(|summary| settled_summary = Some(summary))),
        }
    };
    run_host(environment.clone(), rng, commit_observer, workload).await;

    let collect_run = |recorder: Arc<RunRecorder>| {
        let mut record = recorder.lock();
        if first_violation.get().is_none() {
            environment.record_result(record.check_replay());
        }
        let (entries, views) =
            (std::mem::take(&mut record.entries), std::mem::take(&mut record.views));
        SimulatedRun { name: recorder.name.clone(), entries, views, hash: record.hash }
    };
    let runs = environment
        .list_recorders()
        .into_iter()
        .map(collect_run)
        .filter(|run| !run.entries.is_empty())
        .collect();
    let coverage = environment.lock().coverage.clone();
    Simulation { violation: first_violation.get().cloned(), runs, settled_summary, coverage }
}
