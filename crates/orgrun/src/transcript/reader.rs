//! Reads pages of a transcript from its files, so that a slow reader never delays a writer.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Seek, SeekFrom};
use std::path::Path;

use orgrun_core::{AgentId, TaskId, TurnId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::event::TranscriptEntry;
use super::segments::{Segment, list_segments};

const MAX_PAGE_BYTES: u64 = 256 << 10;

/// Selects entries of a transcript. The default selects all of them.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TranscriptQuery {
    /// The cursor of the last page or entry that the client already has. The default is 0.
    pub after: u64,
    /// Skips all but this many of the latest matching entries.
    pub last: Option<usize>,
    /// Selects the turns that started with this task.
    pub task: Option<TaskId>,
    /// Selects the turns of this agent.
    pub member: Option<AgentId>,
    /// Selects this turn.
    pub turn: Option<TurnId>,
}

/// Consecutive matching entries of a transcript.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TranscriptPage {
    /// The entries, oldest first. The list is empty only at the end of the transcript.
    pub entries: Vec<TranscriptEntry>,
    /// The value of `after` for the next page.
    pub cursor: u64,
}

impl TranscriptQuery {
    /// Returns the query for the page after `page`.
    #[must_use]
    pub fn continue_after(self, page: &TranscriptPage) -> Self {
        Self { after: page.cursor, last: None, ..self }
    }

    fn matches(&self, entry: &TranscriptEntry) -> bool {
        (self.task.is_none() || self.task == entry.task)
            && self.member.as_ref().is_none_or(|member| *member == entry.member)
            && self.turn.is_none_or(|turn| turn == entry.turn)
    }
}

pub(super) fn read_page(directory: &Path, query: &TranscriptQuery) -> io::Result<TranscriptPage> {
    let segments = list_segments(directory)?;
    let end = segments.last().map_or(0, |last| last.end);
    // A cursor past the end belongs to files that have been deleted or are on another host.
    let mut cursor = if query.after > end { 0 } else { query.after };
    if let Some(count) = query.last {
        cursor = cursor.max(find_latest_entries(&segments, query, count)?);
    }
    let (mut entries, mut byte_count) = (Vec::new(), 0);
    for segment in &segments {
        if segment.end <= cursor || byte_count >= MAX_PAGE_BYTES {
            continue;
        }
        cursor = scan_segment(segment, cursor, query, |start, entry| {
            byte_count += entry.cursor - start;
            entries.push(entry);
            byte_count < MAX_PAGE_BYTES
        })?;
    }
    Ok(TranscriptPage { entries, cursor })
}

/// Returns the offset at which the last `count` matching entries start.
fn find_latest_entries(
    segments: &[Segment],
    query: &TranscriptQuery,
    mut count: usize,
) -> io::Result<u64> {
    for segment in segments.iter().rev() {
        let mut offsets = Vec::new();
        let end = scan_segment(segment, 0, query, |start, _| {
            offsets.push(start);
            true
        })?;
        match offsets.len().checked_sub(count) {
            Some(index) => return Ok(offsets.get(index).copied().unwrap_or(end)),
            None => count -= offsets.len(),
        }
    }
    Ok(0)
}

/// Calls `visit` with the offset of each matching entry from `cursor` on, until it returns false.
/// Returns the offset after the last complete line that was read.
fn scan_segment(
    segment: &Segment,
    cursor: u64,
    query: &TranscriptQuery,
    mut visit: impl FnMut(u64, TranscriptEntry) -> bool,
) -> io::Result<u64> {
    let mut reader = match File::open(&segment.path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(segment.end),
        file => BufReader::new(file?),
    };
    let (mut offset, mut line) = (cursor.max(segment.start), Vec::new());
    reader.seek(SeekFrom::Start(offset - segment.start))?;
    while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
        let start = offset;
        offset += line.len() as u64;
        if let Ok(entry) = serde_json::from_slice::<TranscriptEntry>(&line)
            && query.matches(&entry)
            && !visit(start, TranscriptEntry { cursor: offset, ..entry })
        {
            break;
        }
        line.clear();
    }
    Ok(offset)
}
