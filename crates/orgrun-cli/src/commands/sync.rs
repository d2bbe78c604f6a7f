use std::path::PathBuf;

use orgrun::Json;
use orgrun::results::SyncResult;
use orgrun_server::SyncRequest;

use crate::arguments::{GlobalOptions, PlanArguments};
use crate::error::{CommandError, CommandResult};
use crate::hosting::read_definition;
use crate::run_session::{RunSession, parse_result, print_result, run_with_spinner};
use crate::session::AccessMode;
use crate::sync_text::format_sync_result;

/// Apply the plan's new, edited, closed and reopened tasks to an existing run
#[derive(clap::Args)]
pub struct Arguments {
    /// The team file
    #[arg(default_value = "team.toml")]
    team: PathBuf,
    /// A plan to use instead of the team file's
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    #[command(flatten)]
    plan_options: PlanArguments,
    /// Show the changes without making them
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(arguments: Arguments, globals: &GlobalOptions) -> CommandResult {
    let Arguments { team, plan, plan_options, dry_run } = arguments;
    let definition = read_definition(&team, plan.as_deref(), &plan_options.options())?;
    let run_name = globals.run.clone().unwrap_or_else(|| definition.run_id().to_string());
    let body = serde_json::to_vec(&SyncRequest { dry_run, ..definition.create_sync_request() })
        .map_err(|error| CommandError::Other(format!("cannot encode the plan: {error}")))?;
    drop(definition);
    let result: Json =
        RunSession::with_retried_session(globals, Some(run_name), AccessMode::Write, async |run| {
            let path = run.format_path("/sync");
            Ok(run_with_spinner(run.session.client.upload(&path, body.clone())).await?.result?)
        })
        .await?;
    let changes: SyncResult = parse_result(&result)?;
    let mut lines = format_sync_result(&changes);
    if lines.is_empty() {
        lines.push("The run is in sync with the plan.".into());
    } else if dry_run {
        lines.push("This was a dry run, so nothing was changed.".into());
    }
    print_result(globals, result, lines.join("\n"))
}
