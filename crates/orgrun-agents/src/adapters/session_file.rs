//! Follows the file in which Codex records a conversation. Codex prints its usage only when a turn
//! completes, but writes it there after each model response.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use super::lines::{LineBatch, LineBuffer, MAX_MESSAGE_BYTES};

/// The files are in `YEAR/MONTH/DAY` directories.
const DIRECTORY_DEPTH: usize = 3;
/// A resumed conversation can be older, and then has no streamed usage.
const MAX_SEARCHED_DIRECTORIES: usize = 64;
const MAX_READ_BYTES: u64 = 1 << 20;

pub(super) struct SessionFile {
    directory: PathBuf,
    file: Option<File>,
    buffer: LineBuffer,
}

impl SessionFile {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, file: None, buffer: LineBuffer::new(MAX_MESSAGE_BYTES) }
    }

    /// Returns the next lines of the file for `conversation_id`, or `None` at its current end.
    pub fn read_batch(&mut self, conversation_id: &str) -> Option<LineBatch> {
        if self.file.is_none() {
            let suffix = format!("-{conversation_id}.jsonl");
            let mut directory_budget = MAX_SEARCHED_DIRECTORIES;
            let path = find_file(&self.directory, DIRECTORY_DEPTH, &suffix, &mut directory_budget)?;
            // The program can replace the file with a symbolic link or a named pipe.
            let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            self.file = rustix::fs::open(path, flags, Mode::empty()).ok().map(File::from);
            self.file.take_if(|file| !file.metadata().is_ok_and(|metadata| metadata.is_file()));
        }
        let mut chunk = Vec::new();
        self.file.as_ref()?.take(MAX_READ_BYTES).read_to_end(&mut chunk).ok()?;
        (!chunk.is_empty()).then(|| self.buffer.push(&chunk))
    }
}

/// Searches the latest dates first.
fn find_file(directory: &Path, depth: usize, suffix: &str, budget: &mut usize) -> Option<PathBuf> {
    *budget = budget.checked_sub(1)?;
    let mut entries: Vec<_> = fs::read_dir(directory).ok()?.flatten().collect();
    if depth == 0 {
        let has_suffix =
            |entry: &&fs::DirEntry| entry.file_name().to_string_lossy().ends_with(suffix);
        return entries.iter().find(has_suffix).map(fs::DirEntry::path);
    }
    entries.retain(|entry| entry.file_type().is_ok_and(|file_type| file_type.is_dir()));
    entries.sort_by_key(fs::DirEntry::file_name);
    entries.iter().rev().find_map(|entry| find_file(&entry.path(), depth - 1, suffix, budget))
}
