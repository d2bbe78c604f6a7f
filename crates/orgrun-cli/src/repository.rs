//! What `fork`, `delete` and `restore` do in the git repository of a run with a workspace.

use orgrun::{RunId, RunView, Summary, Text, limits};
use orgrun_git::RunRepository;
use orgrun_host::run_git_operation;

use crate::arguments::GlobalOptions;
use crate::error::CommandError;
use crate::session::Session;
use crate::terminal;

const MAX_LISTED_REVISIONS: usize = 5;

/// Gives `fork` its own target branch, and returns the branch's name. Returns `None` if the data
/// directory does not know the repository of `original`; the fork's first host then does this.
pub async fn fork_code(
    session: &Session,
    globals: &GlobalOptions,
    original: RunId,
    fork: &Summary,
) -> Result<Option<String>, CommandError> {
    if !has_workspace(fork) {
        return Ok(None);
    }
    let (view, data_directory) =
        (get_view(session, &fork.run).await?, globals.data_directory.clone());
    let branch = run_git_operation(move || {
        let repository = RunRepository::open(&data_directory, &original)?;
        repository
            .map(|repository| Ok(repository.fork(&view)?.get_target_branch().to_owned()))
            .transpose()
    });
    Ok(branch.await.unwrap_or_else(|error| {
        terminal::print_warnings(&[format!(
            "the fork has no target branch until it is run: {error}"
        )]);
        None
    }))
}

/// Names the work that deleting `run` removes, and the branch that it keeps.
pub async fn print_unmerged_work(session: &Session, globals: &GlobalOptions, run: RunId) {
    let (data_directory, run_id) = (globals.data_directory.clone(), run.clone());
    // A run must be deletable although its repository is gone or its log is damaged.
    let Ok(Some(repository)) =
        run_git_operation(move || RunRepository::open(&data_directory, &run_id)).await
    else {
        return;
    };
    let Some(view) =
        get_view(session, &run).await.ok().filter(|view| view.summary.status.is_final())
    else {
        return;
    };
    let branch = repository.get_target_branch().to_owned();
    match run_git_operation(move || repository.list_unmerged_work(&view.tasks)).await {
        Ok(work) if work.is_empty() => {}
        Ok(work) => {
            let lines = work.iter().map(|work| {
                let owner = work
                    .task
                    .as_ref()
                    .map_or("a turn without a task".into(), |task| format!("task {task}"));
                format!(
                    "\n    {} {owner} (changed files: {})",
                    work.revision, work.changed_file_count
                )
            });
            terminal::print_stderr(&format!(
                "This work was never merged, and its refs are deleted. Until `git gc` removes a commit, \
                 `git branch NAME COMMIT` keeps it:{}",
                lines.collect::<String>()
            ));
        }
        Err(error) => {
            terminal::print_warnings(&[format!("the unmerged work cannot be listed: {error}")])
        }
    }
    terminal::print_stderr(&format!("The target branch {branch} is kept."));
}

/// Warns of the revisions of a restored run that the current directory's repository lacks.
pub async fn check_restored_revisions(session: &Session, run: &Summary) {
    if !has_workspace(run) {
        return;
    }
    let Ok(view) = get_view(session, &run.run).await else { return };
    match run_git_operation(move || orgrun_git::find_missing_revisions(".".as_ref(), &view)).await {
        Ok(revisions) => print_missing_revisions(&revisions),
        Err(_) => terminal::print_stderr(
            "The current directory is not in a git repository, so `run` will check that the run's revisions exist.",
        ),
    }
}

pub fn print_missing_revisions(revisions: &[Text]) {
    if !revisions.is_empty() {
        terminal::print_warnings(&[format!(
            "the repository lacks revisions that the run refers to: {}. To get them from the repository \
             in which the run started:\n    git fetch URL 'refs/orgrun/*:refs/orgrun/*'",
            limits::format_list(revisions, MAX_LISTED_REVISIONS)
        )]);
    }
}

fn has_workspace(summary: &Summary) -> bool {
    summary.verification.as_ref().is_some_and(|gates| gates.workspace)
}

async fn get_view(session: &Session, run: &RunId) -> Result<RunView, CommandError> {
    Ok(session.client.get(&format!("/v1/runs/{run}")).await?)
}
