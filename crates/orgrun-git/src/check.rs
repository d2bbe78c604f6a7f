//! Runs a check's commands, keeps their output, and caches passes.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use orgrun::{CheckOutcome, CheckStatus, Digest, JobId, RunId, Text, limits};
use orgrun_agents::{CommandKind, CommandOutcome, CommandRunner, CommandSpec};
use serde::{Deserialize, Serialize};

use crate::checkout::{Checkout, Head};
use crate::error::{GitError, PathContext, Result};
use crate::files::{read_record, remove_path, write_record};
use crate::git::Commit;
use crate::location::{create_run_directory, get_run_directory};
use crate::workspace::WorkspaceState;

/// The end of a passing check's output that the cache keeps.
const CACHED_OUTPUT_BYTES: usize = 2000;

/// A check that passed on one tree.
#[derive(Serialize, Deserialize)]
struct CachedPass {
    job: JobId,
    output: Text,
}

/// The path of the file with the output of the setup and the check that `job` ran.
pub fn get_check_output_path(data_directory: &Path, run: &RunId, job: JobId) -> PathBuf {
    get_run_directory(data_directory, run).join(format!("{job}.log"))
}

/// Returns the output path of `job`, without the output of an earlier execution.
pub(crate) fn prepare_output_path(
    data_directory: &Path,
    run: &RunId,
    job: JobId,
) -> Result<PathBuf> {
    create_run_directory(data_directory, run)?;
    let path = get_check_output_path(data_directory, run, job);
    remove_path(&path).map(|()| path)
}

impl WorkspaceState {
    /// Runs setup and the check on `commit`. With `use_cache`, an earlier pass of its tree counts.
    pub async fn run_check(
        &self,
        checkout: &Arc<Checkout>,
        job: JobId,
        commit: &Commit,
        use_cache: bool,
    ) -> Result<CheckOutcome> {
        let (commands, setup) = (&self.check.commands, &self.template.settings.setup);
        if commands.is_empty() && setup.is_empty() {
            return Ok(CheckOutcome { status: CheckStatus::Passed, output: Text::default() });
        }
        let (data_directory, run) = (&self.location.data_directory, &self.location.run);
        let key = format!("{} {:?} {commands:?} {setup:?}", commit.tree, self.repository.prefix);
        let cache_path =
            get_run_directory(data_directory, run).join(format!("{}.pass", Digest::compute(key)));
        let cached = if use_cache { read_record::<CachedPass>(&cache_path)? } else { None };
        if let Some(pass) = cached {
            let get_path = |job| get_check_output_path(data_directory, run, job);
            // The link fails if it exists, or if the user has deleted the output.
            fs::hard_link(get_path(pass.job), get_path(job)).ok();
            return Ok(CheckOutcome { status: CheckStatus::Passed, output: pass.output });
        }
        remove_path(&cache_path)?;
        let output_path = prepare_output_path(data_directory, run, job)?;
        fs::File::create(&output_path).with_path(&output_path)?;
        let head = Head { commit: commit.id.clone(), branch: None };
        if let Some(failure) =
            checkout.prepare(commit.tree.clone(), head, Some(&output_path)).await?
        {
            return Ok(failure);
        }
        let outcome =
            checkout.run_commands(CommandKind::Check, commands, Some(&output_path)).await?;
        if outcome.status == CheckStatus::Passed {
            let output = limits::truncate_start(&outcome.output, CACHED_OUTPUT_BYTES);
            write_record(&cache_path, &CachedPass { job, output })?;
        }
        Ok(outcome)
    }
}

/// Runs each of `commands` with the settings of `spec`, until one fails. They share its timeout.
///
/// An error means that a command could not run, for a cause that no submission can have.
pub(crate) async fn run_commands(
    runner: &CommandRunner,
    mut spec: CommandSpec,
    commands: &[Vec<String>],
) -> Result<CheckOutcome> {
    let deadline = Instant::now() + spec.timeout;
    let mut outputs = Vec::new();
    for (index, command) in commands.iter().enumerate() {
        spec.command.clone_from(command);
        if index > 0 {
            spec.timeout = deadline.saturating_duration_since(Instant::now());
        }
        // A program inside the checkout can be missing because the submission deleted it.
        let is_in_checkout = command[0].contains('/') && Path::new(&command[0]).is_relative();
        let failure = match runner.run_command(&spec).await {
            CommandOutcome::Passed(output) => {
                outputs.extend((!output.is_empty()).then_some(output));
                continue;
            }
            CommandOutcome::Failed(output) | CommandOutcome::TimedOut(output) => output,
            CommandOutcome::InvalidProgram(cause)
                if is_in_checkout || !spec.working_directory.is_dir() =>
            {
                cause
            }
            CommandOutcome::InvalidProgram(cause) | CommandOutcome::HostError(cause) => {
                return Err(GitError::Unusable(cause.to_string()));
            }
        };
        return Ok(CheckOutcome { status: CheckStatus::Failed, output: failure });
    }
    let output = outputs.iter().map(Text::as_str).collect::<Vec<_>>().join("\n");
    Ok(CheckOutcome { status: CheckStatus::Passed, output: output.into() })
}
