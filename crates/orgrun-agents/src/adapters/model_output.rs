//! Interprets the values that several coding agents report in the same way.

use orgrun::{Cost, Turn, Usage};
use serde_json::Value;

/// Lowercase phrases in an error message which mean that the provider is limiting requests or is
/// overloaded. An exhausted credit balance or spend cap does not recover by itself, so it is a
/// failure.
const RATE_LIMIT_PHRASES: [&str; 7] = [
    "usage limit",
    "rate limit",
    "429 too many requests",
    "at capacity",
    "high demand",
    "overloaded",
    "status 529",
];

pub(super) fn is_rate_limit_message(message: &str) -> bool {
    let lowercase = message.to_lowercase();
    RATE_LIMIT_PHRASES.iter().any(|phrase| lowercase.contains(phrase))
}

/// The sum of the token counts in `fields` of `object`. A missing field counts as 0.
pub(super) fn sum_tokens(object: &Value, fields: &[&str]) -> u64 {
    fields.iter().filter_map(|&field| object[field].as_u64()).fold(0, u64::saturating_add)
}

/// Yields nothing if `value` is not an array.
pub(super) fn iterate_array(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Returns a shell tool's command line, and any other tool's arguments as JSON.
pub(super) fn format_tool_input(input: &Value) -> String {
    match (input, input["command"].as_str()) {
        (_, Some(command)) => command.into(),
        (Value::Null, None) => String::new(),
        (_, None) => input.to_string(),
    }
}

/// Returns a string, or joins the `text` fields of a list of content blocks.
pub(super) fn format_content(content: &Value) -> String {
    let texts = iterate_array(content).filter_map(|block| block["text"].as_str());
    Vec::from_iter(content.as_str().into_iter().chain(texts)).join("\n")
}

/// What an adapter needs from the run to turn an agent's totals into the usage of one turn.
#[derive(Clone, Default)]
pub(super) struct UsageBaseline {
    /// The usage of the earlier turns of the resumed conversation.
    pub conversation_usage: Usage,
    /// A cost in any other currency is unknown.
    pub currency: String,
}

impl UsageBaseline {
    /// The engine fails a read only while it is stopping, and then the turn's usage is not recorded.
    pub async fn read(turn: &Turn, is_resumed: bool) -> Self {
        let conversation_usage = match is_resumed {
            true => turn.get_conversation_usage().await.unwrap_or_default(),
            false => Usage::default(),
        };
        Self { conversation_usage, currency: turn.get_currency().await.unwrap_or_default() }
    }

    pub fn convert_cost(&self, amount: f64, currency: &str) -> Cost {
        let is_comparable = self.currency.eq_ignore_ascii_case(currency);
        if is_comparable { Cost::from_amount(amount) } else { Cost::default() }
    }
}
