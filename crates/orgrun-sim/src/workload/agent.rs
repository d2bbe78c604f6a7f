//! The behaviour of a simulated agent during a turn.

use orgrun::{
    CallId, Cost, MailKind, Principal, Span, Text, ToolCall, TurnEnd, TurnInput, TurnReason, Usage,
};

use super::{SimulatedClient, writer};
use crate::Behaviour;
use crate::coverage::Probe;
use crate::environment::{Phase, sleep};

/// One agent in one turn.
pub(super) struct SimulatedTurn<'a> {
    pub client: SimulatedClient,
    pub input: &'a TurnInput,
}

/// A successful call that quoted the secret.
struct SecretCall {
    id: CallId,
    call: ToolCall,
    /// The incarnation of the host that answered it.
    incarnation: u64,
}

impl SimulatedTurn<'_> {
    pub async fn run_behaviour(&mut self, behaviour: Behaviour) -> TurnEnd {
        let is_fault_phase = self.client.environment.get_phase() == Phase::FaultInjection;
        let failure_percent = self.client.environment.scenario.failure_percent.into();
        let rng = &mut self.client.rng;
        match behaviour {
            Behaviour::Flaky if rng.sample_range(1, 100) <= failure_percent => {
                return self.fail_turn().await;
            }
            Behaviour::Failing => return self.fail_turn().await,
            Behaviour::RateLimited if is_fault_phase && rng.sample_one_in(2) => {
                return self.hit_rate_limit().await;
            }
            Behaviour::Throttled => {
                self.sleep_for_turn_fraction(1, 5).await;
                return TurnEnd::rate_limited(None);
            }
            Behaviour::NoResult => {
                self.sleep_for_turn_fraction(20, 180).await;
                return TurnEnd::ok();
            }
            Behaviour::FailsTasks if self.input.task.is_some() && rng.sample_one_in(2) => {
                self.sleep_for_turn_fraction(20, 100).await;
                let call = ToolCall::TaskFail { id: None, reason: self.quote_secret("Too hard.") };
                self.client.call_and_discard(call).await;
                return TurnEnd::ok();
            }
            Behaviour::Hung => std::future::pending().await,
            Behaviour::Slow => {
                let stale_after = self.client.recorder.lock().model.policy.stale_after;
                sleep(rng.sample_fraction(stale_after, 150, 250)).await;
            }
            Behaviour::Messaging => self.exchange_mail().await,
            Behaviour::InvalidCalls => self.make_invalid_call().await,
            Behaviour::EditsGraph if is_fault_phase => self.edit_graph().await,
            Behaviour::Repairing => self.repair_problems(is_fault_phase).await,
            Behaviour::Good
            | Behaviour::Flaky
            | Behaviour::RateLimited
            | Behaviour::FailsTasks
            | Behaviour::EditsGraph => {}
        }
        self.complete_task().await
    }

    pub fn sample_usage(&mut self) -> Usage {
        let mean = self.client.environment.scenario.turn_tokens;
        let tokens = self.client.rng.sample_range(mean / 2, mean + mean / 2);
        let output_tokens = tokens / 4;
        Usage { input_tokens: tokens - output_tokens, output_tokens, cost: Cost(tokens * 10) }
    }

    /// Sleeps for between `low` and `high` percent of the scenario's `turn_time`.
    pub async fn sleep_for_turn_fraction(&mut self, low: u64, high: u64) {
        let mut baseline = self.client.environment.scenario.turn_time;
        if self.client.environment.get_phase() == Phase::Repair {
            baseline =
                baseline.min(Span(self.client.recorder.lock().model.policy.turn_timeout.0 / 4));
        }
        sleep(self.client.rng.sample_fraction(baseline, low, high)).await;
    }

    fn quote_secret(&self, text: &str) -> Text {
        self.client.environment.quote_secret(text)
    }

    /// Sends the secret to the user, if the scenario has one.
    async fn send_secret(&mut self) -> Option<SecretCall> {
        if !self.client.environment.scenario.has_secret() {
            return None;
        }
        let (id, text) = (self.client.generate_call_id(), self.quote_secret("Authenticated."));
        let call = ToolCall::MessageSend { to: Principal::User, text, quiet: true };
        self.client.call_with_id(id.clone(), call.clone().into()).await.ok()?;
        Some(SecretCall { id, call, incarnation: self.client.environment.lock().incarnation })
    }

    /// Repeats a call. The client reports a violation unless the reply is a replay of its receipt.
    async fn retry_secret_call(&mut self, SecretCall { id, call, incarnation }: SecretCall) {
        let is_replayed = self.client.call_with_id(id, call.into()).await.is_ok();
        let mut shared = self.client.environment.lock();
        if is_replayed && shared.incarnation != incarnation {
            shared.coverage.add_probe(Probe::RedactedReplayAfterRestart);
        }
    }

    async fn complete_task(&mut self) -> TurnEnd {
        if self.input.task.is_none() {
            self.sleep_for_turn_fraction(5, 35).await;
            return TurnEnd::ok();
        }
        if self.input.reason == TurnReason::Review {
            return self.review_submission().await;
        }
        let secret_call = self.send_secret().await;
        self.sleep_for_turn_fraction(20, 180).await;
        if let Some(secret_call) = secret_call {
            self.retry_secret_call(secret_call).await;
        }
        if let Some(end) = self.ask_question().await {
            return end;
        }
        let output = self.build_output();
        if self.client.is_model() {
            return self.submit_as_model(output).await;
        }
        if self.client.rng.sample_one_in(3) {
            self.client
                .call_and_discard(ToolCall::TaskComplete { id: None, output: output.clone() })
                .await;
            if self.client.rng.sample_one_in(2) {
                return TurnEnd::ok();
            }
        }
        TurnEnd::completed(output)
    }

    async fn fail_turn(&mut self) -> TurnEnd {
        self.sleep_for_turn_fraction(5, 100).await;
        if self.input.task.is_some() && self.client.rng.sample_one_in(3) {
            let call = ToolCall::TaskNote { id: None, text: self.quote_secret("Half done.") };
            self.client.call_and_discard(call).await;
        }
        TurnEnd::failed(self.quote_secret("The model gave up."))
    }

    async fn hit_rate_limit(&mut self) -> TurnEnd {
        self.sleep_for_turn_fraction(1, 5).await;
        let (rng, stale_after) =
            (&mut self.client.rng, self.client.environment.scenario.policy.stale_after);
        TurnEnd::rate_limited(
            rng.sample_one_in(2).then(|| rng.sample_fraction(stale_after, 1, 130)),
        )
    }

    async fn exchange_mail(&mut self) {
        self.sleep_for_turn_fraction(20, 40).await;
        if self.input.task.is_some() {
            let call = ToolCall::TaskNote { id: None, text: self.quote_secret("On it.") };
            self.client.call_and_discard(call).await;
        }
        let rng = &mut self.client.rng;
        let peer = rng
            .pick_item(self.client.recorder.lock().model.list_agents())
            .map(|agent| agent.profile.id.clone());
        let to =
            peer.filter(|peer| *peer != self.input.agent).map_or(Principal::User, Principal::Agent);
        let message =
            ToolCall::MessageSend { to, text: "Any news?".into(), quiet: rng.sample_one_in(4) };
        let mut result = self.client.call(message).await;
        // Two pages hold one long message, so some turns end with another partly read.
        for _ in 0..2 {
            if result.as_ref().is_ok_and(|result| result.as_str().contains("\"unread_mail\"")) {
                result = self.client.call(ToolCall::InboxRead {}).await;
            }
        }
    }

    async fn edit_graph(&mut self) {
        for _ in 0..self.client.rng.sample_range(1, 3) {
            self.sleep_for_turn_fraction(0, 20).await;
            let mut change =
                writer::edit_graph(&self.client.recorder.lock().model, &mut self.client.rng);
            if let ToolCall::TaskCreate(task) = &mut change {
                task.description = self.quote_secret("");
            }
            self.client.call_and_discard(change).await;
        }
    }

    async fn repair_problems(&mut self, is_fault_phase: bool) {
        self.sleep_for_turn_fraction(5, 35).await;
        let repairs =
            writer::plan_repairs(&self.client.recorder.lock().model, &mut self.client.rng);
        for repair in repairs {
            self.client.call_and_discard(repair).await;
        }
        if self.input.mail.iter().any(|mail| mail.kind == MailKind::WorkEnded) {
            let next = if is_fault_phase {
                writer::generate_graph(&self.client.recorder.lock().model, &mut self.client.rng)
            } else {
                ToolCall::MessageSend {
                    to: Principal::User,
                    text: "All done.".into(),
                    quiet: false,
                }
            };
            self.client.call_and_discard(next).await;
        }
    }
}
