use orgrun::results::PauseResult;
use serde_json::json;

use crate::arguments::{GlobalOptions, RunName};
use crate::error::CommandResult;
use crate::run_session::send_control;

/// Start no new turns until the run is resumed
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunName,
    /// Interrupt the running turns too
    #[arg(long)]
    now: bool,
}

pub async fn run(Arguments { run, now }: Arguments, globals: &GlobalOptions) -> CommandResult {
    let turn_effect = if now { "were interrupted" } else { "may finish" };
    send_control(globals, run.name, "/pause", json!({"now": now}), |run, _: PauseResult| {
        format!("{run} is paused. Running turns {turn_effect}.")
    })
    .await
}
