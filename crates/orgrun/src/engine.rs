//! The engine's handle.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use orgrun_core::{Command, LogEntry, RequiredTasks, RunId, Team, Time};
use orgrun_store::{Log, MemoryLog, SledLog, StoreError, StoredRun};
use ractor::{Actor, ActorRef};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use crate::actors::{EngineActor, EngineMessage, RunMessage};
use crate::host::Host;
use crate::{Agents, Error, Options, Run};

const CLAIM_RETRY_DELAY: Duration = Duration::from_millis(200);

/// Hosts the runs of one log. Clones are cheap and share the engine.
///
/// Dropping the last clone and the last [`Run`] stops the engine like a crash, which loses no
/// acknowledged write. [`shut_down`](Engine::shut_down) also lets running turns stop cleanly.
#[derive(Clone)]
pub struct Engine {
    pub(crate) host: Arc<Host>,
    actor: ActorRef<EngineMessage>,
    owner: Arc<EngineOwner>,
}

/// Halts the engine when the last public handle is dropped. Dropping an `ActorRef` does not stop
/// its actor.
pub(crate) struct EngineOwner(Arc<Host>);

impl Drop for EngineOwner {
    fn drop(&mut self) {
        self.0.halt();
    }
}

impl Engine {
    /// Opens or creates the store in `directory`, and resumes its runs.
    pub async fn open(directory: impl AsRef<Path>) -> Result<Self, Error> {
        let directory = directory.as_ref().to_owned();
        let command_context = crate::CommandContext::for_directory(&directory);
        let transcript_directory = Some(crate::transcript::get_transcript_directory(&directory));
        let opened = tokio::task::spawn_blocking(move || SledLog::open(&directory)).await;
        let log = opened.map_err(|error| StoreError::Io(error.to_string()))??;
        let options = Options { command_context, transcript_directory, ..Options::default() };
        Self::start(Arc::new(log), options).await
    }

    /// Starts an engine on an in-memory log.
    pub async fn in_memory() -> Result<Self, Error> {
        Self::start(Arc::new(MemoryLog::new()), Options::default()).await
    }

    /// Starts an engine on any log.
    pub async fn start(log: Arc<dyn Log>, options: Options) -> Result<Self, Error> {
        let host = Arc::new(Host::new(log, options)?);
        let spawned = Actor::spawn(None, EngineActor(host.clone()), ()).await;
        let (actor, actor_task) = spawned.map_err(|_| Error::Stopped)?;
        host.supervisor.get_or_init(|| actor.clone());
        tokio::spawn(halt_on_failure(host.clone(), actor_task));
        let engine = Self { owner: Arc::new(EngineOwner(host.clone())), host, actor };
        engine.read_token_generation().await?;
        // On a shared log, pending runs are loaded when their leases expire.
        if engine.host.options.role.is_host() && engine.log().leases().is_none() {
            for entry in engine.runs().await?.iter().filter(|entry| entry.listing.pending) {
                engine.host.send(&entry.run, RunMessage::Inspect);
            }
        }
        Ok(engine)
    }

    /// Launches `team` and attaches `agents`.
    ///
    /// After a restart, the same call resumes the run. If `team` differs from the launched one, the
    /// call is refused as `run_exists`; use [`Run::attach`] to resume anyway.
    pub async fn launch(&self, team: Team, agents: Agents) -> Result<Run, Error> {
        let run = self.run(&team.name);
        let has_agents = !agents.is_empty();
        if has_agents {
            self.claim(run.id()).await?;
        }
        let launched = run.launch(team, agents).await;
        // A claim without attached agents would block the host that has them.
        if has_agents && launched.is_err() && !self.host.agents.contains_key(run.id()) {
            self.host.detach_agents(run.id());
        }
        launched.map(|()| run)
    }

