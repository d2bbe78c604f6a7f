//! Connects a command to the store: through the running host if there is one, and otherwise through
//! the same routes served in this process.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use orgrun::replay::Export;
use orgrun::store::{Log, MemoryLog, PostgresLog, SledLog, StoreError};
use orgrun::{Engine, Options, limits};
use orgrun_server::{Client, ClientError, Config, Identity, RunList};

use crate::arguments::GlobalOptions;
use crate::error::CommandError;
use crate::output::create_progress_bar;

pub const DEMO_RUN: &str = "demo";

const MAX_RETRIES: usize = 3;
const RETRY_DELAY: Duration = Duration::from_millis(100);

/// The access to the store that a command needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AccessMode {
    Read,
    Write,
    /// Write access that also creates the store if it does not exist.
    Create,
}

pub struct Session {
    pub client: Client,
    /// The engine that this process opened because no host is running.
    engine: Option<Engine>,
}

/// The value of `ORGRUN_TOKEN`. An empty value counts as set, so it never grants the user's rights.
pub fn get_env_token() -> Option<String> {
    std::env::var_os("ORGRUN_TOKEN").map(|token| token.to_string_lossy().into_owned())
}

/// Fails if `ORGRUN_TOKEN` is set, because no token permits direct access to the store.
pub fn require_user(command: &str) -> Result<(), CommandError> {
    match get_env_token() {
        None => Ok(()),
        Some(_) => Err(CommandError::Other(format!(
            "`{command}` is restricted to the user, and ORGRUN_TOKEN is set. Unset it to act as the user."
        ))),
    }
}

/// The values of `ORGRUN_URL` and `ORGRUN_TOKEN`, if both are set.
pub fn get_env_host() -> Option<(String, String)> {
    std::env::var("ORGRUN_URL").ok().zip(get_env_token())
}

/// Calls `operation` again if it fails because the data directory's host is exiting, as `run` does
/// when its work is done. Each call must open its own session, and must be safe to repeat.
pub async fn retry_after_host_exit<T>(
    globals: &GlobalOptions,
    mut operation: impl AsyncFnMut() -> Result<T, CommandError>,
) -> Result<T, CommandError> {
    let uses_data_directory = get_env_host().is_none() && globals.store.is_none();
    for _ in 0..MAX_RETRIES {
        match operation().await {
            Err(CommandError::Client(error))
                if uses_data_directory && indicates_host_exit(&error) =>
            {
                tokio::time::sleep(RETRY_DELAY).await;
            }
            result => return result,
        }
    }
    operation().await
}

/// An exiting host is unreachable or, for a request that it has already accepted, has a closed log.
pub fn indicates_host_exit(error: &ClientError) -> bool {
    error.code() == "unavailable" || error.to_string() == StoreError::Closed.to_string()
}

/// Opens a file whose reads advance a progress bar.
pub fn read_with_progress(path: &Path) -> Result<impl std::io::Read + use<>, CommandError> {
    let file = File::open(path).map_err(|error| CommandError::for_path(path, error))?;
    let bar = create_progress_bar(file.metadata().ok().map(|metadata| metadata.len()));
    Ok(bar.wrap_read(file))
}

impl Session {
    pub async fn open(
        globals: &GlobalOptions,
        access_mode: AccessMode,
    ) -> Result<Self, CommandError> {
        Self::find(globals, access_mode).await?.ok_or_else(|| {
            CommandError::Other(format!(
                "there are no runs in {}. Start one with `{}`, or name another directory with --data.",
                globals.data_directory.display(),
                globals.format_command("run TEAM")
            ))
        })
    }

    /// Returns `None` if there is no store, unless `access_mode` is [`AccessMode::Create`].
    pub async fn find(
        globals: &GlobalOptions,
        access_mode: AccessMode,
    ) -> Result<Option<Self>, CommandError> {
        let context = globals.create_command_context();
        let session = Self::connect(globals, access_mode).await?;
        Ok(session.map(|session| Self {
            client: session.client.with_command_context(&context),
            ..session
        }))
    }

    async fn connect(
        globals: &GlobalOptions,
        access_mode: AccessMode,
    ) -> Result<Option<Self>, CommandError> {
        if let Some(path) = &globals.file {
            if access_mode != AccessMode::Read {
                return Err(CommandError::Usage(
                    "an exported file can't be changed; `orgrun restore` it first".into(),
                ));
            }
            let export = Export::read(read_with_progress(path)?)
                .map_err(|error| CommandError::for_path(path, error))?;
            return Self::start_local_engine(
                Arc::new(export.into_log()),
                None,
                Options::default(),
                Config::default(),
            )
            .await
            .map(Some);
        }
        loop {
            if let Some(session) = Self::connect_to_host(globals).await? {
                return Ok(Some(session));
            }
            if let Some(url) = &globals.store {
                let log = connect_to_postgres(url, access_mode).await?;
                return Self::open_store(log, globals).await.map(Some);
            }
            if access_mode != AccessMode::Create && !SledLog::exists(&globals.data_directory) {
                return Ok(None);
            }
            match orgrun_host::open_log(&globals.data_directory, None).await {
                // A host has started since the check above.
                Err(orgrun_host::Error::AlreadyHosted { .. }) => {}
                log => return Self::open_store(log?, globals).await.map(Some),
            }
        }
    }

