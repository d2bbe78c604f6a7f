//! Engine configuration.

use std::path::PathBuf;
use std::sync::Arc;

use orgrun_core::RunId;

use crate::{Clock, CommandContext, SystemClock};

/// Removes the data that a program keeps about a run outside the log. It may block, and it must
/// succeed if there is no such data.
pub type DeleteHook = Arc<dyn Fn(&RunId) -> std::io::Result<()> + Send + Sync>;

/// The configuration of an engine. The default suits a program that hosts runs.
#[derive(Clone)]
pub struct Options {
    /// The wall clock for timestamps and deadlines.
    pub clock: Arc<dyn Clock>,
    /// Seeds the ids that the engine generates. It must differ each time that a store is opened.
    pub id_seed: Option<u64>,
    /// Which runs the engine supervises.
    pub role: EngineRole,
    /// The number of task completions after which a run evicts completed tasks from memory.
    pub evict_after: u64,
    /// The minimum number of new log entries for which a snapshot is saved.
    pub snapshot_after: u64,
    /// Called before a run's log is deleted. An error cancels the deletion. On a shared log it is
    /// also called, within a minute, when another host deletes a run that had agents in this engine.
    pub on_delete: Option<DeleteHook>,
    /// The options that suggested commands need in order to reach this engine's store.
    pub command_context: CommandContext,
    /// The directory for [transcripts](crate::transcript). Without one, their events are discarded.
    pub transcript_directory: Option<PathBuf>,
    /// A callback that observes every append.
    #[cfg(feature = "faults")]
    pub commit_observer: Option<crate::CommitObserver>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            clock: Arc::new(SystemClock),
            id_seed: None,
            role: EngineRole::Host,
            evict_after: 16_384,
            snapshot_after: 4096,
            on_delete: None,
            transcript_directory: None,
            command_context: CommandContext::default(),
            #[cfg(feature = "faults")]
            commit_observer: None,
        }
    }
}

/// Which runs an engine supervises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EngineRole {
    /// Supervises every run. On a shared log it takes over any run that has lost its host.
    Host,
    /// The same, except that on a shared log it takes over only the runs that it has
    /// [claimed](crate::Engine::claim).
    ClaimedRunsHost,
    /// Supervises no run. It loads only the runs that it is asked about, sets no timers, grants no
    /// turns, and writes only on request.
    Client,
}

impl EngineRole {
    pub(crate) fn is_host(self) -> bool {
        self != Self::Client
    }
}
