//! Progress bars that draw through the output queue, so that a stopped terminal (Ctrl-S) blocks nothing.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use console::Term;
use indicatif::{ProgressBar, ProgressDrawTarget, TermLike};

use super::queue::Stream;

const MAX_FRAMES_PER_SECOND: u8 = 20;

/// Creates a bar on standard error. `length` is the total amount of work, if that is known.
pub fn create_progress_bar(length: Option<u64>) -> ProgressBar {
    ProgressBar::with_draw_target(length, create_draw_target(Stream::Stderr))
}

/// The target is hidden unless `stream` is a terminal that supports cursor movement.
pub fn create_draw_target(stream: Stream) -> ProgressDrawTarget {
    let terminal = match stream {
        Stream::Stdout => Term::stdout(),
        Stream::Stderr => Term::stderr(),
    };
    if !terminal.is_term() || console::is_dumb() {
        return ProgressDrawTarget::hidden();
    }
    let terminal = QueuedTerminal { stream, terminal, frame: Mutex::default() };
    ProgressDrawTarget::term_like_with_hz(Box::new(terminal), MAX_FRAMES_PER_SECOND)
}

#[derive(Debug)]
struct QueuedTerminal {
    stream: Stream,
    /// Used only to query the size.
    terminal: Term,
    /// The text written since the last flush.
    frame: Mutex<String>,
}

impl QueuedTerminal {
    fn lock_frame(&self) -> MutexGuard<'_, String> {
        self.frame.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `direction` is the final character of the ANSI sequence, which treats a distance of 0 as 1.
    fn move_cursor(&self, distance: usize, direction: char) -> io::Result<()> {
        if distance == 0 { Ok(()) } else { self.write_str(&format!("\x1b[{distance}{direction}")) }
    }
}

impl TermLike for QueuedTerminal {
    fn width(&self) -> u16 {
        self.terminal.size().1
    }

    fn height(&self) -> u16 {
        self.terminal.size().0
    }

    fn move_cursor_up(&self, distance: usize) -> io::Result<()> {
        self.move_cursor(distance, 'A')
    }

    fn move_cursor_down(&self, distance: usize) -> io::Result<()> {
        self.move_cursor(distance, 'B')
    }

    fn move_cursor_right(&self, distance: usize) -> io::Result<()> {
        self.move_cursor(distance, 'C')
    }

    fn move_cursor_left(&self, distance: usize) -> io::Result<()> {
        self.move_cursor(distance, 'D')
    }

    fn write_line(&self, line: &str) -> io::Result<()> {
        self.write_str(&format!("{line}\n"))
    }

    fn write_str(&self, text: &str) -> io::Result<()> {
        self.lock_frame().push_str(text);
        Ok(())
    }

    fn clear_line(&self) -> io::Result<()> {
        self.write_str("\r\x1b[2K")
    }

    fn flush(&self) -> io::Result<()> {
        self.stream.write(std::mem::take(&mut *self.lock_frame()).into());
        Ok(())
    }
}
