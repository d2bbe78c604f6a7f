//! The log's operations on an open store. They are synchronous, and run one at a time.

use std::collections::BTreeMap;
use std::fs::{File, OpenOptions};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use orgrun_core::{RunId, Seq};

use super::block::{self, RecordAssembler};
use super::catalog::Catalog;
use super::database::{self, Database, MAX_VALUE_BYTES};
use super::errors::{WithPath, catch_sled_panic, create_damage_error};
use super::frame::{self, Change, FrameHeader, RunHead, RunNumber};
use super::high_water_mark::{self, HighWaterMark};
use super::removal::{FileIdentity, create_removal_error};
use super::{integrity_check, metadata};
use crate::{RunListing, StoreError};

/// The approximate maximum size of one read or one snapshot operation, during which appends wait.
pub const CHUNK_BYTES: usize = VALUES_PER_CHUNK * MAX_VALUE_BYTES;
const VALUES_PER_CHUNK: usize = 64;

/// The maximum number of keys that one call to `purge_keys` removes.
const KEYS_PER_PURGE: usize = 256;

/// An [`Append`](crate::Append) without its callback.
pub struct AppendRequest {
    pub run: RunId,
    pub seq: Seq,
    pub records: Vec<Vec<u8>>,
    pub listing: RunListing,
}

/// Records that were read before they were requested.
struct PrefetchedPage {
    run_number: RunNumber,
    after: Seq,
    records: Vec<Vec<u8>>,
}

pub struct Store {
    pub directory: PathBuf,
    /// Reflects only durable writes.
    pub catalog: Catalog,
    database: Database,
    format_version: u32,
    mark_file: File,
    /// What this process last read from `mark_file` or wrote to it.
    mark: HighWaterMark,
    database_identity: FileIdentity,
    /// The other files without which the store can't be opened again.
    metadata_identities: Vec<FileIdentity>,
    /// After a failed write, the contents of sled's file are unknown until it is opened again.
    has_failed_write: bool,
    /// Set for good once a file is found to be removed or replaced.
    removal_error: Option<StoreError>,
    prefetched_page: Option<PrefetchedPage>,
}

impl Store {
    /// Checks that no acknowledged write is missing, and only then cleans up after a crash. The
    /// caller must hold the data directory's lock for as long as the store is open.
    pub fn open(directory: &Path) -> Result<Self, StoreError> {
        let format_version = metadata::read_format_version(directory)?;
        let mark = HighWaterMark::read_required(directory)?;
        let mark_path = directory.join(high_water_mark::FILE);
        let mark_file =
            OpenOptions::new().read(true).write(true).open(&mark_path).with_path(&mark_path)?;
        // The mark is read before every write, which would update its access time each time. Only
        // the file's owner may set the flag, and it is only an optimization.
        #[cfg(target_os = "linux")]
        rustix::fs::fcntl_setfl(&mark_file, rustix::fs::OFlags::NOATIME).ok();
        let read_identity = |name| FileIdentity::read(&directory.join(name));
        let metadata_files = [high_water_mark::FILE, metadata::FORMAT_FILE, metadata::SECRET_FILE];
        catch_sled_panic(directory, || {
            let mut store = Self {
                directory: directory.into(),
                catalog: Catalog::default(),
                database: Database::open(directory)?,
                format_version,
                mark_file,
                mark,
                database_identity: read_identity(database::FILE)?,
                metadata_identities: Result::from_iter(metadata_files.map(read_identity))?,
                has_failed_write: false,
                removal_error: None,
                prefetched_page: None,
            };
            let unpurged_runs = store.load_catalog()?;
            store.check_counts()?;
            if integrity_check::requires_full_check(directory)? {
                store.check_all_records()?;
            }
            integrity_check::remove_backups(directory)?;
            store.clean_up_after_crash(unpurged_runs)?;
            Ok(store)
        })
    }

    /// Checks the catalog's counts against the high-water mark on disk, and returns the mark.
    pub fn check_counts(&self) -> Result<HighWaterMark, StoreError> {
        let mark = HighWaterMark::read_required(&self.directory)?;
        match (mark.describe_loss(self.catalog.counts), self.catalog.count_missing_runs()) {
            (None, 0) => Ok(mark),
            (None, count) => Err(create_damage_error(
                &self.directory,
                format!("{count} of its runs are missing"),
            )),
            (Some(loss), _) => Err(create_damage_error(&self.directory, loss)),
        }
    }

