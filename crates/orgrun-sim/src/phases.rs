//! The three phases of a simulation: fault injection, fault-free operation, and repair.

use std::sync::Arc;

use orgrun::{CallId, Caller, Control, Request, RunActivity, RunStatus, Span, Summary};
use tokio::time::timeout;

use crate::check::{CheckResult, ReferenceModel, ensure};
use crate::environment::{Environment, FAULT_GRACE_PERIOD, Phase, RunRecorder, sleep};
use crate::rng::Rng;
use crate::workload::{
    CHECK_TIMEOUT_FACTOR, SimulatedClient, User, inject_faults, inject_upgrade, monitor_liveness,
    run_scripted_steps,
};
use crate::{Behaviour, Rule};

/// Runs all phases, and returns the main run's summary from when it first settled after fault
/// injection.
pub(crate) async fn run_phases(
    environment: Arc<Environment>,
    mut rng: Rng,
) -> CheckResult<Summary> {
    let (scenario, recorder) =
        (&environment.scenario, environment.get_recorder(&environment.scenario.name));
    let mut create_client = |recorder: &Arc<RunRecorder>, prefix| {
        SimulatedClient::new(
            environment.clone(),
            recorder.clone(),
            Caller::User,
            prefix,
            rng.fork(),
        )
    };
    let mut user = User { client: create_client(&recorder, "user-") };
    tokio::spawn(monitor_liveness(environment.clone(), recorder.clone()));
    let import_call = import_tasks(&mut user.client).await?;
    let upgrade_client = SimulatedClient::new(
        environment.clone(),
        recorder.clone(),
        Caller::User,
        "upgrade-",
        Rng::new(environment.seed, 2),
    );

    tokio::spawn(inject_faults(environment.clone(), user.client.rng.fork()));
    let fault_phase = async {
        futures_util::future::join3(
            run_scripted_steps(create_client(&recorder, "step-")),
            inject_upgrade(upgrade_client, import_call),
            sleep(scenario.get_fault_duration()),
        )
        .await;
        environment.lock().phase = Phase::FaultFree;
    };
    let phase_timeout = Span(
        2 * scenario.get_fault_duration().0
            + Span::hours(1).0
            + 100 * scenario.turn_time.0
            + get_check_timeout(&environment).0,
    );
    let result = timeout(
        phase_timeout.into(),
        futures_util::future::join(fault_phase, user.run_random_actions()),
    )
    .await;
    ensure!(
        Progress,
        result.is_ok(),
        "a call by the user received no reply within {phase_timeout}"
    );

    let settled_summary = wait_until_settled(&user.client).await?;
    if let Some(expect) = &scenario.expect {
        expect.check(&settled_summary, &environment.lock().coverage)?;
    }
    if scenario.has_repair_phase {
        environment.lock().phase = Phase::Repair;
        environment.runners_changed.notify_one();
    }
    for recorder in
        environment.list_recorders().iter().filter(|recorder| recorder.lock().needs_runners)
    {
        let mut user = User {
            client: create_client(
                recorder,
                if recorder.number == 0 { "repair-" } else { "repair-fork-" },
            ),
        };
        if scenario.has_repair_phase {
            repair_run(&mut user).await?;
        }
        user.client.record_current_view().await;
        if recorder.lock().model.status == Some(RunStatus::Archived) {
            user.client.retry_until_reply(|run| async move { run.delete().await }).await.ok();
            ensure!(Lifecycle, recorder.lock().is_deleted, "an archived run could not be deleted");
        }
    }
    Ok(settled_summary)
}

/// Imports the scenario's tasks once the run is active, and returns the call that did so.
async fn import_tasks(client: &mut SimulatedClient) -> CheckResult<(CallId, Request)> {
    let environment = client.environment.clone();
    let (scenario, mut rng) = (&environment.scenario, Rng::new(environment.seed, 1));
    let generated =
        scenario.graph.iter().flat_map(|graph| graph.generate_tasks(&scenario.members, &mut rng));
    let tasks: Vec<_> = generated.chain(scenario.tasks.iter().cloned()).collect();
    for attempt in 0..1000 {
        if client.recorder.lock().model.is_active() {
            let (id, request) =
                (client.generate_call_id(), Request::from(Control::Import { tasks }));
            client.call_with_id(id.clone(), request.clone()).await.map_err(|refusal| {
                Rule::Expectation.build_violation(format!("the tasks were refused: {refusal}"))
            })?;
            return Ok((id, request));
        }
        sleep(if attempt == 0 { Span(1) } else { scenario.turn_time }).await;
    }
    Err(Rule::Progress.build_violation("the run never started"))
}

