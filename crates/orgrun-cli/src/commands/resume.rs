use orgrun::results::ResumeResult;
use serde_json::json;

use crate::arguments::{GlobalOptions, RunName};
use crate::error::CommandResult;
use crate::run_session::send_control;

/// Resume a paused run
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunName,
}

pub async fn run(Arguments { run }: Arguments, globals: &GlobalOptions) -> CommandResult {
    send_control(globals, run.name, "/resume", json!({}), |run, result: ResumeResult| {
        format!("{run} is resumed. {}", result.warning.unwrap_or_default()).trim().into()
    })
    .await
}
