//! The hook that edits a tracked plan file inside each task's commit.

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use orgrun::TaskId;

use crate::error::{GitError, Result};
use crate::git::{ObjectId, Repository};

/// A plan that the host edits as tasks are merged. Agents' changes to it are discarded, so
/// parallel tasks never conflict over it.
#[derive(Clone)]
pub struct TrackedPlan {
    /// The absolute path of the plan's file or directory, in the user's work tree.
    pub path: PathBuf,
    /// Returns the edit that marks a task as completed, if there is one. An error fails the job.
    #[expect(clippy::type_complexity)]
    pub prepare_edit:
        Arc<dyn Fn(TaskId) -> BoxFuture<'static, Result<Option<PlanEdit>, String>> + Send + Sync>,
}

/// A change to one file of a [`TrackedPlan`].
pub struct PlanEdit {
    /// [`TrackedPlan::path`], or a file below it.
    pub path: PathBuf,
    /// Maps the file's contents to the new contents, or to `None` to keep them. Applying it twice
    /// must give the same result as applying it once.
    #[expect(clippy::type_complexity)]
    pub rewrite: Box<dyn Fn(&[u8]) -> Option<Vec<u8>> + Send + Sync>,
}

impl TrackedPlan {
    pub(crate) async fn get_edit(&self, task: TaskId) -> Result<Option<PlanEdit>> {
        (self.prepare_edit)(task).await.map_err(GitError::Unusable)
    }
}

impl PlanEdit {
    /// Returns `tree` with this edit, or unchanged if it does not have the file.
    pub(crate) fn apply(&self, repository: &Repository, tree: &ObjectId) -> Result<ObjectId> {
        match repository.find_relative_path(&self.path) {
            Some(path) => repository.rewrite_file(tree, &path, &self.rewrite),
            None => Ok(tree.clone()),
        }
    }
}
