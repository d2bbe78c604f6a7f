//! The host of a store: its engine, its server, and the command agents and alert hooks of its teams.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::join_all;
use orgrun::store::PostgresLog;
use orgrun::{
    AgentId, Agents, Caller, CommandContext, Control, Engine, EngineRole, Options, Run, Summary,
};
use orgrun_agents::{AlertDispatcher, Hook, ProcessAgentRuntime};
use orgrun_git::{DirectoryCheck, PendingSaves};
use orgrun_server::{Config, Listen, Server, Tokens};
use tokio_util::task::AbortOnDropHandle;

use crate::changes::TeamChanges;
use crate::completion_hook::CompletionHook;
use crate::definition::TeamDefinition;
use crate::deletion::{create_delete_hook, get_transcript_directory};
use crate::error::Error;
use crate::launch::{launch_or_reconcile, send_goal, sync_plan, validate_team};
use crate::plan::{GatedAgent, PlanWatcher, WriteBack, get_tracked_path};
use crate::store::{digest_store_url, open_log, wait_for_store};
use crate::work_reader::create_work_reader;
use crate::workspace::open_workspace;

/// The configuration of a [`Host`]. It has no `Debug`, because `store_url` may contain a password.
#[derive(Clone)]
#[non_exhaustive]
pub struct HostOptions {
    /// The directory for turn output and `host.json`, and for the log unless `store_url` is set.
    pub data_directory: PathBuf,
    /// The URL of a PostgreSQL database that stores the log.
    pub store_url: Option<String>,
    /// The server's address and TLS settings. The default is a loopback port.
    pub listen: Listen,
    /// Whether this host takes over every run of a shared store that loses its host. The default
    /// is false, which suits a process that exits when its own run settles.
    pub takes_over: bool,
    /// The options that suggested commands carry. The default names `data_directory`.
    pub command_context: CommandContext,
}

impl HostOptions {
    /// The default options for a host of `data_directory`.
    pub fn new(data_directory: impl Into<PathBuf>) -> Self {
        let data_directory = data_directory.into();
        Self {
            command_context: CommandContext::for_directory(&data_directory),
            data_directory,
            store_url: None,
            listen: Listen::default(),
            takes_over: false,
        }
    }
}

/// The result of [`Host::apply_team`].
#[non_exhaustive]
pub struct AppliedTeam {
    /// The run, with the team's command agents attached.
    pub run: Run,
    /// The run's summary before the goal was sent, the plan imported and the agents attached.
    pub initial_summary: Summary,
    /// What the run adopted from the definition, and what it ignored.
    pub changes: TeamChanges,
    /// The run's agents that have no program in the team file, and so need remote workers.
    pub remote_agents: Vec<AgentId>,
    /// A sentence for each spending limit that some of the team's programs cannot report against.
    pub unenforced_limits: Vec<String>,
}

/// An engine with its HTTP server, which runs the command agents and alert hooks of team files.
pub struct Host {
    engine: Engine,
    server: Server,
    agent_runtime: ProcessAgentRuntime,
    alert_hooks: Vec<AlertDispatcher>,
    data_directory: PathBuf,
    pending_saves: Vec<PendingSaves>,
    completion_hooks: Vec<CompletionHook>,
    plan_watchers: Vec<(Arc<PlanWatcher>, AbortOnDropHandle<()>)>,
    /// Excludes other hosts from the data directory when the log, and its lock, are elsewhere.
    _directory_lock: Option<File>,
}

impl Host {
    /// Opens the store, waiting as [`wait_for_store`] does, and starts the engine and the server.
    pub async fn start(options: HostOptions) -> Result<Self, Error> {
        let HostOptions { data_directory, store_url, listen, takes_over, command_context } =
            options;
        let log = open_log(&data_directory, store_url.as_deref()).await?;
        let credential_variables = match &store_url {
            Some(url) => PostgresLog::list_credential_variables(url)?,
            None => Vec::new(),
        };
        let _directory_lock = match store_url {
            Some(_) => {
                Some(wait_for_store(&data_directory, orgrun::store::lock_data_directory).await?)
            }
            None => None,
        };
        let on_delete = create_delete_hook(&data_directory, store_url.as_deref());
        let role = if takes_over { EngineRole::Host } else { EngineRole::ClaimedRunsHost };
        let transcript_directory =
            Some(get_transcript_directory(&data_directory, store_url.as_deref()));
        let engine_options = Options {
            role,
            command_context,
            on_delete,
            transcript_directory,
            ..Options::default()
        };
        let engine = Engine::start(log, engine_options).await?;
        let config = Config {
            store: store_url.as_deref().map(digest_store_url),
            work_reader: Some(create_work_reader(&data_directory)),
            ..Config::default()
        };
        let start_services = async {
            let server =
                Server::start_with(engine.clone(), &data_directory, listen, config).await?;
            let tokens = Tokens::new(&engine);
            let agent_runtime =
                ProcessAgentRuntime::open(&data_directory, server.url().into(), move |input| {
                    tokens.issue_turn_token(input)
                })
                .map_err(|source| Error::DataDirectory {
                    directory: data_directory.clone(),
                    source,
                })?;
            Ok::<_, Error>((server, agent_runtime.hide_variables(credential_variables)))
        };
        let (server, agent_runtime) = match start_services.await {
            Ok(services) => services,
            Err(error) => {
                engine.shut_down().await?;
                return Err(error);
            }
        };
        let (alert_hooks, pending_saves) = (Vec::new(), Vec::new());
        Ok(Self {
            engine,
            server,
            agent_runtime,
            alert_hooks,
            data_directory,
            pending_saves,
            completion_hooks: Vec::new(),
            plan_watchers: Vec::new(),
            _directory_lock,
        })
    }

