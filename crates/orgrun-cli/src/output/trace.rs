//! The destination of `tracing` events.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

use super::queue::Stream;

static DROPPED_LINE_COUNT: AtomicU64 = AtomicU64::new(0);

/// Writes trace lines to standard error. A line that arrives while the stream has no capacity is
/// dropped and counted, because the engine must not wait for the reader.
pub struct TraceWriter;

impl TraceWriter {
    /// Prints the number of lines dropped since the previous report, unless it is 0.
    pub fn report_dropped_lines() {
        if let count @ 1.. = DROPPED_LINE_COUNT.swap(0, Ordering::Relaxed) {
            let warning =
                format!("warning: dropped {count} trace lines while standard error was not read\n");
            Stream::Stderr.write(warning.into());
        }
    }
}

impl io::Write for TraceWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if Stream::Stderr.has_capacity() {
            Self::report_dropped_lines();
            Stream::Stderr.write(line.to_vec());
        } else {
            DROPPED_LINE_COUNT.fetch_add(1, Ordering::Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
