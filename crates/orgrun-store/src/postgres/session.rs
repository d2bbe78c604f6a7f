//! A host session: one uninterrupted period during which the database counts a host as live.

use std::sync::atomic::AtomicU8;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// Number of renewals per lease duration. The local deadline is one renewal interval early.
pub(super) const RENEWALS_PER_LEASE: u32 = 6;

pub(super) struct HostSession {
    /// The session's `id` in `orgrun_hosts`.
    pub host_id: i64,
    pub ended: CancellationToken,
    pub deadline: Mutex<Deadline>,
    /// The highest record format version that this session has required of every host.
    pub required_record_version: AtomicU8,
}

/// Uses both clocks: the monotonic one stops during suspend, and the wall clock can be set back.
#[derive(Clone, Copy)]
pub(super) struct Deadline {
    pub monotonic: Instant,
    wall: SystemTime,
}

impl Deadline {
    /// Call this before sending the statement, so that it precedes the database's `expires_at`.
    pub fn from_now(lease_duration: Duration) -> Self {
        let safe_duration = lease_duration - lease_duration / RENEWALS_PER_LEASE;
        Self { monotonic: Instant::now() + safe_duration, wall: SystemTime::now() + safe_duration }
    }
}

impl HostSession {
    pub fn is_active(&self) -> bool {
        let Deadline { monotonic, wall } = *self.deadline.lock();
        Instant::now() < monotonic && SystemTime::now() < wall && !self.ended.is_cancelled()
    }
}