/// Returns an upper bound on the turns that the remaining work can take, for any agent behaviour.
///
/// Each task that completes allows another round of fruitless turns, and of every agent's failures.
fn get_turn_bound(environment: &Environment, model: &ReferenceModel) -> u64 {
    let (policy, agent_count) = (&model.policy, model.agents.len() as u64);
    let attempt_count = 2 * (policy.backoff.len() as u64 + 2);
    let configs = environment.scenario.list_agents();
    let throttled_count =
        configs.filter(|config| config.behaviour == Behaviour::Throttled).count() as u64;
    let min_backoff = policy.backoff.iter().min().map_or(1, |wait| wait.0);
    let turns_per_round = u64::from(policy.max_fruitless_turns) + agent_count * attempt_count;
    // A submission or a review within `max_rounds` is not fruitless, and a fruitless turn of the
    // coordinator can replace four held tasks.
    let round_count = u64::from(model.pipeline.verification.max_rounds) + 1;
    let gate_factor =
        if model.tasks.iter().any(|task| model.has_gates(task)) { 8 * round_count } else { 1 };
    (model.open.len() as u64 + 2) * turns_per_round * gate_factor
        + throttled_count * 2 * Span::hours(24).0 / min_backoff
}

fn get_check_timeout(environment: &Environment) -> Span {
    let scenario = &environment.scenario;
    let has_check = scenario.verification.as_ref().is_some_and(|gates| gates.check.is_some());
    Span(u64::from(has_check) * scenario.work.check_time.0 * CHECK_TIMEOUT_FACTOR)
}

/// Returns the maximum time for which a run may neither start a turn or a job nor settle.
fn get_idle_time_bound(environment: &Environment, model: &ReferenceModel) -> Span {
    let (policy, scenario) = (&model.policy, &environment.scenario);
    // A wait that was set under an earlier policy, or before the clock was set back, remains in
    // effect.
    let waits = model.agents.iter().filter_map(|agent| agent.wait);
    let waits = waits.chain(model.list_open_tasks().filter_map(|task| task.wait));
    let longest_wait = waits.map(|wait| wait.until - wait.from).max().unwrap_or_default();
    let stagger = policy.backoff.first().map_or(0, |wait| wait.0 / 10 * model.agents.len() as u64);
    let spans = [
        policy.turn_timeout,
        policy.stale_after,
        longest_wait,
        scenario.turn_time,
        get_check_timeout(environment),
        FAULT_GRACE_PERIOD,
    ];
    Span(
        2 * (spans.iter().map(|span| span.0).sum::<u64>() + model.sum_backoff_schedule().0)
            + stagger,
    )
}

/// Waits until every task has finished or been escalated to the user. Exceeding the bound on time
/// or turns is a violation.
async fn wait_until_settled(client: &SimulatedClient) -> CheckResult<Summary> {
    let (environment, recorder) = (&client.environment, &client.recorder);
    {
        let record = &mut *recorder.lock();
        let turn_count = record.model.turns.len() as u64;
        record.max_turn_count = Some(turn_count + get_turn_bound(environment, &record.model));
    }
    loop {
        let (start_counts, idle_time_bound) = {
            let model = &recorder.lock().model;
            ((model.turns.len(), model.pipeline.job_count), get_idle_time_bound(environment, model))
        };
        let settled = client.retry_until_reply(|run| async move {
            run.settled().await?;
            run.summary().await
        });
        let settled = timeout(idle_time_bound.into(), settled).await;
        let model = &recorder.lock().model;
        match settled {
            Ok(Ok(summary))
                if summary.standing != RunActivity::Busy && summary.seq == model.seq =>
            {
                return model.check_settled().map(|()| summary);
            }
            Ok(Ok(_)) => {}
            Ok(Err(refusal)) => return Err(Rule::NothingLost.build_violation(refusal.message)),
            Err(_) => {
                let has_progressed = (model.turns.len(), model.pipeline.job_count) != start_counts;
                ensure!(
                    Progress,
                    has_progressed,
                    "the run is busy, and started no turn or job in {idle_time_bound}"
                );
            }
        }
    }
}

/// Applies the run's remedies until it is done, which must succeed once every agent is `Good`.
async fn repair_run(user: &mut User) -> CheckResult {
    // A task with gates can also wait for a review and an approval.
    let max_round_count = {
        let model = &user.client.recorder.lock().model;
        20 + model.tasks.iter().map(|task| if model.has_gates(task) { 5 } else { 2 }).sum::<usize>()
    };
    for _ in 0..max_round_count {
        let summary = wait_until_settled(&user.client).await?;
        if summary.standing == RunActivity::Done {
            let open = user.client.recorder.lock().model.open.len();
            ensure!(Progress, open == 0, "the run reports that it is done, with {open} tasks open");
            return Ok(());
        }
        user.apply_remedies(summary).await;
    }
    Err(Rule::Progress.build_violation("the run is not done after its remedies were applied"))
}
