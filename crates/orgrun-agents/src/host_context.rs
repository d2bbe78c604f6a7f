//! The state that all process agents of one host share.

use std::path::PathBuf;

use orgrun::TurnInput;

use crate::active_turns::ActiveTurns;
use crate::output::OutputStore;
use crate::resources::ProcessLimit;
use crate::scratch_directory::ScratchDirectory;

pub(crate) struct HostContext {
    /// The canonical path, which agents receive as `ORGRUN_DATA`.
    pub data_directory: PathBuf,
    pub url: String,
    pub issue_token: Box<dyn Fn(&TurnInput) -> String + Send + Sync>,
    pub scratch_directory: ScratchDirectory,
    pub output_store: OutputStore,
    pub active_turns: ActiveTurns,
    pub process_limit: ProcessLimit,
}
