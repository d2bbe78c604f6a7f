use orgrun::results::TaskStatusResult;
use serde_json::json;

use crate::arguments::{GlobalOptions, read_text};
use crate::change::apply_change;
use crate::error::CommandResult;

/// Answer a task's question
#[derive(clap::Args)]
pub struct Arguments {
    /// The task that asked
    task: String,
    /// The answer, or - to read it from standard input
    text: String,
}

pub async fn run(Arguments { task, text }: Arguments, globals: &GlobalOptions) -> CommandResult {
    let body = json!({"task": task, "text": read_text(text)?});
    apply_change(globals, "/answer", body, |result: TaskStatusResult| {
        format!("Answered. {} continues with your answer.", result.id)
    })
    .await
}
