//! A run's watchdog actor, which owns the run's timers and supervises its member actors.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use orgrun_core::{AgentId, RunId};
use ractor::{Actor, ActorProcessingErr, ActorRef, ActorRuntime, SupervisionEvent};
use tokio_util::task::AbortOnDropHandle;

use super::member::{MemberActor, MemberMessage};
use super::{RunMessage, get_failed_actor, spawn_owned};
use crate::host::Host;

pub(crate) enum WatchdogMessage {
    /// Sends `RunMessage::Deadline` after this duration, replacing the previous timer.
    Deadline(Duration),
    /// Sends `RunMessage::Unload` after this duration.
    Idle(Duration),
    /// Starts or notifies the member actor of each of these agents.
    Attach(Vec<AgentId>),
    #[cfg(feature = "faults")]
    FailMember(AgentId),
}

pub(crate) struct WatchdogActor {
    pub host: Arc<Host>,
    pub run: RunId,
}

pub(crate) struct WatchdogState {
    /// The actor of the watched run. When either actor stops, so does the other.
    run_actor: ActorRef<RunMessage>,
    members: BTreeMap<AgentId, ActorRef<MemberMessage>>,
    deadline_timer: Option<AbortOnDropHandle<()>>,
    unload_timer: Option<AbortOnDropHandle<()>>,
}

impl WatchdogState {
    pub fn new(run_actor: ActorRef<RunMessage>) -> Self {
        Self { run_actor, members: BTreeMap::new(), deadline_timer: None, unload_timer: None }
    }
}

impl Drop for WatchdogState {
    fn drop(&mut self) {
        self.members.values().for_each(|member| member.kill());
        self.run_actor.kill();
    }
}

impl WatchdogActor {
    fn send_after(&self, delay: Duration, message: RunMessage) -> AbortOnDropHandle<()> {
        let (host, run) = (self.host.clone(), self.run.clone());
        spawn_owned(async move {
            tokio::time::sleep(delay).await;
            host.send(&run, message);
        })
    }

    /// Awaits the start, because ractor does not report an earlier failure to the supervisor.
    async fn start_member(
        &self,
        myself: &ActorRef<WatchdogMessage>,
        state: &mut WatchdogState,
        agent: AgentId,
    ) -> Result<(), ActorProcessingErr> {
        let member =
            MemberActor { host: self.host.clone(), run: self.run.clone(), agent: agent.clone() };
        let (member, _) = ActorRuntime::spawn_linked(None, member, (), myself.get_cell()).await?;
        state.members.insert(agent, member);
        Ok(())
    }
}

impl Actor for WatchdogActor {
    type Msg = WatchdogMessage;
    type State = WatchdogState;
    type Arguments = WatchdogState;

    async fn pre_start(
        &self,
        _: ActorRef<WatchdogMessage>,
        state: WatchdogState,
    ) -> Result<WatchdogState, ActorProcessingErr> {
        Ok(state)
    }

    async fn handle(
        &self,
        myself: ActorRef<WatchdogMessage>,
        message: WatchdogMessage,
        state: &mut WatchdogState,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            WatchdogMessage::Deadline(delay) => {
                state.deadline_timer = Some(self.send_after(delay, RunMessage::Deadline))
            }
            WatchdogMessage::Idle(delay) => {
                state.unload_timer = Some(self.send_after(delay, RunMessage::Unload))
            }
            WatchdogMessage::Attach(agents) => {
                for agent in agents {
                    match state.members.get(&agent) {
                        Some(member) => drop(member.cast(MemberMessage::Attached)),
                        None => self.start_member(&myself, state, agent).await?,
                    }
                }
            }
            #[cfg(feature = "faults")]
            WatchdogMessage::FailMember(agent) => {
                state.members.get(&agent).inspect(|member| member.kill());
            }
        }
        Ok(())
    }

    /// Restarts a failed member actor. Its turn fails when it is dropped.
    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<WatchdogMessage>,
        event: SupervisionEvent,
        state: &mut WatchdogState,
    ) -> Result<(), ActorProcessingErr> {
        let failed = get_failed_actor(&event)
            .and_then(|failed| state.members.iter().find(|(_, member)| member.get_id() == failed));
        match failed.map(|(agent, _)| agent.clone()) {
            Some(agent) => self.start_member(&myself, state, agent).await,
            None => Ok(()),
        }
    }
}
