use orgrun::results::TaskStatusResult;
use orgrun::{TaskStatus, TurnId};
use serde_json::json;

use crate::arguments::{GlobalOptions, read_text};
use crate::change::apply_change;
use crate::error::CommandResult;

/// Return a task's work to its author, or cancel a task that waits to start
#[derive(clap::Args)]
pub struct Arguments {
    /// The task that waits
    task: String,
    /// What must change, or - to read it from standard input
    text: String,
    /// Refuse unless the current submission is that of this turn
    #[arg(long, value_name = "TURN")]
    submission: Option<TurnId>,
}

pub async fn run(arguments: Arguments, globals: &GlobalOptions) -> CommandResult {
    let Arguments { task, text, submission } = arguments;
    let body = json!({"task": task, "submission": submission, "feedback": read_text(text)?});
    apply_change(globals, "/reject", body, |TaskStatusResult { id, status, warning, .. }| {
        let outcome = match status {
            TaskStatus::Cancelled => "had not started, so it is cancelled",
            _ => "returns to its author with your feedback",
        };
        format!("Rejected. {id} {outcome}. {}", warning.unwrap_or_default()).trim_end().into()
    })
    .await
}
