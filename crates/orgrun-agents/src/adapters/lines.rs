//! Splits a program's output into complete lines, in bounded memory.

use orgrun::Turn;
use orgrun::transcript::TranscriptEvent;
use tokio::io::{AsyncReadExt, DuplexStream};

/// The maximum size of a line that holds a JSON message, which may contain a whole file.
pub(super) const MAX_MESSAGE_BYTES: usize = 8 << 20;
/// The maximum size of a line of plain text.
pub(super) const MAX_TEXT_LINE_BYTES: usize = 1 << 20;
/// The size up to which consecutive lines share one transcript event.
const TEXT_EVENT_BYTES: usize = 16 << 10;
const READ_BUFFER_BYTES: usize = 64 << 10;

pub(super) struct LineBuffer {
    /// A longer line is discarded.
    max_line_bytes: usize,
    partial_line: Vec<u8>,
    is_discarding: bool,
}

/// The lines that a chunk of output completed.
#[derive(Default)]
pub(super) struct LineBatch {
    bytes: Vec<u8>,
    /// The start of an oversized line that follows these lines.
    pub discarded: Option<Vec<u8>>,
}

impl LineBuffer {
    pub fn new(max_line_bytes: usize) -> Self {
        Self { max_line_bytes, partial_line: Vec::new(), is_discarding: false }
    }

    pub fn push(&mut self, mut chunk: &[u8]) -> LineBatch {
        if self.is_discarding {
            let Some(end) = memchr::memchr(b'\n', chunk) else { return LineBatch::default() };
            (chunk, self.is_discarding) = (&chunk[end + 1..], false);
        }
        let mut batch = LineBatch::default();
        if let Some(end) = memchr::memrchr(b'\n', chunk) {
            self.partial_line.extend_from_slice(&chunk[..=end]);
            (batch.bytes, chunk) = (std::mem::take(&mut self.partial_line), &chunk[end + 1..]);
        }
        self.partial_line.extend_from_slice(chunk);
        if self.partial_line.len() > self.max_line_bytes {
            (batch.discarded, self.is_discarding) =
                (Some(std::mem::take(&mut self.partial_line)), true);
        }
        batch
    }

    /// Returns the last line, which has no line feed.
    pub fn flush(&mut self) -> LineBatch {
        self.is_discarding = false;
        LineBatch { bytes: std::mem::take(&mut self.partial_line), discarded: None }
    }
}

impl LineBatch {
    /// Yields the lines that are not blank, without surrounding white space.
    pub fn iter_lines(&self) -> impl Iterator<Item = &[u8]> {
        let lines = self.bytes.split(|&byte| byte == b'\n');
        lines.map(<[u8]>::trim_ascii).filter(|line| !line.is_empty())
    }

    /// Appends the lines to the transcript as text. No line is split, because the parts of a secret
    /// would not be redacted.
    pub fn append_to_transcript(&self, turn: &Turn) {
        let mut rest = self.bytes.as_slice();
        while !rest.is_empty() {
            let end = (memchr::memrchr(b'\n', &rest[..rest.len().min(TEXT_EVENT_BYTES)]))
                .or_else(|| memchr::memchr(b'\n', rest))
                .map_or(rest.len(), |index| index + 1);
            let text = String::from_utf8_lossy(rest[..end].trim_ascii_end());
            if !text.is_empty() {
                turn.append_transcript(TranscriptEvent::text(text));
            }
            rest = &rest[end..];
        }
        if self.discarded.is_some() {
            turn.append_transcript(TranscriptEvent::Omitted);
        }
    }
}

/// Reads a process's output stream as batches of lines.
pub(super) struct LineReader {
    /// `None` after end of file.
    stream: Option<DuplexStream>,
    buffer: LineBuffer,
    chunk: Vec<u8>,
}

impl LineReader {
    pub fn new(stream: DuplexStream, max_line_bytes: usize) -> Self {
        Self { stream: Some(stream), buffer: LineBuffer::new(max_line_bytes), chunk: Vec::new() }
    }

    /// Returns `None` at end of file. It is cancellation safe.
    pub async fn read_batch(&mut self) -> Option<LineBatch> {
        let stream = self.stream.as_mut()?;
        self.chunk.clear();
        self.chunk.reserve(READ_BUFFER_BYTES);
        if let Ok(1..) = stream.read_buf(&mut self.chunk).await {
            return Some(self.buffer.push(&self.chunk));
        }
        self.stream = None;
        Some(self.buffer.flush())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn oversized_line_is_discarded_once_and_later_lines_are_returned() {
        let mut buffer = LineBuffer::new(MAX_TEXT_LINE_BYTES);
        let batches = (0..50).map(|_| buffer.push(&[b'x'; 64 << 10]));
        assert_eq!(batches.filter(|batch| batch.discarded.is_some()).count(), 1);
        assert!(buffer.partial_line.is_empty());
        assert!(buffer.push(b"xx\none\ntw").iter_lines().eq([b"one"]));
        assert!(buffer.push(b"o\nend").iter_lines().eq([b"two"]));
        assert!(buffer.flush().iter_lines().eq([b"end"]));
    }
}
