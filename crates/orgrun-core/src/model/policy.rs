//! A run's retry delays, timeouts and spending limits.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Code, Cost, Json, Refusal, Span, Text, limits};

const DEFAULT_MAX_TASK_GENERATIONS: u32 = 50;

/// A run's retry delays, timeouts and spending limits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// The delay before each retry. The length of the list is the number of retries.
    pub backoff: Vec<Span>,
    /// The time without activity after which a runner is absent, a lease expires or a turn is
    /// reported as slow.
    pub stale_after: Span,
    /// The maximum duration of a turn. A turn that reaches it is stopped and fails.
    pub turn_timeout: Span,
    /// The maximum number of concurrent turns.
    pub max_running_turns: Option<u32>,
    /// The maximum number of turns. The run pauses instead of starting another.
    pub max_turns: Option<u64>,
    /// The run pauses, and its turns are interrupted, when the sum of its input and output tokens
    /// reaches this value.
    pub max_tokens: Option<u64>,
    /// The run pauses, and its turns are interrupted, when their total cost reaches this value.
    pub max_cost: Option<Cost>,
    /// The run pauses instead of starting a turn once the time since launch, excluding pauses,
    /// reaches this value.
    pub max_duration: Option<Span>,
    /// The run pauses after this many consecutive turns succeed with no task completed.
    pub max_fruitless_turns: u32,
    /// The maximum number of tasks. A call that would exceed it is refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tasks: Option<u32>,
    /// The run pauses when agents have created a chain of this many tasks, each from a turn on the
    /// previous one, with no action of the user. The default is 50.
    #[serde(skip_serializing_if = "is_default_generation_limit")]
    pub max_task_generations: u32,
    /// The unit of every cost and of `max_cost`. The default is `USD`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub currency: Option<Text>,
}

/// The default is omitted, so that a policy without the key keeps its stored form.
fn is_default_generation_limit(limit: &u32) -> bool {
    *limit == DEFAULT_MAX_TASK_GENERATIONS
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            backoff: [1, 5, 15].map(Span::minutes).into(),
            stale_after: Span::minutes(15),
            turn_timeout: Span::hours(2),
            max_running_turns: None,
            max_turns: None,
            max_tokens: None,
            max_cost: None,
            max_duration: None,
            max_fruitless_turns: 50,
            max_tasks: None,
            max_task_generations: DEFAULT_MAX_TASK_GENERATIONS,
            currency: None,
        }
    }
}

impl Policy {
    /// The minimum for every duration in a policy or a lease.
    pub const MIN_DURATION: Span = Span(50);
    const MAX_RETRIES: usize = 32;

    /// Refuses a policy that has a value outside its valid range.
    pub fn check(&self) -> Result<(), Refusal> {
        let create_refusal = |message: String| Err(Code::InvalidArguments.with_message(message));
        limits::check("backoff schedule", self.backoff.len(), Self::MAX_RETRIES, "steps")?;
        if self.backoff.is_empty() {
            return create_refusal(
                "`backoff` is empty. Give at least one wait, such as \"1m\".".into(),
            );
        }
        let mut spans = self.list_durations();
        let allowed = Self::MIN_DURATION..=Span::MAX;
        if let Some((key, span)) = spans.find(|(_, span)| !allowed.contains(span)) {
            return create_refusal(format!(
                "`{key}` is {span}. Give a duration from 50ms to ten years."
            ));
        }
        if self.max_cost.is_some_and(|cost| cost > Cost::MAX) {
            return create_refusal("`max_cost` is past the limit of a billion. Lower it.".into());
        }
        let currency = self.get_currency();
        if !(1..=16).contains(&currency.len()) || !currency.chars().all(char::is_alphabetic) {
            return create_refusal("`currency` must be 1 to 16 letters, such as \"USD\".".into());
        }
        let counts = [
            ("max_task_generations", Some(self.max_task_generations)),
            ("max_running_turns", self.max_running_turns),
            ("max_fruitless_turns", Some(self.max_fruitless_turns)),
        ];
        match counts.iter().find(|(_, count)| *count == Some(0)) {
            Some((key, _)) => {
                create_refusal(format!("`{key}` is 0, so no turn could start. Raise it."))
            }
            None => Ok(()),
        }
    }

    /// Returns `currency`, or its default.
    pub fn get_currency(&self) -> &str {
        self.currency.as_deref().unwrap_or("USD")
    }

    /// Returns every duration in the policy, with its key.
    pub(crate) fn list_durations(&self) -> impl Iterator<Item = (&'static str, Span)> {
        (self.backoff.iter().map(|step| ("backoff", *step)))
            .chain([("stale_after", self.stale_after), ("turn_timeout", self.turn_timeout)])
            .chain(self.max_duration.map(|span| ("max_duration", span)))
    }

    /// Returns this policy with `changes` applied. A null resets a key to its default.
    pub fn with_changes(&self, changes: &Json) -> Result<Self, Refusal> {
        let create_refusal =
            |cause: String| Code::InvalidArguments.with_message(format!("Policy: {cause}."));
        let (mut keys, changes) = (self.to_json_map(), changes.value());
        let changes = changes.as_object().ok_or_else(|| create_refusal("give an object".into()))?;
        for (key, value) in changes {
            // A null for a key that is not set is passed on, so that an unknown key is refused.
            let is_known = keys.remove(key).is_some() || key == "max_task_generations";
            if !(is_known && value.is_null()) {
                keys.insert(key.clone(), value.clone());
            }
        }
        let policy: Self = serde_path_to_error::deserialize(serde_json::Value::Object(keys))
            .map_err(|error| create_refusal(error.to_string()))?;
        policy.check().map(|()| policy)
    }

    /// Returns the keys whose values differ from `earlier`, with their new values.
    pub(crate) fn diff_from(&self, earlier: &Self) -> Json {
        let (mut keys, earlier) = (self.to_json_map(), earlier.to_json_map());
        for key in earlier.keys() {
            keys.entry(key).or_insert(serde_json::Value::Null);
        }
        keys.retain(|key, value| earlier.get(key) != Some(value));
        serde_json::Value::Object(keys).into()
    }

    fn to_json_map(&self) -> serde_json::Map<String, serde_json::Value> {
        serde_json::to_value(self).and_then(serde_json::from_value).unwrap_or_default()
    }

    /// Returns the delay before retry number `retry`, starting at 1, or `None` if it is outside
    /// `backoff`.
    pub(crate) fn get_retry_delay(&self, retry: u32) -> Option<Span> {
        self.backoff.get(retry.checked_sub(1)? as usize).copied()
    }

    /// Returns the sum of `backoff`, which is the age at which a problem is escalated to the user.
    pub(crate) fn get_total_backoff(&self) -> Span {
        Span(self.backoff.iter().fold(0, |sum, step| sum.saturating_add(step.0)))
    }
}
