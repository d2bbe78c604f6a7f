//! The high-water mark: counts of what the store has acknowledged, kept outside sled.
//!
//! sled treats corruption near the end of its file as a torn write, and silently drops the rest. A
//! hash chain can't reveal a missing suffix, but a count in another file does.

use std::path::Path;

use super::{files, metadata};
use crate::{StoreError, checksum};

pub const FILE: &str = "mark";
/// The file holds two identical copies of the counts.
pub const FILE_BYTES: usize = 2 * COPY_BYTES;
const COPY_BYTES: usize = 16 + checksum::BYTES;

/// Two counts that never decrease.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HighWaterMark {
    /// Records ever stored, including those of deleted runs.
    pub record_count: u64,
    pub deleted_run_count: u64,
}

impl HighWaterMark {
    /// Returns `None` if the file is missing or both copies are corrupt.
    pub fn read(store_directory: &Path) -> Result<Option<Self>, StoreError> {
        Ok(files::read_if_exists(&store_directory.join(FILE))?
            .and_then(|bytes| Self::decode(&bytes)))
    }

    /// Like `read`, with a damage error in place of `None`.
    pub fn read_required(store_directory: &Path) -> Result<Self, StoreError> {
        Self::read(store_directory)?
            .ok_or_else(|| metadata::create_unreadable_file_error(store_directory, FILE))
    }

    /// Decodes the first copy in `bytes` whose checksum matches.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        bytes.chunks(COPY_BYTES).find_map(|copy| {
            let (&[record_count, deleted_run_count], []) = checksum::strip(copy)?.as_chunks()
            else {
                return None;
            };
            Some(Self {
                record_count: u64::from_le_bytes(record_count),
                deleted_run_count: u64::from_le_bytes(deleted_run_count),
            })
        })
    }

    /// Returns the file's contents. They fit in one sector, so a power failure can't tear a write.
    pub fn encode(self) -> Vec<u8> {
        let counts = [self.record_count, self.deleted_run_count].map(u64::to_le_bytes);
        checksum::append(counts.concat()).repeat(2)
    }

    /// Describes what a store with the counts `actual` has lost, if anything.
    pub fn describe_loss(self, actual: Self) -> Option<String> {
        let Self { record_count, deleted_run_count } = self;
        if actual.record_count < record_count {
            let missing_count = record_count - actual.record_count;
            Some(format!("{missing_count} of its {record_count} log entries are missing"))
        } else if actual.deleted_run_count < deleted_run_count {
            let reappeared_count = deleted_run_count - actual.deleted_run_count;
            Some(format!("{reappeared_count} deleted runs have reappeared"))
        } else {
            None
        }
    }
}
