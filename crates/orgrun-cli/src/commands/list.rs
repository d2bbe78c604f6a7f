use orgrun_server::RunList;

use crate::arguments::GlobalOptions;
use crate::error::{CommandResult, ExitStatus};
use crate::session::{AccessMode, Session, retry_after_host_exit};
use crate::terminal;

/// List the runs
#[derive(clap::Args)]
pub struct Arguments {}

pub async fn run(_: Arguments, globals: &GlobalOptions) -> CommandResult {
    let fetch_runs = async || {
        let Some(session) = Session::find(globals, AccessMode::Read).await? else {
            return Ok(RunList { runs: Vec::new() });
        };
        let result = session.client.get("/v1/runs").await;
        session.close().await?;
        Ok(result?)
    };
    let listing = retry_after_host_exit(globals, fetch_runs).await?;
    if globals.json {
        terminal::print_json(&listing)?;
    } else if listing.runs.is_empty() {
        terminal::print(&format!("There are no runs. {}\n", globals.format_launch_hint()))?;
    } else {
        let rows = listing.runs.into_iter().map(|listed| {
            vec![listed.run.to_string(), listed.status.to_string(), listed.seq.to_string()]
        });
        terminal::print(&orgrun::replay::format_table(&["RUN", "STATUS", "ENTRIES"], rows))?;
    }
    Ok(ExitStatus::Done)
}
