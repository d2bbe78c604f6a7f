use orgrun::results::ApproveResult;
use orgrun::{TurnId, limits};
use serde_json::json;

use crate::arguments::{GlobalOptions, read_text};
use crate::change::apply_change;
use crate::error::CommandResult;

const MAX_LISTED_TASKS: usize = 20;

/// Approve a task's work, or let a task or the whole plan start
#[derive(clap::Args)]
pub struct Arguments {
    /// The task that waits
    #[arg(required_unless_present = "plan")]
    task: Option<String>,
    /// A comment, or - to read it from standard input
    comment: Option<String>,
    /// Refuse unless the current submission is that of this turn
    #[arg(long, value_name = "TURN")]
    submission: Option<TurnId>,
    /// Approve every task that waits to start
    #[arg(long, conflicts_with_all = ["task", "comment", "submission"])]
    plan: bool,
}

pub async fn run(arguments: Arguments, globals: &GlobalOptions) -> CommandResult {
    let Arguments { task, comment, submission, plan } = arguments;
    let comment = comment.map(read_text).transpose()?;
    let (path, body) = match plan {
        true => ("/approve_plan", json!({})),
        false => ("/approve", json!({"task": task, "submission": submission, "comment": comment})),
    };
    apply_change(globals, path, body, |result: ApproveResult| {
        format!("Approved {}.", limits::format_list(&result.approved, MAX_LISTED_TASKS))
    })
    .await
}
