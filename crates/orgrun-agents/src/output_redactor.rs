//! Turns a program's output into text for the log: its last 64 KiB, redacted.

use std::collections::{BTreeMap, VecDeque};

use orgrun::{Redactor, Text, limits};

/// Redacts the secrets in a program's environment from its output.
#[derive(Clone, Default)]
pub(crate) struct OutputRedactor(Redactor);

impl OutputRedactor {
    /// Registers the secrets in the host's environment and in `overrides`.
    pub fn from_environment(overrides: &BTreeMap<String, String>) -> Self {
        let inherited = std::env::vars_os().map(|(name, value)| {
            (name.to_string_lossy().into_owned(), value.to_string_lossy().into_owned())
        });
        let mut redactor = Redactor::default();
        redactor.add_variables(inherited.chain(overrides.clone()));
        Self(redactor)
    }

    /// Registers the secrets in the host's environment.
    pub fn from_host_environment() -> Self {
        Self::from_environment(&BTreeMap::new())
    }

    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        self.0.secrets()
    }

    /// An empty tail, with the capacity to recognize a secret that spans the truncation point.
    pub fn create_tail(&self) -> StreamTail {
        StreamTail {
            bytes: VecDeque::new(),
            capacity: limits::TEXT_BYTES + self.0.max_match_length(),
        }
    }

    /// The redacted end of `output`, with invalid UTF-8 replaced.
    pub fn redact(&self, output: &[u8]) -> Text {
        self.0.redact_suffix(&String::from_utf8_lossy(output), limits::TEXT_BYTES)
    }
}

/// The last `capacity` bytes of a stream.
pub(crate) struct StreamTail {
    bytes: VecDeque<u8>,
    capacity: usize,
}

impl StreamTail {
    pub fn push(&mut self, chunk: &[u8]) {
        self.bytes.extend(chunk);
        self.bytes.drain(..self.bytes.len().saturating_sub(self.capacity));
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes.into()
    }
}
