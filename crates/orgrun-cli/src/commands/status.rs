use orgrun::results::TaskListResult;
use orgrun::{Clock, Summary, SystemClock, TaskStatus};

use crate::arguments::{GlobalOptions, RunName};
use crate::error::{CommandResult, ExitStatus};
use crate::run_session::{RunSession, parse_result, show_view};
use crate::session::AccessMode;
use crate::status_text::{MAX_TASK_ROWS, format_no_host_warning, format_status};
use crate::terminal;

/// Show a run's status. With --json, the whole run view
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunName,
}

pub async fn run(Arguments { run }: Arguments, globals: &GlobalOptions) -> CommandResult {
    if globals.json {
        return show_view(globals, run.name, "", |(): ()| String::new()).await;
    }
    let text = RunSession::with_retried_session(globals, run.name, AccessMode::Read, async |run| {
        let summary: Summary = run.get("/summary").await?;
        let mut rows = Vec::new();
        for status in [TaskStatus::InProgress, TaskStatus::Submitted, TaskStatus::Pending] {
            let page = run
                .post(
                    "/tools/task_list",
                    None,
                    serde_json::json!({"status": status, "limit": MAX_TASK_ROWS}),
                )
                .await?;
            rows.extend(parse_result::<TaskListResult>(&page)?.tasks);
        }
        Ok(format_status(&summary, rows, SystemClock.now(), globals)
            + &format_no_host_warning(&run.session, globals, &summary))
    });
    terminal::print(&text.await?)?;
    Ok(ExitStatus::Done)
}
