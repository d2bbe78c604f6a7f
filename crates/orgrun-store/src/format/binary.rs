//! The bincode configuration of everything that the store writes.

use bincode::config;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Appends the encoding of one of the store's own types to `bytes`.
pub fn encode(value: &impl Serialize, bytes: &mut Vec<u8>) {
    bincode::serde::encode_into_std_write(value, bytes, config::standard())
        .expect("stored types state their lengths, and a Vec accepts every write");
}

/// Returns the value at the start of `bytes`, and the remaining bytes.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<(T, &[u8])> {
    // The limit bounds the allocation that a corrupt length can cause. It has to be a constant, and
    // it counts up to 16 bytes for each byte read, so short input gets a lower limit.
    const SHORT_INPUT_BYTES: usize = 1 << 20;
    let decoded = if bytes.len() <= SHORT_INPUT_BYTES {
        let config = config::standard().with_limit::<{ 16 * SHORT_INPUT_BYTES }>();
        bincode::serde::borrow_decode_from_slice(bytes, config)
    } else {
        let config = config::standard().with_limit::<{ u32::MAX as usize }>();
        bincode::serde::borrow_decode_from_slice(bytes, config)
    };
    decoded.ok().map(|(value, length)| (value, &bytes[length..]))
}

/// Returns the value that `bytes` encodes, unless bytes remain after it.
pub fn decode_exact<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    decode(bytes).and_then(|(value, remainder)| remainder.is_empty().then_some(value))
}