    pub fn check_all_records(&self) -> Result<(), StoreError> {
        for head in self.catalog.runs.values() {
            let mut seq = 0;
            while seq < head.seq {
                seq += self.read_page(head, seq, usize::MAX)?.len() as Seq;
            }
        }
        Ok(())
    }

    /// Fails if any of the store's files was removed or replaced. Every later write then fails too.
    pub fn check_not_removed(&mut self) -> Result<(), StoreError> {
        self.check_database_not_removed()?;
        self.check_mark_not_overwritten()?;
        self.record_removal(self.metadata_identities.iter().try_for_each(FileIdentity::check))
    }

    fn check_database_not_removed(&mut self) -> Result<(), StoreError> {
        self.record_removal(self.database_identity.check())
    }

    /// Detects another store that was copied over this one, which leaves the inodes unchanged.
    fn check_mark_not_overwritten(&mut self) -> Result<(), StoreError> {
        let mut bytes = [0; high_water_mark::FILE_BYTES];
        let is_overwritten = self.mark_file.read_exact_at(&mut bytes, 0).is_ok()
            && HighWaterMark::decode(&bytes).is_some_and(|mark| mark != self.mark);
        self.record_removal(match is_overwritten {
            true => Err(create_removal_error(&self.directory.join(high_water_mark::FILE))),
            false => Ok(()),
        })
    }

    /// Returns the first error that any removal check has had, including the one with `result`.
    fn record_removal(&mut self, result: Result<(), StoreError>) -> Result<(), StoreError> {
        self.removal_error = self.removal_error.take().or(result.err());
        self.removal_error.clone().map_or(Ok(()), Err)
    }

    /// Fills the catalog, and returns the numbers of deleted runs that still have keys.
    fn load_catalog(&mut self) -> Result<Vec<RunNumber>, StoreError> {
        let mut unpurged_runs = Vec::new();
        // Deleted ranges sort before heads.
        for entry in self.database.scan(frame::get_catalog_keys()) {
            match self.database.parse_frame_header(&entry?.1)? {
                FrameHeader::DeletedRange(range) => self.catalog.insert_deleted_range(range),
                FrameHeader::Head(head) if self.catalog.is_deleted(head.run_number) => {
                    unpurged_runs.push(head.run_number);
                }
                FrameHeader::Head(head) if head.is_dirty => {
                    self.catalog.insert_run(self.advance_head(head)?);
                }
                FrameHeader::Head(head) => self.catalog.insert_run(head),
                FrameHeader::Part(_) => {
                    return Err(create_damage_error(
                        &self.directory,
                        "a catalog key holds a block",
                    ));
                }
            }
        }
        Ok(unpurged_runs)
    }

    /// Advances a dirty head to the end of its run's last complete append.
    fn advance_head(&self, head: RunHead) -> Result<RunHead, StoreError> {
        for entry in self.database.scan(frame::get_block_keys(head.run_number, head.seq)).rev() {
            if let FrameHeader::Part(part) = self.database.parse_frame_header(&entry?.1)?
                && part.ends_append
            {
                return Ok(RunHead { seq: part.last_seq, listing: part.listing, ..head });
            }
        }
        Ok(head)
    }

    /// Rolls back incomplete appends and finishes deletions.
    fn clean_up_after_crash(
        &mut self,
        mut unpurged_runs: Vec<RunNumber>,
    ) -> Result<(), StoreError> {
        let dirty_heads = self.catalog.runs.values().filter(|head| head.is_dirty);
        for head in dirty_heads.cloned().collect::<Vec<_>>() {
            if head.seq == 0 {
                unpurged_runs.extend(self.mark_run_deleted(&head.name)?);
                continue;
            }
            let incomplete_keys = frame::get_block_keys(head.run_number, head.seq);
            let removals = self.database.plan_removals(incomplete_keys, usize::MAX)?;
            if !removals.is_empty() {
                let head = RunHead { generation: head.generation + 1, ..head };
                let head_change = FrameHeader::Head(head.clone()).to_change(&[]);
                self.write([head_change].into_iter().chain(removals))?;
                self.catalog.insert_run(head);
            }
        }
        for run_number in unpurged_runs {
            while !self.purge_keys(run_number)? {}
        }
        self.write_dirty_heads()?;
        self.write_high_water_mark()
    }

    /// Updates every stored head, so that the next opening needn't search for the end of a run.
    fn write_dirty_heads(&mut self) -> Result<(), StoreError> {
        let mut changes = Vec::new();
        for head in self.catalog.runs.values_mut().filter(|head| head.is_dirty) {
            head.is_dirty = false;
            changes.push(FrameHeader::Head(head.clone()).to_change(&[]));
        }
        self.write(changes)
    }

