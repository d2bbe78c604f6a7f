use orgrun::TurnId;
use orgrun_server::{TaskDiff, WorkState};

use crate::arguments::GlobalOptions;
use crate::error::{CommandResult, ExitStatus};
use crate::output::Stream;
use crate::run_session::{RunSession, percent_encode};
use crate::session::AccessMode;
use crate::terminal;

/// Show the changes of a task, whether they are merged or not
#[derive(clap::Args)]
pub struct Arguments {
    /// The task
    task: String,
    /// Show the number of changed lines in each file
    #[arg(long)]
    stat: bool,
    /// Show the files that this turn left, instead of the latest ones
    #[arg(long)]
    turn: Option<TurnId>,
}

pub async fn run(arguments: Arguments, globals: &GlobalOptions) -> CommandResult {
    let Arguments { task, stat, turn } = arguments;
    let path = format!(
        "/task_diff?task={}&format={}{}",
        percent_encode(&task),
        if stat { "stat" } else { "patch" },
        turn.map_or_default(|turn| format!("&turn={turn}"))
    );
    let diff: TaskDiff =
        RunSession::with_retried_session(globals, None, AccessMode::Read, async |run| {
            run.get(&path).await
        })
        .await?;
    if globals.json {
        return terminal::print_json(&diff).map(|()| ExitStatus::Done);
    }
    terminal::print(&diff.text)?;
    Stream::Stdout.flush().await;
    terminal::print_stderr(&describe_diff(&task, &diff));
    Ok(ExitStatus::Done)
}

fn describe_diff(task: &str, diff: &TaskDiff) -> String {
    let TaskDiff { state, revision, text, omitted_bytes } = diff;
    let location = match state {
        _ if text.is_empty() => return format!("{task} changes no file."),
        WorkState::Merged => "is merged",
        WorkState::Saved => "is saved, and not merged,",
        WorkState::InCheckout => "is still in its checkout, and was read",
    };
    let description = format!("This work of {task} {location} as commit {revision}.");
    match omitted_bytes {
        0 => description,
        _ => format!(
            "{description} `git show {revision}` also prints the last {omitted_bytes} bytes."
        ),
    }
}
