//! An imported task's subject and description.

use orgrun_core::{TaskSpec, Text, limits};

use super::record::Record;
use super::report::{Report, Warning};
use crate::file::{OptionalText, Result, Table};
use crate::location::Location;

/// A record's text, before it is truncated to the limits.
#[derive(Clone, Default)]
pub(super) struct Content {
    pub title: Text,
    pub description: Text,
}

/// Builds a task without its id and dependencies, truncating its text to the limits. The text of
/// each key in `sections` is appended to the description under that key's heading.
pub(super) fn build_spec(
    record: &Record,
    sections: &[(&str, &str)],
    report: &mut Report,
) -> Result<TaskSpec> {
    let Content { title, mut description } = match (&record.content, record.location) {
        (None, Location::Node(node)) => {
            let table = node.to_table()?;
            let description = read_sections(&table, sections, "")?.join("\n\n").into();
            Content { title: read_title(&table)?, description }
        }
        (content, _) => content.clone().unwrap_or_default(),
    };
    if title.trim().is_empty() {
        report.add_warning(Warning::MissingTitle, &record.id);
    } else if title.trim().chars().nth(limits::SUBJECT_CHARS).is_some() {
        report.add_warning(Warning::LongTitle, &record.id);
        let separator = if description.is_empty() { "" } else { "\n\n" };
        description = format!("{}{separator}{description}", title.trim()).into();
    }
    if description.len() > limits::TEXT_BYTES {
        report.add_warning(Warning::LongDescription, &record.id);
    }
    Ok(TaskSpec {
        subject: format_subject(record, &title),
        description: limits::truncate_end(&description, limits::TEXT_BYTES),
        priority: record.priority,
        ..TaskSpec::default()
    })
}

/// Returns the subject of a record that does not become a task. Its title need not be valid.
pub(super) fn build_subject(record: &Record) -> Text {
    let title = match (&record.content, record.location) {
        (None, Location::Node(node)) => node.to_table().and_then(|table| read_title(&table)).ok(),
        (content, _) => content.as_ref().map(|content| content.title.clone()),
    };
    format_subject(record, &title.unwrap_or_default())
}

fn format_subject(record: &Record, title: &str) -> Text {
    match title.trim() {
        "" => record.id.as_str().into(),
        title if title.chars().nth(limits::SUBJECT_CHARS).is_some() => {
            title.chars().take(limits::SUBJECT_CHARS - 1).chain(['…']).collect()
        }
        title => title.into(),
    }
}

fn read_title(table: &Table) -> Result<Text> {
    Ok(table.deserialize_field::<OptionalText>("title")?.0.unwrap_or_default())
}

/// Returns the paragraphs of a description: the text of `description`, and then that of each key in
/// `sections` under its heading. Each item of a section that is a list starts with `bullet`.
pub(super) fn read_sections(
    table: &Table,
    sections: &[(&str, &str)],
    bullet: &str,
) -> Result<Vec<String>> {
    let mut paragraphs = Vec::from_iter(read_lines(table, "description", "")?);
    for (key, heading) in sections {
        let text = read_lines(table, key, bullet)?;
        paragraphs.extend(text.map(|text| format!("## {heading}\n\n{text}")));
    }
    Ok(paragraphs)
}

/// Reads the text of `key`. Language models write these files, and sometimes give a list of lines.
fn read_lines(table: &Table, key: &str, bullet: &str) -> Result<Option<String>> {
    let Some(value) = table.get(&[key])? else { return Ok(None) };
    let bullet = if value.is_list() { bullet } else { "" };
    let mut lines = Vec::new();
    for item in value.to_list()? {
        // Some Ralph files give each criterion as an object.
        lines.push(match item.is_table() && !bullet.is_empty() {
            true => format!("{bullet}{}", item.to_json()?),
            false => format!("{bullet}{}", item.to_text()?),
        });
    }
    Ok(Some(lines.join("\n")).filter(|text| !text.trim().is_empty()))
}
