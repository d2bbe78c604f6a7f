//! Sanitizes and truncates a file's text for messages, and compares keywords.

use orgrun_core::limits;

/// Whether `character` is a control character, a line separator or a bidirectional override.
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Replaces a character that a terminal would interpret.
pub(crate) fn sanitize_char(character: char) -> char {
    match character {
        '\t' => ' ',
        _ if is_unsafe(character) => char::REPLACEMENT_CHARACTER,
        _ => character,
    }
}

/// Sanitizes `text` and truncates it to about `max_chars`. The middle is removed, because an error
/// message starts with the cause and ends with the next step.
pub(crate) fn truncate_middle(text: &str, max_chars: usize) -> String {
    let char_count = text.chars().count();
    let chars = text.chars().map(sanitize_char);
    if char_count <= max_chars {
        return chars.collect();
    }
    let suffix = chars.clone().skip(char_count - max_chars / 2);
    chars.take(max_chars / 2).chain(['…']).chain(suffix).collect()
}

/// Formats the first eight of `items` and the count of the rest.
pub(crate) fn format_list<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    limits::format_list(items.into_iter().map(|item| truncate_middle(item.as_ref(), 100)), 8)
}

/// Compares two keywords, ignoring ASCII case and separators: `In Progress` equals `in_progress`.
pub(crate) fn is_same_keyword(left: &str, right: &str) -> bool {
    fn normalize(keyword: &str) -> impl Iterator<Item = u8> {
        let bytes = keyword.bytes().filter(|byte| !matches!(byte, b'_' | b'-' | b' '));
        bytes.map(|byte| byte.to_ascii_lowercase())
    }
    left == right || normalize(left).eq(normalize(right))
}

/// Returns the value that `keywords` maps `keyword` to, comparing with [`is_same_keyword`].
pub(crate) fn find_keyword<T: Copy>(keyword: &str, keywords: &[(&str, T)]) -> Option<T> {
    let entry = keywords.iter().find(|(known, _)| is_same_keyword(known, keyword.trim()));
    entry.map(|(_, value)| *value)
}
