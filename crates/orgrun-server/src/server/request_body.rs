//! Tracks whether a handler has read its request's body.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};

/// A request body that clears `has_unread_body` once it has been read to its end.
pub(super) struct TrackedBody {
    inner: Incoming,
    has_unread_body: Arc<AtomicBool>,
}

impl TrackedBody {
    pub fn new(inner: Incoming, has_unread_body: Arc<AtomicBool>) -> Self {
        has_unread_body.store(!inner.is_end_stream(), Ordering::Relaxed);
        Self { inner, has_unread_body }
    }
}

impl Body for TrackedBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.inner).poll_frame(context));
        if frame.is_none() || self.inner.is_end_stream() {
            self.has_unread_body.store(false, Ordering::Relaxed);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}
