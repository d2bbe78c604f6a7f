//! Reconstructs a turn's input, calls and outcome from the log.

use std::ops::ControlFlow;

use orgrun_core::{
    AttemptEnd, Code, Event, LogEntry, MailKind, Principal, Receipt, Runner, Seq, State, Text,
    Time, TurnId, TurnInput,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::History;
use crate::Error;

/// The input, calls and outcome of one turn.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TurnReport {
    /// The input that the agent received.
    pub input: TurnInput,
    /// That input as a prompt.
    pub prompt: String,
    /// The runner that executed the turn.
    pub runner: Runner,
    /// The sequence number of the log entry that started the turn.
    pub started_seq: Seq,
    /// The time of that log entry.
    pub started_at: Time,
    /// The turn's calls that have a receipt. Reads, and refusals that changed nothing, have none.
    pub calls: Vec<RecordedCall>,
    /// The turn's outcome, which is absent while it is running.
    pub end: Option<AttemptEnd>,
    /// The output with which it completed or submitted its task, or approved as a reviewer.
    pub output: Option<Text>,
    /// The question with which it suspended its task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub question: Option<Text>,
    /// The agent's last message, if it stopped without finishing its task or its review.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_message: Option<Text>,
}

/// A tool call that is recorded in the log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RecordedCall {
    /// The sequence number of the call's log entry.
    pub seq: Seq,
    /// The time of that log entry.
    pub at: Time,
    /// The tool, the call id and the answer.
    pub receipt: Receipt,
    /// The events that the call produced.
    pub events: Vec<Event>,
}

impl History {
    /// Rebuilds one turn.
    pub async fn turn(&self, turn: TurnId) -> Result<TurnReport, Error> {
        let (mut state, mut report) = (State::default(), None::<TurnReport>);
        self.scan(|log_entry| {
            match &mut report {
                Some(report) => report.follow(&log_entry),
                None => {
                    state.apply(&log_entry);
                    report = TurnReport::from_start_entry(&log_entry, &state, turn);
                }
            }
            // A turn that the run ended may still report its usage later.
            let end = report.as_ref().and_then(|report| report.end.as_ref());
            if end.is_some_and(|end| !end.ending.is_forced()) {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        })
        .await?;
        let turns = state.summary().turns_started;
        report.ok_or_else(|| {
            Code::InvalidArguments
                .with_message(format!("Run {} has no {turn}: it has had {turns} turns.", self.run))
                .into()
        })
    }
}

impl TurnReport {
    /// Creates the report if `log_entry` started the turn `turn_id`. `state` is the state after
    /// `log_entry`.
    pub fn from_start_entry(log_entry: &LogEntry, state: &State, turn_id: TurnId) -> Option<Self> {
        let runner = log_entry.events.iter().find_map(|event| match event {
            Event::TurnStarted { turn, runner, .. } if *turn == turn_id => Some(runner.clone()),
            _ => None,
        })?;
        let input = state.input(turn_id)?;
        let (started_seq, started_at) = (log_entry.seq, log_entry.at);
        Some(Self {
            prompt: input.prompt(),
            input,
            runner,
            started_seq,
            started_at,
            calls: Vec::new(),
            end: None,
            output: None,
            question: None,
            last_message: None,
        })
    }

    /// Updates the report with the next log entry.
    pub fn follow(&mut self, LogEntry { seq, at, events }: &LogEntry) {
        let (seq, at, turn) = (*seq, *at, self.input.turn);
        for (index, event) in
            events.iter().enumerate().filter(|(_, event)| event.turn() == Some(turn))
        {
            match event {
                Event::CallAnswered { receipt } => {
                    self.calls.push(RecordedCall {
                        seq,
                        at,
                        receipt: receipt.clone(),
                        events: events[..index].to_vec(),
                    });
                }
                Event::TaskCompleted { output, .. } | Event::TaskSubmitted { output, .. } => {
                    self.output = Some(output.clone())
                }
                Event::TaskAsked { question, .. } => self.question = Some(question.clone()),
                Event::TurnEnded { ending, error, usage, denied_permissions, .. } => {
                    self.record_end_events(&events[..index]);
                    self.end = Some(AttemptEnd {
                        seq,
                        at,
                        ending: *ending,
                        error: error.clone(),
                        usage: *usage,
                        denied_permissions: denied_permissions.clone().unwrap_or_default(),
                    });
                }
                Event::TurnBilled { usage, .. } => {
                    self.end.iter_mut().for_each(|end| end.usage += *usage)
                }
                _ => {}
            }
        }
    }

    /// Reads the `events` that precede the turn's end in its log entry. They do not name the turn.
    fn record_end_events(&mut self, events: &[Event]) {
        let agent = Principal::Agent(self.input.agent.clone());
        for event in events {
            match event {
                Event::MailSent { mail }
                    if mail.from == agent && mail.kind == MailKind::Message =>
                {
                    self.last_message = Some(mail.text.clone());
                }
                Event::TaskApproved { by, comment, .. } if *by == agent => {
                    self.output = Some(comment.clone());
                }
                _ => {}
            }
        }
    }
}
