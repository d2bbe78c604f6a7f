//! The run actor, which is the only writer of a run's log. It loads the run on its first message,
//! and exits when the run is idle.

mod barrier;
mod deadline_timer;
mod jobs;
mod lease_guard;
mod loaded_run;
mod message;
mod runners;
mod step;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use orgrun_core::{Machine, RunId};
use orgrun_store::StoreError;
use ractor::{Actor, ActorProcessingErr, ActorRef, ActorRuntime};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::barrier::DurabilityBarrier;
pub(crate) use self::barrier::DurableStatus;
use self::deadline_timer::DeadlineTimer;
use self::lease_guard::{LeaseGuard, RunAccess};
use self::loaded_run::LoadedRun;
pub(crate) use self::message::{Grant, Guard, Responder, RunMessage, StateVisitor, Waiter};
use super::NORMAL_EXIT;
use super::watchdog::{WatchdogActor, WatchdogState};
use crate::Error;
use crate::host::{Host, RunActorStatus};
use crate::load::{Loaded, load};

pub(crate) struct RunActor {
    host: Arc<Host>,
    id: RunId,
    status: Arc<RunActorStatus>,
}

pub(crate) struct RunActorState {
    loaded_run: Option<Box<LoadedRun>>,
    /// Cancelled once the pending appends of the previous actor have finished. A load must see
    /// them.
    predecessor: Option<CancellationToken>,
    stopped_signal: Arc<DropGuard>,
    lease_guard: Option<LeaseGuard>,
}

impl RunActorState {
    async fn wait_for_predecessor(&mut self) {
        if let Some(predecessor) = &self.predecessor {
            predecessor.cancelled().await;
        }
    }
}

impl RunActor {
    pub fn new(
        host: Arc<Host>,
        id: RunId,
        status: Arc<RunActorStatus>,
        predecessor: Option<CancellationToken>,
    ) -> (Self, RunActorState) {
        let stopped_signal = Arc::new(status.stopped_signal.clone().drop_guard());
        (
            Self { host, id, status },
            RunActorState { loaded_run: None, predecessor, stopped_signal, lease_guard: None },
        )
    }

    async fn get_or_load(
        &self,
        access: RunAccess,
        myself: &ActorRef<RunMessage>,
        actor_state: &mut RunActorState,
    ) -> Result<Box<LoadedRun>, Error> {
        if let Some(leases) = self.host.log.leases() {
            self.acquire_access(leases, access, myself, actor_state).await?;
        }
        match actor_state.loaded_run.take() {
            Some(loaded_run) => Ok(loaded_run),
            None => self.load(myself, actor_state).await,
        }
    }

    async fn load(
        &self,
        myself: &ActorRef<RunMessage>,
        actor_state: &mut RunActorState,
    ) -> Result<Box<LoadedRun>, Error> {
        let (host, id) = (self.host.clone(), self.id.clone());
        actor_state.wait_for_predecessor().await;
        let Loaded { state, hash, snapshot_seq } =
            load(&host.log, &id, host.options.evict_after).await?;
        let supervisor = host.supervisor.get().ok_or(Error::Stopped)?.get_cell();
        let watchdog = WatchdogActor { host: host.clone(), run: id.clone() };
        let spawned = ActorRuntime::spawn_linked_instant(
            None,
            watchdog,
            WatchdogState::new(myself.clone()),
            supervisor,
        );
        let (watchdog, _) = spawned.map_err(|_| Error::Stopped)?;
        let now = host.options.clock.now();
        let deadline_timer = DeadlineTimer::new(now);
        Ok(Box::new(LoadedRun {
            barrier: Arc::new(DurabilityBarrier::new(
                DurableStatus::of(&state),
                actor_state.stopped_signal.clone(),
            )),
            completed_at_eviction: state.counts().completed,
            machine: Machine::new(state, now),
            runners: runners::Runners::default(),
            jobs: jobs::Jobs::default(),
            last_used: deadline_timer.last_instant(),
            recovered: false,
            is_unload_scheduled: false,
            host,
            id,
            hash,
            watchdog,
            deadline_timer,
            snapshot_seq,
        }))
    }

