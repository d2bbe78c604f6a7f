//! Formats and prints text. Control characters are escaped, so that text from users and agents
//! cannot send commands to the terminal.

use std::io::IsTerminal;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use miette::{Diagnostic, GraphicalReportHandler, GraphicalTheme};
use orgrun::{Time, limits};
use serde::Serialize;

use crate::error::CommandError;
use crate::output::Stream;

/// Escapes bidirectional overrides, and control characters other than line feed and tab.
pub fn escape_control_chars(text: &str) -> String {
    let is_bidi_override = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut escaped = String::with_capacity(text.len());
    for c in text.replace("\r\n", "\n").chars() {
        if c.is_control() && c != '\n' && c != '\t' || is_bidi_override(c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// The first `max_chars` characters of `text`, on one line.
pub fn format_excerpt(text: &str, max_chars: usize) -> String {
    let line = limits::truncate_chars(text, max_chars).replace(char::is_whitespace, " ");
    escape_control_chars(line.trim())
}

/// Indents each line of untrusted text, so that it cannot be mistaken for the command's own output.
pub fn indent_lines(text: &str) -> String {
    text.trim_end().lines().map(|line| format!("    {line}").trim_end().to_owned() + "\n").collect()
}

/// Like [`indent_lines`], for only the last `max_lines` lines of `text`.
pub fn indent_last_lines(text: &str, max_lines: usize) -> String {
    let lines: Vec<_> = text.trim_end().lines().collect();
    indent_lines(&lines[lines.len().saturating_sub(max_lines)..].join("\n"))
}

/// Marks each line of `text` after the first, so that it cannot be mistaken for a suggested command.
pub fn quote_later_lines(text: &str) -> String {
    let mut lines = text.trim_end().lines();
    let first_line = lines.next().unwrap_or_default().to_owned();
    lines.fold(first_line, |text, line| text + format!("\n  | {line}").trim_end())
}

/// Formats a policy value in the syntax that `orgrun policy` accepts.
pub fn format_policy_value(value: &serde_json::Value) -> String {
    if value.is_null() { "none".into() } else { value.to_string() }
}

/// Formats `time` in the system time zone, with a `strftime` pattern.
pub fn format_local_time(time: Time, format: &str) -> String {
    let time = Timestamp::from_millisecond(time.0).unwrap_or_default();
    time.to_zoned_datetime(TimeZone::system()).strftime(format).to_string()
}

/// Prints `text` to standard output, without adding a line feed.
pub fn print(text: &str) -> Result<(), CommandError> {
    print_bytes(escape_control_chars(text).as_bytes())
}

pub fn print_json(value: &impl Serialize) -> Result<(), CommandError> {
    print_bytes(orgrun::replay::to_json_line(value).as_bytes())
}

/// Prints bytes that need no escaping. Like every print function, it never blocks, and it fails
/// only if an earlier write failed for a reason other than a closed pipe.
pub fn print_bytes(bytes: &[u8]) -> Result<(), CommandError> {
    Stream::Stdout.write(bytes.to_vec());
    Stream::Stdout.check_error()
}

/// Prints a line to standard error.
pub fn print_stderr(text: &str) {
    Stream::Stderr.write((escape_control_chars(text) + "\n").into());
}

/// Prints each of `warnings` to standard error.
pub fn print_warnings(warnings: &[String]) {
    for warning in warnings {
        print_stderr(&format!("warning: {warning}"));
    }
}

/// Prints an error in a file to standard error, with the source line.
pub fn print_diagnostic(error: &dyn Diagnostic) {
    let theme = if std::io::stderr().is_terminal() {
        GraphicalTheme::default()
    } else {
        GraphicalTheme::none()
    };
    let mut text = String::new();
    GraphicalReportHandler::new_themed(theme)
        .with_wrap_lines(false)
        .render_report(&mut text, error)
        .ok();
    Stream::Stderr.write(text.into());
}
