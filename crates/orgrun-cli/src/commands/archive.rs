use orgrun::results::ArchiveResult;
use serde_json::json;

use crate::arguments::{GlobalOptions, RunName};
use crate::error::CommandResult;
use crate::run_session::send_control;

/// End a run permanently: cancel its open tasks and stop its turns. Its log is kept
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunName,
}

pub async fn run(Arguments { run }: Arguments, globals: &GlobalOptions) -> CommandResult {
    send_control(globals, run.name, "/archive", json!({}), |run, _: ArchiveResult| {
        format!("{run} is archived.")
    })
    .await
}
