use orgrun::results::TaskStatusResult;
use serde_json::json;

use super::append_warning;
use crate::arguments::{GlobalOptions, read_text};
use crate::change::apply_change;
use crate::error::CommandResult;

/// Cancel a task and stop its turn. Its files are kept, and are never merged
#[derive(clap::Args)]
pub struct Arguments {
    /// The task
    task: String,
    /// The reason, or - to read it from standard input
    reason: Option<String>,
}

pub async fn run(Arguments { task, reason }: Arguments, globals: &GlobalOptions) -> CommandResult {
    let body = json!({"task": task, "reason": reason.map(read_text).transpose()?});
    apply_change(globals, "/cancel", body, |result: TaskStatusResult| {
        append_warning(format!("Cancelled {}.", result.id), result.warning)
    })
    .await
}
