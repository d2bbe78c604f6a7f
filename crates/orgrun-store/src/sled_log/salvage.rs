//! Rebuilds a store from the frames in its files, without opening them with sled.
//!
//! sled has often written a value more than once, so a search for intact frames can recover even a
//! value whose current copy is corrupt.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use orgrun_core::{RunId, Seq};
use serde::Serialize;

use super::block::RecordAssembler;
use super::catalog::Catalog;
use super::data_directory::{self, get_store_directory};
use super::errors::WithPath;
use super::frame::{self, BlockPart, DeletedRange, FrameHeader, RunNumber};
use super::high_water_mark::HighWaterMark;
use super::store::{AppendRequest, Store};
use super::{database, integrity_check, metadata};
use crate::{RunListing, StoreError, checksum, record};

/// The number of bytes that are searched or copied at a time.
const CHUNK_BYTES: usize = 1 << 20;

/// What salvage copied, and what is missing from the copy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct SalvageReport {
    /// Every run for which a frame was found, sorted by name.
    pub runs: Vec<SalvagedRun>,
    /// The number of log entries that the high-water mark counts and no frame accounts for. They
    /// were at the ends of unknown runs. `None` if the mark is unreadable.
    pub untraced: Option<u64>,
}

/// How much of one run was copied.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct SalvagedRun {
    /// The run's name, or `salvaged-` and a number if the name was lost.
    pub run: RunId,
    /// The number of log entries in the new store. With 0, the new store doesn't have the run.
    pub saved: Seq,
    /// A lower bound on the number of log entries that the run had.
    pub known: Seq,
}

impl SalvageReport {
    /// Whether every log entry is known to have been copied.
    pub fn is_complete(&self) -> bool {
        self.untraced == Some(0) && self.runs.iter().all(|run| run.saved == run.known)
    }
}

impl fmt::Display for SalvageReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for SalvagedRun { run, saved, known } in
            self.runs.iter().filter(|run| run.saved < run.known)
        {
            writeln!(
                f,
                "Run {run} had at least {known} log entries; the first {saved} were saved."
            )?;
        }
        let run_count = self.runs.iter().filter(|run| run.saved > 0).count();
        let record_count: Seq = self.runs.iter().map(|run| run.saved).sum();
        write!(f, "Runs saved: {run_count}. Log entries saved: {record_count}.")?;
        match self.untraced {
            _ if self.is_complete() => write!(f, " Nothing is missing."),
            Some(0) => Ok(()),
            Some(count) => {
                write!(f, " Log entries missing from the ends of unknown runs: {count}.")
            }
            None => write!(f, " The high-water mark is lost, so later log entries may be missing."),
        }
    }
}

/// Every intact frame in a store's files.
#[derive(Default)]
struct RecoveredFrames {
    files: Vec<(PathBuf, File)>,
    runs: BTreeMap<RunNumber, RunFrames>,
    deleted_ranges: Vec<DeletedRange>,
}

/// The frames of one run.
#[derive(Default)]
struct RunFrames {
    name: Option<RunId>,
    max_head_seq: Seq,
    /// By generation, the lowest sequence number that a frame of that generation follows.
    generation_starts: BTreeMap<u32, Seq>,
    /// By `last_seq`, `generation` and `index`.
    parts: BTreeMap<(Seq, u32, u32), LocatedPart>,
}

/// A block part, and the location of its payload.
struct LocatedPart {
    part: BlockPart,
    /// An index into `RecoveredFrames::files`.
    file_index: usize,
    offset: u64,
    length: usize,
}

/// Implements [`SledLog::salvage`](crate::SledLog::salvage). Both paths are data directories.
pub fn salvage(source: &Path, destination: &Path) -> Result<SalvageReport, StoreError> {
    let source_store = get_store_directory(source);
    let database_path = source_store.join(database::FILE);
    if !source_store.exists() {
        return Err(StoreError::Io(format!("{} has no store", source.display())));
    }
    if !database_path.exists() {
        return Err(StoreError::Io(format!(
            "{} has no file `db`, so there is nothing to salvage; restore an export instead",
            source_store.display()
        )));
    }
    reject_existing_store(destination)?;
    metadata::reject_newer_format(&source_store)?;
    let _source_lock = data_directory::lock_for_reading(source)?;
    let mark = HighWaterMark::read(&source_store)?;
    let mut frames = RecoveredFrames::default();
    for path in [database_path].into_iter().chain(integrity_check::list_backups(&source_store)?) {
        frames.search_file(path)?;
    }
    // A deleted range only ever grows, so each covers the shorter ones that it overlaps.
    let mut deletions = Catalog::default();
    frames.deleted_ranges.sort_by_key(DeletedRange::count_runs);
    frames.deleted_ranges.iter().for_each(|range| deletions.insert_deleted_range(*range));

    let _destination_lock = data_directory::lock_data_directory(destination)?;
    // Another process may have created a store during the search.
    reject_existing_store(destination)?;
    let runs = data_directory::create_store(destination, |staging_directory| {
        let mut store = Store::open(staging_directory)?;
        let mut runs = BTreeMap::new();
        // Newest first: if two runs have the same name, the older one was deleted.
        for (run_number, run_frames) in frames.runs.iter().rev() {
            let run =
                run_frames.name.clone().unwrap_or_else(|| format!("salvaged-{run_number}").into());
            if !deletions.is_deleted(*run_number) && !runs.contains_key(&run) {
                runs.insert(run.clone(), frames.copy_run(run, run_frames, &mut store)?);
            }
        }
        store.close()?;
        Ok(runs)
    })?;
    let traced_count =
        deletions.counts.record_count + runs.values().map(|run| run.known).sum::<Seq>();
    let untraced = mark.map(|mark| mark.record_count.saturating_sub(traced_count));
    Ok(SalvageReport { runs: runs.into_values().collect(), untraced })
}

