use orgrun::results::TaskStatusResult;
use serde_json::json;

use crate::arguments::{GlobalOptions, read_text};
use crate::change::apply_change;
use crate::error::CommandResult;

/// Give a task new instructions. A running turn is stopped, and continues with them
#[derive(clap::Args)]
pub struct Arguments {
    /// The task
    task: String,
    /// The instructions, or - to read them from standard input
    text: String,
}

pub async fn run(Arguments { task, text }: Arguments, globals: &GlobalOptions) -> CommandResult {
    let body = json!({"task": task, "text": read_text(text)?});
    apply_change(globals, "/steer", body, |result: TaskStatusResult| {
        format!("The next turn of {} starts with your instructions.", result.id)
    })
    .await
}
