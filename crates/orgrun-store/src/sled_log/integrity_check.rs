//! Checks sled's file before sled opens it.
//!
//! sled's recovery skips what follows a corrupt message, and overwrites what it then considers free
//! space or a torn write. So definite corruption must fail the opening before recovery starts.
//! Bytes that either a crash or corruption could explain are copied to a backup file, which is kept
//! for salvage until the store has been found complete.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::errors::{WithPath, create_damage_error};
use super::sled_format::{
    BATCH_MANIFEST_KIND, Lsn, MAX_SLACK_BYTES, Message, PADDING_KIND, PAGE_REPLACEMENT_KINDS,
    PAGE_WRITE_KINDS, SEGMENT_BYTES, SEGMENT_HEADER_BYTES, count_pages, parse_message,
    parse_segment_header,
};
use super::{files, metadata};
use crate::StoreError;

const SEGMENT_LENGTH: u64 = SEGMENT_BYTES as u64;
/// Starts the name of every backup file.
const BACKUP_PREFIX: &str = "tail.";
/// Starts the name of the backup of a segment that was discarded as partly reused.
const SEGMENT_BACKUP_PREFIX: &str = "tail.segment-";

/// The segments of sled's file that have a header.
struct SegmentTable<'a> {
    file: &'a File,
    file_length: u64,
    /// Each segment's offset in the file, by its first LSN.
    offsets: BTreeMap<Lsn, u64>,
    /// sled has recorded that it wrote every byte before this LSN.
    stable_lsn: Lsn,
}

/// What sled's recovery will find.
struct RecoveryPreview {
    /// Where recovery stops: at a corrupt message, a missing segment, or a batch with either.
    end_lsn: Lsn,
    /// By page id, the LSN of the page's last replacement before `end_lsn`.
    last_replacements: BTreeMap<u64, Lsn>,
    /// The first LSNs of the stable segments that have a corrupt message.
    broken_segments: Vec<Lsn>,
}

/// Fails if recovery would meet corruption in `file`, and backs up the bytes that it would erase.
pub fn prepare_for_recovery(store_directory: &Path, file: &File) -> Result<(), StoreError> {
    let create_corruption_error = || {
        create_damage_error(
            store_directory,
            "a part of its file `db` is missing or fails its checksum",
        )
    };
    let (snapshot_lsn, page_count) = read_page_table_summary(store_directory)?;
    let segments = SegmentTable::read(file, snapshot_lsn).with_path(store_directory)?;
    let segments = segments.ok_or_else(create_corruption_error)?;
    let preview = segments.preview_recovery(snapshot_lsn).with_path(store_directory)?;

    // Page ids are consecutive, so a skipped id was written to a segment that is missing.
    let new_page_ids = preview.last_replacements.range(page_count..).map(|(page_id, _)| *page_id);
    let skips_page = new_page_ids.zip(page_count..).any(|(actual, expected)| actual != expected);
    if preview.end_lsn < segments.stable_lsn || skips_page {
        return Err(create_corruption_error());
    }

    // When sled reuses a free segment, a crash can persist part of the new body under the old
    // header. A segment that still holds live data was never free, so it is corrupt.
    let mut reused_segments = Vec::new();
    for &start_lsn in &preview.broken_segments {
        let offset = segments.offsets[&start_lsn];
        let bytes = segments.read_segment(offset).with_path(store_directory)?;
        if preview.has_live_message(start_lsn, &bytes) {
            return Err(create_corruption_error());
        }
        reused_segments.push((offset, bytes));
    }

    let tail = segments.read_tail(preview.end_lsn).with_path(store_directory)?;
    if tail.iter().fold(0, |union, byte| union | byte) != 0 {
        write_backup(store_directory, BACKUP_PREFIX, &tail)?;
    }
    for (offset, bytes) in reused_segments {
        write_backup(store_directory, SEGMENT_BACKUP_PREFIX, &bytes)?;
        // Without a header, sled treats the segment as free and doesn't parse its mixed contents.
        file.write_all_at(&[0; SEGMENT_HEADER_BYTES], offset)
            .and_then(|()| file.sync_data())
            .with_path(store_directory)?;
    }
    Ok(())
}

/// Whether a segment was discarded as partly reused and the store has not been found complete
/// since. Its unreadable messages may have been live, which only reading every record can rule out.
pub fn requires_full_check(store_directory: &Path) -> Result<bool, StoreError> {
    let names = files::list_file_names(store_directory)?;
    Ok(names.iter().any(|name| name.starts_with(SEGMENT_BACKUP_PREFIX)))
}

pub fn list_backups(store_directory: &Path) -> Result<Vec<PathBuf>, StoreError> {
    let names = files::list_file_names(store_directory)?.into_iter();
    let backup_names = names.filter(|name| name.starts_with(BACKUP_PREFIX));
    Ok(backup_names.map(|name| store_directory.join(name)).collect())
}

/// Removes the backups. The caller has checked that the store has all acknowledged records.
pub fn remove_backups(store_directory: &Path) -> Result<(), StoreError> {
    list_backups(store_directory)?.iter().try_for_each(|path| fs::remove_file(path).with_path(path))
}

/// The file is named after its checksum, so that it replaces no backup of an earlier opening.
fn write_backup(store_directory: &Path, prefix: &str, bytes: &[u8]) -> Result<(), StoreError> {
    let name = format!("{prefix}{:08x}", crc32fast::hash(bytes));
    files::write_synced(&store_directory.join(name), bytes)?;
    files::sync_path(store_directory)
}

