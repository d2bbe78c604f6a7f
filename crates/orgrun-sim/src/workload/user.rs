//! The simulated user: random actions during fault injection, and the run's remedies afterwards.

use orgrun::{
    Code, Control, Member, Policy, Principal, Remedy, Request, Run, RunStatus, Span, Summary,
    ToolCall,
};
use serde_json::json;
use tokio::task::JoinSet;

use super::{SimulatedClient, writer};
use crate::environment::{Phase, sleep};
use crate::{Rule, UserAction};

pub(crate) struct User {
    pub client: SimulatedClient,
}

impl User {
    /// Performs random actions from the scenario's `user_actions` until fault injection ends.
    pub async fn run_random_actions(&mut self) {
        let environment = self.client.environment.clone();
        let scenario = &environment.scenario;
        let mut listeners = JoinSet::new();
        if scenario.user_actions.contains(&UserAction::AcknowledgeAlerts) {
            listeners.spawn(acknowledge_alerts(self.fork_client()));
        }
        if scenario.user_actions.contains(&UserAction::Follow) {
            listeners.spawn(follow_log(self.fork_client()));
        }
        if scenario.user_actions.contains(&UserAction::Respond) {
            listeners.spawn(User { client: self.fork_client() }.respond_repeatedly());
        }
        while let Some(action) = self.client.rng.pick_item(&scenario.user_actions) {
            sleep(self.client.rng.sample_fraction(scenario.get_fault_duration(), 0, 8)).await;
            if environment.get_phase() != Phase::FaultInjection {
                break;
            }
            self.perform_action(*action).await;
        }
        listeners.shutdown().await;
        if scenario.user_actions.contains(&UserAction::Archive) {
            self.client.call_and_discard(Control::Archive {}).await;
        }
    }

    fn fork_client(&mut self) -> SimulatedClient {
        let SimulatedClient { environment, recorder, caller, rng, .. } = &mut self.client;
        SimulatedClient::new(
            environment.clone(),
            recorder.clone(),
            caller.clone(),
            "listener-",
            rng.fork(),
        )
    }

    async fn perform_action(&mut self, action: UserAction) {
        match action {
            UserAction::Pause => self.pause_run().await,
            UserAction::ReadView if self.client.rng.sample_one_in(2) => {
                self.client.record_current_view().await
            }
            UserAction::SyncPlan => super::plan::sync_random_plan(&mut self.client).await,
            UserAction::Fork => self.fork_run().await,
            UserAction::Steer | UserAction::Cancel => self.intervene_in_task(action).await,
            UserAction::SetGoal => self.set_goal().await,
            UserAction::ChangeGates => self.change_gates().await,
            UserAction::InvalidRequest => self.make_invalid_requests().await,
            _ => {
                if let Some(request) = self.build_request(action) {
                    self.client.call_and_discard(request).await;
                }
                if action == UserAction::AddMember {
                    self.client.environment.runners_changed.notify_one();
                }
            }
        }
    }

    /// Returns the request for `action`, or `None` if it is not a single request or does not apply
    /// now.
    fn build_request(&mut self, action: UserAction) -> Option<Request> {
        let (record, rng) = (self.client.recorder.lock(), &mut self.client.rng);
        let (model, scenario) = (&record.model, &self.client.environment.scenario);
        let random_agent = rng.pick_item(model.list_agents())?;
        let (agent, turn) = (random_agent.profile.id.clone(), random_agent.turn);
        Some(match action {
            UserAction::Edit => writer::edit_graph(model, rng).into(),
            UserAction::Mail => {
                let (to, quiet) = (Principal::Agent(agent), rng.sample_one_in(3));
                // Two long messages exceed the size limit of one turn input.
                let text = "How is it going? ".repeat(if rng.sample_one_in(20) { 2500 } else { 1 });
                ToolCall::MessageSend { to, text: text.into(), quiet }.into()
            }
            UserAction::Retry => {
                let task = rng.sample_one_in(2).then(|| writer::pick_task(model, rng));
                Control::Retry { task }.into()
            }
            UserAction::Interrupt => Control::Interrupt { turn: turn? }.into(),
            UserAction::AddMember if model.list_members().len() < scenario.members.len() + 2 => {
                let id = format!("extra{}", model.agents.len());
                let member =
                    Member { id: id.into(), writer: false, ..random_agent.profile.clone() };
                Control::AddMember(member).into()
            }
            UserAction::Access if rng.sample_one_in(2) => Control::Revoke { agent }.into(),
            UserAction::Access => {
                Control::BindSession { agent, session: format!("s{}", model.seq).into() }.into()
            }
            UserAction::Policy => {
                let (baseline, kind) = (&scenario.policy, rng.sample_range(0, 4));
                let (max_running_turns, steps) =
                    (rng.pick_from([None, Some(1), Some(2)]), rng.sample_range(1, 4) as usize);
                let mut sample_span =
                    |span: Span| rng.sample_fraction(span, 50, 200).max(Policy::MIN_DURATION);
                let changes = match kind {
                    0 => json!({"max_running_turns": max_running_turns}),
                    1 => json!({"stale_after": sample_span(baseline.stale_after)}),
                    2 => json!({"turn_timeout": sample_span(baseline.turn_timeout)}),
                    3 => {
                        let waits =
                            baseline.backoff.iter().take(steps).map(|wait| sample_span(*wait));
                        json!({"backoff": Vec::from_iter(waits)})
                    }
                    _ => {
                        let mut team = scenario.build_team();
                        if let Some(gates) = &mut team.verification {
                            gates.check.take_if(|_| !model.has_check());
                        }
                        return Some(Control::Reconcile(team).into());
                    }
                };
                Control::Policy { changes: changes.into() }.into()
            }
            _ => return None,
        })
    }

