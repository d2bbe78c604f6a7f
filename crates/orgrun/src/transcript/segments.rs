//! The files of a transcript. It is one stream of JSON lines, split into segments that are named
//! by the offset of their first byte, so that the oldest can be deleted without moving any cursor.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{fstatvfs, statvfs};

const MAX_SEGMENT_BYTES: u64 = 4 << 20;
const MAX_TOTAL_BYTES: u64 = 1 << 30;
/// The free space that is left for the log, unless that is over a quarter of the file system.
const MIN_FREE_BYTES: u64 = 1 << 30;

pub(super) struct Segment {
    pub path: PathBuf,
    pub start: u64,
    pub end: u64,
    modified_at: SystemTime,
}

/// Returns the segments in `directory` in stream order. They may be deleted concurrently.
pub(super) fn list_segments(directory: &Path) -> io::Result<Vec<Segment>> {
    let entries = match fs::read_dir(directory) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let parse_entry = |entry: fs::DirEntry| {
        let start: u64 = entry.file_name().to_str()?.strip_suffix(".jsonl")?.parse().ok()?;
        let metadata = entry.metadata().ok()?;
        let (end, modified_at) = (start.checked_add(metadata.len())?, metadata.modified().ok()?);
        Some(Segment { path: entry.path(), start, end, modified_at })
    };
    let mut segments: Vec<_> = entries.flatten().filter_map(parse_entry).collect();
    segments.sort_unstable_by_key(|segment| segment.start);
    Ok(segments)
}

/// Appends to one transcript. It holds no file open, so an idle run costs no descriptor.
pub(super) struct SegmentWriter {
    directory: PathBuf,
    /// The offset of the current segment. It is `None` at first and after an error, so that a line
    /// is never appended to a partial one.
    start: Option<u64>,
    end: u64,
}

impl SegmentWriter {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, start: None, end: 0 }
    }

    pub fn append_line(&mut self, line: &[u8]) -> io::Result<()> {
        let current = self.start.take().filter(|start| self.end - start < MAX_SEGMENT_BYTES);
        let current = current.and_then(|start| {
            Some((start, File::options().append(true).open(self.get_path(start)).ok()?))
        });
        let (start, mut file) = current.map_or_else(|| self.create_segment(), Ok)?;
        if let Ok(disk) = fstatvfs(&file) {
            let required = MIN_FREE_BYTES.min(disk.f_blocks.saturating_mul(disk.f_frsize) / 4);
            if disk.f_bavail.saturating_mul(disk.f_frsize) < required {
                self.start = Some(start);
                return Err(io::Error::other(format!("the disk must keep {required} bytes free")));
            }
        }
        file.write_all(line)?;
        (self.start, self.end) = (Some(start), self.end + line.len() as u64);
        Ok(())
    }

    fn create_segment(&mut self) -> io::Result<(u64, File)> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.directory)?;
        self.end = self.end.max(list_segments(&self.directory)?.last().map_or(0, |last| last.end));
        let path = self.get_path(self.end);
        Ok((self.end, File::options().append(true).create(true).mode(0o600).open(path)?))
    }

    fn get_path(&self, start: u64) -> PathBuf {
        self.directory.join(format!("{start:016}.jsonl"))
    }
}

/// The budget for all transcripts in `root_directory`, which is less on a small file system.
pub(super) fn get_size_budget(root_directory: &Path) -> u64 {
    let capacity = statvfs(root_directory).map_or(0, |disk| disk.f_blocks * disk.f_frsize);
    if capacity == 0 { MAX_TOTAL_BYTES } else { MAX_TOTAL_BYTES.min(capacity / 16) }
}

/// Deletes the least recently written segments of any run until at most `max_bytes` remain.
pub(super) fn evict_segments(root_directory: &Path, max_bytes: u64) {
    let list_paths = |path: PathBuf| {
        fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path())
    };
    let mut segments: Vec<_> = list_paths(root_directory.to_owned())
        .flat_map(list_paths)
        .flat_map(|directory| list_segments(&directory).unwrap_or_default())
        .collect();
    segments
        .sort_unstable_by_key(|segment| std::cmp::Reverse((segment.modified_at, segment.start)));
    let mut total_bytes = 0;
    for segment in segments {
        total_bytes += segment.end - segment.start;
        if total_bytes > max_bytes {
            fs::remove_file(segment.path).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn eviction_deletes_the_oldest_segments_and_offsets_keep_increasing() {
        let root_directory = tempfile::tempdir().unwrap();
        let directory = root_directory.path().join("run/instance");
        let list_starts =
            || Vec::from_iter(list_segments(&directory).unwrap().iter().map(|found| found.start));
        for _ in 0..3 {
            SegmentWriter::new(directory.clone()).append_line(b"012345678\n").unwrap();
        }
        let mut writer = SegmentWriter::new(directory.clone());
        writer.append_line(b"012345678\n").unwrap();
        evict_segments(root_directory.path(), 25);
        assert_eq!(list_starts(), [20, 30]);
        evict_segments(root_directory.path(), 0);
        writer.append_line(b"\n").unwrap();
        assert_eq!(list_starts(), [40]);
    }
}
