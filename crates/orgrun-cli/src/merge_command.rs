//! Adapts the suggested `git merge` command to the directory in which the user is.

use orgrun::RunId;
use orgrun_git::RunRepository;

use crate::arguments::{GlobalOptions, quote_path};

/// Adds `-C` to the git `command` if the current directory is not in the repository of `run`. The
/// log has no paths, so only a data directory that has hosted the run knows that repository.
pub async fn add_repository_option(
    command: String,
    run: &RunId,
    globals: &GlobalOptions,
) -> String {
    if globals.file.is_some() {
        return command;
    }
    let (data_directory, run) = (globals.data_directory.clone(), run.clone());
    let root = orgrun_host::run_git_operation(move || {
        let repository = RunRepository::open(&data_directory, &run)?;
        Ok(repository.map(|repository| repository.get_root().to_owned()))
    });
    let (Ok(Some(root)), Ok(current_directory)) = (root.await, std::env::current_dir()) else {
        return command;
    };
    if current_directory.starts_with(&root) {
        return command;
    }
    let path = quote_path(root.strip_prefix(&current_directory).unwrap_or(&root));
    command.replacen("git ", &format!("git -C {path} "), 1)
}
