//! Derives a turn's outcome, usage and transcript from the JSON events that a program prints.

use std::collections::VecDeque;

use jiff::{Timestamp, ZonedDateTime};
use orgrun::transcript::TranscriptEvent;
use orgrun::{Cost, Span, Text, TurnEnd, Usage};
use rustix::process::Signal;
use serde_json::Value;

use super::lines::LineBatch;
use super::model_output::UsageBaseline;
use super::session_file::SessionFile;
use crate::process::ProcessExit;
use crate::turn_context::TurnContext;

/// The number of model responses whose usage can still be updated. Subagents interleave theirs.
const MAX_OPEN_RESPONSES: usize = 256;

/// The option that limits a process's cost. A value in `args` takes precedence over the run's.
pub(super) const BUDGET_OPTION: &str = "--max-budget-usd";

/// The command line and the event format of one program.
pub(super) trait EventProtocol: Send + Sync {
    /// The program's name on the `PATH`.
    fn executable(&self) -> &str;

    /// The arguments must not contain the token, which the program reads from `ORGRUN_TOKEN`.
    fn build_arguments(&self, invocation: &Invocation) -> Vec<String>;

    fn apply_event(&self, event: &Value, state: &mut ParserState);

    /// When the rate limit that `message` reports ends. `now` is in the program's time zone.
    fn get_reset_time(
        &self,
        state: &ParserState,
        message: &str,
        now: &ZonedDateTime,
    ) -> Option<Timestamp>;

    /// The signal that makes the program save its conversation, report its usage and exit.
    fn get_stop_signal(&self) -> Signal {
        Signal::TERM
    }

    /// A file in which the program records events that it does not print.
    fn create_session_file(&self, _context: &TurnContext) -> Option<SessionFile> {
        None
    }
}

/// The settings of one process.
pub(super) struct Invocation<'a> {
    pub mcp_url: &'a str,
    pub user_arguments: &'a [String],
    /// The conversation to resume.
    pub conversation_id: Option<&'a str>,
    pub is_sandboxed: bool,
    /// The unspent part of `max_cost`, if the run counts cost in US dollars and the user's
    /// arguments set no budget.
    pub remaining_usd: Option<Cost>,
}

/// The information in the events read so far.
#[derive(Default)]
pub(super) struct ParserState {
    pub baseline: UsageBaseline,
    pub conversation_id: Option<String>,
    /// The usage of the whole conversation, including earlier turns.
    pub conversation_usage: Option<Usage>,
    /// The id and the usage of each of this turn's latest model responses.
    responses: VecDeque<(String, Usage)>,
    /// The usage of the responses that were dropped from `responses`.
    earlier_response_usage: Usage,
    pub final_result: Option<FinalResult>,
    pub rate_limit_reset: Option<Timestamp>,
    pub last_message: Option<String>,
    pub denied_permissions: Vec<Text>,
    /// The events that have not been appended to the transcript.
    pub pending_events: Vec<TranscriptEvent>,
}

pub(super) enum FinalResult {
    /// The model ended its response without an error.
    Finished,
    Failed(String),
    RateLimited(String),
    /// The program stopped at the cost limit in its arguments.
    BudgetSpent(String),
    /// The program cannot do useful work, so it is stopped at once and later events are ignored.
    Fatal(&'static str),
}

impl ParserState {
    /// Records the usage so far of model response `id`, or of the latest response if `id` is `None`.
    /// Returns whether the response is new.
    pub fn update_response(&mut self, id: Option<&str>, usage: Usage) -> bool {
        let mut responses = self.responses.iter_mut();
        if let Some((_, known)) = responses.rfind(|(known, _)| id.is_none_or(|id| id == known)) {
            known.input_tokens = known.input_tokens.max(usage.input_tokens);
            known.output_tokens = known.output_tokens.max(usage.output_tokens);
            return false;
        }
        self.responses.push_back((id.unwrap_or_default().into(), usage));
        if self.responses.len() > MAX_OPEN_RESPONSES {
            self.earlier_response_usage += self.responses.pop_front().unwrap_or_default().1;
        }
        true
    }

    pub fn add_message(&mut self, text: &str) {
        if !text.trim().is_empty() {
            self.last_message = Some(text.into());
            self.pending_events.push(TranscriptEvent::text(text));
        }
    }

    /// The turn's usage so far. A conversation's total lacks the turns whose process was killed, so
    /// the sum over this turn's responses is a lower bound.
    pub fn get_turn_usage(&self) -> Usage {
        let responses = self.responses.iter().map(|(_, usage)| *usage);
        let total = self.conversation_usage.unwrap_or_default();
        (responses.fold(self.earlier_response_usage, |sum, usage| sum + usage))
            .merge_report(total.saturating_sub(self.baseline.conversation_usage))
    }
}

/// An incremental parser of a program's events.
pub(super) struct EventParser<'a> {
    protocol: &'a dyn EventProtocol,
    pub state: ParserState,
}

impl<'a> EventParser<'a> {
    pub fn new(protocol: &'a dyn EventProtocol, baseline: UsageBaseline) -> Self {
        Self { protocol, state: ParserState { baseline, ..ParserState::default() } }
    }

    /// An oversized line is the output of a tool, which does not affect the outcome.
    pub fn apply_lines(&mut self, batch: &LineBatch) {
        for line in batch.iter_lines() {
            if let Some(FinalResult::Fatal(_)) = self.state.final_result {
                return;
            }
            if line.starts_with(b"{")
                && let Ok(event) = serde_json::from_slice(line)
            {
                self.protocol.apply_event(&event, &mut self.state);
            }
        }
        self.state
            .pending_events
            .extend(batch.discarded.as_ref().map(|_| TranscriptEvent::Omitted));
    }

    /// These programs exit with code 0 whenever the model ends its response, so the outcome is never
    /// `completed`: only a tool call completes a task.
    ///
    /// `was_stopped` means that the adapter terminated the program, so that its exit status is not a
    /// failure. `now` is in the program's time zone.
    pub fn into_turn_end(
        self,
        exit: &ProcessExit,
        was_stopped: bool,
        now: &ZonedDateTime,
    ) -> TurnEnd {
        let end = match &self.state.final_result {
            Some(FinalResult::RateLimited(message)) => {
                let retry_after = (self.protocol.get_reset_time(&self.state, message, now))
                    .map(|reset_time| now.timestamp().duration_until(reset_time))
                    .and_then(|delay| std::time::Duration::try_from(delay).ok());
                TurnEnd {
                    error: Some(message.as_str().into()),
                    ..TurnEnd::rate_limited(retry_after.map(Span::from))
                }
            }
            Some(FinalResult::Fatal(message)) => TurnEnd::failed(*message),
            Some(FinalResult::Failed(message) | FinalResult::BudgetSpent(message))
                if !message.is_empty() =>
            {
                TurnEnd::failed(message.as_str())
            }
            Some(FinalResult::Finished) | None if was_stopped || exit.status.success() => {
                let last_message = self.state.last_message.as_deref().map(Into::into);
                TurnEnd { output: last_message, ..TurnEnd::ok() }
            }
            Some(FinalResult::Finished | FinalResult::Failed(_) | FinalResult::BudgetSpent(_))
            | None => TurnEnd::failed(exit.describe_failure()),
        };
        TurnEnd {
            usage: Some(self.state.get_turn_usage()).filter(|usage| *usage != Usage::default()),
            denied_permissions: self.state.denied_permissions,
            ..end
        }
    }
}
