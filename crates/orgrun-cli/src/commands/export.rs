use std::io::IsTerminal;

use futures_util::StreamExt;
use indicatif::{ProgressBar, ProgressStyle};

use crate::arguments::{GlobalOptions, RunName};
use crate::error::{CommandError, CommandResult, ExitStatus};
use crate::output::{Spool, Stream, create_progress_bar};
use crate::run_session::RunSession;
use crate::session::AccessMode;

/// Print a run's whole log as JSON Lines, which `restore` reads. This is the backup
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunName,
}

pub async fn run(Arguments { run }: Arguments, globals: &GlobalOptions) -> CommandResult {
    let style = ProgressStyle::with_template("{spinner} {bytes} exported")
        .unwrap_or_else(|_| ProgressStyle::default_spinner());
    let bar = if std::io::stdout().is_terminal() {
        ProgressBar::hidden()
    } else {
        create_progress_bar(None).with_style(style)
    };
    let export = RunSession::with_session(globals, run.name, AccessMode::Read, async |run| {
        let mut spool = Spool::new(Stream::Stdout);
        let mut chunks =
            std::pin::pin!(run.session.client.stream(&run.format_path("/export")).await?);
        // The export is read to its end even if the pipe closes, so that damage still fails it.
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|error| {
                let command = globals.format_run_command("verify", &run.run_name);
                CommandError::Other(format!("the export is incomplete: {error}. Run `{command}`."))
            })?;
            bar.inc(chunk.len() as u64);
            run.print_chunk(&mut spool, chunk.into()).await;
            Stream::Stdout.check_error()?;
        }
        Ok(ExitStatus::Done)
    });
    let result = export.await;
    bar.finish_and_clear();
    result
}
