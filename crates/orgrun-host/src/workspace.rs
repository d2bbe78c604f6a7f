//! Connects a team's agents to their checkouts, and its run to the executor of its jobs.

use std::path::{Path, PathBuf};

use orgrun::replay::Moment;
use orgrun::{Run, RunView, Text};
use orgrun_agents::CommandRunner;
use orgrun_git::{GitError, RepositoryReport, RunRepository, Workspace, WorkspaceOptions};
use orgrun_plan::TeamFile;

use crate::changes::TeamChanges;
use crate::definition::TeamDefinition;
use crate::error::Error;
use crate::plan::create_tracked_plan;

/// Checks the repository of `file`, if it has a `[workspace]`.
pub(crate) async fn inspect_repository(file: &TeamFile) -> Result<Option<RepositoryReport>, Error> {
    if file.workspace.is_none() {
        return Ok(None);
    }
    let file = file.clone();
    run_git_operation(move || orgrun_git::inspect_repository(&file)).await
}

/// Opens the workspace of `run`, and adds what its user should know to `changes`.
pub(crate) async fn open_workspace(
    run: &Run,
    definition: &TeamDefinition,
    report: RepositoryReport,
    data_directory: &Path,
    runner: CommandRunner,
    changes: &mut TeamChanges,
) -> Result<Workspace, Error> {
    let summary = run.summary().await?;
    let has_revisions = summary.target.is_some();
    let options = WorkspaceOptions {
        file: definition.file.clone(),
        data_directory: data_directory.to_owned(),
        summary,
        is_fork: run.history().state_at(Moment::Seq(1)).await?.run() != run.id(),
        runner,
        plan: definition.plan_source.as_ref().map(|source| create_tracked_plan(run, source)),
    };
    let is_fork = options.is_fork;
    changes.uncommitted_paths.clone_from(&report.uncommitted_paths);
    let configured_branch = report.target_branch.clone();
    let workspace = Workspace::open(report, options).await?;
    let branch = workspace.get_target_branch();
    if branch != configured_branch && !is_fork {
        changes.ignored.push(format!(
            "the branch {configured_branch}, because the target of this run is {branch}"
        ));
    }
    changes.target_branch = Some(branch.to_owned());
    if workspace.is_new_location() && has_revisions {
        let view = run.view().await?;
        changes.missing_revisions = pin_revisions(data_directory.to_owned(), view).await?;
    }
    Ok(workspace)
}

/// Pins the revisions of a run that was forked, restored or taken over, and returns the missing ones.
async fn pin_revisions(data_directory: PathBuf, view: RunView) -> Result<Vec<Text>, Error> {
    run_git_operation(move || match RunRepository::open(&data_directory, &view.summary.run)? {
        Some(repository) => repository.pin_revisions(&view),
        None => Ok(Vec::new()),
    })
    .await
}

/// Calls one of `orgrun_git`'s blocking functions outside the runtime's worker threads.
pub async fn run_git_operation<T: Send + 'static>(
    operation: impl FnOnce() -> Result<T, GitError> + Send + 'static,
) -> Result<T, Error> {
    match tokio::task::spawn_blocking(operation).await {
        Ok(result) => Ok(result?),
        Err(error) => {
            Err(GitError::Unusable(format!("A git operation was aborted: {error}.")).into())
        }
    }
}
