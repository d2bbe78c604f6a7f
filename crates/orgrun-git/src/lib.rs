//! Gives each agent a git checkout, saves the files of its turns, and merges checked work into a
//! target branch. It runs the `git` program, version 2.38 or later.
//!
//! A host checks a team file with [`inspect_repository`], opens a [`Workspace`] for its run, and
//! attaches that as both the job executor and the provider of checkouts. A team with a check and
//! no `[workspace]` uses a [`DirectoryCheck`] instead. [`RunRepository`] reads a run's work without
//! a host or a team file.

mod candidate;
mod check;
mod checkout;
mod directory_check;
mod error;
mod files;
mod git;
mod location;
mod plan;
mod preflight;
mod run_repository;
mod saved_work;
mod scripts;
mod target;
mod turns;
mod workspace;

pub use check::get_check_output_path;
pub use directory_check::DirectoryCheck;
pub use error::GitError;
pub use git::MIN_GIT_VERSION;
pub use plan::{PlanEdit, TrackedPlan};
pub use preflight::{BaseCheck, RepositoryReport, check_base, inspect_repository};
pub use run_repository::{
    DiffFormat, RunRepository, TaskDiff, UnmergedWork, WorkState, find_missing_revisions,
    remove_workspace,
};
pub use workspace::{PendingSaves, Workspace, WorkspaceOptions};
