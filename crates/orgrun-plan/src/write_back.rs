//! Marks tasks as finished in a plan's files, and changes no other byte.

use std::collections::HashSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use orgrun_core::TaskId;

use crate::file::{FileError, Source};
use crate::import::backlog;
use crate::input::{Entries, Input};
use crate::options::PlanOptions;

/// Replaces a byte range of [`Source::text`].
pub(crate) struct TextEdit {
    pub range: Range<usize>,
    pub replacement: String,
}

/// Marks tasks as finished in one file of a plan.
#[derive(Clone, Debug)]
pub struct StatusEditor {
    path: PathBuf,
    selection: Selection,
}

#[derive(Clone, Debug)]
enum Selection {
    /// Some tasks of a file that holds a whole plan.
    Tasks { ids: HashSet<TaskId>, tag: Option<String> },
    /// The only task of a Backlog.md file.
    BacklogTask { finished_status: String },
}

impl StatusEditor {
    /// Returns an editor for each file of the plan at `path` that holds any of the tasks `ids`.
    /// `tag` selects the list of a Task Master file.
    pub fn list_for_tasks(
        path: &Path,
        tag: Option<&str>,
        ids: HashSet<TaskId>,
    ) -> Result<Vec<Self>, FileError> {
        if !path.is_dir() {
            let selection = Selection::Tasks { ids, tag: tag.map(Into::into) };
            return Ok(vec![Self { path: path.into(), selection }]);
        }
        let directory = backlog::Directory::read(path)?;
        let (paths, finished_status) = directory.find_task_files(&ids)?;
        let selection = Selection::BacklogTask { finished_status };
        Ok(paths.into_iter().map(|path| Self { path, selection: selection.clone() }).collect())
    }

    /// The file that [`StatusEditor::mark_finished`] applies to.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns `bytes`, a version of the file, with the tasks marked as finished. Returns `None` if
    /// that changes nothing, because each task is missing, finished or cancelled, or because the
    /// format has no status.
    pub fn mark_finished(&self, bytes: &[u8]) -> Result<Option<Vec<u8>>, FileError> {
        let source = Source::decode(&self.path, bytes)?;
        let edits = match &self.selection {
            Selection::BacklogTask { finished_status } => {
                Vec::from_iter(backlog::edit_status(&source, finished_status)?)
            }
            Selection::Tasks { ids, tag } => {
                let input = Input::File(source);
                let options = PlanOptions { tag: tag.clone(), include_all: false };
                let parsed = input.parse()?;
                match parsed.read_entries(&options)? {
                    Entries::Native(_) => Vec::new(),
                    Entries::Imported(import) => import.edit_statuses(ids)?,
                }
            }
        };
        Ok((!edits.is_empty()).then(|| apply_edits(bytes, edits)))
    }
}

/// Applies `edits`, whose ranges count a CRLF as one byte, and keeps the encoding of `bytes`.
fn apply_edits(bytes: &[u8], mut edits: Vec<TextEdit>) -> Vec<u8> {
    let encoding = Encoding::for_bom(bytes).map(|(encoding, _)| encoding);
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let mut output = String::from(if encoding.is_some() { "\u{feff}" } else { "" });
    let mut line_ends = text.match_indices("\r\n").map(|(offset, _)| offset).peekable();
    let mut removed_count = 0;
    let mut restore_offset = |offset: usize| {
        while line_ends.next_if(|line_end| *line_end < offset + removed_count).is_some() {
            removed_count += 1;
        }
        offset + removed_count
    };
    edits.sort_by_key(|edit| edit.range.start);
    let mut copied_end = 0;
    for TextEdit { range, replacement } in edits {
        output.push_str(&text[copied_end..restore_offset(range.start)]);
        output.push_str(&replacement);
        copied_end = restore_offset(range.end);
    }
    output.push_str(&text[copied_end..]);
    if encoding == Some(UTF_16LE) {
        output.encode_utf16().flat_map(u16::to_le_bytes).collect()
    } else if encoding == Some(UTF_16BE) {
        output.encode_utf16().flat_map(u16::to_be_bytes).collect()
    } else {
        output.into_bytes()
    }
}
