//! The runners of simulated agents: attached, pulling in process, and polling remotely.

use std::sync::Arc;
use std::time::Duration;

use orgrun::{
    Agent, AgentId, Caller, Cost, Error, Outcome, Policy, Poll, Run, Span, Turn, TurnEnd,
    TurnInput, TurnProgress, Usage,
};
use tokio::time::{Instant, timeout};

use super::SimulatedClient;
use super::agent::SimulatedTurn;
use crate::check::{CheckResult, MODEL_CALL_PREFIX, SECRET, ensure};
use crate::environment::{Environment, Phase, RunRecorder, sleep};
use crate::rng::Rng;
use crate::{AgentConfig, Behaviour, Fault};

pub(crate) struct SimulatedRunner {
    environment: Arc<Environment>,
    recorder: Arc<RunRecorder>,
    agent: AgentId,
    config: AgentConfig,
}

impl Agent for SimulatedRunner {
    fn secrets(&self) -> Vec<String> {
        Vec::from_iter(self.config.declares_secret.then(|| SECRET.into()))
    }

    async fn run(&self, turn: Turn) -> TurnEnd {
        let mut simulated_turn = self.begin_turn(turn.input());
        if simulated_turn.client.should_inject(Fault::HostFailure, 10) {
            let cause = self.environment.quote_secret("The checkout cannot be created.");
            self.recorder.lock().record_outcome(turn.input().turn, Outcome::Failed);
            turn.report_host_failure(&cause).await;
            return TurnEnd::failed(cause);
        }
        simulated_turn.edit_checkout();
        let end = if simulated_turn.client.rng.sample_one_in(4) {
            // It ignores the signal to stop, so the engine has to drop it.
            self.perform_turn(&mut simulated_turn, std::future::pending()).await
        } else {
            self.perform_turn(&mut simulated_turn, turn.interrupted()).await
        };
        if end.outcome == Outcome::Failed && simulated_turn.client.rng.sample_one_in(16) {
            // Unlike `panic!`, this bypasses the hook that records the engine's own panics.
            std::panic::resume_unwind(Box::new("a simulated panic"));
        }
        end
    }
}

impl SimulatedRunner {
    pub fn new(environment: Arc<Environment>, recorder: Arc<RunRecorder>, agent: AgentId) -> Self {
        Self { config: environment.scenario.get_agent_config(&agent), environment, recorder, agent }
    }

