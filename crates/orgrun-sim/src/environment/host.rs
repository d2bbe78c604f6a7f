//! The simulated host process: it starts the engine, attaches runners, crashes and restarts.

use std::collections::BTreeSet;
use std::sync::Arc;

use orgrun::store::MemoryLog;
use orgrun::{AgentId, Agents, CommitObserver, Engine, Error, Options, Span};
use tokio::task::JoinSet;

use super::faulty_log::FaultyLog;
use super::restore::restore_runs;
use super::snapshots::save_outdated_snapshots;
use super::{Environment, Phase, Release, RunRecorder, sleep};
use crate::rng::Rng;
use crate::workload::{SimulatedExecutor, SimulatedRunner};
use crate::{Fault, Rule, RunnerKind};

/// Replaces the random secret of the log, which keys the digests of redacted calls.
const LOG_SECRET: [u8; 32] = [0x5e; 32];

/// Hosts the engine until `workload` completes, and then verifies the log after a final crash.
pub(crate) async fn run_host(
    environment: Arc<Environment>,
    mut rng: Rng,
    commit_observer: Option<CommitObserver>,
    workload: impl Future<Output = ()>,
) {
    let (mut log, mut workload) =
        (MemoryLog::new().with_secret(LOG_SECRET), std::pin::pin!(workload));
    for incarnation in 0.. {
        environment.lock().incarnation = incarnation;
        let faulty_log = Arc::new(FaultyLog::new(environment.clone(), log, rng.fork()));
        let create_options = || Options {
            commit_observer: commit_observer.clone(),
            ..build_options(&environment, incarnation)
        };
        let engine = match Engine::start(faulty_log.clone(), create_options()).await {
            Ok(engine) => engine,
            Err(error) => {
                return environment
                    .first_violation
                    .record(Rule::NoPanic.build_violation(error.to_string()));
            }
        };
        environment.lock().engine = Some(engine.clone());
        environment.engine_started.notify_waiters();

        let mut background_tasks = JoinSet::new();
        let syncing = faulty_log.clone();
        background_tasks.spawn(async move { syncing.run_sync_loop().await });
        background_tasks.spawn(maintain_runners(environment.clone(), engine.clone(), rng.fork()));
        let is_finished = tokio::select! {
            biased;
            () = &mut workload => true,
            () = wait_for_exit(&environment, &engine) => false,
        };

        let downtime = rng.sample_fraction(environment.scenario.turn_time, 1, 200);
        environment.extend_fault_window(downtime);
        environment.lock().engine = None;
        engine.crash();
        background_tasks.shutdown().await;
        log = faulty_log.simulate_power_loss().await;
        // The delay also lets the crashed engine's actors stop.
        sleep(downtime).await;
        if is_finished {
            return;
        }
        if std::mem::take(&mut environment.lock().is_restore_pending) {
            let empty_log = MemoryLog::new().with_secret(LOG_SECRET);
            match restore_runs(&environment, empty_log, create_options()).await {
                Ok(restored_log) => log = restored_log,
                Err(violation) => return environment.first_violation.record(violation),
            }
        }
        if environment.lock().release == Release::UpgradePending {
            environment.record_result(save_outdated_snapshots(&environment, &log).await);
            environment.lock().release = Release::Current;
            environment.upgraded.notify_one();
        }
    }
}

fn build_options(environment: &Arc<Environment>, incarnation: u64) -> Options {
    let (scenario, default) = (&environment.scenario, Options::default());
    Options {
        clock: environment.clone(),
        id_seed: Some(incarnation),
        evict_after: scenario.evict_after.unwrap_or(default.evict_after),
        snapshot_after: scenario.snapshot_after.unwrap_or(default.snapshot_after),
        ..default
    }
}

/// Returns when the host crashes, has shut down, or its engine has stopped.
async fn wait_for_exit(environment: &Environment, engine: &Engine) {
    let shut_down = async {
        environment.shutdown.notified().await;
        environment.extend_fault_window(Span::seconds(10));
        let limit = Span::minutes(1);
        if tokio::time::timeout(limit.into(), engine.shut_down()).await.is_err() {
            environment.first_violation.record(
                Rule::Progress.build_violation("the shutdown did not finish within one minute"),
            );
        }
    };
    tokio::select! {
        biased;
        () = environment.crash.notified() => {}
        () = shut_down => {}
        stopped = engine.stopped() => {
            if let Err(error) = stopped && !environment.scenario.faults.contains(&Fault::FailedAppend) {
                environment.first_violation.record(Rule::NoPanic.build_violation(format!("the engine stopped: {error}")));
            }
        }
    }
}

/// Attaches a runner to every agent, and repeats whenever `runners_changed` is notified.
async fn maintain_runners(environment: Arc<Environment>, engine: Engine, mut rng: Rng) {
    if environment.is_fault_enabled(Fault::Crash) && rng.sample_one_in(4) {
        let delay = rng.sample_fraction(environment.scenario.turn_time, 1, 300);
        environment.extend_fault_window(delay);
        sleep(delay).await;
    }
    let (mut attached_agents, mut pullers) = (BTreeSet::new(), JoinSet::new());
    loop {
        for recorder in environment
            .list_recorders()
            .into_iter()
            .filter(|recorder| recorder.lock().needs_runners)
        {
            loop {
                match attach_runners(
                    &environment,
                    &engine,
                    &recorder,
                    &mut attached_agents,
                    &mut pullers,
                    &mut rng,
                )
                .await
                {
                    Ok(()) | Err(Error::Refused(_)) => break,
                    Err(error) => environment.handle_transient_error(&error).await,
                }
            }
        }
        environment.runners_changed.notified().await;
    }
}

async fn attach_runners(
    environment: &Arc<Environment>,
    engine: &Engine,
    recorder: &Arc<RunRecorder>,
    attached_agents: &mut BTreeSet<(u64, AgentId)>,
    pullers: &mut JoinSet<()>,
    rng: &mut Rng,
) -> Result<(), Error> {
    let is_launched = recorder.lock().model.status.is_some();
    if !is_launched && recorder.name == environment.scenario.name {
        engine.launch(environment.scenario.build_team(), Agents::new()).await?;
    }
    let agent_ids: Vec<_> =
        recorder.lock().model.list_agents().iter().map(|agent| agent.profile.id.clone()).collect();
    let (mut agents, mut attached) = (Agents::new(), Vec::new());
    if !environment.is_attached(recorder) {
        agents = SimulatedExecutor::attach(agents, environment, recorder, rng);
    }
    for id in agent_ids {
        let runner = SimulatedRunner::new(environment.clone(), recorder.clone(), id.clone());
        let key = (recorder.number, id.clone());
        match environment.scenario.get_agent_config(&id).runner_kind {
            _ if attached_agents.contains(&key) => {}
            RunnerKind::Absent if environment.get_phase() != Phase::Repair => {}
            RunnerKind::InProcess | RunnerKind::Absent => {
                agents = agents.with(id, runner);
                attached.push(key);
            }
            RunnerKind::Pulled => {
                pullers.spawn(runner.pull_turns(engine.run(&recorder.name)));
                attached_agents.insert(key);
            }
            RunnerKind::Remote => {
                if recorder.lock().workers.insert(id) {
                    tokio::spawn(runner.poll_turns());
                }
            }
        }
    }
    engine.run(&recorder.name).attach(agents).await?;
    attached_agents.extend(attached);
    let incarnation = environment.lock().incarnation;
    recorder.lock().attached_incarnation = Some(incarnation);
    environment.runners_attached.notify_waiters();
    Ok(())
}
