//! The directories in which agents and checks work.
//!
//! Each checkout has two git directories. The `.git` inside it is a private clone for the agent,
//! which the host recreates before each use and never reads. The host's own is outside it.

mod clone;
mod copy;
mod merge;
mod pool;
mod setup;
mod template;
mod work_tree;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

pub(crate) use clone::Head;
pub(crate) use merge::{TARGET_LABEL, TASK_LABEL};
pub(crate) use pool::CheckoutPool;
use pool::Slot;
pub(crate) use setup::is_manifest;
pub(crate) use template::CheckoutTemplate;
pub(crate) use work_tree::WorkTree;

use crate::error::{Result, run_blocking};
use crate::files::{is_real_directory, remove_path};
use crate::git::{Commit, ObjectId};
use crate::preflight::refuse_submodule;

/// What this process knows about a checkout's files. Nothing is known after a restart.
#[derive(Default)]
struct CheckoutState {
    /// The tree that the index equals.
    index_tree: Option<ObjectId>,
    /// Whether the files equal the index too, apart from ignored ones.
    is_clean: bool,
}

/// Exclusive use of one checkout, until the last reference is dropped.
pub(crate) struct Checkout {
    pub work_tree: WorkTree,
    template: Arc<CheckoutTemplate>,
    state: Mutex<OwnedMutexGuard<CheckoutState>>,
    slot: Slot,
}

impl Checkout {
    /// Calls `operation` on the blocking pool. The checkout stays locked until it returns.
    pub async fn run_blocking<T: Send + 'static>(
        self: &Arc<Self>,
        operation: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let checkout = self.clone();
        run_blocking(move || operation(&checkout)).await
    }

    /// A number that no other locked checkout of this process has.
    pub fn get_slot(&self) -> u32 {
        self.slot.0
    }

    /// The directory in which `setup` and the check run.
    pub fn get_working_directory(&self) -> PathBuf {
        self.work_tree.path.join(&self.template.repository.prefix)
    }

    /// The directories that the checkout's clone borrows its objects from.
    pub fn get_object_directories(&self) -> &[PathBuf] {
        &self.template.object_directories
    }

    /// Records that a process may change the files.
    pub fn mark_dirty(&self) {
        self.state.lock().is_clean = false;
    }

    /// Writes the files as a tree. They started as `start_tree`. At and below `frozen_paths`, the
    /// tree has the contents of `base` instead.
    pub fn take_snapshot(
        &self,
        start_tree: &ObjectId,
        base: &Commit,
        frozen_paths: &[PathBuf],
    ) -> Result<ObjectId> {
        let index_tree = std::mem::take(&mut **self.state.lock()).index_tree;
        if index_tree.as_ref() != Some(start_tree) {
            self.work_tree.reset_index(start_tree)?;
        }
        let snapshot = self.work_tree.take_snapshot(start_tree, base, frozen_paths)?;
        if snapshot.changes_manifest {
            self.invalidate_setup()?;
        }
        **self.state.lock() =
            CheckoutState { index_tree: Some(snapshot.tree.clone()), is_clean: snapshot.is_exact };
        Ok(snapshot.tree)
    }

    /// Creates the checkout with the files of `tree`, unless it exists.
    pub fn create_if_missing(&self, tree: &ObjectId) -> Result<()> {
        if self.exists() { Ok(()) } else { self.switch_to(tree) }
    }

    /// Makes the files equal `tree`. Ignored files, such as build caches, are kept.
    fn switch_to(&self, tree: &ObjectId) -> Result<()> {
        let CheckoutState { index_tree, is_clean } = std::mem::take(&mut **self.state.lock());
        let old_tree = index_tree.as_ref().unwrap_or(&self.template.inspected_tree);
        let changes = self.template.repository.diff_trees(old_tree, tree)?;
        if let Some(change) = changes.iter().find(|change| change.is_gitlink) {
            return Err(refuse_submodule(&change.path));
        }
        // A change of the ignore rules can expose files that an earlier turn left.
        let is_incremental = is_clean
            && self.exists()
            && !changes.iter().any(|change| change.path.ends_with(".gitignore"));
        if !is_incremental
            || !changes.is_empty() && self.work_tree.update_files(old_tree, tree).is_err()
        {
            self.reset_to(tree, index_tree.is_none())?;
        }
        **self.state.lock() = CheckoutState { index_tree: Some(tree.clone()), is_clean: true };
        Ok(())
    }

    /// Resets every file. If git cannot, the checkout is deleted and created again.
    fn reset_to(&self, tree: &ObjectId, needs_initialization: bool) -> Result<()> {
        let path = &self.work_tree.path;
        if needs_initialization || !self.exists() {
            self.initialize()?;
        }
        self.work_tree.reset_files(tree).or_else(|error| {
            tracing::warn!(%error, "recreating the checkout {}", path.display());
            remove_path(path)?;
            self.initialize()?;
            self.work_tree.reset_files(tree)
        })
    }

    /// Creates the checkout's directory and the host's git directory, or updates the latter.
    fn initialize(&self) -> Result<()> {
        if !is_real_directory(&self.work_tree.path) {
            remove_path(&self.work_tree.path)?;
            remove_path(&self.work_tree.git_directory)?;
        }
        self.template.initialize(&self.work_tree, &self.read_setup_record()?.created_paths)
    }

    fn exists(&self) -> bool {
        is_real_directory(&self.work_tree.path) && self.work_tree.git_directory.exists()
    }

    fn get_host_path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.work_tree.git_directory.join(name)
    }
}
