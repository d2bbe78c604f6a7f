//! A run's lease on a log that several hosts share.
//!
//! A host keeps the lease while the run is loaded. An engine that is not hosting acquires it only
//! to write, and checks for new log entries before each message.

use std::sync::Arc;

use orgrun_core::Machine;
use orgrun_store::{Lease, Leases, record};
use ractor::ActorRef;
use tokio_util::task::AbortOnDropHandle;

use super::{DurableStatus, LoadedRun, RunActor, RunActorState, RunMessage};
use crate::Error;
use crate::actors::spawn_owned;
use crate::load::{Loaded, load};

pub(super) struct LeaseGuard {
    lease: Arc<dyn Lease>,
    /// Kills the actor, and with it the run's agents, once the lease is lost.
    _lease_monitor: AbortOnDropHandle<()>,
}

impl LeaseGuard {
    pub fn is_valid(&self) -> bool {
        self.lease.is_valid()
    }
}

/// The access to the run that a message requires.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RunAccess {
    Nothing,
    Read,
    Write,
}

impl RunAccess {
    pub fn of(message: &RunMessage) -> Self {
        match message {
            RunMessage::Guarded(_, message) => Self::of(message),
            RunMessage::Visit(_) | RunMessage::Subscribe(_) | RunMessage::Inspect => Self::Read,
            RunMessage::Command(..)
            | RunMessage::AddWaiter(..)
            | RunMessage::Attach(..)
            | RunMessage::Adopt(..)
            | RunMessage::Delete(_) => Self::Write,
            RunMessage::RemoveWaiter(..)
            | RunMessage::Detach(_)
            | RunMessage::Deadline
            | RunMessage::Unload
            | RunMessage::ShutDown(_) => Self::Nothing,
            #[cfg(feature = "faults")]
            RunMessage::Fail(_) => Self::Nothing,
        }
    }
}

impl RunActor {
    /// Acquires the lease if `access` requires it, and reloads the run if another host has appended
    /// to it.
    pub(super) async fn acquire_access(
        &self,
        leases: &dyn Leases,
        access: RunAccess,
        myself: &ActorRef<RunMessage>,
        actor_state: &mut RunActorState,
    ) -> Result<(), Error> {
        // A guard that is present here holds an expired lease.
        if actor_state.lease_guard.is_some() {
            myself.kill();
            return Err(Error::Restarted);
        }
        self.id.check().map_err(|_| Error::unknown_run(&self.id))?;
        if self.host.options.role.is_host() || access == RunAccess::Write {
            actor_state.wait_for_predecessor().await;
            let lease = leases.acquire(&self.id).await?;
            let (monitored_lease, actor) = (lease.clone(), myself.clone());
            let _lease_monitor = spawn_owned(async move {
                monitored_lease.wait_until_lost().await;
                actor.kill();
            });
            actor_state.lease_guard = Some(LeaseGuard { lease, _lease_monitor });
        }
        match &mut actor_state.loaded_run {
            Some(loaded_run) if access != RunAccess::Nothing => loaded_run.reload_if_stale().await,
            Some(_) | None => Ok(()),
        }
    }

    /// Releases the lease of an engine that is not hosting, so that a host can acquire the run.
    pub(super) async fn release_lease(
        &self,
        myself: &ActorRef<RunMessage>,
        actor_state: &mut RunActorState,
    ) {
        let Some(loaded_run) =
            actor_state.loaded_run.as_mut().filter(|loaded_run| !loaded_run.runners.are_active())
        else {
            return;
        };
        loaded_run.evict_and_snapshot(true);
        loaded_run.recovered = false;
        let (barrier, seq) = (loaded_run.barrier.clone(), loaded_run.machine.state().seq());
        if barrier.wait_until_durable(seq).await.is_err() {
            myself.kill();
        }
        actor_state.lease_guard = None;
    }
}

impl LoadedRun {
    /// Reloads the run unless the log's last record matches the state in memory.
    async fn reload_if_stale(&mut self) -> Result<(), Error> {
        let (log, seq) = (self.host.log.clone(), self.machine.state().seq());
        let is_current = match log.read(&self.id, seq.saturating_sub(1), 2).await?.as_slice() {
            [] => seq == 0,
            // A page may end early after a large record.
            [last] => {
                record::decode_record(last)?.hash == self.hash
                    && log.read(&self.id, seq, 1).await?.is_empty()
            }
            _ => false,
        };
        if !is_current {
            let Loaded { state, hash, snapshot_seq } =
                load(&log, &self.id, self.host.options.evict_after).await?;
            self.barrier = Arc::new(self.barrier.create_successor(DurableStatus::of(&state)));
            self.completed_at_eviction = state.counts().completed;
            self.machine = Machine::new(state, self.host.options.clock.now());
            (self.hash, self.snapshot_seq) = (hash, snapshot_seq);
        }
        Ok(())
    }
}
