//! The size limits of requests, and functions that check or truncate to a limit.

use super::{Code, Refusal, Text};

/// Bytes in an identifier.
pub const ID_BYTES: usize = 128;
/// Characters in a task's subject.
pub const SUBJECT_CHARS: usize = 500;
/// Bytes in a description, output, note, metadata or message.
pub const TEXT_BYTES: usize = 64 << 10;
/// Levels of nesting in JSON.
pub const JSON_DEPTH: usize = 32;
/// Dependencies of one task.
pub const DEPENDENCIES: usize = 1024;
/// Tasks in one call by an agent.
pub const TASKS_PER_CALL: usize = 256;
/// Tasks in one plan, or in one call by the user.
pub const TASKS_PER_PLAN: usize = 200_000;
/// Tasks in one run.
pub const TASKS_PER_RUN: usize = 1_000_000;
/// Members of one run, besides the coordinator.
pub const MEMBERS: usize = 256;
/// Unread messages of one agent.
pub const UNREAD_MAIL: usize = 1000;
/// Notes on one task.
pub const NOTES_PER_TASK: usize = 1000;
/// Bytes in all notes on one task.
pub const NOTE_BYTES_PER_TASK: usize = 1 << 20;
/// Exclusive upper bound on the JSON bytes of a tool reply to a model. Agent programs truncate
/// longer replies without telling the run.
pub const REPLY_BYTES: usize = 32 << 10;
/// Bytes in the body of a request.
pub const REQUEST_BYTES: usize = 4 << 20;
/// Bytes in a plan file.
pub const PLAN_BYTES: usize = 64 << 20;

/// Refuses the field named `label` if `size` exceeds `limit`. Both are measured in `unit`.
pub fn check(label: &str, size: usize, limit: usize, unit: &str) -> Result<(), Refusal> {
    if size <= limit {
        return Ok(());
    }
    let message = format!("The {label} has {size} {unit}; the limit is {limit}. Use fewer.");
    Err(Code::LimitExceeded.with_message(message))
}

pub(crate) fn check_text(label: &str, text: &str) -> Result<(), Refusal> {
    check(label, text.len(), TEXT_BYTES, "bytes")
}

pub(crate) fn check_depth(label: &str, value: &serde_json::Value) -> Result<(), Refusal> {
    fn exceeds_depth(value: &serde_json::Value, max_depth: usize) -> bool {
        let is_too_deep = |inner| exceeds_depth(inner, max_depth - 1);
        match value {
            serde_json::Value::Array(items) => max_depth == 0 || items.iter().any(is_too_deep),
            serde_json::Value::Object(fields) => max_depth == 0 || fields.values().any(is_too_deep),
            _ => false,
        }
    }
    if !exceeds_depth(value, JSON_DEPTH) {
        return Ok(());
    }
    let message =
        format!("The {label} is nested past the limit of {JSON_DEPTH} levels. Flatten it.");
    Err(Code::LimitExceeded.with_message(message))
}

pub(crate) const START_TRUNCATION_MARKER: &str = "[earlier text cut]\n";

/// Returns the end of `text` in at most `max_bytes` bytes, after a marker if it was truncated.
pub fn truncate_start(text: &Text, max_bytes: usize) -> Text {
    if text.len() <= max_bytes {
        return text.clone();
    }
    let suffix_bytes = max_bytes.saturating_sub(START_TRUNCATION_MARKER.len());
    let start = text.ceil_char_boundary(text.len() - suffix_bytes);
    format!("{START_TRUNCATION_MARKER}{}", &text[start..]).into()
}

pub(crate) const END_TRUNCATION_MARKER: &str = " [cut]";

/// Returns the start of `text` in at most `max_bytes` bytes, with a marker if it was truncated.
pub fn truncate_end(text: &Text, max_bytes: usize) -> Text {
    if text.len() <= max_bytes {
        return text.clone();
    }
    let end = text.floor_char_boundary(max_bytes.saturating_sub(END_TRUNCATION_MARKER.len()));
    format!("{}{END_TRUNCATION_MARKER}", &text[..end]).into()
}

/// Returns the first of `names` that fit in 2,000 bytes, each on one line and at most 200 bytes long.
pub(crate) fn truncate_names(names: &[Text]) -> Vec<Text> {
    let mut used_bytes = 0;
    let names =
        names.iter().map(|name| truncate_end(&name.replace(char::is_control, " ").into(), 200));
    let is_within_limit = |name: &Text| {
        used_bytes += name.len() + 1;
        used_bytes <= 2000
    };
    names.take_while(is_within_limit).collect()
}

/// Returns the start and the end of `text` in at most `max_bytes` bytes, with a marker between them
/// if it was truncated.
pub fn truncate_middle(text: &Text, max_bytes: usize) -> Text {
    const MARKER: &str = "\n[middle cut]\n";
    if text.len() <= max_bytes {
        return text.clone();
    }
    let half = max_bytes.saturating_sub(MARKER.len()) / 2;
    let (start, end) = (text.floor_char_boundary(half), text.ceil_char_boundary(text.len() - half));
    format!("{}{MARKER}{}", &text[..start], &text[end..]).into()
}

/// Returns the first `max_chars` characters of `text`, followed by `...` if it was truncated.
pub fn truncate_chars(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}

/// Quotes a caller's `text` for a message, truncated to [`ID_BYTES`].
pub fn quote(text: &str) -> String {
    format!("{:?}", &text[..text.floor_char_boundary(ID_BYTES)])
}

/// Joins the first `max_count` of `names` with commas, followed by the number omitted.
pub fn format_list(
    names: impl IntoIterator<Item = impl std::fmt::Display>,
    max_count: usize,
) -> String {
    let mut names = names.into_iter();
    let list: Vec<_> = names.by_ref().take(max_count).map(|name| name.to_string()).collect();
    match names.count() {
        0 => list.join(", "),
        omitted_count => format!("{} and {omitted_count} more", list.join(", ")),
    }
}