fn reject_existing_store(destination: &Path) -> Result<(), StoreError> {
    if get_store_directory(destination).exists() {
        let path = destination.display();
        return Err(StoreError::Io(format!("{path} already has a store; name a new directory")));
    }
    Ok(())
}

impl RecoveredFrames {
    fn search_file(&mut self, path: PathBuf) -> Result<(), StoreError> {
        let file = File::open(&path).with_path(&path)?;
        let (mut window, mut window_offset, mut has_more) = (Vec::new(), 0, true);
        while has_more {
            let mut chunk = (&file).take(CHUNK_BYTES as u64);
            has_more = chunk.read_to_end(&mut window).with_path(&path)? > 0;
            // A frame that starts after this index may extend beyond the window.
            let end_index = window.len().saturating_sub(if has_more { u16::MAX.into() } else { 0 });
            let mut index = 0;
            while index < end_index {
                let bytes = &window[index..];
                if let Some(length) = frame::parse_length(bytes)
                    && let Some((header, payload)) = frame::parse(bytes)
                {
                    let payload_index = index + length - checksum::BYTES - payload.len();
                    self.add_frame(header, window_offset + payload_index as u64, payload.len());
                    index += length;
                } else {
                    index += 1;
                }
            }
            window.drain(..index);
            window_offset += index as u64;
        }
        self.files.push((path, file));
        Ok(())
    }

    /// Records a frame of the file that is being searched. `offset` and `length` are its payload's.
    fn add_frame(&mut self, header: FrameHeader, offset: u64, length: usize) {
        match header {
            FrameHeader::DeletedRange(range) => self.deleted_ranges.push(range),
            FrameHeader::Head(head) => {
                let run_frames = self.runs.entry(head.run_number).or_default();
                run_frames.record_generation(head.generation, head.seq);
                run_frames.max_head_seq = run_frames.max_head_seq.max(head.seq);
                run_frames.name = Some(head.name);
            }
            FrameHeader::Part(part) => {
                let run_frames = self.runs.entry(part.run_number).or_default();
                run_frames.record_generation(part.generation, part.get_previous_seq());
                let located = LocatedPart { part, file_index: self.files.len(), offset, length };
                run_frames.parts.insert((part.last_seq, part.generation, part.index), located);
            }
        }
    }

    /// Copies a run into `store`, up to its first missing part.
    fn copy_run(
        &self,
        run: RunId,
        run_frames: &RunFrames,
        store: &mut Store,
    ) -> Result<SalvagedRun, StoreError> {
        let known = run_frames.count_known_records();
        let mut saved = 0;
        let mut save_records = |records: Vec<Vec<u8>>, listing: RunListing| {
            for bytes in &records {
                if let Err(error @ StoreError::TooNew(_)) = record::decode_record(bytes) {
                    return Err(error);
                }
            }
            let seq = saved + 1;
            saved += records.len() as Seq;
            // A truncated run may have work in progress, so it must be loaded at start-up.
            let listing = RunListing { pending: listing.pending || saved < known, ..listing };
            let request = AppendRequest { run: run.clone(), seq, records, listing };
            store.append(vec![request])?.into_iter().collect::<Result<(), _>>()
        };
        let mut assembler = RecordAssembler::new(0);
        let (mut records, mut byte_count, mut last_listing) = (Vec::new(), 0, None);
        for located in run_frames.iter_valid_parts() {
            let (path, file) = &self.files[located.file_index];
            let mut payload = vec![0; located.length];
            file.read_exact_at(&mut payload, located.offset).with_path(path)?;
            if assembler.push_part(located.part, &payload, &mut records).is_none() {
                break;
            }
            last_listing = Some(located.part.listing);
            byte_count += payload.len();
            if byte_count >= CHUNK_BYTES && !records.is_empty() {
                save_records(std::mem::take(&mut records), located.part.listing)?;
                byte_count = 0;
            }
        }
        last_listing.map_or(Ok(()), |listing| save_records(records, listing))?;
        Ok(SalvagedRun { run, saved, known })
    }
}

impl RunFrames {
    fn record_generation(&mut self, generation: u32, previous_seq: Seq) {
        let start = self.generation_starts.entry(generation).or_insert(previous_seq);
        *start = previous_seq.min(*start);
    }

    /// Iterates over the parts in order, skipping those of appends that were rolled back.
    fn iter_valid_parts(&self) -> impl DoubleEndedIterator<Item = &LocatedPart> {
        self.parts.values().filter(|LocatedPart { part, .. }| {
            let mut later_generations = self.generation_starts.range(part.generation + 1..);
            later_generations.all(|(_, &start)| part.last_seq <= start)
        })
    }

    /// Returns a lower bound on the number of records that the run had.
    fn count_known_records(&self) -> Seq {
        let count_from_parts = self.iter_valid_parts().next_back().map_or(0, |located| {
            let part = located.part;
            // An append that continues after a complete block has at least one more record.
            part.last_seq + Seq::from(!part.ends_append && part.index + 1 == part.part_count)
        });
        self.max_head_seq.max(count_from_parts)
    }
}