    async fn pause_run(&mut self) {
        let now = self.client.rng.sample_one_in(3);
        self.client.call_and_discard(Control::Pause { now }).await;
        sleep(self.client.rng.sample_fraction(self.client.environment.scenario.turn_time, 0, 200))
            .await;
        if self.client.environment.scenario.user_actions.contains(&UserAction::Edit) {
            let change =
                writer::edit_graph(&self.client.recorder.lock().model, &mut self.client.rng);
            self.client.call_and_discard(change).await;
        }
        if !self.client.rng.sample_one_in(12) {
            self.client.call_and_discard(Control::Resume {}).await;
        }
    }

    /// Applies the remedies that `summary` suggests.
    pub async fn apply_remedies(&mut self, summary: Summary) {
        self.repair_repository();
        if summary.status == RunStatus::Paused {
            let changes = json!({"max_turns": null, "max_tokens": null, "max_cost": null, "max_duration": null});
            self.client.call_and_discard(Control::Policy { changes: changes.into() }).await;
            self.client.call_and_discard(Control::Resume {}).await;
        }
        if summary.problems.is_empty() {
            return self.request_remedy(Control::Retry { task: None }.into()).await;
        }
        for problem in summary.problems {
            let request: Request = match problem.remedy {
                Remedy::Retry { task } => Control::Retry { task }.into(),
                Remedy::Reassign { task, owner } => {
                    ToolCall::TaskReassign { id: task, owner }.into()
                }
                Remedy::Cancel { task } => {
                    ToolCall::TaskCancel { id: task, reason: "".into() }.into()
                }
                Remedy::Resume { .. } => Control::Resume {}.into(),
                Remedy::Approve { task: None } => Control::ApprovePlan {}.into(),
                Remedy::Approve { task: Some(task) } => {
                    Control::Approve { task, submission: None, comment: "".into() }.into()
                }
                Remedy::Answer { task } => {
                    self.answer_question(task).await;
                    continue;
                }
                Remedy::Interrupt { turn } => Control::Interrupt { turn }.into(),
                // Every agent has a worker in this phase, but it may still be reconnecting.
                Remedy::StartWorker { .. } => {
                    sleep(summary.policy.stale_after).await;
                    continue;
                }
            };
            self.request_remedy(request).await;
        }
    }

    /// A retry of a failed or cancelled task creates a replacement. If `max_tasks` prevents that,
    /// the user removes the limit, so that the next attempt succeeds.
    async fn request_remedy(&mut self, request: Request) {
        if self.client.call(request).await.is_err_and(|refusal| refusal.code == Code::LimitExceeded)
        {
            let changes = json!({"max_tasks": null}).into();
            self.client.call_and_discard(Control::Policy { changes }).await;
        }
    }
}

async fn acknowledge_alerts(client: SimulatedClient) {
    while let Ok(alert) =
        client.retry_until_reply(|run| async move { run.next_alert().await }).await
    {
        sleep(Span(50)).await;
        if client
            .retry_until_reply(|run: Run| async move { run.acknowledge(alert.id).await })
            .await
            .is_err()
        {
            return;
        }
    }
}

/// Checks that a follower receives each durable entry once, in order, across restarts.
async fn follow_log(client: SimulatedClient) {
    let mut last_seq = 0;
    while let Ok(mut follower) =
        client.retry_until_reply(move |run| async move { run.follow(last_seq).await }).await
    {
        while let Ok(page) = follower.next_page().await {
            let from = last_seq as usize;
            if client.recorder.lock().entries.get(from..from + page.len()) != Some(&page) {
                let detail =
                    format!("a follower's page differs from the log after entry {last_seq}");
                return client
                    .environment
                    .first_violation
                    .record(Rule::CommitFirst.build_violation(detail));
            }
            last_seq += page.len() as u64;
        }
        sleep(Span(20)).await;
    }
}
