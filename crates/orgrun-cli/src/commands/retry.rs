use orgrun::limits;
use orgrun::results::RetryResult;
use serde_json::json;

use crate::arguments::{GlobalOptions, RunName};
use crate::error::CommandResult;
use crate::run_session::send_control;

/// Clear failures, waits and holds, and replace failed tasks with fresh copies
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunName,
    /// Only this task, and the members who may take it
    #[arg(long, value_name = "ID")]
    task: Option<String>,
}

pub async fn run(Arguments { run, task }: Arguments, globals: &GlobalOptions) -> CommandResult {
    let body = json!({"task": task});
    send_control(globals, run.name, "/retry", body, |_, result| format_result(result)).await
}

fn format_result(RetryResult { tasks, agents, replaced }: RetryResult) -> String {
    let cleared = agents.iter().map(|id| id.as_str()).chain(tasks.iter().map(|id| id.as_str()));
    let replaced = replaced.iter().map(|pair| format!("{} with {}", pair.task, pair.by));
    let results = [
        ("Cleared the failures and waits of", limits::format_list(cleared, 20)),
        ("Replaced", limits::format_list(replaced, 20)),
    ];
    let lines: Vec<_> = results
        .iter()
        .filter(|(_, names)| !names.is_empty())
        .map(|(action, names)| format!("{action} {names}."))
        .collect();
    if lines.is_empty() { "There was nothing to retry.".into() } else { lines.join("\n") }
}
