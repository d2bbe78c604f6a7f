//! An error in a file, with its line and column.

use std::fmt;
use std::path::{Path, PathBuf};

use miette::{
    Diagnostic, LabeledSpan, MietteError, MietteSpanContents, SourceCode, SourceSpan, SpanContents,
};
use orgrun_core::{Code, Refusal};

use super::text::{sanitize_char, truncate_middle};

pub(crate) type Result<T, E = FileError> = std::result::Result<T, E>;

/// An error that makes a file unusable. It prints as `path:line:column: cause and next step`, and
/// as a [`Diagnostic`] it also shows the line. Both forms are short and safe to print.
#[derive(Clone, Debug)]
pub struct FileError {
    path: PathBuf,
    code: Code,
    message: String,
    excerpt: Option<Box<Excerpt>>,
}

/// The part of one line around an error.
#[derive(Clone, Debug)]
struct Excerpt {
    file_name: String,
    line: usize,
    column: usize,
    text: String,
    label_span: SourceSpan,
}

impl FileError {
    pub(super) fn new(path: &Path, refusal: Refusal) -> Self {
        let message = truncate_middle(&refusal.message, 1000);
        Self { path: path.into(), code: refusal.code, message, excerpt: None }
    }

    /// Sets the line, column and excerpt from a byte `offset` into the file's `text`.
    pub(super) fn with_location(mut self, text: &str, offset: usize) -> Self {
        const CONTEXT_CHARS: usize = 60;
        let (before, after) = text.split_at(text.floor_char_boundary(offset));
        let line = before.bytes().filter(|byte| *byte == b'\n').count() + 1;
        let before = before.rsplit('\n').next().unwrap_or_default();
        let after = after.split('\n').next().unwrap_or_default();
        let width = before.chars().count();

        let mut snippet = String::from(if width > CONTEXT_CHARS { "…" } else { "" });
        snippet.extend(before.chars().skip(width.saturating_sub(CONTEXT_CHARS)).map(sanitize_char));
        let start = snippet.len();
        snippet.extend(after.chars().take(CONTEXT_CHARS).map(sanitize_char));
        snippet.push(if after.chars().nth(CONTEXT_CHARS).is_some() { '…' } else { ' ' });
        let label_span = (start, snippet[start..].chars().next().map_or(0, char::len_utf8)).into();

        let file_name = self.format_path();
        self.excerpt = Some(Box::new(Excerpt {
            file_name,
            line,
            column: width + 1,
            text: snippet,
            label_span,
        }));
        self
    }

    /// The file's path, as the caller gave it.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The line, counted from 1, unless the error is about the whole file.
    pub fn line(&self) -> Option<usize> {
        self.excerpt.as_ref().map(|excerpt| excerpt.line)
    }

    /// The column in characters, counted from 1, unless the error is about the whole file.
    pub fn column(&self) -> Option<usize> {
        self.excerpt.as_ref().map(|excerpt| excerpt.column)
    }

    /// The cause and the next step, without the location.
    pub fn message(&self) -> &str {
        &self.message
    }

    fn format_path(&self) -> String {
        truncate_middle(&self.path.to_string_lossy(), 400)
    }
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.format_path())?;
        if let Some(excerpt) = &self.excerpt {
            write!(f, ":{}:{}", excerpt.line, excerpt.column)?;
        }
        write!(f, ": {}", self.message)
    }
}

impl std::error::Error for FileError {}

impl From<FileError> for Refusal {
    fn from(error: FileError) -> Self {
        error.code.with_message(error.to_string())
    }
}

impl Diagnostic for FileError {
    fn source_code(&self) -> Option<&dyn SourceCode> {
        self.excerpt.as_deref().map(|excerpt| excerpt as &dyn SourceCode)
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        let label = LabeledSpan::at(self.excerpt.as_ref()?.label_span, "here");
        Some(Box::new(std::iter::once(label)))
    }
}

impl SourceCode for Excerpt {
    fn read_span<'a>(
        &'a self,
        _: &SourceSpan,
        _: usize,
        _: usize,
    ) -> Result<Box<dyn SpanContents<'a> + 'a>, MietteError> {
        let (name, text) = (self.file_name.clone(), self.text.as_bytes());
        let (span, line, column) = ((0, text.len()).into(), self.line - 1, self.column - 1);
        Ok(Box::new(MietteSpanContents::new_named(name, text, span, line, column, 1)))
    }
}
