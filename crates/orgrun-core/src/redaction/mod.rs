//! Keeps access tokens and registered secrets out of the log.

mod requests;
mod task_aliases;
#[cfg(test)]
mod tests;
mod variables;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;

use aho_corasick::AhoCorasick;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

pub(crate) use task_aliases::TaskAliases;

use crate::{Text, limits};

/// The text that is stored in place of a secret.
const PLACEHOLDER: &str = "[masked]";
/// A secret of only letters or only digits that is shorter than this can be an ordinary word.
const MAX_PLAIN_WORD_BYTES: usize = 15;
/// The lines of a multi-line secret are secrets themselves from this length.
const MIN_LINE_BYTES: usize = 16;

/// The prefix of every access token. The remainder is a signature and a claim in URL-safe base64.
pub const TOKEN_PREFIX: &str = "orgrun_";
const TOKEN_SIGNATURE_CHARS: usize = 32;
/// The first two base64 characters of a user's, a member's and a turn's claim.
const TOKEN_CLAIM_PREFIXES: [&str; 3] = ["dQ", "bQ", "dA"];
const MAX_TOKEN_BYTES: usize = 1024;

/// The characters that a URL component has to escape.
const URL_RESERVED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Replaces access tokens and a set of secrets with `[masked]`.
///
/// A secret is also found in its JSON-escaped and percent-encoded forms. A short plain word, such
/// as the password `postgres`, is not matched inside a longer name, such as `tokio-postgres`.
/// The default redactor has no secrets and replaces only access tokens.
#[derive(Clone, Default)]
pub struct Redactor {
    secrets: BTreeSet<String>,
    /// Matches every encoding of every secret. It is `None` while there are no secrets.
    matcher: Option<AhoCorasick>,
}

impl Redactor {
    /// Registers secrets. An empty string is ignored.
    pub fn add_secrets(&mut self, secrets: impl IntoIterator<Item = impl Into<String>>) {
        let previous_count = self.secrets.len();
        self.secrets.extend(secrets.into_iter().map(Into::into).filter(|text| !text.is_empty()));
        if self.secrets.len() > previous_count {
            let patterns: BTreeSet<_> = self.secrets().flat_map(list_encodings).collect();
            let matcher = AhoCorasick::new(patterns).expect("the secrets total less than 2 GiB");
            self.matcher = Some(matcher);
        }
    }

    /// Registers the secrets that environment variables hold, judged by their names and values.
    pub fn add_variables(
        &mut self,
        variables: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) {
        let find = |(name, value): (_, _)| {
            variables::find_secrets(AsRef::as_ref(&name), AsRef::as_ref(&value))
        };
        self.add_secrets(variables.into_iter().flat_map(find));
    }

    /// The registered secrets.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        self.secrets.iter().map(String::as_str)
    }

    /// The length in bytes of the longest text that one match can cover.
    pub fn max_match_length(&self) -> usize {
        self.matcher.as_ref().map_or(0, AhoCorasick::max_pattern_len).max(MAX_TOKEN_BYTES)
    }

    /// Whether `text` contains an access token or a secret.
    pub fn is_match(&self, text: &str) -> bool {
        !self.find_ranges(text).is_empty()
    }

    /// Returns `text` with every access token and secret replaced.
    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.redact_from(text, 0)
    }

    /// Returns the redacted last `max_bytes` of `text`, after a marker if it was truncated. A
    /// secret that spans the truncation point is redacted too.
    pub fn redact_suffix(&self, text: &str, max_bytes: usize) -> Text {
        let start = text.ceil_char_boundary(text.len().saturating_sub(max_bytes));
        let marker = if start > 0 { limits::START_TRUNCATION_MARKER } else { "" };
        let suffix = format!("{marker}{}", self.redact_from(text, start));
        limits::truncate_start(&suffix.trim_end().into(), max_bytes)
    }

    fn redact_from<'a>(&self, text: &'a str, start: usize) -> Cow<'a, str> {
        let ranges = self.find_ranges(text);
        if ranges.is_empty() {
            return text[start..].into();
        }
        let (mut redacted, mut position) = (String::new(), start);
        for range in ranges.into_iter().filter(|range| range.end > start) {
            redacted.extend([&text[position..range.start.max(position)], PLACEHOLDER]);
            position = range.end;
        }
        (redacted + &text[position..]).into()
    }

    /// The byte ranges to replace, in order, with overlapping and adjacent ones merged.
    fn find_ranges(&self, text: &str) -> Vec<Range<usize>> {
        // `contains` is vectorized, and `match_indices` is not.
        if self.matcher.is_none() && !text.contains(TOKEN_PREFIX) {
            return Vec::new();
        }
        let tokens =
            text.match_indices(TOKEN_PREFIX).filter_map(|(start, _)| find_token(text, start));
        let secrets = self.matcher.iter().flat_map(|matcher| matcher.find_overlapping_iter(text));
        let secrets =
            secrets.map(|found| found.range()).filter(|range| !is_inside_name(text, range));
        let mut ranges: Vec<_> = tokens.chain(secrets).collect();
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|next, previous| {
            let overlaps = next.start <= previous.end;
            if overlaps {
                previous.end = previous.end.max(next.end);
            }
            overlaps
        });
        ranges
    }
}

