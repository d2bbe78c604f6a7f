//! The MCP transport on standard input and output.

use std::collections::HashSet;
use std::io;

use rmcp::RoleServer;
use rmcp::model::{ClientNotification, JsonRpcMessage, RequestId};
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use tokio::sync::watch;

pub(super) fn create_transport() -> impl Transport<RoleServer, Error = io::Error> + 'static {
    let (input, output) = rmcp::transport::io::stdio_pipes();
    DrainingTransport::new(AsyncRwTransport::new_server(input, output))
}

/// Reports the end of input only after every request has been answered. rmcp discards the
/// responses that are still pending five seconds after it sees the end of input.
struct DrainingTransport<T> {
    inner: T,
    pending_requests: watch::Sender<HashSet<RequestId>>,
    is_input_closed: bool,
}

impl<T> DrainingTransport<T> {
    fn new(inner: T) -> Self {
        Self { inner, pending_requests: watch::Sender::default(), is_input_closed: false }
    }

    fn track_request(&self, message: &RxJsonRpcMessage<RoleServer>) {
        self.pending_requests.send_modify(|pending| match message {
            JsonRpcMessage::Request(request) => drop(pending.insert(request.id.clone())),
            // A cancelled request gets no response.
            JsonRpcMessage::Notification(message) => {
                if let ClientNotification::CancelledNotification(cancelled) = &message.notification
                    && let Some(id) = &cancelled.params.request_id
                {
                    pending.remove(id);
                }
            }
            JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_) => {}
        });
    }
}

impl<T: Transport<RoleServer>> Transport<RoleServer> for DrainingTransport<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<RoleServer>,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        let response_id = match &message {
            JsonRpcMessage::Response(response) => Some(response.id.clone()),
            JsonRpcMessage::Error(error) => error.id.clone(),
            JsonRpcMessage::Request(_) | JsonRpcMessage::Notification(_) => None,
        };
        let (send, pending_requests) = (self.inner.send(message), self.pending_requests.clone());
        async move {
            let result = send.await;
            if let Some(id) = response_id {
                pending_requests.send_if_modified(|pending| pending.remove(&id));
            }
            result
        }
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleServer>> {
        if !self.is_input_closed {
            if let Some(message) = self.inner.receive().await {
                self.track_request(&message);
                return Some(message);
            }
            self.is_input_closed = true;
        }
        self.pending_requests.subscribe().wait_for(HashSet::is_empty).await.ok();
        None
    }

    async fn close(&mut self) -> Result<(), T::Error> {
        self.inner.close().await
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rmcp::model::ServerResult;
    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn end_of_input_is_reported_after_the_last_uncancelled_request_is_answered() {
        let input = br#"{"jsonrpc":"2.0","id":1,"method":"ping"}
{"jsonrpc":"2.0","id":2,"method":"ping"}
{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":2}}
"#;
        let inner = AsyncRwTransport::new_server(input.as_slice(), tokio::io::sink());
        let mut transport = DrainingTransport::new(inner);
        for _ in 0..3 {
            assert!(transport.receive().await.is_some());
        }
        let hour = Duration::from_hours(1);
        assert!(timeout(hour, transport.receive()).await.is_err());

        let response = JsonRpcMessage::response(ServerResult::empty(()), RequestId::Number(1));
        transport.send(response).await.unwrap();
        assert!(timeout(hour, transport.receive()).await.unwrap().is_none());
    }
}
