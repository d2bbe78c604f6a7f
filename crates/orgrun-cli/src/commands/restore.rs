use std::path::PathBuf;

use orgrun::replay::Export;
use orgrun::{Code, Reply, Summary};

use crate::arguments::GlobalOptions;
use crate::error::{CommandError, CommandResult, ExitStatus};
use crate::run_session::{parse_result, run_with_spinner};
use crate::session::{self, AccessMode, Session};
use crate::{repository, terminal};

/// Restore an exported run atomically. A run with unfinished work is restored as paused
#[derive(clap::Args)]
pub struct Arguments {
    /// The export, or - for standard input
    #[arg(id = "export", value_name = "FILE")]
    path: PathBuf,
}

pub async fn run(Arguments { path }: Arguments, globals: &GlobalOptions) -> CommandResult {
    if globals.run.is_some() {
        return Err(CommandError::Usage(
            "--run cannot rename a restored run; restore it, then copy it with `orgrun fork --name`"
                .into(),
        ));
    }
    // The input is read before the store is locked, so that it can be piped from an `export` of the
    // same data directory.
    let export = match path.to_str() {
        Some("-") => Export::buffer(std::io::stdin()),
        _ => Export::buffer(session::read_with_progress(&path)?),
    };
    let export = export.map_err(|error| {
        let message = format!("{}: {error}. Nothing was restored.", path.display());
        Code::InvalidArguments.with_message(message)
    })?;
    let session = Session::open(globals, AccessMode::Create).await?;
    let restored = run_with_spinner(session.client.upload("/v1/restore", export)).await;
    if let Ok(Reply { result: Ok(summary), .. }) = &restored
        && let Ok(summary) = parse_result(summary)
    {
        repository::check_restored_revisions(&session, &summary).await;
    }
    session.close().await?;
    let result = restored?
        .result
        .map_err(|refusal| refusal.code.with_message(format!("{}: {refusal}", path.display())))?;
    if globals.json {
        terminal::print_json(&result)?;
    } else {
        let Summary { run, status, .. } = parse_result(&result)?;
        terminal::print(&format!("Restored {run}, which is {status}.\n"))?;
    }
    Ok(ExitStatus::Done)
}
