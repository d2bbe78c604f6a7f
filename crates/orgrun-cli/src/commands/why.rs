use std::collections::HashSet;

use orgrun::Summary;
use orgrun::replay::Moment;
use orgrun_server::Reasons;

use crate::arguments::{self, GlobalOptions, RunName};
use crate::error::{CommandResult, ExitStatus};
use crate::need_text::{format_needs, list_needs};
use crate::run_session::{RunSession, percent_encode};
use crate::session::AccessMode;
use crate::status_text::format_no_host_warning;
use crate::terminal;

/// Show what each open task waits for, and the command that unblocks it
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunName,
    /// Only this task
    #[arg(long, value_name = "ID")]
    task: Option<String>,
    /// As it was at this log entry or time
    #[arg(long, value_name = "SEQ|TIME", value_parser = arguments::parse_moment)]
    at: Option<Moment>,
}

pub async fn run(Arguments { run, task, at }: Arguments, globals: &GlobalOptions) -> CommandResult {
    let query = [
        task.map(|task| format!("task={}", percent_encode(task))),
        at.map(|at| format!("at={}", percent_encode(at))),
    ];
    let path = format!("/why?{}", query.into_iter().flatten().collect::<Vec<_>>().join("&"));
    let (reasons, summary, no_host_warning) =
        RunSession::with_retried_session(globals, run.name, AccessMode::Read, async |run| {
            let reasons: Reasons = run.get(&path).await?;
            let summary: Option<Summary> =
                if at.is_none() && !globals.json { Some(run.get("/summary").await?) } else { None };
            let no_host_warning = summary
                .as_ref()
                .map_or_default(|summary| format_no_host_warning(&run.session, globals, summary));
            Ok((reasons, summary, no_host_warning))
        })
        .await?;
    match globals.json {
        true => terminal::print_json(&reasons)?,
        false => terminal::print(
            &(format_reasons(reasons, summary.as_ref(), globals) + &no_host_warning),
        )?,
    }
    Ok(ExitStatus::Done)
}

/// Causes come before the tasks that they block, and each command, question and check output is
/// printed once.
fn format_reasons(
    Reasons { mut tasks }: Reasons,
    run: Option<&Summary>,
    globals: &GlobalOptions,
) -> String {
    tasks.sort_by_key(|why| (why.root.is_some(), std::cmp::Reverse(why.state)));
    let mut text = if tasks.is_empty() { "No task is open.\n".into() } else { String::new() };
    let (mut commands, mut problems) = (HashSet::new(), HashSet::new());
    for why in &tasks {
        let is_repeated = why.problem.is_some_and(|problem| !problems.insert(problem));
        let reason = match why.text.split_once('\n') {
            Some((first_line, _)) if is_repeated => format!("{first_line} (as above)"),
            _ => terminal::quote_later_lines(&why.text),
        };
        text += &format!("{} {reason}\n", why.task);
        text.extend(
            why.command
                .iter()
                .filter(|command| commands.insert(*command))
                .map(|command| format!("    {command}\n")),
        );
    }
    let Some(run) = run else { return text };
    let mut needs = list_needs(run, globals);
    needs.retain(|need| !commands.contains(&need.command));
    text + &format_needs(&needs, run, globals)
}
