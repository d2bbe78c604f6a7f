//! The state that handles and actors share: the log, the loaded runs, and message routing.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use dashmap::{DashMap, DashSet, Entry};
use orgrun_core::{Digest, RunId, Text};
use orgrun_store::{Log, StoreError};
use ractor::{ActorRef, ActorRuntime, MessagingErr};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::actors::{EngineMessage, Responder, RunActor, RunMessage};
use crate::secrets::Secrets;
use crate::transcript::TranscriptStore;
use crate::{Agents, Error, Options};

/// The maximum number of pending requests. ractor's mailboxes are unbounded, so this provides
/// backpressure.
pub(crate) const MAX_IN_FLIGHT_REQUESTS: usize = 4096;

pub(crate) struct Host {
    pub log: Arc<dyn Log>,
    pub options: Options,
    pub supervisor: OnceLock<ActorRef<EngineMessage>>,
    pub runs: DashMap<RunId, RunActorEntry>,
    /// The attached agents. They are retained while a run is unloaded.
    pub agents: DashMap<RunId, Agents>,
    /// The runs of a shared log that failed to load here. They are not taken over until the next
    /// sweep.
    pub unloadable: DashSet<RunId>,
    /// Tracks running in-process turns and snapshot writes.
    pub tasks: TaskTracker,
    /// Set when shutdown begins. No turn starts afterwards.
    pub closing: AtomicBool,
    pub stopped: CancellationToken,
    pub failure: OnceLock<StoreError>,
    pub secrets: Secrets,
    pub transcripts: Option<Arc<TranscriptStore>>,
    pub token_generation: tokio::sync::watch::Sender<u64>,
    /// The runs of a shared log that have had agents here, and so may have data for `on_delete`.
    runs_with_local_data: DashSet<RunId>,
    /// Messages are also sent from the log's thread and from destructors, outside any runtime.
    runtime: Handle,
    in_flight: Semaphore,
    id_prefix: String,
    ids: AtomicU64,
}

/// The registry entry of a loaded run.
pub(crate) struct RunActorEntry {
    pub actor: ActorRef<RunMessage>,
    pub status: Arc<RunActorStatus>,
    /// The number of actor restarts since the last sweep.
    pub restarts: u32,
}

impl RunActorEntry {
    /// Sends `message`, or returns it if the actor has stopped.
    fn try_send(&self, message: RunMessage) -> Option<RunMessage> {
        self.status.queued_messages.fetch_add(1, Ordering::Relaxed);
        match self.actor.send_message(message) {
            Err(MessagingErr::SendErr(message)) => Some(message),
            Ok(()) | Err(_) => None,
        }
    }
}

/// The status of a run actor that can be read without sending it a message.
#[derive(Default)]
pub(crate) struct RunActorStatus {
    /// The number of messages in the actor's mailbox.
    pub queued_messages: AtomicUsize,
    pub has_deadline: AtomicBool,
    /// Cancelled once the actor has stopped and all of its appends have finished.
    pub stopped_signal: CancellationToken,
}

impl Host {
    pub fn new(log: Arc<dyn Log>, options: Options) -> Result<Self, Error> {
        let seed = options.id_seed.map_or_else(getrandom::u64, Ok);
        let seed = seed.map_err(|error| {
            StoreError::Io(format!("cannot generate a random id seed: {error}"))
        })?;
        Ok(Self {
            log,
            transcripts: options
                .transcript_directory
                .clone()
                .map(TranscriptStore::new)
                .map(Arc::new),
            options,
            supervisor: OnceLock::new(),
            runs: DashMap::new(),
            agents: DashMap::new(),
            unloadable: DashSet::new(),
            tasks: TaskTracker::new(),
            closing: false.into(),
            stopped: CancellationToken::new(),
            failure: OnceLock::new(),
            secrets: Secrets::default(),
            token_generation: Default::default(),
            runs_with_local_data: DashSet::new(),
            runtime: Handle::current(),
            in_flight: Semaphore::new(MAX_IN_FLIGHT_REQUESTS),
            id_prefix: format!("{seed:x}"),
            ids: 0.into(),
        })
    }

    /// Returns an id that is unique across engines.
    pub fn generate_id(&self) -> String {
        format!("{}-{:x}", self.id_prefix, self.ids.fetch_add(1, Ordering::Relaxed))
    }

    pub fn generate_instance_id(&self) -> Text {
        Digest::compute(self.generate_id()).to_string()[..16].into()
    }

    /// Sends a message that carries a responder, and waits for the answer.
    pub async fn ask<T>(
        self: &Arc<Self>,
        run: &RunId,
        message: impl FnOnce(Responder<T>) -> RunMessage,
    ) -> Result<T, Error> {
        let _permit = self.in_flight.acquire().await.map_err(|_| self.get_stop_error())?;
        let (responder, answer) = oneshot::channel();
        self.send(run, message(responder));
        answer.await.unwrap_or_else(|_| Err(self.get_no_reply_error()))
    }

