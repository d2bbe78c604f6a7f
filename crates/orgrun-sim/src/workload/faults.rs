//! Faults that are injected at random times instead of at a call or an entry, and scripted steps.

use std::sync::Arc;
use std::time::Duration;

use orgrun::{Control, FaultTarget, Invocation, Span};
use tokio::time::{Instant, sleep_until};

use super::{SimulatedClient, User};
use crate::environment::{Environment, Phase, sleep};
use crate::rng::Rng;
use crate::{Fault, RepositoryChange, StepAction};

/// Injects faults at random times until fault injection ends.
pub(crate) async fn inject_faults(environment: Arc<Environment>, mut rng: Rng) {
    let scenario = &environment.scenario;
    while environment.get_phase() == Phase::FaultInjection && !scenario.faults.is_empty() {
        sleep(rng.sample_fraction(scenario.get_fault_duration(), 0, 20)).await;
        if environment.should_inject(Fault::Crash, 24, &mut rng) {
            // Only the third consecutive crash counts as a task failure, so some crashes are
            // injected in bursts.
            for _ in 0..rng.pick_from([1, 1, 4]) {
                environment.crash.notify_one();
                sleep(rng.sample_fraction(scenario.turn_time, 100, 220)).await;
            }
        }
        if environment.should_inject(Fault::Shutdown, 8, &mut rng) {
            environment.shutdown.notify_one();
        }
        if environment.should_inject(Fault::ActorPanic, 4, &mut rng) {
            fail_random_actor(&environment, &mut rng);
        }
        if environment.should_inject(Fault::ClockJump, 5, &mut rng) {
            let max_jump =
                rng.pick_from([scenario.policy.stale_after, Span::hours(1), Span::hours(48)]);
            let distance = rng.sample_fraction(max_jump, 1, 200).0 as i64;
            environment.jump_clock(rng.pick_from([distance, -distance]));
        }
        if environment.should_inject(Fault::Restore, 10, &mut rng) {
            restore_store(&environment);
        }
        change_repository(&environment, &mut rng);
    }
}

fn restore_store(environment: &Environment) {
    environment.lock().is_restore_pending = true;
    environment.crash.notify_one();
}

fn change_repository(environment: &Environment, rng: &mut Rng) {
    use RepositoryChange::{BreakSource, BreakTarget, DivergeSource, ExtendSource, MoveTarget};
    let changes: [(_, _, &[_]); 3] = [
        (Fault::MovedTarget, 1, &[MoveTarget]),
        (Fault::BrokenTarget, 5, &[BreakTarget]),
        (Fault::SourceCommit, 2, &[ExtendSource, ExtendSource, BreakSource, DivergeSource]),
    ];
    for (fault, period, changes) in changes {
        if environment.should_inject(fault, period, rng) {
            environment.repository.lock().apply_change(changes[rng.sample_index(changes.len())]);
        }
    }
}

fn fail_random_actor(environment: &Environment, rng: &mut Rng) {
    let recorders = environment.list_recorders();
    let engine = environment.lock().engine.clone();
    let Some((engine, recorder)) = engine.zip(rng.pick_item(&recorders)) else { return };
    let agent =
        rng.pick_item(recorder.lock().model.list_agents()).map(|agent| agent.profile.id.clone());
    let member = agent.map_or(FaultTarget::Run, FaultTarget::Member);
    environment.extend_fault_window(Span(0));
    engine.fail_actor(
        &recorder.name,
        rng.pick_from([FaultTarget::Run, FaultTarget::Watchdog, member.clone(), member]),
    );
}

/// Executes each of the scenario's steps at its scheduled time.
pub(crate) async fn run_scripted_steps(client: SimulatedClient) {
    let (environment, start) = (client.environment.clone(), Instant::now());
    let mut user = User { client };
    let mut steps: Vec<_> = environment.scenario.steps.iter().collect();
    steps.sort_by_key(|step| step.at);
    for step in steps {
        sleep_until(start + Duration::from(step.at)).await;
        let client = &mut user.client;
        match &step.action {
            StepAction::Restore => restore_store(&environment),
            StepAction::Verification(gates) => {
                let team = environment.scenario.build_team().with_verification(gates.clone());
                client.call_and_discard(Control::Reconcile(team)).await
            }
            StepAction::Respond => user.respond_to_problems(0).await,
            StepAction::Repository(change) => environment.repository.lock().apply_change(*change),
            StepAction::Crash => environment.crash.notify_one(),
            StepAction::Shutdown => environment.shutdown.notify_one(),
            StepAction::Pause => client.call_and_discard(Control::Pause { now: false }).await,
            StepAction::Resume => client.call_and_discard(Control::Resume {}).await,
            StepAction::Retry => client.call_and_discard(Control::Retry { task: None }).await,
            StepAction::Archive => client.call_and_discard(Control::Archive {}).await,
            StepAction::ClockForward(span) => environment.jump_clock(span.0 as i64),
            StepAction::ClockBack(span) => environment.jump_clock(-(span.0 as i64)),
            StepAction::Call { tool, arguments } => {
                match Invocation::parse(tool, arguments.value()) {
                    Ok(Invocation::Write(call)) => client.call_and_discard(*call).await,
                    Ok(Invocation::Read(_)) | Err(_) => client.record_current_view().await,
                }
            }
        }
    }
}