    /// The engine, for calls and views of any run.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// The server's URL for programs on this machine.
    pub fn url(&self) -> &str {
        self.server.url()
    }

    /// The URL of the address in [`HostOptions::listen`].
    pub fn public_url(&self) -> &str {
        self.server.public_url()
    }

    /// Launches a team or continues its run, sends its goal, applies the plan's changes, and
    /// starts its command agents and its hooks. The definition is validated before any write.
    pub async fn apply_team(&mut self, definition: &TeamDefinition) -> Result<AppliedTeam, Error> {
        self.engine.claim(definition.run_id()).await?;
        let repository = validate_team(&self.engine, definition).await?;
        let mut runtime = self.agent_runtime.for_team(&definition.file)?;

        let mut changes = TeamChanges::default();
        let run = launch_or_reconcile(&self.engine, definition, &mut changes).await?;
        let initial_summary = run.summary().await?;
        if let Some(goal) = &definition.goal {
            send_goal(&run, goal, definition.confirm_plan).await?;
        }
        sync_plan(&run, definition, &mut changes).await?;

        let file = &definition.file;
        let (mut agents, mut remote_agents) = (Agents::new(), Vec::new());
        let (data_directory, runner) = (&self.data_directory, runtime.create_command_runner());
        let mut write_back = if file.write_back { WriteBack::InPlace } else { WriteBack::Disabled };
        if let Some(repository) = repository {
            let workspace =
                open_workspace(&run, definition, repository, data_directory, runner, &mut changes)
                    .await?;
            if let Some(source) = &definition.plan_source
                && workspace.is_tracked(&get_tracked_path(source)).await?
            {
                write_back = WriteBack::InCommits;
            }
            self.pending_saves.push(workspace.track_saves());
            runtime = runtime.with_checkouts(Arc::new(workspace.clone()));
            agents = agents.with_executor(workspace);
        } else if !file.check.commands.is_empty() {
            agents = agents.with_executor(DirectoryCheck::new(
                file.clone(),
                data_directory.clone(),
                runner,
            ));
        }
        let watcher = PlanWatcher::create(&run, definition, write_back).map(Arc::new);
        for agent in initial_summary.coordinator.iter().chain(&initial_summary.members) {
            let id = agent.id.clone();
            match file.programs.get(&id) {
                Some(program) => {
                    let agent = runtime.agent(program.clone());
                    agents = agents.with(id, GatedAgent { agent, watcher: watcher.clone() });
                }
                None => remote_agents.push(id),
            }
        }
        run.attach(agents).await?;
        if let Some(command) = file.on_escalation.clone() {
            self.alert_hooks.push(AlertDispatcher::start(
                run.clone(),
                command,
                file.directory.clone(),
            ));
        }
        if let Some(command) = file.on_task_completed.clone() {
            let hook = Hook { command, working_directory: file.directory.clone() };
            self.completion_hooks.push(CompletionHook::start(run.clone(), hook));
        }
        if let Some(watcher) = watcher {
            let task = AbortOnDropHandle::new(tokio::spawn(watcher.clone().watch()));
            self.plan_watchers.push((watcher, task));
        }
        let unenforced_limits =
            orgrun_agents::describe_unenforced_limits(file, &initial_summary.policy);
        Ok(AppliedTeam { run, initial_summary, changes, remote_agents, unenforced_limits })
    }

    /// Waits until the engine stops without [`shut_down`](Host::shut_down), for example because
    /// its store was removed, and returns the cause.
    pub fn wait_for_failure(&self) -> impl Future<Output = Error> + use<> {
        let engine = self.engine.clone();
        async move { engine.stopped().await.err().unwrap_or(orgrun::Error::Stopped).into() }
    }

    /// Makes a last attempt to deliver each outstanding alert, and stops the alert hooks. Alerts
    /// that remain undelivered are delivered after the next start.
    pub async fn flush_alerts(&mut self) -> Result<(), Error> {
        let results = join_all(self.alert_hooks.drain(..).map(AlertDispatcher::finish)).await;
        Ok(results.into_iter().collect::<Result<(), _>>()?)
    }

    /// Makes a last attempt to run `on_task_completed` and `write_back` for each completed task,
    /// and stops the completion hooks. It returns the failures, which are retried after the next
    /// start.
    pub async fn flush_completions(&mut self) -> Vec<Error> {
        let mut results =
            join_all(self.completion_hooks.drain(..).map(CompletionHook::finish)).await;
        results
            .extend(join_all(self.plan_watchers.iter().map(|(watcher, _)| watcher.flush())).await);
        results.into_iter().filter_map(Result::err).collect()
    }

    /// Stops the agents without charging their retry budgets, saves their files, stops the
    /// server, and releases the store. If the engine had already failed, this returns the cause.
    pub async fn shut_down(self) -> Result<(), Error> {
        drop((self.alert_hooks, self.completion_hooks, self.plan_watchers));
        let (result, ()) = tokio::join!(self.engine.shut_down(), self.server.stop());
        join_all(self.pending_saves.iter().map(PendingSaves::wait)).await;
        Ok(result?)
    }
}

/// Detaches the in-process agents of `run` and interrupts their turns. Remote turns continue.
pub async fn interrupt_local_turns(run: &Run) -> Result<(), Error> {
    run.detach().await?;
    let summary = run.summary().await?;
    let agents = summary.coordinator.iter().chain(&summary.members);
    for turn in agents.filter_map(|agent| agent.turn.as_ref()).filter(|turn| !turn.remote) {
        // A refusal in the reply means only that the turn has ended since the summary was read.
        drop(run.request(Caller::User, None, Control::Interrupt { turn: turn.id }).await?);
    }
    Ok(())
}