    /// Sends `message`, starting the run actor if necessary. The message is dropped if the engine
    /// has stopped.
    ///
    /// `queued_messages` is incremented under the map's lock, so an actor that reads zero under
    /// that lock can exit safely.
    pub fn send(self: &Arc<Self>, run: &RunId, message: RunMessage) {
        let message = match self.runs.get(run) {
            Some(actor_entry) => actor_entry.try_send(message),
            None => Some(message),
        };
        let Some(message) = message else { return };
        match self.runs.entry(run.clone()) {
            Entry::Occupied(mut entry) => {
                if let Some(message) = entry.get().try_send(message)
                    && let Some(new_entry) = self.spawn(run, Some(entry.get()))
                {
                    new_entry.try_send(message);
                    entry.insert(new_entry);
                }
            }
            Entry::Vacant(entry) => {
                if let Some(new_entry) = self.spawn(run, None) {
                    new_entry.try_send(message);
                    entry.insert(new_entry);
                }
            }
        }
    }

    fn spawn(
        self: &Arc<Self>,
        run: &RunId,
        previous: Option<&RunActorEntry>,
    ) -> Option<RunActorEntry> {
        let supervisor = self.supervisor.get().filter(|_| !self.stopped.is_cancelled())?;
        let status = Arc::<RunActorStatus>::default();
        let predecessor = previous.map(|previous| previous.status.stopped_signal.clone());
        let (actor, actor_state) =
            RunActor::new(self.clone(), run.clone(), status.clone(), predecessor);
        let _runtime = self.runtime.enter();
        let (actor, _) =
            ActorRuntime::spawn_linked_instant(None, actor, actor_state, supervisor.get_cell())
                .ok()?;
        Some(RunActorEntry {
            actor,
            status,
            restarts: previous.map_or(0, |previous| previous.restarts + 1),
        })
    }

    /// Returns the loaded runs that match `predicate`, sorted by name for determinism.
    pub fn find_loaded_runs(&self, predicate: impl Fn(&RunActorEntry) -> bool) -> Vec<RunId> {
        let mut runs: Vec<_> = self
            .runs
            .iter()
            .filter(|entry| predicate(entry))
            .map(|entry| entry.key().clone())
            .collect();
        runs.sort();
        runs
    }

    /// Pins `run` of a shared log to this host, because its agents are here.
    pub async fn claim(&self, run: &RunId) -> Result<(), StoreError> {
        let Some(leases) = self.log.leases() else { return Ok(()) };
        leases.claim(run).await
    }

    /// Removes and returns the agents of `run`, and withdraws this host's claim on it.
    pub fn detach_agents(&self, run: &RunId) -> Agents {
        self.log.leases().inspect(|leases| leases.withdraw_claim(run));
        self.agents.remove(run).map_or_default(|(_, agents)| agents)
    }

    /// Records that `run` may have data here, in case another host deletes it.
    pub fn track_local_data(&self, run: &RunId) {
        if (self.options.on_delete.is_some() || self.transcripts.is_some())
            && self.log.leases().is_some()
        {
            self.runs_with_local_data.insert(run.clone());
        }
    }

    /// Calls the `on_delete` hook for `run`.
    pub async fn remove_local_data(&self, run: &RunId) -> Result<(), StoreError> {
        let (hook, transcripts) = (self.options.on_delete.clone(), self.transcripts.clone());
        if hook.is_none() && transcripts.is_none() {
            return Ok(());
        }
        let id = run.clone();
        let remove = move || {
            hook.map_or(Ok(()), |hook| hook(&id))?;
            transcripts.map_or(Ok(()), |transcripts| transcripts.remove_run(&id))
        };
        let result = tokio::task::spawn_blocking(remove).await;
        result.map_err(std::io::Error::other).flatten().map_err(|error| {
            StoreError::Io(format!("cannot remove the files of run {run}: {error}"))
        })?;
        self.runs_with_local_data.remove(run);
        Ok(())
    }

    /// Calls the `on_delete` hook for the tracked runs that another host has deleted.
    pub async fn remove_orphaned_local_data(&self) {
        let runs = Vec::from_iter(self.runs_with_local_data.iter().map(|run| run.clone()));
        for run in runs {
            if self.log.get_run(&run).await == Ok(None)
                && let Err(error) = self.remove_local_data(&run).await
            {
                tracing::warn!(%error, "the next sweep will retry");
            }
        }
    }

    /// Handles a failed append and returns the error for callers. The engine stops, unless the log
    /// is shared, in which case only the run's lease is lost.
    pub fn handle_append_error(&self, error: StoreError) -> Error {
        if self.log.leases().is_some() && error != StoreError::Closed {
            tracing::debug!(%error, "an append failed; unloading its run");
            return error.into();
        }
        self.fail(error);
        self.get_stop_error()
    }

    /// Stops every actor and runner immediately, without further writes.
    pub fn halt(&self) {
        self.closing.store(true, Ordering::Relaxed);
        self.stopped.cancel();
        self.in_flight.close();
        for run in self.find_loaded_runs(|_| true) {
            self.runs.remove(&run).inspect(|(_, actor_entry)| actor_entry.actor.kill());
        }
        self.agents.clear();
        self.supervisor.get().inspect(|supervisor| supervisor.kill());
    }

    /// Records `error` and halts, because the state in memory is ahead of the log after a failed
    /// write.
    pub fn fail(&self, error: StoreError) {
        if !self.stopped.is_cancelled() {
            tracing::error!(%error, "the log failed, so the engine stops");
            self.failure.get_or_init(|| error);
        }
        self.halt();
    }

    pub fn get_stop_error(&self) -> Error {
        self.failure.get().cloned().map_or(Error::Stopped, Error::Store)
    }

    pub fn get_no_reply_error(&self) -> Error {
        if self.closing.load(Ordering::Relaxed) { self.get_stop_error() } else { Error::Restarted }
    }
}
