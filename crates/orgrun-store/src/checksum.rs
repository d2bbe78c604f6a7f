//! Appends and verifies a trailing CRC-32.

/// The size of the checksum.
pub const BYTES: usize = 4;

pub fn append(mut bytes: Vec<u8>) -> Vec<u8> {
    let checksum = crc32fast::hash(&bytes);
    bytes.extend(checksum.to_le_bytes());
    bytes
}

/// Returns the bytes before the checksum, if it matches them.
pub fn strip(bytes: &[u8]) -> Option<&[u8]> {
    let (body, checksum) = bytes.split_last_chunk()?;
    (crc32fast::hash(body) == u32::from_le_bytes(*checksum)).then_some(body)
}
