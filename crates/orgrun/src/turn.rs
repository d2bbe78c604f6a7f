//! A turn that runs in this process.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use orgrun_core::{
    CallId, Caller, Command, InputTask, Reply, RequiredTasks, ToolCall, ToolDefinition, TurnEnd,
    TurnInput,
};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::actors::RunMessage;
use crate::{Error, Run};

/// One unit of work by one agent, with its input, its tools and its interrupt signal.
#[derive(Clone)]
pub struct Turn {
    pub(crate) run: Run,
    pub(crate) input: Arc<TurnInput>,
    pub(crate) stop: CancellationToken,
    pub(crate) ended: CancellationToken,
    /// Keeps the run loaded until the agent has stopped, even after the turn has ended.
    pub(crate) _in_use: Arc<()>,
}

impl Turn {
    /// Returns the turn's input as structured data.
    pub fn input(&self) -> &TurnInput {
        &self.input
    }

    /// The task that the turn holds. A turn that was woken by mail has none.
    pub fn task(&self) -> Option<&InputTask> {
        self.input.task.as_ref()
    }

    /// Returns the turn's input rendered as a prompt.
    pub fn prompt(&self) -> String {
        self.input.prompt()
    }

    /// The tools that this agent may use, with their JSON Schemas.
    pub fn tools(&self) -> Vec<ToolDefinition> {
        self.input.audience.tools()
    }

    /// Calls a tool with a model's arguments. A refusal is in the reply, for the model to read.
    ///
    /// The call id must be unique within the turn. Some providers restart their ids in every
    /// response, or send none, so put the response's number in front.
    pub async fn call(
        &self,
        call_id: impl Into<CallId>,
        tool: &str,
        arguments: Value,
    ) -> Result<Reply, Error> {
        self.run.call(self.caller(), Some(call_id.into()), tool, arguments).await
    }

    /// Makes a typed tool call. A refusal is in the reply.
    pub async fn request(
        &self,
        call_id: impl Into<CallId>,
        call: ToolCall,
    ) -> Result<Reply, Error> {
        self.run.request(self.caller(), Some(call_id.into()), call).await
    }

    /// Registers a secret with this turn's run. From now on, the run stores it as `[masked]` in the
    /// tool calls, output and errors of all of its agents. See also [`Agent::secrets`](crate::Agent::secrets).
    pub fn conceal(&self, secret: &str) {
        self.run.host.secrets.add(&self.run.id, [secret]);
    }

    /// Reports progress, so that the turn is not reported as slow. A tool call also counts as
    /// progress.
    pub async fn progress(&self) -> Result<(), Error> {
        let caller = self.caller();
        self.run
            .visit(
                |_| RequiredTasks::Current,
                move |machine, now| machine.record_progress(&caller, now),
            )
            .await
    }

    /// Waits until the turn should stop: it was interrupted or timed out, or the engine is stopping.
    /// Cancelling or reassigning its task doesn't do that.
    pub async fn interrupted(&self) {
        self.stop.cancelled().await;
    }

    /// Whether the turn should stop.
    pub fn is_interrupted(&self) -> bool {
        self.stop.is_cancelled()
    }

    /// Whether the turn has ended in any way, or has been interrupted. This is true before the
    /// turn's task is granted to another turn.
    pub fn has_ended(&self) -> bool {
        self.ended.is_cancelled() || self.is_interrupted()
    }

    /// Ends the turn as interrupted, which spends no retry budget. This is for failures of the
    /// host, and does nothing if the turn has ended or the engine has stopped.
    pub async fn abandon(&self) {
        if let Err(error) = self.run.execute(Command::Abandon(self.input.turn)).await {
            tracing::debug!(%error, "the abandoned turn was not recorded");
        }
    }

    /// Like [`abandon`](Self::abandon), for a failure that would recur. It also pauses the run, and
    /// alerts the user with `cause`.
    pub async fn report_host_failure(&self, cause: &str) {
        let redactor = self.run.host.secrets.get_redactor(&self.run.id);
        let command =
            Command::ReportHostFailure(self.input.turn, (&*redactor.redact(cause)).into());
        if let Err(error) = self.run.execute(command).await {
            tracing::debug!(%error, "the host's failure was not recorded");
        }
    }

    /// Returns the run's current `turn_timeout`.
    pub async fn get_timeout(&self) -> Result<Duration, Error> {
        Ok(self.run.summary().await?.policy.turn_timeout.into())
    }

    fn caller(&self) -> Caller {
        Caller::Turn(self.input.turn_ref())
    }

    fn send_command(&self, command: Command) {
        self.run.host.send(&self.run.id, RunMessage::Command(command, None));
    }
}

impl fmt::Debug for Turn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Turn").field("input", &self.input).finish_non_exhaustive()
    }
}

/// A turn from [`Run::next_turn`]. Dropping it without [ending](PulledTurn::end) it fails it.
#[derive(Debug)]
pub struct PulledTurn {
    turn: Turn,
    ended: bool,
}

impl PulledTurn {
    /// Ends the turn.
    pub async fn end(mut self, end: TurnEnd) -> Result<Reply, Error> {
        let reply = self.run.end_turn(self.input.turn_ref(), end).await;
        self.ended = true;
        reply
    }
}

impl Deref for PulledTurn {
    type Target = Turn;

    fn deref(&self) -> &Turn {
        &self.turn
    }
}

impl Drop for PulledTurn {
    fn drop(&mut self) {
        if !self.ended && !self.is_interrupted() {
            self.send_command(Command::EndTurn(
                self.input.turn_ref(),
                TurnEnd::failed("Its runner died, or dropped it without ending it."),
            ));
        }
    }
}

/// A turn that is being delivered to a runner. If it is dropped before it is accepted, the turn is
/// interrupted and spends no retry budget.
pub(crate) struct OfferedTurn {
    turn: Turn,
    accepted: bool,
}

impl OfferedTurn {
    pub fn new(turn: Turn) -> Self {
        Self { turn, accepted: false }
    }

    pub fn accept(mut self) -> PulledTurn {
        self.accepted = true;
        PulledTurn { turn: self.turn.clone(), ended: false }
    }
}

impl Drop for OfferedTurn {
    fn drop(&mut self) {
        if !self.accepted {
            self.turn.send_command(Command::Abandon(self.turn.input.turn));
        }
    }
}
