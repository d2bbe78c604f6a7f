//! A file's path and decoded text.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use orgrun_core::{Code, Refusal, limits};

use super::error::{FileError, Result};

/// A decoded file whose line endings are normalized to LF.
#[derive(Clone, Debug)]
pub(crate) struct Source {
    pub path: PathBuf,
    /// The absolute path of the file's directory, or `None` if the text came from memory.
    pub directory: Option<PathBuf>,
    pub text: String,
}

impl Source {
    pub fn read(path: &Path) -> Result<Self> {
        let convert_error = |error| {
            let message = format!("The file can't be read: {error}. Check the path.");
            FileError::new(path, Code::InvalidArguments.with_message(message))
        };
        // A pipe has no size in its metadata, so the read itself is bounded.
        let max_bytes = limits::PLAN_BYTES as u64 + 1;
        let mut bytes = Vec::new();
        let file = File::open(path).map_err(convert_error)?;
        file.take(max_bytes).read_to_end(&mut bytes).map_err(convert_error)?;
        let mut directory = std::path::absolute(path).map_err(convert_error)?;
        directory.pop();
        Ok(Self { directory: Some(directory), ..Self::decode(path, &bytes)? })
    }

    pub fn decode(path: &Path, bytes: &[u8]) -> Result<Self> {
        if bytes.len() > limits::PLAN_BYTES {
            let limit = limits::PLAN_BYTES >> 20;
            let message = format!("The file is over the limit of {limit} MiB. Split it.");
            return Err(FileError::new(path, Code::LimitExceeded.with_message(message)));
        }
        let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        let source = Self { path: path.into(), directory: None, text: text.replace("\r\n", "\n") };
        if let Some(offset) = source.text.find('\0') {
            let message = "The file has a NUL byte, so it is binary, UTF-32, or UTF-16 without \
                           a byte-order mark. Save it as UTF-8.";
            return Err(source.make_error(offset, message));
        }
        if is_malformed {
            let offset = source.text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default();
            let message = format!("The text is not valid {}. Save it as UTF-8.", encoding.name());
            return Err(source.make_error(offset, message));
        }
        Ok(source)
    }

    /// Returns the byte offset of `slice`, which must be part of `self.text`.
    pub fn get_offset(&self, slice: &str) -> usize {
        slice.as_ptr().addr().saturating_sub(self.text.as_ptr().addr())
    }

    pub fn make_error(&self, offset: usize, message: impl AsRef<str>) -> FileError {
        self.locate_refusal(offset, Code::InvalidArguments.with_message(message.as_ref()))
    }

    pub fn locate_refusal(&self, offset: usize, refusal: Refusal) -> FileError {
        FileError::new(&self.path, refusal).with_location(&self.text, offset)
    }

    /// Makes an error about the whole file, with no line.
    pub fn make_file_error(&self, message: impl AsRef<str>) -> FileError {
        FileError::new(&self.path, Code::InvalidArguments.with_message(message.as_ref()))
    }

    /// Converts an `error` from parsing `slice`, which must be part of `self.text`.
    pub fn locate_json_error(&self, slice: &str, error: &serde_json::Error) -> FileError {
        let previous_lines = slice.split_inclusive('\n').take(error.line().saturating_sub(1));
        let offset = previous_lines.map(str::len).sum::<usize>() + error.column().saturating_sub(1);
        let offset = self.get_offset(slice) + offset.min(slice.trim_end().len());
        if error.is_eof() {
            let message = "The JSON ends too early. Check whether the file was truncated.";
            return self.make_error(offset, message);
        }
        let text = error.to_string();
        let cause = text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause);
        self.make_error(offset, format!("This is not valid JSON: {cause}. Correct it."))
    }
}
