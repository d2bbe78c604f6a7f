//! Measurement of latency, throughput, memory and disk usage.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::Settings;

/// Returns 200 bytes of text for a task's description or output.
pub fn create_payload(seed: u64) -> String {
    format!("{seed:0>200}")
}

/// The interval in which the acknowledged calls of a closed-loop benchmark are counted.
#[derive(Clone)]
pub struct MeasurementWindow {
    start: Instant,
    end: Instant,
    pub latencies: Vec<Duration>,
}

impl MeasurementWindow {
    pub fn open(settings: &Settings) -> Self {
        let start = Instant::now() + settings.warm_up.into();
        Self { start, end: start + settings.measure.into(), latencies: Vec::new() }
    }

    /// Ends the window, so that no later call is counted.
    pub fn close(&mut self) {
        self.end = Instant::now();
    }

    pub fn is_over(&self, now: Instant) -> bool {
        now > self.end
    }

    /// Records the latency of a call that was sent at `sent_at`, and returns the current time.
    pub fn record_latency(&mut self, sent_at: Instant) -> Instant {
        let now = Instant::now();
        if (self.start..=self.end).contains(&now) {
            self.latencies.push(now - sent_at);
        }
        now
    }

    pub fn into_metrics(mut self) -> Value {
        let calls_per_s =
            (self.latencies.len() as f64 / (self.end - self.start).as_secs_f64()).round();
        let (p50, p99) =
            (get_percentile(&mut self.latencies, 50), get_percentile(&mut self.latencies, 99));
        json!({"calls_per_s": calls_per_s, "p50_ms": to_milliseconds(p50), "p99_ms": to_milliseconds(p99)})
    }
}

/// Sorts `samples`, and returns their `percent`th percentile, or zero if there are none.
pub fn get_percentile(samples: &mut [Duration], percent: usize) -> Duration {
    samples.sort_unstable();
    samples.get(samples.len() * percent / 100).copied().unwrap_or_default()
}

pub fn to_milliseconds(duration: Duration) -> f64 {
    round_to_thousandths(duration.as_secs_f64() * 1e3)
}

pub fn round_to_thousandths(value: f64) -> f64 {
    (value * 1e3).round() / 1e3
}

/// Reads `field` of `/proc/self/status`, such as `VmRSS` or `VmHWM`, in MB.
pub fn read_memory_mb(field: &str) -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix(field))
        .with_context(|| format!("/proc/self/status has no {field}"))?;
    Ok((line.trim_matches([':', ' ', '\t', 'k', 'B']).parse::<f64>()? * 1024.0 / 1e6).round())
}

pub fn get_directory_size(directory: &Path) -> Result<u64> {
    let get_entry_size = |entry: std::io::Result<std::fs::DirEntry>| {
        let (metadata, path) = entry.and_then(|entry| Ok((entry.metadata()?, entry.path())))?;
        if metadata.is_dir() { get_directory_size(&path) } else { Ok(metadata.len()) }
    };
    std::fs::read_dir(directory)?.map(get_entry_size).sum()
}
