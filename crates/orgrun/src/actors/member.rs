//! The actor of an in-process agent, which requests a turn, runs it, and reports its outcome.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use orgrun_core::{AgentId, RunId, Runner, TurnEnd};
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{Grant, RunMessage, Waiter, spawn_owned};
use crate::agent::DynAgent;
use crate::host::Host;
use crate::{Error, PulledTurn, Turn};

/// How long an interrupted agent may take to return before its future is dropped.
const INTERRUPT_GRACE_PERIOD: Duration = Duration::from_secs(5);
/// How long an agent may keep running after it has reported its turn's end itself, for example
/// over HTTP, before it is interrupted.
const EXIT_GRACE_PERIOD: Duration = Duration::from_secs(2);

pub(crate) enum MemberMessage {
    /// The agent was attached or reattached.
    Attached,
    Granted(Result<Grant, Error>),
}

#[derive(Clone)]
pub(crate) struct MemberActor {
    pub host: Arc<Host>,
    pub run: RunId,
    pub agent: AgentId,
}

impl MemberActor {
    fn get_agent(&self) -> Option<Arc<dyn DynAgent>> {
        self.host.agents.get(&self.run)?.by_id.get(&self.agent).cloned()
    }

    /// This is idempotent, because the run keeps at most one waiter for each member actor.
    fn request_turn(&self, myself: ActorRef<MemberMessage>) {
        let deliver = Box::new(move |grant| drop(myself.cast(MemberMessage::Granted(grant))));
        let waiter = Waiter { id: Waiter::MEMBER, runner: Runner::InProcess, deliver };
        self.host.send(&self.run, RunMessage::AddWaiter(self.agent.clone(), waiter));
    }

    async fn run_turn(
        self,
        myself: ActorRef<MemberMessage>,
        agent: Arc<dyn DynAgent>,
        turn: PulledTurn,
    ) {
        let work = AssertUnwindSafe(agent.run(Turn::clone(&turn))).catch_unwind();
        let interrupt_timeout = async {
            let exit_timeout = async {
                turn.ended.cancelled().await;
                tokio::time::sleep(EXIT_GRACE_PERIOD).await;
            };
            turn.stop.run_until_cancelled(exit_timeout).await;
            turn.stop.cancel();
            tokio::time::sleep(INTERRUPT_GRACE_PERIOD).await;
        };
        let end = tokio::select! {
            biased;
            end = work => end.unwrap_or_else(|panic| {
                let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
                TurnEnd::failed(format!("The agent panicked: {}", text.unwrap_or("no message")))
            }),
            () = interrupt_timeout => TurnEnd::failed("The agent didn't stop when it was told to."),
        };
        // Requesting first lets one log entry end this turn and start the next.
        self.request_turn(myself);
        if let Err(error) = turn.end(end).await {
            tracing::debug!(%error, "failed to record the end of the turn");
        }
    }
}

/// The task that runs the latest turn.
type TurnTask = Option<AbortOnDropHandle<()>>;

impl Actor for MemberActor {
    type Msg = MemberMessage;
    type State = TurnTask;
    type Arguments = ();

    async fn pre_start(
        &self,
        myself: ActorRef<MemberMessage>,
        (): (),
    ) -> Result<TurnTask, ActorProcessingErr> {
        self.request_turn(myself);
        Ok(None)
    }

    async fn handle(
        &self,
        myself: ActorRef<MemberMessage>,
        message: MemberMessage,
        work: &mut TurnTask,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            MemberMessage::Attached if work.as_ref().is_none_or(|task| task.is_finished()) => {
                self.request_turn(myself)
            }
            MemberMessage::Granted(Ok(Grant::InProcess(offered))) => {
                if let Some(previous) = work.take() {
                    previous.await?;
                }
                if let Some(agent) = self.get_agent() {
                    let turn = offered.accept();
                    let span = tracing::info_span!("turn", run = %self.run, member = %self.agent, turn = %turn.input().turn);
                    let task = self.clone().run_turn(myself, agent, turn).instrument(span);
                    *work = Some(spawn_owned(self.host.tasks.track_future(task)));
                }
            }
            // The agent is busy or detached, or the run grants no more turns.
            MemberMessage::Attached | MemberMessage::Granted(_) => {}
        }
        Ok(())
    }
}
