//! Non-blocking standard output and standard error.
//!
//! A background thread performs each write, so a reader that stalls cannot delay a signal or keep
//! the store locked. A producer of unbounded output limits its memory in one of three ways: it
//! waits for capacity, it overflows into a [`Spool`], or it drops lines as [`TraceWriter`] does.

mod progress_bar;
mod queue;
mod spool;
mod trace;

pub use progress_bar::{create_draw_target, create_progress_bar};
pub use queue::Stream;
pub use spool::Spool;
pub use trace::TraceWriter;
