//! Reads the lines of an export without buffering input that cannot be part of one.

use std::io::{BufRead, BufReader, Read};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use serde::de::IgnoredAny;

/// A line that is longer than this is checked for JSON syntax while it is read.
const FIRST_CHUNK_BYTES: usize = 1 << 20;
const MAX_CONSECUTIVE_BLANK_BYTES: usize = 1 << 20;

/// The reason why an export is invalid.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct ExportError {
    /// The number of the first invalid line, starting at 1.
    pub line: u64,
    /// A description of the defect in that line.
    pub cause: String,
}

/// Decodes UTF-8 or UTF-16 input, and skips blank lines.
pub(super) struct LineReader<R> {
    source: BufReader<DecodeReaderBytes<R, Vec<u8>>>,
    /// The current line, in UTF-8.
    pub line: Vec<u8>,
    pub line_number: u64,
}

impl<R: Read> LineReader<R> {
    pub fn new(source: R) -> Self {
        let source =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
        Self { source: BufReader::new(source), line: Vec::new(), line_number: 0 }
    }

    /// Creates an error for the current line.
    pub fn create_error(&self, cause: impl Into<String>) -> ExportError {
        ExportError { line: self.line_number, cause: cause.into() }
    }

    /// Reads the next line that is not blank, and returns `false` at the end of the input.
    ///
    /// A long line that is not valid JSON is truncated shortly after its first syntax error.
    pub fn read_next(&mut self, max_bytes: usize) -> Result<bool, ExportError> {
        let mut blank_bytes = 0;
        loop {
            self.read_line(max_bytes)?;
            if !self.line.trim_ascii().is_empty() || self.line.is_empty() {
                return Ok(!self.line.is_empty());
            }
            blank_bytes += self.line.len();
            if blank_bytes > MAX_CONSECUTIVE_BLANK_BYTES {
                return Err(self.create_error(format!(
                    "more than {MAX_CONSECUTIVE_BLANK_BYTES} bytes of consecutive blank lines; remove them"
                )));
            }
        }
    }

    fn read_line(&mut self, max_bytes: usize) -> Result<(), ExportError> {
        self.line_number += 1;
        self.line.clear();
        let mut limit = FIRST_CHUNK_BYTES.min(max_bytes);
        loop {
            let mut chunk = self.source.by_ref().take((limit - self.line.len()) as u64);
            let result = chunk.read_until(b'\n', &mut self.line);
            result.map_err(|error| self.create_error(format!("read failed: {error}")))?;
            if self.line.len() < limit || self.line.ends_with(b"\n") || !self.is_json_prefix() {
                return Ok(());
            }
            if limit == max_bytes {
                return Err(self.create_error(format!(
                    "the line exceeds {max_bytes} bytes, so the file is damaged or is not an export"
                )));
            }
            limit = limit.saturating_mul(4).min(max_bytes);
        }
    }

    /// Whether more input could complete the current line. Only an error in the last column can
    /// be caused by truncation.
    fn is_json_prefix(&self) -> bool {
        !self.line.trim_ascii().is_empty()
            && serde_json::from_slice::<IgnoredAny>(&self.line)
                .map_or_else(|error| error.column() >= self.line.len(), |_| false)
    }
}
