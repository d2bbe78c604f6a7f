//! Keeps a hosted run and its plan file in sync, in both directions.

mod gate;
mod source;
mod tracked;
mod watcher;
mod write_back;

pub(crate) use gate::GatedAgent;
pub(crate) use source::{PlanSource, create_sync_request};
pub(crate) use tracked::{create_tracked_plan, get_tracked_path};
pub(crate) use watcher::{PlanWatcher, WriteBack};