    pub fn close(mut self) -> Result<(), StoreError> {
        self.write_dirty_heads()?;
        self.mark_file.sync_data().with_path(&self.directory)
    }

    /// Succeeds only if `changes` are durable in the file that the store's path refers to.
    fn write(&mut self, changes: impl IntoIterator<Item = Change>) -> Result<(), StoreError> {
        self.check_mark_not_overwritten()?;
        // The flag stays set if the write fails or panics.
        if std::mem::replace(&mut self.has_failed_write, true) {
            return Err(StoreError::Closed);
        }
        self.database.write(changes)?;
        self.has_failed_write = false;
        self.check_database_not_removed()
    }

    /// The mark isn't synced, so after a power failure it may be behind, but is never ahead.
    fn write_high_water_mark(&mut self) -> Result<(), StoreError> {
        let result = self.mark_file.write_all_at(&self.catalog.counts.encode(), 0);
        match result {
            Ok(()) => self.mark = self.catalog.counts,
            Err(_) => self.has_failed_write = true,
        }
        result.with_path(&self.directory)
    }

    fn raise_format_version(&mut self, version: u32) -> Result<(), StoreError> {
        // The path may now belong to another store.
        self.check_not_removed()?;
        metadata::write_format_version(&self.directory, version)
            .inspect_err(|_| self.has_failed_write = true)?;
        self.format_version = version;
        Ok(())
    }

    /// Stores `requests` with one sync, and returns the result of each.
    pub fn append(
        &mut self,
        requests: Vec<AppendRequest>,
    ) -> Result<Vec<Result<(), StoreError>>, StoreError> {
        let mut pending_runs = BTreeMap::<RunId, (RunHead, Vec<Vec<u8>>)>::new();
        let mut head_changes = Vec::new();
        let mut max_run_number = self.catalog.max_run_number;
        let mut stage_request = |AppendRequest { run, seq, mut records, listing }| {
            let current_head =
                pending_runs.get(&run).map(|(head, _)| head).or(self.catalog.runs.get(&run));
            let last = current_head.map_or(0, |head| head.seq);
            if seq != last + 1 {
                return Err(StoreError::Conflict { run, seq, last });
            }
            if records.is_empty() {
                return Ok(());
            }
            let mut head = current_head.cloned().unwrap_or_else(|| {
                max_run_number += 1;
                let (run_number, name) = (max_run_number, run.clone());
                RunHead { run_number, name, seq: 0, listing, is_dirty: false, generation: 0 }
            });
            if !std::mem::replace(&mut head.is_dirty, true) {
                head_changes.push(FrameHeader::Head(head.clone()).to_change(&[]));
            }
            head = RunHead { seq: last + records.len() as Seq, listing, ..head };
            let (pending_head, pending_records) =
                pending_runs.entry(run).or_insert_with(|| (head.clone(), Vec::new()));
            *pending_head = head;
            if pending_records.is_empty() {
                *pending_records = records;
            } else {
                pending_records.append(&mut records);
            }
            Ok(())
        };
        let results = requests.into_iter().map(&mut stage_request).collect();
        let records = pending_runs.values().flat_map(|(_, records)| records);
        let required_version =
            records.map(|record| metadata::get_required_format_version(record)).max();
        if let Some(version) = required_version.filter(|&version| version > self.format_version) {
            self.raise_format_version(version)?;
        }
        let block_changes = pending_runs
            .values_mut()
            .flat_map(|(head, records)| block::encode_append(head, std::mem::take(records)));
        self.write(head_changes.into_iter().chain(block_changes))?;
        pending_runs.into_values().for_each(|(head, _)| self.catalog.insert_run(head));
        self.write_high_water_mark()?;
        Ok(results)
    }

    /// Reads a page and keeps it for the next call to `read` with the same `run` and `after`.
    pub fn prefetch(&mut self, run: &RunId, after: Seq, limit: usize) -> Result<(), StoreError> {
        let records = self.read(run, after, limit)?;
        let head = self.catalog.runs.get(run).filter(|_| !records.is_empty());
        self.prefetched_page =
            head.map(|head| PrefetchedPage { run_number: head.run_number, after, records });
        Ok(())
    }

