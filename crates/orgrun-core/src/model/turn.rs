//! The reasons, runners, outcomes and usage of turns.

use std::borrow::Cow;
use std::fmt;
use std::ops::{Add, AddAssign};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{CallId, Span, Text};

crate::named_enum! {
    /// The reason for starting a turn.
    pub enum TurnReason {
        /// A task that the agent owns reached the front of its queue.
        Assigned = "assigned",
        /// The agent claimed a task that had no owner.
        Claimed = "claimed",
        /// The agent's last turn ended without settling the task.
        Reminder = "reminder",
        /// The agent has unread mail.
        Mail = "mail",
        /// The agent reviews another member's submission.
        Review = "review",
        /// The task's last submission was rejected.
        Rework = "rework",
        /// The user has answered the task's question.
        Answer = "answer",
        /// The user stopped the task's last turn with new instructions.
        Steer = "steer",
    }
}

/// The executor of a turn.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Runner {
    /// A runner that ends with the host process, so a restart interrupts the turn.
    InProcess,
    /// A worker that is independent of the host process and must renew its lease.
    Remote {
        /// The idempotency key of the poll. The same key returns the same turn.
        key: CallId,
        /// The maximum time between heartbeats, if the worker requested less than `stale_after`.
        lease: Option<Span>,
        /// The name that the worker reported.
        worker: Option<Text>,
    },
}

crate::named_enum! {
    /// The result of a turn, as its runner reports it.
    pub enum Outcome {
        /// The task is finished, and `output` is its result. From a review turn, it approves.
        Completed = "completed",
        /// The agent stopped without an error.
        Ok = "ok",
        /// The turn ended with an error.
        Failed = "failed",
        /// The model provider responded with a rate limit.
        RateLimited = "rate_limited",
    }
}

crate::named_enum! {
    /// The result of a turn, as the log records it.
    pub enum Ending {
        /// The turn completed its task.
        Completed = "completed",
        /// The turn ended without an error.
        Ok = "ok",
        /// The turn ended with an error, or left its task unsettled after a reminder.
        Failed = "failed",
        /// The model provider responded with a rate limit.
        RateLimited = "rate_limited",
        /// The lease of the turn's remote runner expired.
        Lost = "lost",
        /// The turn's duration reached `turn_timeout`.
        TimedOut = "timed_out",
        /// The user interrupted the turn, or the host shut down cleanly.
        Interrupted = "interrupted",
        /// The host crashed during the turn.
        Crashed = "crashed",
    }
}

impl Ending {
    /// Whether the ending is `completed` or `ok`.
    pub fn is_success(self) -> bool {
        matches!(self, Self::Completed | Self::Ok)
    }

    /// Whether the turn counts as a failure of its agent.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Lost | Self::TimedOut)
    }

    /// Whether the run ended the turn without a report, so its runner may still be executing it.
    pub fn is_forced(self) -> bool {
        matches!(self, Self::Lost | Self::TimedOut | Self::Interrupted | Self::Crashed)
    }
}

/// The report that a runner sends at the end of a turn.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TurnEnd {
    /// The result of the turn.
    pub outcome: Outcome,
    /// The task's result with `completed`, or the agent's last message with `ok`. If it exceeds the
    /// size limit, its start is truncated.
    pub output: Option<Text>,
    /// The error message. If it exceeds the size limit, its start is truncated.
    pub error: Option<Text>,
    /// The delay that the provider requested, with `rate_limited`.
    pub retry_after: Option<Span>,
    /// The turn's tokens and cost.
    pub usage: Option<Usage>,
    /// The tool calls that the agent's program refused to run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub denied_permissions: Vec<Text>,
}

impl TurnEnd {
    /// Reports that the task is completed with `output`.
    pub fn completed(output: impl Into<Text>) -> Self {
        Self { outcome: Outcome::Completed, output: Some(output.into()), ..Self::ok() }
    }

    /// Reports that the agent stopped without an error. If it still holds a task, it gets one
    /// reminder.
    pub fn ok() -> Self {
        Self {
            outcome: Outcome::Ok,
            output: None,
            error: None,
            retry_after: None,
            usage: None,
            denied_permissions: Vec::new(),
        }
    }

