//! The header timeout and the idle timeout of a connection that has no request in flight.
//!
//! hyper's `header_read_timeout` also runs while a keep-alive connection is idle, and stream
//! timeout adapters also run during a long poll. A worker may be idle for minutes between calls,
//! whereas incomplete headers must time out in seconds, so the two are tracked separately here.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// The idle timeout of a keep-alive connection, as a multiple of `header_timeout`.
const IDLE_TIMEOUT_FACTOR: u32 = 90;
/// Number of activity checks per `header_timeout`.
const CHECKS_PER_TIMEOUT: u32 = 4;

/// A connection's activity counters. They are sampled, so a request never has to reset a timer.
#[derive(Default)]
pub(super) struct Activity {
    /// Requests started plus responses started, so it is odd while a request is in flight.
    boundary_count: AtomicU64,
    /// `boundary_count + 1` at the time of the last read.
    last_read_boundary: AtomicU64,
    write_count: AtomicU64,
}

impl Activity {
    /// Records that a request's headers have arrived, or that its handler has returned.
    pub fn record_request_boundary(&self) {
        self.boundary_count.fetch_add(1, Ordering::Relaxed);
    }

    /// Resolves when incomplete headers exceed `header_timeout`, or when the idle timeout expires.
    pub async fn wait_until_timeout(&self, header_timeout: Duration) {
        let (mut previous_sample, mut unchanged_count) = ((0, true, 0), 0);
        loop {
            tokio::time::sleep(header_timeout / CHECKS_PER_TIMEOUT).await;
            let boundary_count = self.boundary_count.load(Ordering::Relaxed);
            let is_awaiting_headers = boundary_count == 0
                || self.last_read_boundary.load(Ordering::Relaxed) > boundary_count;
            let write_count = self.write_count.load(Ordering::Relaxed);
            let sample = (boundary_count, is_awaiting_headers, write_count);
            let is_inactive = sample == previous_sample && boundary_count.is_multiple_of(2);
            unchanged_count = if is_inactive { unchanged_count + 1 } else { 0 };
            let timeout_factor = if is_awaiting_headers { 1 } else { IDLE_TIMEOUT_FACTOR };
            if unchanged_count >= CHECKS_PER_TIMEOUT * timeout_factor {
                return;
            }
            previous_sample = sample;
        }
    }
}

/// A stream that records its reads and writes in an [`Activity`].
pub(super) struct TrackedStream<S> {
    inner: S,
    activity: Arc<Activity>,
}

impl<S> TrackedStream<S> {
    pub fn new(inner: S, activity: Arc<Activity>) -> Self {
        Self { inner, activity }
    }

    fn record_write(&self, result: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        self.activity.write_count.fetch_add(result.is_ready().into(), Ordering::Relaxed);
        result
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for TrackedStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let result = Pin::new(&mut self.inner).poll_read(context, buffer);
        if result.is_ready() {
            let boundary_count = self.activity.boundary_count.load(Ordering::Relaxed);
            self.activity.last_read_boundary.store(boundary_count + 1, Ordering::Relaxed);
        }
        result
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for TrackedStream<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.inner).poll_write(context, bytes);
        self.record_write(result)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.inner).poll_write_vectored(context, slices);
        self.record_write(result)
    }

    fn is_write_vectored(&self) -> bool {
        self.inner.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(context)
    }
}
