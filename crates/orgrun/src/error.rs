//! The engine's error type.

use orgrun_core::{AgentId, Code, Refusal, RunId, limits};
use orgrun_store::StoreError;

/// The error of an engine operation.
///
/// After any variant except `Refused`, a write may or may not have been applied. Retrying it with
/// the same call id is safe in both cases.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The run refused the request.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The log couldn't be read or written.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// An agent's [`prepare`](crate::Agent::prepare) failed.
    #[error("{agent} couldn't be prepared: {cause}")]
    Unprepared {
        /// The agent that failed.
        agent: AgentId,
        /// The error message that `prepare` returned.
        cause: String,
    },
    /// The handle's [guard](crate::Run::guarded) returned false, so the request was not applied.
    #[error("the guard of this run handle denied the request")]
    Denied,
    /// The run was reloaded from its log before it could answer.
    #[error("the run restarted before it answered; send the call again with the same call id")]
    Restarted,
    /// The engine actor has reached its limit on pending requests.
    #[error("too many calls are in flight; send this one again later")]
    Overloaded,
    /// A turn was requested from an engine whose [`hosting`](crate::Options::role) option is
    /// off. Such an engine sets no timers, so it could not enforce the turn's lease or timeout.
    #[error(
        "this process does not host runs, so it grants no turns; start a host with `orgrun run` or `orgrun serve`"
    )]
    NotHosting,
    /// The engine has stopped.
    #[error("the engine has stopped; open it again")]
    Stopped,
}

impl Error {
    /// Whether a later retry on the same engine may succeed.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Restarted)
            || matches!(self, Self::Store(error) if error.is_transient())
    }

    pub(crate) fn run_exists(run: &RunId) -> Self {
        let message = format!(
            "Run {run} exists. Archive and delete it first, or use another data directory or, except in a restore, another name."
        );
        Code::RunExists.with_message(message).into()
    }

    pub(crate) fn unknown_run(run: &RunId) -> Self {
        let name = limits::quote(run.as_str());
        Code::UnknownRun
            .with_message(format!("There is no run {name}. List the runs, or launch it."))
            .into()
    }
}