    /// Reports that the turn failed with `error`. The task is retried.
    pub fn failed(error: impl Into<Text>) -> Self {
        Self { outcome: Outcome::Failed, error: Some(error.into()), ..Self::ok() }
    }

    /// Reports a rate limit, with the delay that the provider requested, if any.
    pub fn rate_limited(retry_after: Option<Span>) -> Self {
        Self { outcome: Outcome::RateLimited, retry_after, ..Self::ok() }
    }

    /// Sets the turn's tokens and cost.
    pub fn with_usage(self, usage: Usage) -> Self {
        Self { usage: Some(usage), ..self }
    }
}

/// The report that a runner may send while a turn is running.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TurnProgress {
    /// The turn's total so far. It counts against `max_tokens` and `max_cost` at once, and still
    /// counts if the turn is never ended by its runner.
    pub usage: Option<Usage>,
    /// The id of the agent's conversation, which the agent's next turn on this task receives.
    pub conversation: Option<Text>,
}

/// The tokens and cost of one or more turns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Usage {
    /// Tokens sent to the model.
    pub input_tokens: u64,
    /// Tokens that the model produced.
    pub output_tokens: u64,
    /// The cost, in the policy's `currency`. It is 0 if no cost was reported.
    pub cost: Cost,
}

impl Usage {
    /// Clamps `cost` to [`Cost::MAX`], the largest value that an export represents exactly.
    pub(crate) fn clamp_cost(self) -> Self {
        Self { cost: self.cost.min(Cost::MAX), ..self }
    }

    /// Returns the total after `later`, which is another report of the same total. Neither the
    /// number of tokens nor the cost decreases.
    #[must_use]
    pub fn merge_report(self, later: Self) -> Self {
        let tokens = if later.tokens() >= self.tokens() { later } else { self };
        Self { cost: self.cost.max(later.cost), ..tokens }.clamp_cost()
    }

    /// Returns the increase over `earlier`, a previous value of the same total. The two may divide
    /// their tokens differently between input and output.
    #[must_use]
    pub fn saturating_sub(self, earlier: Self) -> Self {
        let tokens = self.tokens().saturating_sub(earlier.tokens());
        let output_tokens = self.output_tokens.saturating_sub(earlier.output_tokens).min(tokens);
        let cost = Cost(self.cost.0.saturating_sub(earlier.cost.0));
        Self { input_tokens: tokens - output_tokens, output_tokens, cost }
    }

    /// Returns the sum of input and output tokens.
    pub fn tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(mut self, other: Self) -> Self {
        self += other;
        self
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.cost = Cost(self.cost.0.saturating_add(other.cost.0)).min(Cost::MAX);
    }
}

/// An amount of money in millionths, so that sums are exact. In JSON it is a number, such as 0.25.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost(pub u64);

impl Cost {
    /// One billion units. Every cost up to this value round-trips through a JSON number.
    pub const MAX: Self = Self(1_000_000_000_000_000);

    /// Rounds `amount` to the nearest millionth, and clamps it between zero and [`Cost::MAX`].
    pub fn from_amount(amount: f64) -> Self {
        Self((amount * 1e6).round() as u64).min(Self::MAX)
    }

    /// Whether a cost was reported. A runner that does not know its cost leaves it at 0.
    pub fn is_known(self) -> bool {
        self.0 > 0
    }

    /// Returns the amount followed by `currency`, or `unknown`.
    pub fn describe(self, currency: &str) -> String {
        if self.is_known() { format!("{self} {currency}") } else { "unknown".into() }
    }

    /// Returns the cost in currency units.
    pub fn amount(self) -> f64 {
        self.0 as f64 / 1e6
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.amount().fmt(f)
    }
}

impl Serialize for Cost {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            self.amount().serialize(serializer)
        } else {
            self.0.serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for Cost {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return u64::deserialize(deserializer).map(Self);
        }
        match f64::deserialize(deserializer)? {
            amount if amount >= 0.0 => Ok(Self::from_amount(amount)),
            amount => Err(de::Error::custom(format!("a cost must be 0 or more, not {amount}"))),
        }
    }
}

impl JsonSchema for Cost {
    fn schema_name() -> Cow<'static, str> {
        "Cost".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        schemars::json_schema!({"type": "number", "minimum": 0})
    }
}
