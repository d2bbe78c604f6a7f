//! The executor of a team that has a check and no workspace.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use orgrun::{CheckOutcome, CheckReport, Job, JobExecutor, JobResult, StackOutcome};
use orgrun_agents::{CommandKind, CommandRunner, CommandSpec};
use orgrun_plan::TeamFile;

use crate::check::{prepare_output_path, run_commands};
use crate::error::Result;

/// Runs the check of each submission in its author's working directory, or in the team file's
/// directory if the author has no program. It needs no git.
pub struct DirectoryCheck {
    file: TeamFile,
    data_directory: PathBuf,
    runner: CommandRunner,
}

impl DirectoryCheck {
    /// Creates the executor of `file`'s check, which keeps its output in `data_directory`.
    pub fn new(file: TeamFile, data_directory: PathBuf, runner: CommandRunner) -> Self {
        Self { file, data_directory, runner }
    }

    pub(crate) async fn run_check(
        file: &TeamFile,
        runner: &CommandRunner,
        directory: &Path,
        output_path: Option<PathBuf>,
    ) -> Result<CheckOutcome> {
        let spec = CommandSpec {
            kind: CommandKind::Check,
            command: Vec::new(),
            directory: directory.to_owned(),
            working_directory: directory.to_owned(),
            readable_paths: Vec::new(),
            variables: BTreeMap::from([("ORGRUN_RUN".into(), file.team.name.to_string())]),
            timeout: file.check.timeout,
            output_path,
        };
        run_commands(runner, spec, &file.check.commands).await
    }

    async fn check_submission(&self, job: &Job) -> Result<JobResult> {
        let [work] = &job.submissions[..] else {
            return Ok(JobResult::Error(
                "A run with a workspace needs [workspace] in its team file.".into(),
            ));
        };
        let program = self.file.programs.get(&work.member);
        let directory = program.map_or(&self.file.directory, |program| &program.cwd);
        let output_path = prepare_output_path(&self.data_directory, &job.run, job.id)?;
        let outcome =
            Self::run_check(&self.file, &self.runner, directory, Some(output_path)).await?;
        Ok(JobResult::Checked(CheckReport {
            entries: vec![StackOutcome::Unchanged],
            check: Some(outcome),
            ..CheckReport::default()
        }))
    }
}

impl JobExecutor for DirectoryCheck {
    async fn run_job(&self, job: Job) -> JobResult {
        let result = self.check_submission(&job).await;
        result.unwrap_or_else(|error| JobResult::Error(error.to_string().into()))
    }
}
