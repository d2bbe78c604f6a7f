use orgrun::{Need, ProblemKind, RunId, Summary, TaskId, Time};
use orgrun_server::RunList;
use serde::Serialize;

use crate::arguments::{GlobalOptions, RunName};
use crate::error::{CommandError, CommandResult, ExitStatus};
use crate::need_text::{format_need, list_needs};
use crate::run_session::{percent_encode, run_with_spinner};
use crate::session::{AccessMode, Session, retry_after_host_exit};
use crate::terminal;

/// List all that waits for you in every run, each with its command
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunName,
}

#[derive(Default)]
struct Inbox {
    /// The runs that wait for the user.
    summaries: Vec<Summary>,
    unreadable_runs: Vec<UnreadableRun>,
}

#[derive(Serialize)]
struct UnreadableRun {
    run: RunId,
    message: String,
}

#[derive(Serialize)]
struct Item<'a> {
    run: &'a RunId,
    /// Null for a pause and for a failed task, which are not problems.
    kind: Option<ProblemKind>,
    task_ids: &'a [TaskId],
    since: Option<Time>,
    #[serde(flatten)]
    need: &'a Need,
}

pub async fn run(Arguments { run }: Arguments, globals: &GlobalOptions) -> CommandResult {
    let run_name = run.name.or_else(|| globals.run.clone());
    let Inbox { summaries, unreadable_runs } = retry_after_host_exit(globals, async || {
        let Some(session) = Session::find(globals, AccessMode::Read).await? else {
            return Ok(Inbox::default());
        };
        let inbox = run_with_spinner(read_inbox(&session, run_name.as_deref())).await;
        session.close().await.and(inbox)
    })
    .await?;
    if globals.json {
        let items: Vec<_> = summaries.iter().flat_map(list_items).collect();
        terminal::print_json(&serde_json::json!({"items": items, "errors": unreadable_runs}))?;
    } else if summaries.is_empty() && unreadable_runs.is_empty() {
        terminal::print("Nothing waits for you.\n")?;
    } else {
        let items = summaries.iter().flat_map(|summary| {
            let needs = list_needs(summary, globals).into_iter();
            needs.map(move |need| format_need(summary.run.as_str(), &need, summary, globals))
        });
        terminal::print(&Vec::from_iter(items).join("\n"))?;
    }
    for UnreadableRun { run, message } in &unreadable_runs {
        terminal::print_stderr(&format!("error: run {run} cannot be read: {message}"));
    }
    Ok(if unreadable_runs.is_empty() { ExitStatus::Done } else { ExitStatus::Error })
}

/// Reads the run `run_name`, or else every run. One unreadable run does not hide the others.
async fn read_inbox(session: &Session, run_name: Option<&str>) -> Result<Inbox, CommandError> {
    let runs: Vec<RunId> = match run_name {
        Some(name) => vec![name.into()],
        None => {
            let RunList { runs } = session.client.get("/v1/runs").await?;
            runs.into_iter().filter(|run| !run.status.is_final()).map(|run| run.run).collect()
        }
    };
    let mut inbox = Inbox::default();
    for run in runs {
        let path = format!("/v1/runs/{}/summary", percent_encode(&run));
        match session.client.get::<Summary>(&path).await {
            Ok(summary) if summary.needs_user.is_empty() => {}
            Ok(summary) => inbox.summaries.push(summary),
            Err(error) if run_name.is_some() => return Err(error.into()),
            // The run was deleted after it was listed.
            Err(error) if error.code() == orgrun::Code::UnknownRun.as_str() => {}
            Err(error)
                if error.code() == "storage" && !crate::session::indicates_host_exit(&error) =>
            {
                inbox.unreadable_runs.push(UnreadableRun { run, message: error.to_string() });
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(inbox)
}

fn list_items(summary: &Summary) -> impl Iterator<Item = Item<'_>> {
    summary.needs_user.iter().map(|need| {
        // Problems are in ascending order of their ids.
        let index = need
            .problem
            .and_then(|id| summary.problems.binary_search_by_key(&id, |problem| problem.id).ok());
        let problem = index.map(|index| &summary.problems[index]);
        Item {
            run: &summary.run,
            kind: problem.map(|problem| problem.kind),
            task_ids: problem.map_or_default(|problem| problem.task_ids.as_slice()),
            since: problem.map(|problem| problem.since),
            need,
        }
    })
}
