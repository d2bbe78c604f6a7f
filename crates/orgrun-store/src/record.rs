//! Log entries and snapshots as bytes.
//!
//! A record is a version byte, the SHA-256 of the previous record, the encoded entry, and a CRC-32
//! of all three. The hash chain covers every record but the last, which only its checksum covers.

use orgrun_core::{Digest, LogEntry};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use crate::format::binary::{decode as decode_value, encode as encode_value};
use crate::format::{self, DecodeError, binary};
pub use crate::format::{VERSION, find_required_version};
use crate::{StoreError, checksum};

/// The first byte of a snapshot. The engine versions a snapshot's contents itself.
const SNAPSHOT_TAG: u8 = 1;

/// A log entry in its stored form.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EncodedRecord {
    /// The complete record, with its checksum.
    pub bytes: Vec<u8>,
    /// The SHA-256 of the record, which the next record contains.
    pub hash: Digest,
}

/// The contents of a record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DecodedRecord {
    /// The log entry.
    pub log_entry: LogEntry,
    /// The hash of the previous record.
    pub previous: Digest,
    /// The hash of this record.
    pub hash: Digest,
}

/// Encodes `entry` as the successor of the record whose hash is `previous`. For a run's first
/// record, `previous` is `Digest::default()`.
pub fn encode_record(entry: &LogEntry, previous: Digest) -> EncodedRecord {
    let mut bytes = Vec::with_capacity(512);
    bytes.push(0);
    bytes.extend(previous.0);
    bytes[0] = format::encode_entry(entry, &mut bytes);
    let bytes = checksum::append(bytes);
    EncodedRecord { hash: Digest::compute(&bytes), bytes }
}

/// Decodes a record. It fails if the record is damaged or comes from a newer release.
pub fn decode_record(bytes: &[u8]) -> Result<DecodedRecord, StoreError> {
    let create_damage_error = |cause: &str| StoreError::Damaged(format!("the record {cause}"));
    let body =
        checksum::strip(bytes).ok_or_else(|| create_damage_error("does not match its checksum"))?;
    let (&[version, previous @ ..], body) =
        body.split_first_chunk::<33>().ok_or_else(|| create_damage_error("is truncated"))?;
    match format::decode_entry(version, body) {
        Ok(log_entry) => Ok(DecodedRecord {
            log_entry,
            previous: Digest(previous),
            hash: Digest::compute(bytes),
        }),
        Err(DecodeError::Unknown(what)) => Err(StoreError::TooNew(format!(
            "the record was written by a newer release: orgrun {} does not know {what}; upgrade orgrun",
            env!("CARGO_PKG_VERSION"),
        ))),
        Err(DecodeError::Malformed) => Err(create_damage_error("does not contain a log entry")),
    }
}

/// The format version of an encoded record.
pub fn get_version(record: &[u8]) -> u8 {
    record.first().copied().unwrap_or_default()
}

/// Encodes a snapshot, with a checksum.
///
/// The encoding doesn't describe itself, so `T` can't use `serde_json::Value`, tagged or untagged
/// enums, `flatten` or `skip_serializing_if`. A value that can't be encoded gives bytes that
/// [`decode_snapshot`] refuses.
pub fn encode_snapshot<T: Serialize>(value: &T) -> Vec<u8> {
    let mut bytes = vec![SNAPSHOT_TAG];
    match bincode::serde::encode_into_std_write(value, &mut bytes, bincode::config::standard()) {
        Ok(_) => checksum::append(bytes),
        Err(_) => Vec::new(),
    }
}

/// Decodes a snapshot, unless it is damaged or of another version or shape.
pub fn decode_snapshot<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    binary::decode_exact(checksum::strip(bytes)?.strip_prefix(&[SNAPSHOT_TAG])?)
}