    /// Implements [`Log::read`](crate::Log::read).
    pub fn read(
        &mut self,
        run: &RunId,
        after: Seq,
        limit: usize,
    ) -> Result<Vec<Vec<u8>>, StoreError> {
        let Some(head) = self.catalog.runs.get(run).filter(|head| after < head.seq) else {
            return Ok(Vec::new());
        };
        let is_requested =
            |page: &mut PrefetchedPage| (page.run_number, page.after) == (head.run_number, after);
        let Some(mut page) = self.prefetched_page.take_if(is_requested) else {
            return self.read_page(head, after, limit);
        };
        page.records.truncate(limit);
        Ok(page.records)
    }

    fn read_page(
        &self,
        head: &RunHead,
        after: Seq,
        limit: usize,
    ) -> Result<Vec<Vec<u8>>, StoreError> {
        let end_seq = head.seq.min(after.saturating_add(limit as Seq));
        let mut entries = self.database.scan(frame::get_block_keys(head.run_number, after));
        let mut assembler = RecordAssembler::new(after);
        let (mut records, mut byte_count) = (Vec::new(), 0);
        while assembler.seq < end_seq && (byte_count < CHUNK_BYTES || records.is_empty()) {
            let value = entries.next().transpose()?.unwrap_or_default().1;
            byte_count += value.len();
            match frame::parse(&value) {
                Some((FrameHeader::Part(part), payload)) => {
                    assembler.push_part(part, payload, &mut records)
                }
                _ => None,
            }
            .ok_or_else(|| {
                let (seq, run) = (assembler.seq + 1, &head.name);
                create_damage_error(
                    &self.directory,
                    format!("log entry {seq} of run {run} is missing"),
                )
            })?;
        }
        records.truncate(limit);
        Ok(records)
    }

    /// Deletes `run` atomically, and returns its number for `purge_keys`.
    pub fn mark_run_deleted(&mut self, run: &RunId) -> Result<Option<RunNumber>, StoreError> {
        let Some(head) = self.catalog.runs.get(run) else { return Ok(None) };
        let (run_number, (range, changes)) = (head.run_number, self.catalog.plan_deletion(head));
        self.write(changes)?;
        self.catalog.remove_run(run, range);
        self.write_high_water_mark()?;
        Ok(Some(run_number))
    }

    /// Removes some keys of a deleted run, and returns `true` if none remain. The head is removed
    /// last, so that an opening after a crash continues the purge.
    pub fn purge_keys(&mut self, run_number: RunNumber) -> Result<bool, StoreError> {
        let block_keys = frame::get_block_keys(run_number, 0);
        let mut changes = self.database.plan_removals(block_keys, KEYS_PER_PURGE)?;
        let snapshot_keys = frame::get_snapshot_keys(run_number, 0);
        changes.extend(self.database.plan_removals(snapshot_keys, KEYS_PER_PURGE - changes.len())?);
        let is_finished = changes.len() < KEYS_PER_PURGE;
        changes.extend(is_finished.then(|| (frame::encode_head_key(run_number), None)));
        self.write(changes)?;
        Ok(is_finished)
    }

    /// Stores one chunk of a snapshot. With `is_last`, also removes the remainder of a longer one.
    pub fn write_snapshot_chunk(
        &mut self,
        run: &RunId,
        chunk_index: usize,
        chunk: &[u8],
        is_last: bool,
    ) -> Result<(), StoreError> {
        let Some(&RunHead { run_number, .. }) = self.catalog.runs.get(run) else { return Ok(()) };
        let first_index = chunk_index * VALUES_PER_CHUNK;
        let mut changes: Vec<Change> = (first_index..)
            .zip(chunk.chunks(MAX_VALUE_BYTES))
            .map(|(index, value)| {
                (frame::encode_snapshot_key(run_number, index), Some(value.into()))
            })
            .collect();
        if is_last {
            let stale_keys = frame::get_snapshot_keys(run_number, first_index + changes.len());
            changes.extend(self.database.plan_removals(stale_keys, usize::MAX)?);
        }
        self.write(changes)
    }

    /// Returns one chunk of a snapshot. Only the last is shorter than `CHUNK_BYTES`.
    pub fn read_snapshot_chunk(
        &self,
        run: &RunId,
        chunk_index: usize,
    ) -> Result<Vec<u8>, StoreError> {
        let mut chunk = Vec::new();
        if let Some(head) = self.catalog.runs.get(run) {
            let keys = frame::get_snapshot_keys(head.run_number, chunk_index * VALUES_PER_CHUNK);
            for entry in self.database.scan(keys).take(VALUES_PER_CHUNK) {
                chunk.extend(&*entry?.1);
            }
        }
        Ok(chunk)
    }
}
