//! The `git` program, and the objects and refs of a repository.

mod command;
mod coprocess;
mod objects;
mod repository;

pub use command::MIN_GIT_VERSION;
pub(crate) use command::{GitCommand, GitProgram, split_paths};
pub(crate) use objects::{Change, Commit, ObjectId};
pub(crate) use repository::{RefUpdate, Repository};
