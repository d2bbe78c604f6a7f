//! The keys and values that the log stores in sled.
//!
//! Every value except a snapshot's is a frame: it has a header and its own checksum, so that salvage
//! can find it in a file that sled can't open. The order of variants and fields is the stored format.

use std::ops::RangeInclusive;

use orgrun_core::{RunId, Seq};
use serde::{Deserialize, Serialize};
use sled::IVec;

use crate::{RunListing, StoredRun, checksum, record};

/// Starts a frame. These bytes never occur in UTF-8, so no agent's text can imitate a frame.
const MAGIC: [u8; 2] = [0xF9, 0xC1];

/// Identifies a run in keys. Numbers start at 1 and, unlike run names, are never reused.
pub type RunNumber = u64;

/// The kind and metadata of a frame. Only a `Part` has a payload.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FrameHeader {
    Head(RunHead),
    DeletedRange(DeletedRange),
    Part(BlockPart),
}

/// A run's name, and the end of its log at the time of writing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunHead {
    pub run_number: RunNumber,
    pub name: RunId,
    pub seq: Seq,
    pub listing: RunListing,
    /// Whether blocks may follow `seq`. Setting this once saves rewriting the head on every append.
    pub is_dirty: bool,
    /// The number of incomplete appends that were rolled back. Their blocks remain in sled's free
    /// space, and this lets salvage distinguish them from the blocks that replaced them.
    pub generation: u32,
}

/// Consecutive run numbers whose runs were deleted.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct DeletedRange {
    pub first: RunNumber,
    pub last: RunNumber,
    /// The total number of records that those runs had.
    pub record_count: u64,
}

/// One value of a block. A block is as many records as fit in one value, or one larger record.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct BlockPart {
    pub run_number: RunNumber,
    pub generation: u32,
    /// The sequence number of the block's last record.
    pub last_seq: Seq,
    /// The number of records in the whole block.
    pub record_count: u32,
    pub index: u32,
    pub part_count: u32,
    pub listing: RunListing,
    /// Whether this is the last part of an append. Parts after the last such part were never
    /// acknowledged.
    pub ends_append: bool,
}

impl RunHead {
    pub fn to_run_entry(&self) -> StoredRun {
        StoredRun { run: self.name.clone(), seq: self.seq, listing: self.listing }
    }
}

impl DeletedRange {
    pub fn count_runs(&self) -> u64 {
        self.last - self.first + 1
    }
}

impl BlockPart {
    /// Returns the sequence number of the record before the block.
    pub fn get_previous_seq(&self) -> Seq {
        self.last_seq.saturating_sub(self.record_count.into())
    }
}

/// A key in sled: a kind, a run number, a sequence number and an index, encoded so that byte order
/// equals numeric order.
pub type Key = IVec;

/// A key with the value to store under it, or with `None` to remove it.
pub type Change = (Key, Option<IVec>);

/// Encodes each number as its length followed by its big-endian bytes. Keys are kept short because
/// sled rewrites about 200 of them whenever a leaf splits.
fn encode_key(kind: u8, run_number: RunNumber, seq: Seq, index: u32) -> Key {
    let (mut key, mut length) = ([kind; 28], 1);
    for field in [run_number, seq, index.into()] {
        let digits = &field.to_be_bytes()[field.leading_zeros() as usize / 8..];
        key[length] = digits.len() as u8;
        key[length + 1..][..digits.len()].copy_from_slice(digits);
        length += 1 + digits.len();
    }
    key[..length].into()
}

pub fn encode_deleted_range_key(first: RunNumber) -> Key {
    encode_key(b'g', first, 0, 0)
}

pub fn encode_head_key(run_number: RunNumber) -> Key {
    encode_key(b'h', run_number, 0, 0)
}

pub fn encode_snapshot_key(run_number: RunNumber, index: usize) -> Key {
    encode_key(b's', run_number, index as u64, 0)
}

/// Returns the key range of all deleted ranges, followed by all heads.
pub fn get_catalog_keys() -> RangeInclusive<Key> {
    encode_deleted_range_key(0)..=encode_head_key(RunNumber::MAX)
}

/// Returns the key range of a run's blocks that hold records after the sequence number `after`.
pub fn get_block_keys(run_number: RunNumber, after: Seq) -> RangeInclusive<Key> {
    encode_key(b'r', run_number, after + 1, 0)..=encode_key(b'r', run_number, Seq::MAX, u32::MAX)
}

/// Returns the key range of a run's snapshot, starting at the value `first_index`.
pub fn get_snapshot_keys(run_number: RunNumber, first_index: usize) -> RangeInclusive<Key> {
    encode_snapshot_key(run_number, first_index)..=encode_snapshot_key(run_number, usize::MAX)
}

impl FrameHeader {
    /// Returns the change that stores a frame: magic, length, this header, `payload` and checksum.
    pub fn to_change(&self, payload: &[u8]) -> Change {
        let mut bytes = Vec::with_capacity(payload.len() + 48);
        bytes.extend(MAGIC);
        bytes.extend([0; 2]);
        record::encode_value(self, &mut bytes);
        bytes.extend(payload);
        let length = (bytes.len() + checksum::BYTES) as u16;
        bytes[2..4].copy_from_slice(&length.to_le_bytes());
        let key = match self {
            Self::Head(head) => encode_head_key(head.run_number),
            Self::DeletedRange(range) => encode_deleted_range_key(range.first),
            Self::Part(part) => encode_key(b'r', part.run_number, part.last_seq, part.index),
        };
        (key, Some(checksum::append(bytes).into()))
    }
}

/// Returns the header and payload of the frame at the start of `bytes`, if it is intact.
pub fn parse(bytes: &[u8]) -> Option<(FrameHeader, &[u8])> {
    record::decode_value(checksum::strip(bytes.get(..parse_length(bytes)?)?)?.get(4..)?)
}

/// Returns the unverified length of the frame at the start of `bytes`, if the magic is there.
pub fn parse_length(bytes: &[u8]) -> Option<usize> {
    Some(u16::from_le_bytes(*bytes.strip_prefix(&MAGIC)?.first_chunk()?).into())
}
