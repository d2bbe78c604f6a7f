//! The codecs of log entries. docs/internals/formats.md describes them, and how to extend them.
//!
//! An entry is always encoded in the lowest version that can represent it. Encoding a decoded
//! entry therefore reproduces its bytes, which is how an export is verified.

pub mod binary;
mod frozen;
mod v1;
mod v2;

use orgrun_core::{Event, LogEntry, Seq, Time};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

use self::frozen::Frozen;

/// The highest format version that this release reads and writes.
pub const VERSION: u8 = 2;

/// Why an entry with a valid checksum could not be decoded.
pub enum DecodeError {
    /// It contains this version, kind or key, which only a newer release knows.
    Unknown(String),
    /// No release writes these bytes.
    Malformed,
}

/// The lowest format version that can represent `events`.
pub fn find_required_version(events: &[Event]) -> u8 {
    if events.iter().all(|event| v1::Event::try_encode(event, &mut Vec::new())) { 1 } else { 2 }
}

/// Appends the encoding of `entry` to `bytes`, and returns its format version.
pub fn encode_entry(entry: &LogEntry, bytes: &mut Vec<u8>) -> u8 {
    let LogEntry { seq, at, events } = entry;
    binary::encode(&(seq, at, events.len()), bytes);
    let events_start = bytes.len();
    if events.iter().all(|event| v1::Event::try_encode(event, bytes)) {
        return 1;
    }
    bytes.truncate(events_start);
    events.iter().for_each(|event| binary::encode(&v2::Frame::encode(event), bytes));
    2
}

/// Decodes an entry of the given format version.
pub fn decode_entry(version: u8, bytes: &[u8]) -> Result<LogEntry, DecodeError> {
    match version {
        0 => Err(DecodeError::Malformed),
        1 => {
            let (seq, at, events) = decode_fields::<Format1Event>(bytes)?;
            Ok(LogEntry { seq, at, events: events.into_iter().map(|event| event.0).collect() })
        }
        2 => {
            let (seq, at, frames) = decode_fields::<v2::Frame>(bytes)?;
            let events = frames.into_iter().map(v2::Frame::decode).collect::<Result<_, _>>()?;
            Ok(LogEntry { seq, at, events })
        }
        _ => Err(DecodeError::Unknown(format!("format version {version}"))),
    }
}

fn decode_fields<StoredEvent: DeserializeOwned>(
    bytes: &[u8],
) -> Result<(Seq, Time, Vec<StoredEvent>), DecodeError> {
    binary::decode_exact(bytes).ok_or(DecodeError::Malformed)
}

/// Converts while it is decoded, so that an entry's events are allocated once and not moved.
struct Format1Event(Event);

impl<'de> Deserialize<'de> for Format1Event {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        v1::Event::deserialize(deserializer).map(|event| Self(event.into_domain()))
    }
}
