//! Finds the dependencies that an item's text declares, as in "depends on T012, T013".

use super::title::split_id;

const PHRASES: [&str; 5] = ["depends on", "depends:", "dependencies:", "blocked by", "depends_on"];
const SEPARATORS: [char; 10] = [' ', '\t', ',', ':', '&', '+', '*', '_', '`', '#'];

/// The first and the last id of a range such as `T012-T015`. They are equal for a single id.
pub(super) type IdRange<'a> = (&'a str, &'a str);

pub(super) fn find_references(text: &str) -> Vec<IdRange<'_>> {
    let lowercase = text.to_ascii_lowercase();
    let mut references = Vec::new();
    for phrase in PHRASES {
        for (offset, _) in lowercase.match_indices(phrase) {
            parse_id_list(&text[offset + phrase.len()..], &mut references);
        }
    }
    references
}

/// Appends the ids at the start of `text` to `references`, up to the first other word.
fn parse_id_list<'a>(mut text: &'a str, references: &mut Vec<IdRange<'a>>) {
    let mut follows_task_keyword = false;
    loop {
        text = text.trim_start_matches(SEPARATORS).trim_prefix("and ");
        if let Some(rest) = ["task ", "tasks ", "Task ", "Tasks "]
            .iter()
            .find_map(|keyword| text.strip_prefix(keyword))
        {
            (text, follows_task_keyword) = (rest, true);
        }
        let Some((first, mut rest)) = split_id(text.trim_start_matches(SEPARATORS)) else { return };
        let mut last = first;
        let range_end = ["-", "–", " to ", " through "].iter().find_map(|to| rest.strip_prefix(to));
        if let Some(range_end) = range_end.and_then(split_id) {
            (last, rest) = range_end;
        }
        // In "depends on 2 services", the number is not an id.
        let next_word = rest.strip_prefix(' ').unwrap_or_default();
        let is_quantity = first.parse::<u32>().is_ok()
            && next_word.starts_with(char::is_alphabetic)
            && !next_word.starts_with("and ");
        if is_quantity && !follows_task_keyword {
            return;
        }
        references.push((first, last));
        text = rest;
    }
}
