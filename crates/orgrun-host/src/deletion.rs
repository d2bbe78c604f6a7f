//! Deletes a run's turn output, checkouts and refs together with its log.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use orgrun::store::SledLog;
use orgrun::{DeleteHook, RunId};

/// Returns the [`transcript_directory`](orgrun::Options::transcript_directory) in `data_directory`.
/// A PostgreSQL store has a separate one, because the directory's own store may use the same names.
pub fn get_transcript_directory(data_directory: &Path, store_url: Option<&str>) -> PathBuf {
    let directory = orgrun::transcript::get_transcript_directory(data_directory);
    if store_url.is_some() { directory.with_extension("postgres") } else { directory }
}

/// Creates the [`on_delete`](orgrun::Options::on_delete) hook that removes a run's turn output from
/// `data_directory`, and its checkouts and refs.
/// The engine calls it for every deletion, whether by HTTP, the CLI or an embedder.
///
/// Returns `None` if the log is in PostgreSQL and the directory also has its own store, because the
/// output may then belong to that store's run of the same name.
pub fn create_delete_hook(data_directory: &Path, store_url: Option<&str>) -> Option<DeleteHook> {
    if store_url.is_some() && SledLog::exists(data_directory) {
        return None;
    }
    let data_directory = data_directory.to_owned();
    Some(Arc::new(move |run: &RunId| {
        orgrun_git::remove_workspace(&data_directory, run).map_err(std::io::Error::other)?;
        orgrun_agents::remove_outputs(&data_directory, run)?;
        orgrun_agents::remove_agent_state(&data_directory, run)
    }))
}
