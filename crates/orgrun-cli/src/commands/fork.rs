use orgrun::Summary;
use orgrun::replay::Moment;
use serde_json::json;

use crate::arguments::{self, GlobalOptions, RunName};
use crate::error::{CommandResult, ExitStatus};
use crate::run_session::{RunSession, parse_result};
use crate::session::AccessMode;
use crate::{repository, terminal};

/// Create a new, paused run from any point in the log of another
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunName,
    /// The log entry's number, or a time
    #[arg(long, value_name = "SEQ|TIME", value_parser = arguments::parse_moment, default_value = "latest")]
    at: Moment,
    /// The new run's name. The default is the old one's with -fork
    #[arg(long = "name", visible_alias = "as", value_name = "NAME")]
    new_name: Option<String>,
}

pub async fn run(
    Arguments { run, at, new_name }: Arguments,
    globals: &GlobalOptions,
) -> CommandResult {
    let body = json!({"at": at.to_string(), "name": new_name});
    let (fork, branch) =
        RunSession::with_session(globals, run.name, AccessMode::Write, async |run| {
            let fork = run.post("/fork", None, body).await?;
            let (original, summary) = (run.run_name.as_str().into(), parse_result(&fork)?);
            Ok((fork, repository::fork_code(&run.session, globals, original, &summary).await?))
        })
        .await?;
    match globals.json {
        true => terminal::print_json(&fork)?,
        false => {
            let name = parse_result::<Summary>(&fork)?.run;
            let resume = globals.format_run_command("resume", name.as_str());
            let run = globals.format_command(&format!("run TEAM --run={name}"));
            let target = branch.map_or_default(|branch| format!(" Its target branch is {branch}."));
            terminal::print(&format!(
                "Forked as {name}, which is paused.{target} To continue it:\n    {resume} && {run}\n"
            ))?;
        }
    }
    Ok(ExitStatus::Done)
}