    /// Each turn has its own random stream, so its behaviour is independent of other turns'
    /// samples.
    fn begin_turn<'a>(&self, input: &'a TurnInput) -> SimulatedTurn<'a> {
        self.environment.record_result(self.recorder.lock().record_delivery(input));
        let rng = Rng::new(self.environment.seed, (self.recorder.number + 1) << 32 | input.turn.0);
        let caller = Caller::Turn(input.turn_ref());
        SimulatedTurn {
            client: SimulatedClient::new(
                self.environment.clone(),
                self.recorder.clone(),
                caller,
                if self.config.is_model { MODEL_CALL_PREFIX } else { "c" },
                rng,
            ),
            input,
        }
    }

    /// Runs the agent's behaviour until it finishes or `stop` completes.
    async fn perform_turn(
        &self,
        simulated_turn: &mut SimulatedTurn<'_>,
        stop: impl Future<Output = ()>,
    ) -> TurnEnd {
        let is_repair_phase = self.environment.get_phase() == Phase::Repair;
        let behaviour = if is_repair_phase { Behaviour::Good } else { self.config.behaviour };
        let work = async {
            self.report_progress(simulated_turn).await;
            simulated_turn.run_behaviour(behaviour).await
        };
        let end = tokio::select! {
            biased;
            () = stop => TurnEnd::failed("It was stopped."),
            end = work => end,
        };
        self.recorder.lock().record_outcome(simulated_turn.input.turn, end.outcome);
        end.with_usage(simulated_turn.sample_usage())
    }

    /// Every third turn reports its conversation and part of its usage. That needs format 2, so it
    /// is left out where the host starts as the first release.
    async fn report_progress(&self, simulated_turn: &SimulatedTurn<'_>) {
        let (input, scenario) = (simulated_turn.input, &self.environment.scenario);
        if !input.turn.0.is_multiple_of(3) || scenario.faults.contains(&Fault::Upgrade) {
            return;
        }
        let input_tokens = scenario.turn_tokens / 4;
        let usage = Usage { input_tokens, output_tokens: 0, cost: Cost(input_tokens * 10) };
        let conversation = input.conversation.clone().unwrap_or(input.turn.to_string().into());
        let progress = TurnProgress { usage: Some(usage), conversation: Some(conversation) };
        let attempt = |engine: orgrun::Engine| {
            let (run, progress) = (engine.run(&self.recorder.name), progress.clone());
            async move { run.report_progress(input.turn_ref(), progress).await }
        };
        // It is refused if the run has been deleted, or if an older host shares the log.
        self.environment.retry_until_reply(attempt).await.ok();
    }

    fn create_agent_rng(&self) -> Rng {
        let index = self.recorder.lock().model.find_agent(&self.agent).unwrap_or_default() as u64;
        Rng::new(self.environment.seed, (self.recorder.number + 1) << 48 | index)
    }

    /// Pulls turns from one engine, until that stops.
    pub async fn pull_turns(self, run: Run) {
        let mut rng = self.create_agent_rng();
        loop {
            let next = run.next_turn(&self.agent);
            let pulled = if self.environment.should_inject(Fault::LostWake, 5, &mut rng) {
                timeout(Duration::from_millis(rng.sample_range(0, 2)), next).await.ok()
            } else {
                Some(next.await)
            };
            let turn = match pulled {
                Some(Ok(turn)) => turn,
                None => continue,
                Some(Err(Error::Refused(_))) => return,
                Some(Err(error)) => return self.environment.handle_transient_error(&error).await,
            };
            let end =
                self.perform_turn(&mut self.begin_turn(turn.input()), turn.interrupted()).await;
            let id = turn.input().turn;
            self.environment.wait_for_secret_registration(&self.recorder).await;
            if turn.end(end).await.is_ok_and(|reply| reply.result.is_ok()) {
                self.environment.record_result(self.check_turn_ended(id));
            }
        }
    }

    fn check_turn_ended(&self, turn: orgrun::TurnId) -> CheckResult {
        let has_ended =
            self.recorder.lock().model.get_turn(turn).is_some_and(|turn| turn.ending.is_some());
        ensure!(CommitFirst, has_ended, "the end of {turn} was acknowledged before it was durable");
        Ok(())
    }

    /// Polls for turns as a remote worker, until the run refuses the poll.
    pub async fn poll_turns(self) {
        let (mut rng, stale_after) =
            (self.create_agent_rng(), self.environment.scenario.policy.stale_after);
        let lease = rng
            .sample_one_in(3)
            .then(|| rng.sample_fraction(stale_after, 40, 150).max(Policy::MIN_DURATION));
        let wait = Span(stale_after.0 * 4).max(Span::minutes(1));
        for number in 1.. {
            // A fork's workers reuse the keys of its original.
            let key = format!("poll-{number}");
            let poll = Poll { lease, ..Poll::new(key, wait.into()) };
            let Some(mut input) = self.poll_next_turn(&poll).await else { return };
            if self.environment.should_inject(Fault::LostWake, 8, &mut rng) {
                sleep(rng.sample_fraction(stale_after, 0, 110)).await;
                let Some(repeated_input) = self.poll_next_turn(&poll).await else { return };
                self.environment.record_result(check_same_input(&input, &repeated_input));
                input = repeated_input;
            }
            self.serve_turn(&input, lease).await;
        }
    }

    async fn poll_next_turn(&self, poll: &Poll) -> Option<Arc<TurnInput>> {
        let attempt = |engine: orgrun::Engine| async move {
            engine.run(&self.recorder.name).poll(&self.agent, poll.clone()).await
        };
        loop {
            if let Some(input) = self.environment.retry_until_reply(attempt).await.ok()? {
                return Some(input);
            }
        }
    }

    async fn serve_turn(&self, input: &TurnInput, lease: Option<Span>) {
        let mut simulated_turn = self.begin_turn(input);
        if simulated_turn.client.should_inject(Fault::SilentWorker, 12) {
            sleep(simulated_turn.client.rng.sample_fraction(
                self.environment.scenario.policy.stale_after,
                50,
                300,
            ))
            .await;
            if simulated_turn.client.rng.sample_one_in(2) {
                return;
            }
        }
        let end = self.perform_turn(&mut simulated_turn, self.send_heartbeats(input, lease)).await;
        let is_repeated = simulated_turn.client.should_inject(Fault::LostReply, 8);
        for _ in 0..=u8::from(is_repeated) {
            let end = &end;
            let attempt = |run: Run| async move {
                self.environment.wait_for_secret_registration(&self.recorder).await;
                run.end_turn(input.turn_ref(), end.clone()).await
            };
            if simulated_turn
                .client
                .retry_until_reply(attempt)
                .await
                .is_ok_and(|reply| reply.result.is_ok())
            {
                self.environment.record_result(self.check_turn_ended(input.turn));
            }
        }
    }

    /// Sends heartbeats, and returns once the turn has ended.
    async fn send_heartbeats(&self, input: &TurnInput, lease: Option<Span>) {
        let attempt = |engine: orgrun::Engine| async move {
            engine.run(&self.recorder.name).heartbeat(input.turn_ref()).await
        };
        loop {
            let stale_after = self.recorder.lock().model.policy.stale_after;
            sleep(Span(lease.unwrap_or(stale_after).min(stale_after).0 / 3)).await;
            let sent = Instant::now();
            if self.environment.retry_until_reply(attempt).await != Ok(true) {
                return;
            }
            self.recorder.lock().record_heartbeat(input.turn, sent);
        }
    }
}

fn check_same_input(first: &TurnInput, repeated_input: &TurnInput) -> CheckResult {
    ensure!(
        OneEffect,
        first == repeated_input,
        "one poll key returned {} and then a different input",
        first.turn
    );
    Ok(())
}
