//! The token bucket that limits how fast one turn's transcript grows.

use orgrun_core::Time;

const BURST_BYTES: i64 = 4 << 20;
const BYTES_PER_MILLISECOND: i64 = 16;
/// Once the bucket is empty, events are dropped until it holds this much again.
const RESUME_BYTES: i64 = 16 << 10;

pub(super) struct Allowance {
    /// Negative after an event that was larger than the remainder.
    bytes: i64,
    updated_at: Time,
    is_dropping: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Admission {
    Admit,
    /// The event is the first one of a gap.
    StartDropping,
    Drop,
}

impl Allowance {
    pub fn new(now: Time) -> Self {
        Self { bytes: BURST_BYTES, updated_at: now, is_dropping: false }
    }

    pub fn admit_event(&mut self, now: Time) -> Admission {
        let elapsed = now.0.saturating_sub(self.updated_at.0).clamp(0, BURST_BYTES);
        self.bytes = BURST_BYTES.min(self.bytes + elapsed * BYTES_PER_MILLISECOND);
        self.updated_at = now;
        let was_dropping = self.is_dropping;
        self.is_dropping = self.bytes < if was_dropping { RESUME_BYTES } else { 1 };
        match (was_dropping, self.is_dropping) {
            (_, false) => Admission::Admit,
            (false, true) => Admission::StartDropping,
            (true, true) => Admission::Drop,
        }
    }

    pub fn consume_bytes(&mut self, byte_count: usize) {
        self.bytes -= i64::try_from(byte_count).unwrap_or(BURST_BYTES);
    }
}
