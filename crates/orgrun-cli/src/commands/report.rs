use orgrun::replay::{Moment, Report};
use orgrun_server::HtmlReport;

use crate::arguments::{self, GlobalOptions, RunName};
use crate::error::{CommandResult, ExitStatus};
use crate::merge_command::add_repository_option;
use crate::run_session::{RunSession, percent_encode, run_with_spinner, show_view};
use crate::session::AccessMode;
use crate::terminal;

/// Summarize a run: what finished, what failed, what needs you, and what it cost
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunName,
    /// Print Markdown, with the task graph in Mermaid
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
    /// Print the web page as one self-contained file
    #[arg(long, conflicts_with_all = ["json", "markdown"])]
    html: bool,
    /// As it was at this log entry or time
    #[arg(long, value_name = "SEQ|TIME", value_parser = arguments::parse_moment, default_value = "latest")]
    at: Moment,
}

pub async fn run(
    Arguments { run, markdown, html, at }: Arguments,
    globals: &GlobalOptions,
) -> CommandResult {
    if html {
        let fetch_report = async |run_session: &RunSession| {
            let path = format!(
                "/ui/report?run={}&at={}",
                percent_encode(&run_session.run_name),
                percent_encode(at)
            );
            Ok(run_with_spinner(run_session.session.client.get::<HtmlReport>(&path)).await?)
        };
        let report =
            RunSession::with_retried_session(globals, run.name, AccessMode::Read, fetch_report)
                .await?;
        return terminal::print(&(report.html + "\n")).map(|()| ExitStatus::Done);
    }
    let path = format!("/report?at={}", percent_encode(at));
    if globals.json {
        return show_view(globals, run.name, &path, |(): ()| String::new()).await;
    }
    let mut report: Report =
        RunSession::with_retried_session(globals, run.name, AccessMode::Read, async |run| {
            run.get(&path).await
        })
        .await?;
    if let Some(command) = report.merge_command.take() {
        report.merge_command =
            Some(add_repository_option(command, &report.summary.run, globals).await);
    }
    terminal::print(&if markdown { report.markdown() } else { report.text() })?;
    Ok(ExitStatus::Done)
}