/// Returns the LSN and page count of the newest `snap.*` file. sled saves its page table there at
/// each opening, and the next recovery replays only what was written after that LSN.
fn read_page_table_summary(store_directory: &Path) -> Result<(Lsn, u64), StoreError> {
    let parse_lsn = |name: &str| u64::from_str_radix(name.strip_prefix("snap.")?, 16).ok();
    let names = files::list_file_names(store_directory)?.into_iter();
    let Some((lsn, name)) = names.filter_map(|name| Some((parse_lsn(&name)?, name))).max() else {
        return Ok((0, 0));
    };
    let snapshot = files::read_if_exists(&store_directory.join(&name))?.unwrap_or_default();
    let page_count = count_pages(&snapshot)
        .ok_or_else(|| metadata::create_unreadable_file_error(store_directory, &name))?;
    Ok((lsn, page_count))
}

fn round_down_to_segment(lsn: Lsn) -> Lsn {
    lsn / SEGMENT_LENGTH * SEGMENT_LENGTH
}

impl<'a> SegmentTable<'a> {
    /// Returns `None` if a header is corrupt or a stable segment is truncated.
    fn read(file: &'a File, snapshot_lsn: Lsn) -> io::Result<Option<Self>> {
        let file_length = file.metadata()?.len();
        let mut table =
            Self { file, file_length, offsets: BTreeMap::new(), stable_lsn: snapshot_lsn };
        let offset_limit = file_length.saturating_sub(SEGMENT_HEADER_BYTES as u64 - 1);
        for offset in (0..offset_limit).step_by(SEGMENT_BYTES) {
            let mut bytes = [0; SEGMENT_HEADER_BYTES];
            file.read_exact_at(&mut bytes, offset)?;
            if bytes == [0; SEGMENT_HEADER_BYTES] {
                continue;
            }
            let Some(header) = parse_segment_header(&bytes) else { return Ok(None) };
            table.offsets.insert(header.start_lsn, offset);
            table.stable_lsn = table.stable_lsn.max(header.stable_lsn);
        }
        let is_complete = table
            .offsets
            .range(..round_down_to_segment(table.stable_lsn))
            .all(|(_, offset)| offset + SEGMENT_LENGTH <= file_length + MAX_SLACK_BYTES as u64);
        Ok(is_complete.then_some(table))
    }

    fn read_segment(&self, offset: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; SEGMENT_LENGTH.min(self.file_length - offset) as usize];
        self.file.read_exact_at(&mut bytes, offset).map(|()| bytes)
    }

    fn preview_recovery(&self, snapshot_lsn: Lsn) -> io::Result<RecoveryPreview> {
        let mut lsn = round_down_to_segment(snapshot_lsn);
        let mut last_batch = 0..=0;
        let (mut replacements, mut broken_segments) = (Vec::new(), Vec::new());
        for (&start_lsn, &offset) in self.offsets.range(lsn..) {
            // A gap between stable segments is normal: sled has reused the missing ones.
            if start_lsn != lsn && start_lsn >= self.stable_lsn {
                break;
            }
            let next_segment_lsn = start_lsn + SEGMENT_LENGTH;
            let bytes = self.read_segment(offset)?;
            let mut rest = bytes.get(SEGMENT_HEADER_BYTES..).unwrap_or_default();
            lsn = start_lsn + SEGMENT_HEADER_BYTES as u64;
            while let Some((Message { kind, page_id, body }, remaining)) =
                parse_message(rest, start_lsn)
            {
                if kind == PADDING_KIND {
                    lsn = next_segment_lsn;
                    break;
                }
                if let (BATCH_MANIFEST_KIND, Ok(last_lsn)) = (kind, body.try_into()) {
                    last_batch = lsn..=u64::from_le_bytes(last_lsn);
                }
                if PAGE_REPLACEMENT_KINDS.contains(&kind) {
                    replacements.push((page_id, lsn));
                }
                lsn += (rest.len() - remaining.len()) as u64;
                rest = remaining;
            }
            if lsn + (MAX_SLACK_BYTES as u64) < next_segment_lsn {
                if next_segment_lsn >= self.stable_lsn {
                    break;
                }
                broken_segments.push(start_lsn);
            }
            lsn = next_segment_lsn;
        }
        let end_lsn = if last_batch.contains(&lsn) { *last_batch.start() } else { lsn };
        let mut last_replacements = BTreeMap::new();
        last_replacements.extend(replacements.into_iter().filter(|(_, lsn)| *lsn < end_lsn));
        Ok(RecoveryPreview { end_lsn, last_replacements, broken_segments })
    }

    /// Returns the contents of all segments from `lsn` on.
    fn read_tail(&self, lsn: Lsn) -> io::Result<Vec<u8>> {
        let mut tail = Vec::new();
        for (&start_lsn, &offset) in self.offsets.range(round_down_to_segment(lsn)..) {
            let skipped_bytes = lsn.saturating_sub(start_lsn) as usize;
            tail.extend(self.read_segment(offset)?.get(skipped_bytes..).unwrap_or_default());
        }
        Ok(tail)
    }
}

impl RecoveryPreview {
    /// Whether `segment` has an intact message, at any offset, for a page that no later segment
    /// replaces.
    fn has_live_message(&self, start_lsn: Lsn, segment: &[u8]) -> bool {
        let is_replaced = |page_id| {
            self.last_replacements
                .get(&page_id)
                .is_some_and(|&lsn| lsn >= start_lsn + SEGMENT_LENGTH)
        };
        (SEGMENT_HEADER_BYTES..segment.len())
            .filter_map(|offset| parse_message(&segment[offset..], start_lsn))
            .any(|(message, _)| {
                PAGE_WRITE_KINDS.contains(&message.kind) && !is_replaced(message.page_id)
            })
    }
}
