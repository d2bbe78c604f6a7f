//! Wraps sled with the settings and syncs that make its writes durable.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Seek, SeekFrom};
use std::ops::RangeInclusive;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use sled::IVec;

use super::errors::{WithPath, create_damage_error};
use super::frame::{self, Change, FrameHeader, Key};
use super::sled_format::SEGMENT_BYTES;
use super::{files, integrity_check};
use crate::StoreError;

/// The file in which sled keeps its log.
pub const FILE: &str = "db";

/// The maximum payload of one value. sled moves a leaf larger than a quarter of a segment to a blob
/// file that it never syncs. A leaf has up to 20 values, and 31 of this size stay below that limit.
pub const MAX_VALUE_BYTES: usize = SEGMENT_BYTES / 128;

/// sled frees no memory and no segment during a batch, so a larger write is split into several.
const MAX_BATCH_BYTES: usize = 1 << 20;

const CACHE_BYTES: u64 = 8 << 20;

/// sled evicts from its cache only after about 16,000 lookups, whatever their size. One extra lookup
/// for each so many bytes read or written limits the cache's excess to about 16 MB.
const BYTES_PER_LOOKUP: usize = 1 << 10;

pub struct Database {
    db: sled::Db,
    /// A second handle to sled's file, for `fdatasync`: sled's `flush` is not durable on Linux.
    file: File,
    directory: PathBuf,
}

fn open_sled(directory: &Path) -> Result<sled::Db, StoreError> {
    let config = sled::Config::new().path(directory).flush_every_ms(None);
    config.segment_size(SEGMENT_BYTES).cache_capacity(CACHE_BYTES).open().with_path(directory)
}

fn get_value_size((_, value): &Change) -> usize {
    value.as_ref().map_or(0, |value| value.len())
}

impl Database {
    pub fn create(directory: &Path) -> Result<(), StoreError> {
        open_sled(directory)?.flush().with_path(directory)?;
        [FILE, "conf"].iter().try_for_each(|name| files::sync_path(&directory.join(name)))
    }

    pub fn open(directory: &Path) -> Result<Self, StoreError> {
        let names = files::list_file_names(directory)?;
        if !names.iter().any(|name| name == FILE) {
            return Err(create_damage_error(directory, "its file `db` is missing"));
        }
        let path = directory.join(FILE);
        let file = OpenOptions::new().read(true).write(true).open(&path).with_path(&path)?;
        // sled holds its own lock until the last of its threads has finished with the file.
        if !files::lock_with_timeout(&file).with_path(&path)? {
            let message = format!("{} is open in another process; stop that", path.display());
            return Err(StoreError::Locked(message));
        }
        file.unlock().with_path(&path)?;
        // A kill during recovery leaves a partial page table, which sled would try to read.
        for name in names.iter().filter(|name| name.ends_with(".generating")) {
            fs::remove_file(directory.join(name)).with_path(directory)?;
        }
        // After a kill, the file may end with writes that are only in the page cache.
        file.sync_data().with_path(&path)?;
        integrity_check::prepare_for_recovery(directory, &file)?;
        let db = open_sled(directory)?;
        files::sync_path(directory)?;
        Ok(Self { db, file, directory: directory.into() })
    }

    pub fn scan(
        &self,
        keys: RangeInclusive<Key>,
    ) -> impl DoubleEndedIterator<Item = Result<(IVec, IVec), StoreError>> {
        let mut byte_count = 0;
        self.db.range(keys).map(move |entry| {
            let (key, value) = entry.with_path(&self.directory)?;
            byte_count += value.len();
            self.trigger_cache_eviction(&key, byte_count)?;
            byte_count %= BYTES_PER_LOOKUP;
            Ok((key, value))
        })
    }

    fn trigger_cache_eviction(&self, key: &Key, byte_count: usize) -> Result<(), StoreError> {
        (0..byte_count / BYTES_PER_LOOKUP)
            .try_for_each(|_| self.db.get(key).map(drop))
            .with_path(&self.directory)
    }

    pub fn parse_frame_header(&self, value: &[u8]) -> Result<FrameHeader, StoreError> {
        frame::parse(value)
            .map(|(header, _)| header)
            .ok_or_else(|| create_damage_error(&self.directory, "a value fails its checksum"))
    }

    /// Returns the changes that remove the first `limit` keys in the range `keys`.
    pub fn plan_removals(
        &self,
        keys: RangeInclusive<Key>,
        limit: usize,
    ) -> Result<Vec<Change>, StoreError> {
        self.scan(keys).take(limit).map(|entry| Ok((entry?.0, None))).collect()
    }

    /// Writes `changes` durably. A crash keeps a prefix of them, and keeps all or none if their
    /// total size is below `MAX_BATCH_BYTES`.
    pub fn write(&self, changes: impl IntoIterator<Item = Change>) -> Result<(), StoreError> {
        let (mut batch, mut batch_bytes) = (Vec::new(), 0);
        for change in changes {
            // Even a small change makes sled copy a leaf's keys.
            batch_bytes += get_value_size(&change).max(512);
            batch.push(change);
            if batch_bytes >= MAX_BATCH_BYTES {
                self.write_batch(std::mem::take(&mut batch))?;
                batch_bytes = 0;
            }
        }
        self.write_batch(batch)
    }

    fn write_batch(&self, changes: Vec<Change>) -> Result<(), StoreError> {
        match &changes[..] {
            [] => return Ok(()),
            // One insert is atomic by itself, and a batch would cost a second disk write.
            [(key, Some(value))] => self.db.insert(key, value).map(drop),
            _ => {
                let mut batch = sled::Batch::default();
                for (key, value) in &changes {
                    match value {
                        Some(value) => batch.insert(key, value),
                        None => batch.remove(key),
                    }
                }
                self.db.apply_batch(batch)
            }
        }
        .with_path(&self.directory)?;
        for change in &changes {
            self.trigger_cache_eviction(&change.0, get_value_size(change))?;
        }
        self.db.flush().with_path(&self.directory)?;
        // Large writes fill a segment in too few syncs for preallocation to pay off.
        if changes.iter().map(get_value_size).sum::<usize>() < MAX_VALUE_BYTES {
            self.preallocate_segment().with_path(&self.directory)?;
        }
        self.file.sync_data().with_path(&self.directory)
    }

    /// Extends the file with zeros to the end of its last segment, as sled's recovery does. A sync
    /// is faster when it doesn't have to record a new file length.
    ///
    /// sled must have no write in progress, which holds after a flush by its only calling thread.
    fn preallocate_segment(&self) -> io::Result<()> {
        let length = (&self.file).seek(SeekFrom::End(0))?;
        let padding_bytes = length.next_multiple_of(SEGMENT_BYTES as u64) - length;
        self.file.write_all_at(&vec![0; padding_bytes as usize], length)
    }
}
