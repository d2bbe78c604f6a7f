//! The events of a transcript, which are the same for every kind of agent.

use orgrun_core::{AgentId, Redactor, TaskId, Text, Time, TurnId, Usage, limits};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A longer text keeps its start and its end.
const MAX_TEXT_BYTES: usize = 16 << 10;
const MAX_ACTION_CHARS: usize = 120;

/// One action of an agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum TranscriptEvent {
    /// The model generated text, or a command printed it.
    Text {
        /// One or more complete lines. A secret is not redacted if it spans two events.
        text: Text,
    },
    /// The model called a tool.
    ToolCall {
        /// The id that the call's result repeats.
        #[serde(default)]
        id: Text,
        /// The tool's name.
        name: Text,
        /// The arguments as text, such as a command line or JSON.
        #[serde(default)]
        input: Text,
    },
    /// A tool call finished.
    ToolResult {
        /// The id of the call.
        #[serde(default)]
        id: Text,
        /// The tool's output.
        #[serde(default)]
        output: Text,
        /// Whether the call failed.
        #[serde(default)]
        is_error: bool,
    },
    /// The agent requested permission for a tool call.
    Permission {
        /// The tool call.
        action: Text,
        /// Whether the request was granted.
        allowed: bool,
    },
    /// The turn's usage changed.
    Usage {
        /// The turn's total so far.
        usage: Usage,
    },
    /// Events are missing here, because the turn exceeded the transcript's size or rate limit.
    Omitted,
}

/// An event with its time and origin.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TranscriptEntry {
    /// The value of `after` that continues after this entry.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub cursor: u64,
    /// The time at which the host received the event.
    pub at: Time,
    /// The turn that produced the event.
    pub turn: TurnId,
    /// The turn's agent.
    pub member: AgentId,
    /// The task that the turn started with, if any.
    pub task: Option<TaskId>,
    /// The event.
    pub event: TranscriptEvent,
}

fn is_zero(value: &u64) -> bool {
    *value == 0
}

impl TranscriptEvent {
    /// Creates a [`Text`](Self::Text) event.
    pub fn text(text: impl Into<Text>) -> Self {
        Self::Text { text: text.into() }
    }

    /// Redacts each text before truncating it, so that a cut cannot expose part of a secret.
    pub(super) fn redact_and_truncate(&mut self, redactor: &Redactor) {
        let texts = match self {
            Self::Text { text } | Self::Permission { action: text, .. } => vec![text],
            Self::ToolCall { id, name, input } => vec![id, name, input],
            Self::ToolResult { id, output, .. } => vec![id, output],
            Self::Usage { .. } | Self::Omitted => Vec::new(),
        };
        for text in texts {
            *text = limits::truncate_middle(&redactor.redact(text).into(), MAX_TEXT_BYTES);
        }
    }

    /// Returns one line that describes what the agent is doing, if the event shows that.
    pub(super) fn describe_action(&self) -> Option<Text> {
        let line = match self {
            Self::Text { text } => text.lines().rfind(|line| !line.trim().is_empty())?.into(),
            Self::ToolCall { name, input, .. } => {
                format!("{name} {}", input.lines().next().unwrap_or_default())
            }
            Self::ToolResult { .. }
            | Self::Permission { .. }
            | Self::Usage { .. }
            | Self::Omitted => return None,
        };
        Some(limits::truncate_chars(line.trim(), MAX_ACTION_CHARS).into())
    }
}
