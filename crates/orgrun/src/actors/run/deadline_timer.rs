//! Schedules the watchdog's timer, and detects clock jumps and stalls of the host.

use std::time::Duration;

use orgrun_core::{Span, Time};
use tokio::time::Instant;

/// The clock drift and the timer delay that count as normal.
const TOLERANCE: Span = Span::seconds(1);
/// A timer that is later than this indicates a suspended process instead of an overloaded one.
const SUSPEND_THRESHOLD: Span = Span::minutes(1);
/// The maximum timer duration after a stall. It bounds how much of the next stall is counted as
/// running time.
const PROBE_INTERVAL: Span = Span(500);
/// How long after a stall the timer is limited to `PROBE_INTERVAL`.
const PROBE_PERIOD: Span = Span::minutes(1);

/// Elapsed time that must not count against any lease or timeout.
pub(super) enum TimeAnomaly {
    /// The clock was set, or the machine or the process was suspended.
    Discontinuity,
    /// The run's actor could not run for up to this long.
    Stall(Span),
}

pub(super) struct DeadlineTimer {
    /// The latest simultaneous reading of the wall clock and the monotonic clock.
    last_reading: (Time, Instant),
    /// When the watchdog's timer is due.
    due_at: Option<Time>,
    /// The end of the `PROBE_PERIOD` of the latest stall.
    probe_until: Option<Time>,
}

impl DeadlineTimer {
    pub fn new(now: Time) -> Self {
        Self { last_reading: (now, Instant::now()), due_at: None, probe_until: None }
    }

    /// Records a clock reading, and reports any anomaly since the previous one.
    ///
    /// A late timer does not show when its stall began, so the first stall covers all the time
    /// since the previous reading. The short timers that follow measure further stalls precisely,
    /// which lets deadlines expire even if every timer is late.
    pub fn detect_anomaly(&mut self, now: Time) -> Option<TimeAnomaly> {
        let was_probing = self.is_probing();
        let (previous, instant) = std::mem::replace(&mut self.last_reading, (now, Instant::now()));
        let expected = previous + (self.last_reading.1 - instant).into();
        let timer_delay = self.due_at.map_or(Span(0), |due_at| now - due_at.max(previous));
        if (now - expected).max(expected - now) > TOLERANCE || timer_delay > SUSPEND_THRESHOLD {
            (self.due_at, self.probe_until) = (None, None);
            Some(TimeAnomaly::Discontinuity)
        } else if timer_delay > TOLERANCE {
            (self.due_at, self.probe_until) = (None, Some(now + PROBE_PERIOD));
            Some(TimeAnomaly::Stall(if was_probing { timer_delay } else { now - previous }))
        } else {
            None
        }
    }

    pub fn last_instant(&self) -> Instant {
        self.last_reading.1
    }

    pub fn mark_fired(&mut self) {
        self.due_at = None;
    }

    /// Returns the duration to set the timer to, or `None` if it is already due by `deadline`.
    /// An early timer is harmless, so the timer is never postponed.
    pub fn schedule(&mut self, deadline: Time) -> Option<Duration> {
        let (now, instant) = self.last_reading;
        let limit = if self.is_probing() { now + PROBE_INTERVAL } else { deadline };
        let deadline = deadline.min(limit).max(now);
        self.due_at.is_none_or(|due_at| deadline < due_at).then(|| {
            self.due_at = Some(deadline);
            Duration::from(deadline - now).saturating_sub(instant.elapsed())
        })
    }

    fn is_probing(&self) -> bool {
        self.probe_until.is_some_and(|probe_until| self.last_reading.0 < probe_until)
    }
}
