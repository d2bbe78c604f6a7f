use std::sync::Arc;

use orgrun_server::{Client, ClientError};
use tokio::sync::OnceCell;

use crate::arguments::GlobalOptions;
use crate::error::{CommandError, CommandResult, ExitStatus};
use crate::session::{self, AccessMode, Session};

/// Serve MCP on standard input and output, and forward each call to the host
#[derive(clap::Args)]
pub struct Arguments {}

/// Finds the host for each request, because an MCP client outlives restarts of the host.
struct HostLocator {
    globals: GlobalOptions,
    /// With `--store`, the session that serves requests while no host is running.
    database_session: OnceCell<Session>,
}

impl HostLocator {
    async fn connect(&self) -> Result<Client, CommandError> {
        if let Some(session) = Session::connect_to_host(&self.globals).await? {
            return Ok(session.client);
        }
        // Opening the data directory's store would lock it, and prevent a host from starting.
        if self.globals.store.is_none() {
            let [serve, run] =
                ["serve", "run TEAM"].map(|arguments| self.globals.format_command(arguments));
            return Err(CommandError::for_path(
                &self.globals.data_directory,
                format_args!(
                    "no host is running. Start one with `{serve}` or `{run}`, then repeat the call."
                ),
            ));
        }
        let open_session = || Session::open(&self.globals, AccessMode::Create);
        Ok(self.database_session.get_or_try_init(open_session).await?.client.clone())
    }
}

pub async fn run(_: Arguments, globals: &GlobalOptions) -> CommandResult {
    let locator =
        Arc::new(HostLocator { globals: globals.clone(), database_session: OnceCell::new() });
    if globals.store.is_some() {
        // An invalid database URL is reported at startup.
        locator.connect().await?;
    }
    let client = match session::get_env_host() {
        Some((url, token)) => Client::remote(url, token),
        None => create_deferred_client(locator.clone()),
    };
    let result = orgrun_server::serve_mcp_stdio(client, globals.run.clone().map(Into::into)).await;
    if let Some(engine) = locator.database_session.get().and_then(Session::engine) {
        engine.shut_down().await?;
    }
    result.map(|()| ExitStatus::Done).map_err(|error| CommandError::Other(error.to_string()))
}

fn create_deferred_client(locator: Arc<HostLocator>) -> Client {
    Client::deferred(session::get_env_token(), move || {
        let locator = locator.clone();
        async move {
            locator.connect().await.map_err(|error| ClientError::Unreachable(error.to_string()))
        }
    })
}
