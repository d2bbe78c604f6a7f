//! Parses the parts of sled 0.34.7's file format that the integrity check needs.

use std::ops::RangeInclusive;

/// A log sequence number: a byte's position in sled's logical log, whatever its offset in the file.
pub type Lsn = u64;

/// sled writes, recovers and reuses its file in segments of this configured size.
pub const SEGMENT_BYTES: usize = 512 << 10;
pub const SEGMENT_HEADER_BYTES: usize = 20;
/// The maximum number of bytes that sled leaves unused at the end of a full segment.
pub const MAX_SLACK_BYTES: usize = 32;

/// The kind of the message that pads a segment to its end.
pub const PADDING_KIND: u8 = 2;
/// The kind of the message that starts a batch. Its body is the LSN of the batch's last byte.
pub const BATCH_MANIFEST_KIND: u8 = 3;
/// The kinds of message that write a page, either completely or as a delta.
pub const PAGE_WRITE_KINDS: RangeInclusive<u8> = 4..=11;
/// The kinds of message that supersede all earlier messages for their page.
pub const PAGE_REPLACEMENT_KINDS: RangeInclusive<u8> = 4..=9;

pub struct SegmentHeader {
    pub start_lsn: Lsn,
    /// sled had written every byte before this LSN when it started the segment.
    pub stable_lsn: Lsn,
}

/// One entry of sled's log.
pub struct Message<'a> {
    pub kind: u8,
    pub page_id: u64,
    pub body: &'a [u8],
}

/// Returns `None` if the header is corrupt.
pub fn parse_segment_header(header: &[u8]) -> Option<SegmentHeader> {
    let (checksum, fields) = header.split_first_chunk()?;
    let (&[start, last_stable], []) = fields.as_chunks() else { return None };
    let [start, last_stable] =
        [start, last_stable].map(|bytes| i64::from_le_bytes(bytes) ^ i64::MAX);
    let header = SegmentHeader {
        start_lsn: start.try_into().ok()?,
        stable_lsn: last_stable.checked_add(1)?.try_into().ok()?,
    };
    (!u32::from_le_bytes(*checksum) == crc32fast::hash(fields)).then_some(header)
}

/// Returns the message at the start of `bytes` and the bytes after it, if the message is intact and
/// was written for the segment that starts at `segment_lsn`.
pub fn parse_message(bytes: &[u8], segment_lsn: Lsn) -> Option<(Message<'_>, &[u8])> {
    let (checksum, header) = bytes.split_first_chunk()?;
    let (&kind, rest) = header.split_first()?;
    let (length, rest) = parse_varint(rest)?;
    let (segment_number, rest) = parse_varint(rest)?;
    if kind == 0 || segment_number != segment_lsn / SEGMENT_BYTES as u64 {
        return None;
    }
    let (page_id, rest) = parse_varint(rest)?;
    let (body, remaining) = rest.split_at_checked(length.try_into().ok()?)?;
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(body);
    hasher.update(&header[..header.len() - rest.len()]);
    (!u32::from_le_bytes(*checksum) == hasher.finalize())
        .then_some((Message { kind, page_id, body }, remaining))
}

/// Returns the number of pages in the page table of a `snap.*` file.
pub fn count_pages(snapshot: &[u8]) -> Option<u64> {
    let (page_table, _length_and_checksum) = snapshot.split_last_chunk::<12>()?;
    let (_active_segment, mut rest) = parse_varint(page_table.get(8..)?)?;
    let mut page_count = 0;
    while let Some((&message_count, remaining)) = rest.split_first() {
        rest = remaining;
        // Each message has an LSN, a tag, an offset and a size. A free page's has no size.
        for _ in 0..message_count.max(1) {
            rest = parse_varint(rest.get(9..)?)?.1;
            if message_count > 0 {
                rest = parse_varint(rest)?.1;
            }
        }
        page_count += 1;
    }
    Some(page_count)
}

fn parse_varint(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let to_u64 = u64::from;
    match *bytes {
        [first @ 0..=240, ref rest @ ..] => Some((to_u64(first), rest)),
        [first @ 241..=248, low, ref rest @ ..] => {
            Some((240 + 256 * to_u64(first - 241) + to_u64(low), rest))
        }
        [249, high, low, ref rest @ ..] => Some((2288 + 256 * to_u64(high) + to_u64(low), rest)),
        [first @ 250..=255, ref rest @ ..] => {
            let (digits, rest) = rest.split_at_checked(usize::from(first - 247))?;
            Some((digits.iter().rfold(0, |value, &digit| value << 8 | to_u64(digit)), rest))
        }
        _ => None,
    }
}
