use orgrun::replay::Moment;
use orgrun::results::TaskRow;
use orgrun::{RunView, TaskStatus};

use crate::arguments::{self, GlobalOptions, RunName};
use crate::error::CommandResult;
use crate::run_session::{percent_encode, show_view};
use crate::status_text::format_status;
use crate::terminal;

/// Show a run as it was at a log entry or a time
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunName,
    /// The log entry's number, or a time such as 03:00 or "10m ago"
    #[arg(long, value_name = "SEQ|TIME", value_parser = arguments::parse_moment, default_value = "latest")]
    at: Moment,
}

pub async fn run(Arguments { run, at }: Arguments, globals: &GlobalOptions) -> CommandResult {
    show_view(
        globals,
        run.name,
        &format!("/replay?at={}", percent_encode(at)),
        |RunView { summary, tasks }| {
            let mut open_tasks: Vec<_> =
                tasks.into_iter().filter(|task| task.status.is_open()).collect();
            open_tasks.sort_by_key(|task| {
                (task.status != TaskStatus::InProgress, task.status != TaskStatus::Submitted)
            });
            let rows = open_tasks.into_iter().map(|task| TaskRow {
                id: task.id,
                subject: task.subject,
                status: task.status,
                owner: task.owner,
                priority: task.priority,
                depends_on: task.depends_on,
                stage: task.stage,
                omitted: None,
            });
            let now = if let Moment::Time(time) = at { time } else { summary.updated_at };
            let written_at = terminal::format_local_time(summary.updated_at, "%F %H:%M:%S");
            format!(
                "After log entry {}, written at {written_at}:\n{}",
                summary.seq,
                format_status(&summary, rows.collect(), now, globals)
            )
        },
    )
    .await
}
