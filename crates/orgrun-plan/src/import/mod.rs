//! Imports the unfinished work from another tool's file.
//!
//! A format's reader converts the file to records. `resolve` then converts the records of any
//! format to tasks.

pub(crate) mod backlog;
pub(crate) mod beads;
mod content;
mod dependencies;
mod front_matter;
pub(crate) mod github;
pub(crate) mod markdown;
pub(crate) mod ralph;
mod record;
mod report;
mod resolve;
mod sequence;
mod status;
pub(crate) mod task_master;

pub(crate) use record::Import;
