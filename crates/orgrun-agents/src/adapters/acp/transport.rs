//! Connects the ACP client to a process's pipes, with backpressure.
//!
//! The client library queues incoming and outgoing messages without a bound. Session updates are
//! therefore applied here as they are read, and only requests and responses reach the library.

use std::io;
use std::sync::Arc;

use agent_client_protocol::v1::schema::SessionNotification;
use agent_client_protocol::{Client, ConnectTo, Lines};
use futures_util::{sink, stream};
use orgrun::transcript::TranscriptEvent;
use orgrun::{Turn, Usage};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::sync::{Semaphore, mpsc, watch};

use super::session_state::SessionState;
use crate::adapters::lines::{LineBatch, LineReader, MAX_MESSAGE_BYTES};

/// The number of the agent's requests whose responses may wait for it to read its input.
const MAX_UNANSWERED_REQUESTS: usize = 64;
const UPDATE_METHOD: &str = "session/update";

/// Output that is not a protocol message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum InvalidOutput {
    #[default]
    None,
    /// Plain text, such as a banner. It is added to the transcript.
    Text,
    /// A message is malformed or oversized, so a request may never be answered.
    BrokenMessage,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

/// Reads the agent's standard output.
pub(super) struct OutputReader<'a> {
    turn: &'a Turn,
    session: &'a Mutex<SessionState>,
    invalid_output: &'a watch::Sender<InvalidOutput>,
    to_client: mpsc::Sender<String>,
    request_permits: Arc<Semaphore>,
    reported_usage: Usage,
}

impl<'a> OutputReader<'a> {
    /// Returns the reader and the client's transport. Dropping the transport closes `stdin`.
    pub fn connect(
        stdin: DuplexStream,
        turn: &'a Turn,
        session: &'a Mutex<SessionState>,
        invalid_output: &'a watch::Sender<InvalidOutput>,
    ) -> (Self, impl ConnectTo<Client> + use<>) {
        let request_permits = Arc::new(Semaphore::new(MAX_UNANSWERED_REQUESTS));
        let outgoing = Box::pin(sink::unfold((stdin, request_permits.clone()), write_line));
        let (to_client, mut receiver) = mpsc::channel(1);
        let incoming = stream::poll_fn(move |context| {
            receiver.poll_recv(context).map(|line| line.map(Ok::<String, io::Error>))
        });
        let reported_usage = Usage::default();
        let reader =
            Self { turn, session, invalid_output, to_client, request_permits, reported_usage };
        (reader, Lines::new(outgoing, incoming))
    }

    /// Reads until end of file, and returns the usage that it has reported to the run.
    pub async fn read_messages(mut self, stdout: DuplexStream) -> Usage {
        let mut stdout = LineReader::new(stdout, MAX_MESSAGE_BYTES);
        while let Some(batch) = stdout.read_batch().await {
            if batch.iter_lines().any(|line| line.starts_with(b"{")) {
                for line in batch.iter_lines() {
                    self.dispatch_line(line).await;
                }
            } else if batch.iter_lines().next().is_some() {
                batch.append_to_transcript(self.turn);
                self.record_invalid_output(InvalidOutput::Text);
            }
            self.check_discarded_line(&batch);
            self.report_usage().await;
        }
        self.reported_usage
    }

    /// An oversized update is a tool's output, which nothing waits for.
    fn check_discarded_line(&self, batch: &LineBatch) {
        let Some(start) = batch.discarded.as_ref().and_then(|line| line.get(..256)) else { return };
        if !start.starts_with(b"{") {
            self.record_invalid_output(InvalidOutput::Text);
        } else if memchr::memmem::find(start, UPDATE_METHOD.as_bytes()).is_none() {
            self.record_invalid_output(InvalidOutput::BrokenMessage);
        }
    }

    fn record_invalid_output(&self, kind: InvalidOutput) {
        self.invalid_output
            .send_if_modified(|worst| std::mem::replace(worst, kind.max(*worst)) < kind);
    }

    /// Once the client has finished, a report could only interrupt a turn that is about to end.
    async fn report_usage(&mut self) {
        let usage = self.session.lock().get_usage();
        if usage != self.reported_usage && !self.to_client.is_closed() {
            self.reported_usage = usage;
            // If this fails, the turn's end still carries the usage.
            self.turn.report_usage(usage).await.ok();
        }
    }

    async fn dispatch_line(&mut self, line: &[u8]) {
        let envelope = line.starts_with(b"{").then(|| serde_json::from_slice(line).ok()).flatten();
        match envelope {
            Some(Envelope { id: Some(_), method, .. }) => {
                self.forward_message(line, method.is_some()).await;
            }
            Some(Envelope { method: Some(method), params, .. }) => {
                // Other notifications, and updates of an unknown kind, are ignored.
                let params = params.filter(|_| method == UPDATE_METHOD);
                let notification =
                    params.and_then(|params| serde_json::from_str(params.get()).ok());
                if let Some(SessionNotification { update, .. }) = notification {
                    self.session.lock().apply_update(update);
                }
            }
            envelope => {
                self.turn.append_transcript(TranscriptEvent::text(String::from_utf8_lossy(line)));
                let is_broken = envelope.is_none() && line.starts_with(b"{\"");
                let kind =
                    if is_broken { InvalidOutput::BrokenMessage } else { InvalidOutput::Text };
                self.record_invalid_output(kind);
            }
        }
    }

    async fn forward_message(&mut self, line: &[u8], is_request: bool) {
        if is_request {
            // A response that has reached a spending limit gets no further permission.
            self.report_usage().await;
            tokio::select! {
                Ok(permit) = self.request_permits.acquire() => permit.forget(),
                () = self.to_client.closed() => return,
            }
        }
        self.to_client.send(String::from_utf8_lossy(line).into_owned()).await.ok();
        // The client runs in the same task, and handles the message before the next one is read.
        tokio::task::yield_now().await;
    }
}

type InputState = (DuplexStream, Arc<Semaphore>);

async fn write_line((mut stdin, permits): InputState, line: String) -> io::Result<InputState> {
    // A process that has closed its input is reported when its output ends.
    stdin.write_all((line + "\n").as_bytes()).await.ok();
    permits.add_permits(1);
    Ok((stdin, permits))
}
