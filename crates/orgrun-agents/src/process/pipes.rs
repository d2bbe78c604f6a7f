//! Relays the standard streams between a process and its adapter, in constant memory.
//!
//! The adapter gets in-memory pipes, which close when supervision ends. It therefore never blocks
//! on an operating system pipe that an escaped descendant holds open.

use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::output::OutputFile;
use crate::output_redactor::StreamTail;

const BUFFER_BYTES: usize = 64 << 10;

/// The adapter's connection to a running process.
pub(crate) struct ProcessPipes {
    /// Dropping it closes the process's standard input.
    pub stdin: DuplexStream,
    /// The adapter must read or drop it. The output is recorded in either case.
    pub stdout: DuplexStream,
    /// Like `stdout`, for standard error.
    pub stderr: DuplexStream,
    /// Cancelling it terminates the process, as an interruption of the turn does.
    pub stop_request: CancellationToken,
}

/// The supervisor's side of [`ProcessPipes`].
pub(super) struct PipeRelay {
    process_pipes: (ChildStdin, ChildStdout, ChildStderr),
    from_adapter: DuplexStream,
    stdout_to_adapter: DuplexStream,
    stderr_to_adapter: DuplexStream,
}

/// The destinations of a process's output, other than the adapter.
pub(super) struct OutputCapture<'a> {
    pub file: &'a OutputFile<'a>,
    pub stdout_tail: StreamTail,
    pub stderr_tail: StreamTail,
}

/// Notifications from the relay to the supervisor.
#[derive(Default)]
pub(super) struct OutputSignals {
    pub received: Notify,
    /// Cancelled once standard output and standard error have both reached end of file.
    pub closed: CancellationToken,
}

impl PipeRelay {
    pub fn new(process_pipes: (ChildStdin, ChildStdout, ChildStderr)) -> (Self, ProcessPipes) {
        let (stdin, from_adapter) = duplex(BUFFER_BYTES);
        let (stdout, stdout_to_adapter) = duplex(BUFFER_BYTES);
        let (stderr, stderr_to_adapter) = duplex(BUFFER_BYTES);
        let pipes = ProcessPipes { stdin, stdout, stderr, stop_request: CancellationToken::new() };
        (Self { process_pipes, from_adapter, stdout_to_adapter, stderr_to_adapter }, pipes)
    }

    /// Relays until all three streams are closed.
    pub async fn relay_streams(self, capture: &mut OutputCapture<'_>, signals: &OutputSignals) {
        let Self {
            process_pipes: (mut stdin, stdout, stderr),
            mut from_adapter,
            stdout_to_adapter,
            stderr_to_adapter,
        } = self;
        let relay_input = async move {
            // A process may exit or close its standard input without reading it.
            tokio::io::copy(&mut from_adapter, &mut stdin).await.ok();
            drop((from_adapter, stdin));
        };
        let OutputCapture { file, stdout_tail, stderr_tail } = capture;
        let relay_outputs = async {
            tokio::join!(
                relay_output(stdout, stdout_tail, file, stdout_to_adapter, &signals.received),
                relay_output(stderr, stderr_tail, file, stderr_to_adapter, &signals.received),
            );
            signals.closed.cancel();
        };
        tokio::join!(relay_input, relay_outputs);
    }
}

async fn relay_output(
    mut stream: impl AsyncReadExt + Unpin,
    tail: &mut StreamTail,
    file: &OutputFile<'_>,
    to_adapter: DuplexStream,
    received: &Notify,
) {
    let mut to_adapter = Some(to_adapter);
    let mut chunk = Vec::with_capacity(BUFFER_BYTES);
    while let Ok(1..) = stream.read_buf(&mut chunk).await {
        received.notify_one();
        tail.push(&chunk);
        file.append(&chunk);
        if let Some(pipe) = &mut to_adapter
            && pipe.write_all(&chunk).await.is_err()
        {
            to_adapter = None;
        }
        chunk.clear();
        // The file write is synchronous, so continuous output would monopolize the worker thread.
        tokio::task::yield_now().await;
    }
}

/// Writes `text` to a process's standard input and closes it. The process need not read it.
pub(crate) async fn write_and_close(mut stdin: DuplexStream, text: String) {
    stdin.write_all(text.as_bytes()).await.ok();
}