    /// Moves `run` to this host and pins it here until it is [detached](Run::detach), because its
    /// turns run in this process. Launching with agents claims the run, and so does attaching them
    /// to a run that no other host holds.
    ///
    /// If another host claimed it first and is still alive after one lease duration, this fails
    /// with [`StoreError::Elsewhere`]. It does nothing on a log that is not shared.
    pub async fn claim(&self, run: &RunId) -> Result<(), Error> {
        let Some(leases) = self.log().leases() else { return Ok(()) };
        run.check()?;
        let deadline = Instant::now() + leases.get_lease_duration() + 10 * CLAIM_RETRY_DELAY;
        let mut outcome = leases.claim(run).await.map_err(Error::from);
        while outcome.is_ok() {
            match self.run(run).read_state(RequiredTasks::Current, |_, _| ()).await {
                Ok(()) | Err(Error::Refused(_)) => return Ok(()),
                Err(Error::Store(StoreError::Elsewhere { .. }) | Error::Restarted)
                    if Instant::now() < deadline =>
                {
                    tokio::time::sleep(CLAIM_RETRY_DELAY).await;
                }
                Err(error) => outcome = Err(error),
            }
        }
        if !self.host.agents.contains_key(run) {
            leases.withdraw_claim(run);
        }
        outcome
    }

    /// Returns the handle of the run `name`. If the run does not exist, its calls are refused as
    /// `unknown_run`.
    pub fn run(&self, name: impl Into<RunId>) -> Run {
        Run {
            host: self.host.clone(),
            id: name.into(),
            guard: None,
            is_for_model: false,
            command_context: None,
            _owner: Some(self.owner.clone()),
        }
    }

    /// Lists the stored runs in order of name, without loading them.
    pub async fn runs(&self) -> Result<Vec<StoredRun>, Error> {
        Ok(self.host.log.list_runs().await?)
    }

    /// Stores `log_entries`, a complete log, in one atomic append.
    ///
    /// With `as_fork`, the copy is a new run. Otherwise `name` must equal the name in the log.
    /// Running turns are interrupted, and the run is paused if it has pending work or is a fork.
    pub async fn adopt(
        &self,
        name: RunId,
        log_entries: Vec<LogEntry>,
        as_fork: bool,
    ) -> Result<Run, Error> {
        name.check()?;
        // A restore that was killed leaves the name reserved until its lease expires.
        if let Some(leases) = self.log().leases() {
            leases.wait_for_name(&name).await?;
        }
        let fork = as_fork.then(|| (name.clone(), self.host.generate_instance_id()));
        let adopt = |responder| RunMessage::Adopt(log_entries, Command::Adopt { fork }, responder);
        match self.host.ask(&name, adopt).await {
            Err(Error::Store(StoreError::Elsewhere { .. }))
                if self.log().get_run(&name).await?.is_some() =>
            {
                Err(Error::run_exists(&name))
            }
            adopted => adopted.map(|()| self.run(&name)),
        }
    }

    /// The engine's actor, for those who embed it by message. It outlives every run's actor.
    ///
    /// Stopping, draining or killing it stops the whole engine, as dropping every handle does.
    pub fn actor(&self) -> &ActorRef<EngineMessage> {
        &self.actor
    }

    /// Returns the log. Callers must not append to it.
    pub fn log(&self) -> &Arc<dyn Log> {
        &self.host.log
    }

    /// Returns the current time of the engine's clock.
    pub fn now(&self) -> Time {
        self.host.options.clock.now()
    }

    /// Returns the number of runs in memory.
    pub fn loaded_run_count(&self) -> usize {
        self.host.runs.len()
    }

    /// Waits until the engine has stopped, and returns the cause if the log failed.
    pub async fn stopped(&self) -> Result<(), Error> {
        self.host.stopped.cancelled().await;
        self.host.failure.get().cloned().map_or(Ok(()), |failure| Err(failure.into()))
    }

    /// Interrupts the in-process turns without spending retry budget, waits for their agents to
    /// stop, and closes the log. Remote turns continue under the next host.
    pub async fn shut_down(&self) -> Result<(), Error> {
        let host = &self.host;
        host.closing.store(true, Ordering::Relaxed);
        // A run that returns an error is recovered at the next start, as after a crash.
        join_all(
            host.find_loaded_runs(|_| true).iter().map(|run| host.ask(run, RunMessage::ShutDown)),
        )
        .await;
        host.tasks.close();
        host.tasks.wait().await;
        host.halt();
        host.log.close().await;
        self.stopped().await
    }
}

/// Stops the engine when its actor exits or its log fails. Halting kills the actor, so this task
/// never outlives the engine.
async fn halt_on_failure(host: Arc<Host>, actor_task: JoinHandle<()>) {
    tokio::select! {
        biased;
        _ = actor_task => host.halt(),
        error = host.log.wait_for_failure() => host.fail(error),
    }
}
