//! The first line of a checklist item: its id, its labels and its subject.

use std::collections::{HashMap, HashSet};

/// The characters that can wrap an id, as in `**1.2**` or `[T001]`.
const OPENERS: [char; 5] = ['*', '_', '`', '~', '['];
const CLOSERS: [char; 9] = ['*', '_', '`', '~', ']', ':', ')', '.', '：'];

pub(super) struct Title<'a> {
    pub id: Option<&'a str>,
    pub subject: String,
    /// Whether the item has the label `[P]` or `(P)`.
    pub is_parallel: bool,
    /// The spec-kit user story, such as `US1`.
    pub story: Option<&'a str>,
    pub is_struck_through: bool,
}

/// A first word that has the form of an id.
struct IdCandidate<'a> {
    id: &'a str,
    /// The letters before the number.
    prefix: &'a str,
    /// Whether the word cannot be the start of a sentence, as `2.5` in `2.5 GB` can.
    is_certain: bool,
    /// Emphasis that starts before the id and ends after it.
    open_emphasis: &'a str,
    rest: &'a str,
}

/// Parses the first lines of all of a file's items. An ambiguous word is an id only if another
/// item has a different id of the same form.
pub(super) fn parse_titles<'a>(lines: &[&'a str]) -> Vec<Title<'a>> {
    let find_candidate = |line| IdCandidate::parse(strip_labels(line, &mut Vec::new()));
    let mut ids_by_prefix = HashMap::<_, HashSet<_>>::new();
    for candidate in lines.iter().copied().filter_map(find_candidate) {
        let ids = ids_by_prefix.entry(candidate.prefix).or_default();
        if ids.len() < 2 {
            ids.insert(candidate.id);
        }
    }
    let is_id = |candidate: &IdCandidate| {
        candidate.is_certain
            || ids_by_prefix[candidate.prefix].len() > 1
            || lines.len() == 1 && candidate.prefix.is_empty()
    };
    let parse_title = |line: &&'a str| {
        let mut labels = Vec::new();
        let text = strip_labels(line, &mut labels);
        let candidate = IdCandidate::parse(text).filter(is_id);
        let (emphasis, rest) =
            candidate.as_ref().map_or(("", text), |id| (id.open_emphasis, id.rest));
        let rest = strip_labels(rest, &mut labels);
        let subject = match emphasis {
            "" => rest.to_owned(),
            _ => rest.replacen(emphasis, "", 1),
        };
        Title {
            id: candidate.map(|candidate| candidate.id),
            subject: subject.trim().into(),
            is_parallel: labels.iter().any(|label| label.eq_ignore_ascii_case("P")),
            story: labels.into_iter().find(|label| !label.eq_ignore_ascii_case("P")),
            is_struck_through: is_struck_through(text) || is_struck_through(rest),
        }
    };
    lines.iter().map(parse_title).collect()
}

impl<'a> IdCandidate<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let unwrapped = text.trim_start_matches(OPENERS);
        let opener = &text[..text.len() - unwrapped.len()];
        let word = ["Task ", "Step "].iter().find_map(|name| unwrapped.strip_prefix(name));
        let (id, after) = split_id(word.unwrap_or(unwrapped))?;
        let rest = after.trim_start_matches(CLOSERS);
        let closer = &after[..after.len() - rest.len()];
        if !(rest.starts_with(char::is_whitespace) || closer.contains('：')) {
            return None;
        }
        let prefix = &id[..id.find(|character: char| character.is_ascii_digit())?];
        let is_punctuated = closer.contains([':', ')', '.', ']', '：']);
        if prefix.is_empty() && !is_punctuated && !id.contains('.') && word.is_none() {
            return None;
        }
        let is_closed = closer.contains(['*', '_', '`', '~', ']']);
        if opener.contains('[') && !is_closed {
            return None;
        }
        Some(Self {
            id,
            prefix,
            is_certain: is_punctuated || prefix == "T" && id.len() > 2,
            open_emphasis: if is_closed { "" } else { opener },
            rest: rest.trim_start().trim_prefix("- ").trim_prefix("– ").trim_prefix("— "),
        })
    }
}

/// Splits an id such as `3`, `1.2`, `T014a` or `API-7` from the start of `text`.
pub(super) fn split_id(text: &str) -> Option<(&str, &str)> {
    let after_letters = text.trim_start_matches(|character: char| character.is_ascii_alphabetic());
    let letters = &text[..text.len() - after_letters.len()];
    let number = match after_letters.strip_prefix('-') {
        Some(number) if !letters.is_empty() => number,
        _ if letters.contains(char::is_lowercase) => return None,
        _ => after_letters,
    };
    let rest = number.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '.');
    let id = text[..text.len() - rest.len()].trim_end_matches('.');
    let letter_count = id.bytes().filter(u8::is_ascii_alphabetic).count() - letters.len();
    let is_valid = number.starts_with(|character: char| character.is_ascii_digit())
        && letter_count <= 1
        && id.len() <= 32;
    is_valid.then(|| text.split_at(id.len()))
}

/// Removes the parallel and story labels from the start of `text`, and appends them to `labels`.
fn strip_labels<'a>(mut text: &'a str, labels: &mut Vec<&'a str>) -> &'a str {
    loop {
        text = text.trim_start();
        let Some((label, rest)) = split_label(text) else { return text };
        labels.push(label);
        text = rest;
    }
}

fn split_label(text: &str) -> Option<(&str, &str)> {
    let is_emphasis = |character| matches!(character, '*' | '`');
    let unwrapped = text.trim_start_matches(is_emphasis);
    let (label, rest) = unwrapped.strip_prefix(['[', '('])?.split_once([']', ')'])?;
    let rest = rest.strip_prefix(&text[..text.len() - unwrapped.len()])?;
    let is_story = label.strip_prefix("US").is_some_and(|number| number.parse::<u32>().is_ok());
    (is_story || label.eq_ignore_ascii_case("P")).then_some((label, rest))
}

/// Whether all of `text` is struck through, apart from a remark such as `(not needed)`.
fn is_struck_through(text: &str) -> bool {
    let remark = text.strip_prefix("~~").and_then(|text| text.split_once("~~"));
    remark.is_some_and(|(_, remark)| {
        remark.trim().is_empty()
            || remark.trim_start().starts_with(['(', '-', '–', '—'])
                && !remark.trim_start().starts_with("->")
    })
}
