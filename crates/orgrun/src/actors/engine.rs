//! The engine actor, which restarts failed run actors, runs the periodic sweep, and handles
//! `EngineMessage`.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use orgrun_core::{AgentId, CallId, Caller, Reply, Request, RunId, RunView, Team};
use ractor::{Actor, ActorProcessingErr, ActorRef, ActorStatus, RpcReplyPort, SupervisionEvent};
use serde_json::Value;
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;
use tokio_util::task::AbortOnDropHandle;

use super::shared_log::sync_shared_log;
use super::{RunMessage, get_failed_actor, spawn_owned};
use crate::host::{Host, MAX_IN_FLIGHT_REQUESTS, RunActorEntry};
use crate::{Agents, Error, PulledTurn, Run};

const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

/// The maximum number of immediate restarts of one run between two sweeps. This prevents a crash
/// loop.
const MAX_IMMEDIATE_RESTARTS: u32 = 5;

/// A request to the engine actor. Each variant corresponds to the `Engine` or `Run` method of the
/// same name.
///
/// Messages are handled concurrently, so await a reply before sending a message that depends on it.
#[non_exhaustive]
pub enum EngineMessage {
    /// See [`Engine::launch`](crate::Engine::launch). On a shared log,
    /// [claim](crate::Engine::claim) the run first.
    Launch {
        /// The team definition to launch.
        team: Team,
        /// The in-process agents to attach.
        agents: Agents,
        /// Receives the result once the run is ready.
        reply: RpcReplyPort<Result<(), Error>>,
    },
    /// See [`Run::call`].
    Call {
        /// The name of the target run.
        run: RunId,
        /// The user or turn that makes the call.
        caller: Caller,
        /// The idempotency key, which is required for a tool that writes.
        call_id: Option<CallId>,
        /// The tool's name.
        tool: String,
        /// The tool's arguments as JSON.
        arguments: Value,
        /// Receives the reply, which may be a refusal.
        reply: RpcReplyPort<Result<Reply, Error>>,
    },
    /// See [`Run::request`].
    Request {
        /// The name of the target run.
        run: RunId,
        /// The user or turn that makes the call.
        caller: Caller,
        /// The idempotency key, which is required for a tool call.
        call_id: Option<CallId>,
        /// The typed call or control.
        request: Request,
        /// Receives the reply, which may be a refusal.
        reply: RpcReplyPort<Result<Reply, Error>>,
    },
    /// See [`Run::next_turn`].
    NextTurn {
        /// The name of the target run.
        run: RunId,
        /// The agent whose turn is requested.
        agent: AgentId,
        /// Receives the turn once it has started.
        reply: RpcReplyPort<Result<PulledTurn, Error>>,
    },
    /// See [`Run::view`].
    View {
        /// The name of the target run.
        run: RunId,
        /// Receives the run view.
        reply: RpcReplyPort<Result<RunView, Error>>,
    },
}

pub(crate) struct EngineActor(pub Arc<Host>);

pub(crate) struct EngineActorState {
    requests: JoinSet<()>,
    _sweeper: Option<AbortOnDropHandle<()>>,
    _shared_log_sync: Option<AbortOnDropHandle<()>>,
}

impl EngineActorState {
    fn spawn_request<T: Send + 'static>(
        &mut self,
        reply: RpcReplyPort<Result<T, Error>>,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) {
        while self.requests.try_join_next().is_some() {}
        if self.requests.len() >= MAX_IN_FLIGHT_REQUESTS {
            reply.send(Err(Error::Overloaded)).ok();
        } else {
            self.requests.spawn(async { drop(reply.send(work.await)) });
        }
    }
}

impl Actor for EngineActor {
    type Msg = EngineMessage;
    type State = EngineActorState;
    type Arguments = ();

    async fn pre_start(
        &self,
        _: ActorRef<EngineMessage>,
        (): (),
    ) -> Result<EngineActorState, ActorProcessingErr> {
        let sweeper =
            self.0.options.role.is_host().then(|| spawn_owned(sweep_runs(self.0.clone())));
        let shared_log_sync =
            self.0.log.leases().map(|_| spawn_owned(sync_shared_log(self.0.clone())));
        Ok(EngineActorState {
            requests: JoinSet::new(),
            _sweeper: sweeper,
            _shared_log_sync: shared_log_sync,
        })
    }

    async fn handle(
        &self,
        _: ActorRef<EngineMessage>,
        message: EngineMessage,
        state: &mut EngineActorState,
    ) -> Result<(), ActorProcessingErr> {
        let handle = |run: &RunId| Run::unowned(&self.0, run);
        match message {
            EngineMessage::Launch { team, agents, reply } => {
                let run = handle(&team.name);
                state.spawn_request(reply, async move { run.launch(team, agents).await });
            }
            EngineMessage::Call { run, caller, call_id, tool, arguments, reply } => {
                let run = handle(&run);
                state.spawn_request(reply, async move {
                    run.call(caller, call_id, &tool, arguments).await
                });
            }
            EngineMessage::Request { run, caller, call_id, request, reply } => {
                let run = handle(&run);
                state.spawn_request(
                    reply,
                    async move { run.request(caller, call_id, request).await },
                );
            }
            EngineMessage::NextTurn { run, agent, reply } => {
                let run = handle(&run);
                state.spawn_request(reply, async move { run.next_turn(agent).await });
            }
            EngineMessage::View { run, reply } => {
                let run = handle(&run);
                state.spawn_request(reply, async move { run.view().await });
            }
        }
        Ok(())
    }

    /// A watchdog's termination also kills its run actor, so only run actors are looked up.
    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<EngineMessage>,
        event: SupervisionEvent,
        _: &mut EngineActorState,
    ) -> Result<(), ActorProcessingErr> {
        if let Some(failed) = get_failed_actor(&event) {
            for run in self.0.find_loaded_runs(|run| {
                run.actor.get_id() == failed && run.restarts < MAX_IMMEDIATE_RESTARTS
            }) {
                tracing::warn!(%run, "reloading the run from its log");
                self.0.send(&run, RunMessage::Inspect);
            }
        }
        Ok(())
    }
}

/// Inspects runs with a deadline every `SWEEP_INTERVAL`, because timers do not advance during
/// suspend and ignore clock changes.
async fn sweep_runs(host: Arc<Host>) {
    let mut ticks =
        tokio::time::interval_at(tokio::time::Instant::now() + SWEEP_INTERVAL, SWEEP_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        ticks.tick().await;
        host.runs.iter_mut().for_each(|mut run| run.restarts = 0);
        host.unloadable.clear();
        let is_dead = |run: &RunActorEntry| run.actor.get_status() == ActorStatus::Stopped;
        for run in host
            .find_loaded_runs(|run| run.status.has_deadline.load(Ordering::Relaxed) || is_dead(run))
        {
            host.send(&run, RunMessage::Inspect);
        }
        host.remove_orphaned_local_data().await;
    }
}
