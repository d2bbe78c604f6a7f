//! The record in the data directory that says where a run's code is.

use std::fs::File;
use std::path::{Path, PathBuf};

use orgrun::{AgentId, Digest, JobId, RunId, Time, TurnId};
use serde::{Deserialize, Serialize};

use crate::error::{GitError, PathContext, Result};
use crate::files::{create_ignored_directory, read_record, write_record};
use crate::git::{ObjectId, Repository};

/// The data directory may also hold the user's files, so the name is specific to orgrun.
const DATA_DIRECTORY_NAME: &str = "orgrun-git";
const LOCATION_FILE_NAME: &str = "location.json";

/// The directory in `data_directory` that holds the location and the check output of `run`.
pub(crate) fn get_run_directory(data_directory: &Path, run: &RunId) -> PathBuf {
    data_directory.join(DATA_DIRECTORY_NAME).join(run.as_str())
}

pub(crate) fn create_run_directory(data_directory: &Path, run: &RunId) -> Result<PathBuf> {
    create_ignored_directory(&data_directory.join(DATA_DIRECTORY_NAME))?;
    let directory = get_run_directory(data_directory, run);
    std::fs::create_dir_all(&directory).with_path(&directory).map(|()| directory)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Location {
    pub run: RunId,
    /// Distinguishes the run from an earlier one of the same name, whose turns had the same ids.
    pub launched_at: Time,
    /// The canonical path of the data directory. A copy of that directory gets its own checkouts.
    pub data_directory: PathBuf,
    /// The root of the user's work tree.
    pub repository: PathBuf,
    /// The directory that holds the run's checkouts, once a host has created it.
    pub checkout_directory: Option<PathBuf>,
    pub target_branch: String,
    /// The branch whose new commits enter the target.
    pub source_branch: Option<String>,
}

impl Location {
    pub fn read(data_directory: &Path, run: &RunId) -> Result<Option<Self>> {
        run.check().map_err(|refusal| GitError::Unusable(refusal.to_string()))?;
        let path = get_run_directory(data_directory, run).join(LOCATION_FILE_NAME);
        Ok(read_record::<Self>(&path)?.filter(|location| location.run == *run))
    }

    /// Stores the location durably.
    pub fn write(&self) -> Result<()> {
        let path = create_run_directory(&self.data_directory, &self.run)?.join(LOCATION_FILE_NAME);
        write_record(&path, self)?;
        File::open(&path).and_then(|file| file.sync_all()).with_path(&path)
    }

    /// Returns the checkout directory, unless it belongs to the data directory that
    /// `data_directory` was copied from.
    pub fn find_own_checkout_directory(&self, data_directory: &Path) -> Option<&Path> {
        let is_copy = self.data_directory.exists()
            && data_directory.canonicalize().is_ok_and(|path| path != self.data_directory);
        self.checkout_directory.as_deref().filter(|_| !is_copy)
    }

    /// The name of a new checkout directory, which no other run's has.
    pub fn generate_directory_name(&self) -> String {
        let identity = format!("{}\n{}", self.data_directory.display(), self.launched_at);
        format!("{}-{:.10}", self.run, Digest::compute(identity).to_string())
    }

    pub fn get_target_ref(&self) -> String {
        format!("refs/heads/{}", self.target_branch)
    }

    /// The prefix of the refs that keep the run's revisions from `git gc`.
    pub fn get_ref_prefix(&self) -> String {
        format!("refs/orgrun/{}/{}/", self.run, self.launched_at.0)
    }

    /// The ref of the files that `turn` left.
    pub fn get_turn_ref(&self, turn: TurnId) -> String {
        format!("{}turns/{}", self.get_ref_prefix(), turn.0)
    }

    /// The ref of the files with which a turn of `agent` started.
    pub fn get_start_ref(&self, agent: &AgentId) -> String {
        format!("{}starts/{agent}", self.get_ref_prefix())
    }

    /// The ref of the commit that `job` checked.
    pub fn get_job_ref(&self, job: JobId) -> String {
        format!("{}jobs/{}", self.get_ref_prefix(), job.0)
    }

    /// The ref of a revision that came from another run, or from another copy of this one.
    pub fn get_pin_ref(&self, revision: &ObjectId) -> String {
        format!("{}pins/{revision}", self.get_ref_prefix())
    }
}

pub(crate) fn format_default_branch(run: &RunId) -> String {
    format!("orgrun/{run}")
}

/// Returns the target branch of the fork `run`. Deleting a run keeps its target, so the default
/// name may be taken. A run's name has no dot, so a numbered name is no other run's default.
pub(crate) fn choose_fork_branch(repository: &Repository, run: &RunId) -> Result<String> {
    let (mut branch, mut number) = (format_default_branch(run), 1);
    while repository.find_branch(&branch)?.is_some() {
        number += 1;
        branch = format!("{}.{number}", format_default_branch(run));
    }
    Ok(branch)
}

/// Whether `choose_fork_branch` can have returned `branch` for `run`.
pub(crate) fn is_fork_branch(branch: &str, run: &RunId) -> bool {
    branch.split('.').next() == Some(&format_default_branch(run))
}
