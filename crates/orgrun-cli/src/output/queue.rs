//! The queue and the writer thread of each standard stream.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::{LazyLock, mpsc};

use tokio::sync::watch;

use crate::error::CommandError;

/// The number of queued bytes at which a stream has no capacity.
const CAPACITY_BYTES: u64 = 1 << 20;

static STDOUT_QUEUE: LazyLock<Queue> = LazyLock::new(|| Queue::start(io::stdout()));
static STDERR_QUEUE: LazyLock<Queue> = LazyLock::new(|| Queue::start(io::stderr()));

/// On a terminal or after `2>&1`, both streams use one queue, which preserves the order of writes.
static STREAMS_SHARE_FILE: LazyLock<bool> = LazyLock::new(|| {
    let get_file_id = |descriptor: BorrowedFd| {
        let metadata = File::from(descriptor.try_clone_to_owned().ok()?).metadata().ok()?;
        Some((metadata.dev(), metadata.ino()))
    };
    get_file_id(io::stdout().as_fd())
        .is_some_and(|id| get_file_id(io::stderr().as_fd()) == Some(id))
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

impl Stream {
    /// Queues `bytes` whether or not the stream has capacity.
    pub fn write(self, bytes: Vec<u8>) {
        if !bytes.is_empty() {
            self.queue().push(bytes.len() as u64, Chunk::Bytes(bytes));
        }
    }

    /// Queues the next `length` bytes of `file`.
    pub(super) fn write_file(self, file: File, length: u64) {
        self.queue().push(length, Chunk::File(file.take(length)));
    }

    pub fn has_capacity(self) -> bool {
        self.queue().status.borrow().queued_bytes < CAPACITY_BYTES
    }

    pub fn is_flushed(self) -> bool {
        self.queue().status.borrow().queued_bytes == 0
    }

    /// Whether a write has failed, after which all output is discarded.
    pub fn is_closed(self) -> bool {
        self.queue().status.borrow().error.is_some()
    }

    /// Fails if a write has failed. A closed pipe is not a failure: the reader wants no more
    /// output, and the command's exit status must not depend on that.
    pub fn check_error(self) -> Result<(), CommandError> {
        match &self.queue().status.borrow().error {
            Some(error) if error.kind() != ErrorKind::BrokenPipe => {
                Err(CommandError::Other(format!("cannot write the output: {error}")))
            }
            Some(_) | None => Ok(()),
        }
    }

    pub async fn wait_for_capacity(self) {
        self.queue().wait_until(|status| status.queued_bytes < CAPACITY_BYTES).await;
    }

    pub async fn wait_until_closed(self) {
        self.queue().wait_until(|status| status.error.is_some()).await;
    }

    /// Waits until every queued byte has been written or discarded.
    pub async fn flush(self) {
        self.queue().wait_until(|status| status.queued_bytes == 0).await;
    }

    fn queue(self) -> &'static Queue {
        match self {
            Self::Stderr if !*STREAMS_SHARE_FILE => &STDERR_QUEUE,
            Self::Stdout | Self::Stderr => &STDOUT_QUEUE,
        }
    }
}

enum Chunk {
    Bytes(Vec<u8>),
    File(io::Take<File>),
}

#[derive(Default)]
struct QueueStatus {
    queued_bytes: u64,
    /// The first write error.
    error: Option<io::Error>,
}

struct Queue {
    /// Carries each chunk with its length in bytes.
    sender: mpsc::Sender<(u64, Chunk)>,
    status: watch::Sender<QueueStatus>,
}

impl Queue {
    fn start(mut writer: impl Write + Send + 'static) -> Self {
        let (sender, receiver) = mpsc::channel();
        let status = watch::Sender::new(QueueStatus::default());
        let queue = Self { sender, status: status.clone() };
        std::thread::spawn(move || {
            for (length, chunk) in receiver {
                let has_failed = status.borrow().error.is_some();
                let result = if has_failed { Ok(()) } else { write_chunk(&mut writer, chunk) };
                status.send_modify(|status| {
                    status.queued_bytes -= length;
                    status.error = status.error.take().or(result.err());
                });
            }
        });
        queue
    }

    fn push(&self, length: u64, chunk: Chunk) {
        self.status.send_modify(|status| status.queued_bytes += length);
        // The writer thread runs until the process exits, so the channel never closes.
        self.sender.send((length, chunk)).ok();
    }

    async fn wait_until(&self, condition: impl FnMut(&QueueStatus) -> bool) {
        self.status.subscribe().wait_for(condition).await.ok();
    }
}

fn write_chunk(writer: &mut impl Write, chunk: Chunk) -> io::Result<()> {
    match chunk {
        Chunk::Bytes(bytes) => writer.write_all(&bytes)?,
        Chunk::File(mut file) => drop(io::copy(&mut file, writer)?),
    }
    writer.flush()
}
