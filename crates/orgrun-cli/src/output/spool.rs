//! Output of unbounded size from a command that holds the store, and so must not wait for its reader.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::queue::Stream;
use crate::signals;

/// Writes to a stream while it has capacity, and then to an unlinked temporary file. Dropping the
/// spool queues the contents of that file.
pub struct Spool {
    stream: Stream,
    file: Option<File>,
    file_length: u64,
}

impl Spool {
    pub fn new(stream: Stream) -> Self {
        Self { stream, file: None, file_length: 0 }
    }

    /// Writes `bytes`. This waits for the reader only if the temporary file cannot be written.
    pub async fn write(&mut self, bytes: Vec<u8>) {
        let must_overflow = self.file.is_some() || !self.stream.has_capacity();
        if must_overflow && self.append_to_file(&bytes).is_ok() {
            return;
        }
        self.write_with_backpressure(bytes).await;
    }

    /// Writes `bytes` once the stream has capacity, or a signal has been received.
    pub async fn write_with_backpressure(&mut self, bytes: Vec<u8>) {
        self.queue_file();
        tokio::select! {
            () = self.stream.wait_for_capacity() => {}
            () = signals::wait_for_signal() => {}
        }
        self.stream.write(bytes);
    }

    fn append_to_file(&mut self, bytes: &[u8]) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(tempfile::tempfile()?),
        };
        // A positional write leaves the file offset at 0 for the writer thread.
        file.write_all_at(bytes, self.file_length)?;
        self.file_length += bytes.len() as u64;
        Ok(())
    }

    fn queue_file(&mut self) {
        if let Some(file) = self.file.take() {
            self.stream.write_file(file, std::mem::take(&mut self.file_length));
        }
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        self.queue_file();
    }
}
