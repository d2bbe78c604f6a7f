use orgrun::{CheckRecord, Task, TurnId};
use orgrun_server::{CheckOutput, Reasons};
use serde_json::json;

use crate::arguments::GlobalOptions;
use crate::error::{CommandError, CommandResult, ExitStatus};
use crate::output::Stream;
use crate::run_session::{RunSession, percent_encode};
use crate::session::AccessMode;
use crate::task_text::format_task;
use crate::terminal;

/// Show a task with its questions, attempts, submissions, checks and decisions
#[derive(clap::Args)]
pub struct Arguments {
    /// The task
    task: String,
    /// Print the whole output of the task's latest check instead
    #[arg(long)]
    check_output: bool,
    /// With --check-output, the check of this turn's submission
    #[arg(long, requires = "check_output")]
    turn: Option<TurnId>,
}

pub async fn run(arguments: Arguments, globals: &GlobalOptions) -> CommandResult {
    let Arguments { task: id, check_output, turn } = arguments;
    if check_output {
        return print_check_output(&id, turn, globals).await;
    }
    let (task, reasons, run_name) =
        RunSession::with_retried_session(globals, None, AccessMode::Read, async |run| {
            let task = run.get_task(&id).await?;
            // An agent's token may read a task, and not what it waits for.
            let path = format!("/why?task={}", percent_encode(&task.id));
            let reasons = run.get::<Reasons>(&path).await.map_or_default(|reasons| reasons.tasks);
            Ok((task, reasons, run.run_name.clone()))
        })
        .await?;
    match globals.json {
        true => terminal::print_json(&task)?,
        false => terminal::print(&format_task(&task, reasons.first(), &run_name.into(), globals))?,
    }
    Ok(ExitStatus::Done)
}

async fn print_check_output(
    id: &str,
    turn: Option<TurnId>,
    globals: &GlobalOptions,
) -> CommandResult {
    let (check, output) =
        RunSession::with_retried_session(globals, None, AccessMode::Read, async |run| {
            let check = find_check(run.get_task(id).await?, turn)?;
            match run.get::<CheckOutput>(&format!("/jobs/{}/output", check.job)).await {
                Err(error) if error.code() == "no_files" => Ok((check, None)),
                output => Ok((check, Some(output?))),
            }
        })
        .await?;
    let text = output.as_ref().map_or(check.output.as_str(), |output| &output.text);
    if globals.json {
        let path = output.as_ref().map(|output| &output.path);
        let (job, status, flaky) = (check.job, check.status, check.flaky);
        let result =
            json!({"job": job, "status": status, "flaky": flaky, "text": text, "path": path});
        return terminal::print_json(&result).map(|()| ExitStatus::Done);
    }
    terminal::print(text)?;
    terminal::print(if text.is_empty() || text.ends_with('\n') { "" } else { "\n" })?;
    Stream::Stdout.flush().await;
    let source = match output {
        None => " This is the end of its output that the log keeps.".into(),
        Some(CheckOutput { omitted_bytes: 0, .. }) => String::new(),
        Some(CheckOutput { omitted_bytes, path, .. }) => {
            format!(" The first {omitted_bytes} bytes of its output are only in {path}.")
        }
    };
    let result = orgrun::replay::describe_check(check.status, check.flaky);
    terminal::print_stderr(&format!("In {}, {id} {result}.{source}", check.job));
    Ok(ExitStatus::Done)
}

/// Returns the check of the submission of `turn`, or else the latest check of `task`.
fn find_check(task: Task, turn: Option<TurnId>) -> Result<CheckRecord, CommandError> {
    let submissions = task.submissions.into_iter().rev();
    let mut selected = submissions.filter(|entry| turn.is_none_or(|turn| turn == entry.turn));
    selected.find_map(|submission| submission.check).ok_or_else(|| {
        let source = turn.map_or_default(|turn| format!(" from {turn}"));
        CommandError::Other(format!("no submission of {}{source} has been checked", task.id))
    })
}
