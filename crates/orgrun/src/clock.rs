//! Wall clock implementations.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::SystemTime;

use orgrun_core::Time;
use tokio::time::Instant;

/// A UTC wall clock. It may jump forward or backward.
pub trait Clock: Send + Sync + 'static {
    /// Returns the current time.
    fn now(&self) -> Time;
}

/// The operating system's wall clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Time {
        Time(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64)
    }
}

/// A clock that is driven by tokio's clock, so it advances instantly while tokio's time is paused.
#[derive(Debug)]
pub struct VirtualClock {
    origin: Instant,
    start: AtomicI64,
}

impl VirtualClock {
    /// Creates a clock whose current time is `start`.
    pub fn new(start: Time) -> Self {
        Self { origin: Instant::now(), start: start.0.into() }
    }

    /// Shifts the clock by `milliseconds` without advancing any timer, like a suspend or a clock
    /// correction.
    pub fn jump(&self, milliseconds: i64) {
        self.start.fetch_add(milliseconds, Ordering::Relaxed);
    }
}

impl Clock for VirtualClock {
    fn now(&self) -> Time {
        Time(self.start.load(Ordering::Relaxed)) + self.origin.elapsed().into()
    }
}
