//! Observation and fault injection for tests and simulations.

use std::sync::Arc;

use orgrun_core::{AgentId, Digest, RunId, State};

use crate::Engine;
use crate::actors::RunMessage;

/// Called with the last record's hash and the resulting state for each append, before it is
/// durable.
pub type CommitObserver = Arc<dyn Fn(Digest, &State) + Send + Sync>;

/// The actor of a loaded run in which a fault is injected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FaultTarget {
    /// The run's own actor.
    Run,
    /// The run's watchdog actor.
    Watchdog,
    /// The actor of one of its in-process agents.
    Member(AgentId),
}

impl Engine {
    /// Stops every actor immediately, like a crash of the process.
    pub fn crash(&self) {
        self.host.halt();
    }

    /// Terminates an actor like a panic, discarding its mailbox.
    pub fn fail_actor(&self, run: &RunId, victim: FaultTarget) {
        if self.host.runs.contains_key(run) {
            self.host.send(run, RunMessage::Fail(victim));
        }
    }
}
