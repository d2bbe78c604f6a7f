use orgrun::{Engine, limits};
use orgrun_server::{Client, Config, Identity, Listen, RunList, Server, TokenKind, Tokens};
use serde_json::json;

use crate::arguments::{GlobalOptions, RunName};
use crate::error::{CommandError, CommandResult, ExitStatus};
use crate::session::{self, AccessMode, Session};
use crate::{signals, terminal};

/// Print the web page's URL. If no host is running, serve the page without running agents
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunName,
}

pub async fn run(Arguments { run }: Arguments, globals: &GlobalOptions) -> CommandResult {
    if globals.file.is_some() {
        let message = "an exported file has no live page; `orgrun report --html` can show it";
        return Err(CommandError::Usage(message.into()));
    }
    let run = run.name.or_else(|| globals.run.clone());
    let session = Session::open(globals, AccessMode::Read).await?;
    match session.engine() {
        None => print_page_url(&session.client, run.as_deref(), globals)
            .await
            .map(|()| ExitStatus::Done),
        Some(engine) => {
            let result = serve_page(engine, run.as_deref(), globals).await;
            session.close().await.and(result).map(|()| ExitStatus::Interrupted)
        }
    }
}

/// Serves the page until a signal arrives. `engine` starts no turns, so a run changes only through
/// the user's requests.
async fn serve_page(
    engine: &Engine,
    run: Option<&str>,
    globals: &GlobalOptions,
) -> Result<(), CommandError> {
    session::require_user("ui")?;
    if globals.store.is_some() && engine.log().leases().is_none() {
        let hint = globals.format_launch_hint();
        return Err(CommandError::Other(format!("the database has no runs. {hint}")));
    }
    signals::install_handlers()?;
    let _directory_lock = globals
        .store
        .as_ref()
        .map(|_| orgrun::store::lock_data_directory(&globals.data_directory))
        .transpose()?;
    let config = Config {
        runs_agents: false,
        store: globals.store_digest(),
        work_reader: Some(orgrun_host::create_work_reader(&globals.data_directory)),
        ..Config::default()
    };
    let server =
        Server::start_with(engine.clone(), &globals.data_directory, Listen::default(), config)
            .await;
    let server = server.map_err(|error| CommandError::Other(error.to_string()))?;
    print_page_url(
        &Client::remote(server.url(), Tokens::new(engine).issue_user_token()),
        run,
        globals,
    )
    .await?;
    terminal::print_stderr(
        "No host is running, so this process serves the page and runs no agents. Stop it with Ctrl-C before starting a host in this data directory.",
    );
    let result = tokio::select! {
        result = engine.stopped() => result,
        () = signals::wait_for_signal() => Ok(()),
    };
    server.stop().await;
    Ok(result?)
}

async fn print_page_url(
    client: &Client,
    run: Option<&str>,
    globals: &GlobalOptions,
) -> Result<(), CommandError> {
    if client.get::<Identity>("/v1/whoami").await?.kind != TokenKind::User {
        session::require_user("ui")?;
    }
    let RunList { runs } = client.get("/v1/runs").await?;
    if let Some(run) = run.filter(|run| runs.iter().all(|listed| listed.run.as_str() != *run)) {
        let run = limits::quote(run);
        let command = globals.format_command("list");
        return Err(CommandError::Other(format!(
            "there is no run {run}. `{command}` lists the runs."
        )));
    }
    let url = client.create_page_url(run).unwrap_or_default();
    match globals.json {
        true => terminal::print_json(&json!({"url": url})),
        false => terminal::print(&(url + "\n")),
    }
}