    /// Rejects `message` because the run could not be loaded or its lease acquired.
    fn reject_message(
        &self,
        message: RunMessage,
        error: Error,
        myself: &ActorRef<RunMessage>,
        actor_state: &mut RunActorState,
    ) {
        // The actor is being killed, and its successor loads the run.
        if error == Error::Restarted {
            return message.refuse(error);
        }
        let is_expected =
            matches!(error, Error::Refused(_) | Error::Store(StoreError::Elsewhere { .. }));
        if !is_expected && !error.is_transient() {
            tracing::error!(run = %self.id, %error, "failed to load the run");
            if actor_state.lease_guard.is_some() {
                self.host.unloadable.insert(self.id.clone());
            }
        }
        actor_state.lease_guard = None;
        // The sweep retries the load after an I/O error.
        let is_retryable = matches!(error, Error::Store(StoreError::Io(_)));
        self.status.has_deadline.store(is_retryable, Ordering::Relaxed);
        message.refuse(error);
        if !is_retryable {
            self.exit_if_idle(myself);
        }
    }

    /// Stops the actor unless a message is queued, and returns whether it did.
    fn exit_if_idle(&self, myself: &ActorRef<RunMessage>) -> bool {
        let is_mailbox_empty = |_: &RunId, run: &crate::host::RunActorEntry| {
            run.actor.get_id() == myself.get_id()
                && self.status.queued_messages.load(Ordering::Relaxed) == 0
        };
        let is_removed = self.host.runs.remove_if(&self.id, is_mailbox_empty).is_some();
        if is_removed {
            myself.stop(Some(NORMAL_EXIT.into()));
        }
        is_removed
    }
}

impl Actor for RunActor {
    type Msg = RunMessage;
    type State = RunActorState;
    type Arguments = RunActorState;

    async fn pre_start(
        &self,
        _: ActorRef<RunMessage>,
        actor_state: RunActorState,
    ) -> Result<RunActorState, ActorProcessingErr> {
        Ok(actor_state)
    }

    async fn handle(
        &self,
        myself: ActorRef<RunMessage>,
        message: RunMessage,
        actor_state: &mut RunActorState,
    ) -> Result<(), ActorProcessingErr> {
        self.status.queued_messages.fetch_sub(1, Ordering::Relaxed);
        #[cfg(feature = "faults")]
        if matches!(message, RunMessage::Fail(crate::FaultTarget::Run)) {
            return Err("a fault was injected".into());
        }
        let has_write_access = match &actor_state.lease_guard {
            Some(lease_guard) => lease_guard.is_valid(),
            None => self.host.log.leases().is_none(),
        };
        let mut loaded_run = match actor_state.loaded_run.take_if(|_| has_write_access) {
            Some(loaded_run) => loaded_run,
            // Rare paths are boxed to keep the future of each message small.
            None => match Box::pin(self.get_or_load(RunAccess::of(&message), &myself, actor_state))
                .await
            {
                Ok(loaded_run) => loaded_run,
                Err(error) => {
                    self.reject_message(message, error, &myself, actor_state);
                    return Ok(());
                }
            },
        };
        let is_unload_request = matches!(message, RunMessage::Unload);
        loaded_run.handle(message).await;
        if (is_unload_request || loaded_run.machine.state().seq() == 0)
            && loaded_run.can_unload()
            && self.exit_if_idle(&myself)
        {
            loaded_run.evict_and_snapshot(true);
        } else {
            self.status.has_deadline.store(loaded_run.schedule_deadline(), Ordering::Relaxed);
        }
        actor_state.loaded_run = Some(loaded_run);
        if !self.host.options.role.is_host() && actor_state.lease_guard.is_some() {
            Box::pin(self.release_lease(&myself, actor_state)).await;
        }
        Ok(())
    }
}
