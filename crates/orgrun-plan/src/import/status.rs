//! Finds the bytes that hold a record's status.

use std::collections::HashSet;

use orgrun_core::TaskId;

use super::record::{Import, Record, RecordState};
use super::report::Warning;
use crate::file::{Node, Result};
use crate::location::Location;
use crate::write_back::TextEdit;

/// The status of a record that is a JSON object.
#[derive(Clone, Copy, Default)]
pub(super) struct StatusField {
    /// The keys that can hold the status, in order of precedence.
    pub keys: &'static [&'static str],
    /// The JSON text of the finished status.
    pub finished_value: &'static str,
}

impl Import<'_> {
    /// Returns the edits that mark the records `ids` of a single file as finished.
    pub fn edit_statuses(mut self, ids: &HashSet<TaskId>) -> Result<Vec<TextEdit>> {
        self.rename_duplicates(&self.index_by_id());
        let is_selected = |record: &&Record| {
            ids.contains(&record.id)
                && !matches!(
                    record.state,
                    RecordState::Resolved(Warning::Finished | Warning::Cancelled)
                        | RecordState::Excluded(Warning::Deferred)
                        | RecordState::Deleted
                )
        };
        let edit_record = |record: &Record| match record.location {
            Location::Node(node) => edit_field(node, self.status_field),
            // A checklist item is located just after the opening bracket of its checkbox.
            Location::Offset(source, start) => {
                let length = source.text[start..].find(']').unwrap_or_default();
                Ok(TextEdit { range: start..start + length, replacement: "x".into() })
            }
        };
        self.records.iter().filter(is_selected).map(edit_record).collect()
    }
}

/// Replaces the status of the object `node`, or inserts it as the first key.
fn edit_field(node: Node, StatusField { keys, finished_value }: StatusField) -> Result<TextEdit> {
    let table = node.to_table()?;
    let find_value = |key: &&str| table.find_entries(&[*key]).next().map(|entry| entry.value);
    Ok(match keys.iter().find_map(find_value) {
        Some(value) => TextEdit { range: value.get_span(), replacement: finished_value.into() },
        None => {
            let start = node.get_span().start + '{'.len_utf8();
            let replacement = format!("\"{}\":{finished_value},", keys[0]);
            TextEdit { range: start..start, replacement }
        }
    })
}
