//! The usage and conversation id that a turn reports while it runs.

use orgrun_core::{Code, Command, Cost, RequiredTasks, Text, TurnProgress, TurnRef, Usage};

use crate::transcript::TranscriptEvent;
use crate::{Error, Run, Turn};

impl Run {
    /// Durably records the usage so far, or the conversation id, of `turn`. This is idempotent, and
    /// does nothing once the turn has ended.
    ///
    /// If the usage brings the run to `max_tokens` or `max_cost`, every running turn is interrupted.
    pub async fn report_progress(
        &self,
        turn: TurnRef,
        progress: TurnProgress,
    ) -> Result<(), Error> {
        let redactor = self.host.secrets.get_redactor(&self.id);
        if progress.conversation.as_ref().is_some_and(|id| redactor.is_match(id)) {
            let message = "The conversation id contains a secret. Use another.";
            return Err(Code::InvalidArguments.with_message(message).into());
        }
        self.execute(Command::ReportProgress(turn, progress)).await?.result?;
        Ok(())
    }
}

impl Turn {
    /// Records the turn's total usage so far, as [`Run::report_progress`] does, and shows it in the
    /// transcript. Call it after each model response, and then check
    /// [`is_interrupted`](Turn::is_interrupted) before the next request.
    pub async fn report_usage(&self, total: Usage) -> Result<(), Error> {
        self.append_transcript(TranscriptEvent::Usage { usage: total });
        let progress = TurnProgress { usage: Some(total), conversation: None };
        self.run.report_progress(self.input.turn_ref(), progress).await?;
        // The reply can arrive just before the interruption that the same log entry causes.
        if !self.run.heartbeat(self.input.turn_ref()).await? {
            self.ended.cancelled().await;
        }
        Ok(())
    }

    /// Records the id with which this agent can resume its conversation. The agent's next turn on
    /// this task has it in [`TurnInput::conversation`](crate::TurnInput::conversation), unless this
    /// turn fails.
    pub async fn report_conversation(&self, id: impl Into<Text>) -> Result<(), Error> {
        let progress = TurnProgress { usage: None, conversation: Some(id.into()) };
        self.run.report_progress(self.input.turn_ref(), progress).await
    }

    /// Returns the usage of the earlier turns in this turn's conversation. An agent that knows only
    /// the conversation's total subtracts it.
    pub async fn get_conversation_usage(&self) -> Result<Usage, Error> {
        let turn = self.input.turn;
        let usage = self
            .run
            .read_state(RequiredTasks::Current, move |state, _| state.get_conversation_usage(turn));
        Ok(usage.await?.unwrap_or_default())
    }

    /// Returns the part of `max_cost` that the run has not spent, if that limit is set.
    pub async fn get_remaining_cost(&self) -> Result<Option<Cost>, Error> {
        self.run.read_state(RequiredTasks::Current, |state, _| state.get_remaining_cost()).await
    }

    /// Returns the unit in which the run counts cost.
    pub async fn get_currency(&self) -> Result<String, Error> {
        self.run
            .read_state(RequiredTasks::Current, |state, _| state.policy().get_currency().into())
            .await
    }
}