/// Shows the number of secrets, never their values.
impl fmt::Debug for Redactor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Redactor").field("secret_count", &self.secrets.len()).finish()
    }
}

/// The forms in which programs commonly print `secret`.
fn list_encodings(secret: &str) -> Vec<String> {
    let escape_json = |text: &str| {
        let quoted = serde_json::Value::from(text).to_string();
        quoted[1..quoted.len() - 1].to_owned()
    };
    let escaped = escape_json(secret);
    // Python's `json` module escapes every non-ASCII character by default.
    let ascii_escaped = escaped.encode_utf16().map(|unit| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    });
    let mut encodings = vec![
        secret.to_owned(),
        utf8_percent_encode(secret, URL_RESERVED).to_string(),
        ascii_escaped.collect(),
        escaped.replace('/', "\\/"),
        escape_json(&escaped),
        escaped,
    ];
    let lines = secret.lines().map(str::trim);
    let is_secret_line = |line: &&str| line.len() >= MIN_LINE_BYTES && !line.starts_with("-----");
    encodings.extend(lines.filter(is_secret_line).map(String::from));
    encodings
}

/// The range of the access token whose prefix is at `start`, unless that begins an ordinary name.
fn find_token(text: &str, start: usize) -> Option<Range<usize>> {
    let is_token_byte = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-".contains(byte);
    let length = text[start..].bytes().take(MAX_TOKEN_BYTES).take_while(is_token_byte).count();
    let claim = text[start..start + length].get(TOKEN_PREFIX.len() + TOKEN_SIGNATURE_CHARS..)?;
    let is_token = TOKEN_CLAIM_PREFIXES.iter().any(|prefix| claim.starts_with(prefix));
    is_token.then_some(start..start + length)
}

/// Whether `range` is a short plain word that is only a part of a longer name in `text`.
fn is_inside_name(text: &str, range: &Range<usize>) -> bool {
    let word = &text[range.clone()];
    let is_plain_word = word.len() <= MAX_PLAIN_WORD_BYTES
        && (word.bytes().all(|byte| byte.is_ascii_alphabetic())
            || word.bytes().all(|byte| byte.is_ascii_digit()));
    let (before, after) = (&text[..range.start], &text[range.end..]);
    is_plain_word
        && (continues_name(before.chars().rev()) && !ends_with_escape(before)
            || continues_name(after.chars()))
}

/// Whether the characters next to a word, nearest first, join it to a longer name.
fn continues_name(mut neighbors: impl Iterator<Item = char>) -> bool {
    match neighbors.next() {
        Some('-' | '_') => neighbors.next().is_some_and(char::is_alphanumeric),
        neighbor => neighbor.is_some_and(char::is_alphanumeric),
    }
}

/// Whether the last letter of `text` belongs to a JSON escape or to a terminal color sequence.
fn ends_with_escape(text: &str) -> bool {
    let is_parameter = |character: char| character.is_ascii_digit() || character == ';';
    ["\\n", "\\r", "\\t"].iter().any(|escape| text.ends_with(escape))
        || text
            .strip_suffix('m')
            .is_some_and(|sequence| sequence.trim_end_matches(is_parameter).ends_with("\x1b["))
}
