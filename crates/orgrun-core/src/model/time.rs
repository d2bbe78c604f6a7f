//! Timestamps and durations, in milliseconds. The core never reads a clock.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::Duration;

use jiff::{SignedDuration, SpanRelativeTo, Timestamp};

use super::id::impl_text_serde;

/// A timestamp, in milliseconds since the Unix epoch. In JSON it is RFC 3339 text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub i64);

/// A duration in milliseconds. In JSON it is text such as `90s` or `1h 30m`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(pub u64);

impl_text_serde!(Time);
impl_text_serde!(Span);

impl Span {
    /// The longest accepted duration, ten years. It keeps every deadline a valid date.
    pub const MAX: Self = Self::hours(10 * 365 * 24);

    /// Returns a duration of `count` seconds.
    pub const fn seconds(count: u64) -> Self {
        Self(count * 1000)
    }

    /// Returns a duration of `count` minutes.
    pub const fn minutes(count: u64) -> Self {
        Self::seconds(count * 60)
    }

    /// Returns a duration of `count` hours.
    pub const fn hours(count: u64) -> Self {
        Self::minutes(count * 60)
    }
}

impl Add<Span> for Time {
    type Output = Time;

    fn add(self, span: Span) -> Time {
        Time(self.0.saturating_add_unsigned(span.0))
    }
}

/// The duration between two timestamps, or zero if `earlier` is the later one.
impl Sub for Time {
    type Output = Span;

    fn sub(self, earlier: Time) -> Span {
        Span(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }
}

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        Self::from_millis(span.0)
    }
}

impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        Self(duration.as_millis().try_into().unwrap_or(u64::MAX)).min(Self::MAX)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}", Timestamp::from_millisecond(self.0).unwrap_or(Timestamp::MAX))
    }
}

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = text.parse::<Timestamp>().map(|time| Self(time.as_millisecond()));
        parsed.map_err(|_| format!("{text:?} is not a time such as 2027-01-02T15:04:05Z"))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", SignedDuration::from_millis(self.0.try_into().unwrap_or(i64::MAX)))
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let duration = (text.trim().to_ascii_lowercase().parse::<jiff::Span>())
            .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
        match duration.ok().and_then(|duration| duration.as_millis().try_into().ok()).map(Self) {
            Some(span) if span <= Self::MAX => Ok(span),
            Some(_) => Err(format!("{text:?} is longer than the limit of ten years")),
            None => Err(format!("{text:?} is not a duration such as \"50ms\", \"90s\" or \"2h\"")),
        }
    }
}
