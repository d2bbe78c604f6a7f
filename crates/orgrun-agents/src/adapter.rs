//! The interface between process supervision and the protocol of one kind of program.

use async_trait::async_trait;
use orgrun::TurnEnd;

use crate::resources::TurnError;
use crate::turn_context::TurnContext;

/// The usage that a program reports, and so the limits that can apply to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum UsageReporting {
    TokensAndUsd,
    Tokens,
    Usd,
    Nothing,
    /// It depends on the program.
    Unknown,
}

/// Drives one kind of program. Each agent has its own instance.
///
/// An adapter chooses the arguments, talks to the process over its pipes, and derives the turn's
/// outcome. [`TurnContext::spawn`] provides the environment, output capture, redaction, interruption
/// and cleanup.
#[async_trait]
pub(crate) trait AgentAdapter: Send + Sync {
    /// The program to spawn: an absolute path, or a name to look up in `PATH`.
    fn executable(&self) -> &str;

    fn get_usage_reporting(&self) -> UsageReporting;

    /// Runs one turn. It may spawn several processes, one after another.
    async fn run_turn(&self, context: &TurnContext<'_>) -> Result<TurnEnd, TurnError>;
}