    /// Connects to `ORGRUN_URL`, or else to the data directory's host if it serves the selected
    /// store. Stores are compared by URL, since a restored dump has the original's secret and runs.
    pub async fn connect_to_host(globals: &GlobalOptions) -> Result<Option<Self>, CommandError> {
        if let Some((url, token)) = get_env_host() {
            return Ok(Some(Self { client: Client::remote(url, token), engine: None }));
        }
        if globals.store.is_none() {
            orgrun_host::check_lock_holder(&globals.data_directory)?;
        }
        let Some(client) = Client::discover(&globals.data_directory, get_env_token()).await else {
            return Ok(None);
        };
        match (globals.store_digest(), client.store()) {
            (Some(selected), served) if served != Some(selected) => Ok(None),
            (None, Some(_))
                if globals.uses_local_store || SledLog::exists(&globals.data_directory) =>
            {
                Err(CommandError::for_path(
                    &globals.data_directory,
                    "its host serves PostgreSQL. Name that with --store, or stop the host to use the directory's own store.",
                ))
            }
            _ => Ok(Some(Self { client, engine: None })),
        }
    }

    async fn open_store(log: Arc<dyn Log>, globals: &GlobalOptions) -> Result<Self, CommandError> {
        let (directory, store_url) = (&globals.data_directory, globals.store.as_deref());
        let options = Options {
            on_delete: orgrun_host::create_delete_hook(directory, store_url),
            transcript_directory: Some(orgrun_host::get_transcript_directory(directory, store_url)),
            ..Options::default()
        };
        let work_reader = Some(orgrun_host::create_work_reader(directory));
        let config = Config { work_reader, ..Config::default() };
        Self::start_local_engine(log, get_env_token(), options, config).await
    }

    /// On PostgreSQL, the engine's routes forward a write to the host that holds the run, if any.
    async fn start_local_engine(
        log: Arc<dyn Log>,
        token: Option<String>,
        options: Options,
        config: Config,
    ) -> Result<Self, CommandError> {
        let options = Options { role: orgrun::EngineRole::Client, ..options };
        let engine = Engine::start(log, options).await?;
        let client = Client::local_with_config(engine.clone(), token, config);
        Ok(Self { client, engine: Some(engine) })
    }

    pub fn engine(&self) -> Option<&Engine> {
        self.engine.as_ref()
    }

    pub fn is_hosted(&self) -> bool {
        self.engine.is_none()
    }

    /// Releases the store, if this process holds it.
    pub async fn close(self) -> Result<(), CommandError> {
        match self.engine {
            Some(engine) => Ok(engine.shut_down().await?),
            None => Ok(()),
        }
    }

    /// Returns `run_name`, or else the token's run, or else the only run.
    pub async fn select_run(
        &self,
        run_name: Option<String>,
        globals: &GlobalOptions,
    ) -> Result<String, CommandError> {
        if let Some(name) = run_name {
            return Ok(name);
        }
        if get_env_token().is_some()
            && let Some(run) = self.client.get::<Identity>("/v1/whoami").await?.run
        {
            return Ok(run.to_string());
        }
        let RunList { mut runs } = self.client.get("/v1/runs").await?;
        // The demo run is ignored, except by a destructive command, which may be meant for the demo.
        if runs.len() == 2 && !globals.is_destructive {
            runs.retain(|listed| listed.run.as_str() != DEMO_RUN);
        }
        match runs.as_slice() {
            [only] => Ok(only.run.to_string()),
            [] => Err(CommandError::Other(format!(
                "there are no runs. {}",
                globals.format_launch_hint()
            ))),
            several => {
                let names = limits::format_list(several.iter().map(|listed| &listed.run), 10);
                Err(CommandError::Usage(format!("there are several runs, so name one: {names}")))
            }
        }
    }
}

async fn connect_to_postgres(
    url: &str,
    access_mode: AccessMode,
) -> Result<Arc<dyn Log>, CommandError> {
    Ok(match (PostgresLog::connect_existing(url).await?, access_mode) {
        (Some(log), _) => Arc::new(log),
        (None, AccessMode::Create) => Arc::new(PostgresLog::connect(url).await?),
        // A database without the schema has no runs, and only `Create` may add the schema.
        (None, AccessMode::Read | AccessMode::Write) => Arc::new(MemoryLog::new()),
    })
}
