//! Accepts connections and serves HTTP/1.1 on each.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use futures_util::{FutureExt, TryFutureExt};
use http::header::CONNECTION;
use http::{HeaderValue, Request};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use tower_service::Service;

use super::connection_timeout::{Activity, TrackedStream};
use super::request_body::TrackedBody;

const MAX_CONNECTIONS: usize = 8192;
/// The size limit of a connection's read buffer, and therefore of a request's headers.
const MAX_BUFFER_BYTES: usize = 32 << 10;
/// How long unread input is discarded before a connection is closed.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Connections {
    routes: Router,
    request_timeout: Duration,
    tasks: TaskTracker,
    shutdown_token: CancellationToken,
    abort_token: CancellationToken,
}

impl Connections {
    pub fn new(
        routes: Router,
        shutdown_token: CancellationToken,
        request_timeout: Duration,
    ) -> Self {
        // `with_state` converts each handler into a service once, instead of on every request.
        let routes = routes.with_state(());
        Self {
            routes,
            request_timeout,
            tasks: TaskTracker::new(),
            shutdown_token,
            abort_token: Default::default(),
        }
    }

    pub fn abort_on_drop(&self) -> DropGuard {
        self.abort_token.clone().drop_guard()
    }

    pub async fn close(&self, grace_period: Duration) {
        self.shutdown_token.cancel();
        self.tasks.close();
        timeout(grace_period, self.tasks.wait()).await.ok();
        self.abort_token.cancel();
        self.tasks.wait().await;
    }

    /// Runs `task` until the server begins to stop.
    pub fn spawn_until_shutdown(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn_task(self.shutdown_token.clone().run_until_cancelled_owned(task));
    }

    pub fn accept_connections(&self, listener: TcpListener, tls: Option<TlsAcceptor>) {
        let connections = self.clone();
        self.spawn_until_shutdown(async move {
            loop {
                match listener.accept().await {
                    Ok(_) if connections.tasks.len() > MAX_CONNECTIONS => {}
                    Ok((stream, _)) => connections
                        .spawn_task(connections.clone().handle_connection(stream, tls.clone())),
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a connection");
                        tokio::time::sleep(Duration::from_millis(100)).await;
                    }
                }
            }
        });
    }

    /// Each task has its own child token, so tasks do not contend for the parent's lock on each poll.
    fn spawn_task(&self, task: impl Future<Output: Send> + Send + 'static) {
        self.tasks.spawn(self.abort_token.child_token().run_until_cancelled_owned(task).map(drop));
    }

    async fn handle_connection(self, stream: TcpStream, tls: Option<TlsAcceptor>) {
        stream.set_nodelay(true).ok();
        match tls {
            None => self.serve_http(stream).await,
            Some(tls) => {
                if let Ok(Ok(stream)) = timeout(self.request_timeout, tls.accept(stream)).await {
                    self.serve_http(stream).await;
                }
            }
        }
    }

    async fn serve_http(self, mut stream: impl AsyncRead + AsyncWrite + Unpin + Send) {
        let activity = Arc::<Activity>::default();
        let has_unread_body = Arc::<AtomicBool>::default();
        let service = service_fn(|request: Request<Incoming>| {
            activity.record_request_boundary();
            let (activity, has_unread_body) = (activity.clone(), has_unread_body.clone());
            let request = request.map(|body| TrackedBody::new(body, has_unread_body.clone()));
            self.routes.clone().call(request).map_ok(move |mut response| {
                activity.record_request_boundary();
                // hyper closes a connection whose request body is unread, without announcing it.
                if has_unread_body.load(Ordering::Relaxed) {
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                response
            })
        });
        let shutdown_token = self.shutdown_token.child_token();
        {
            let tracked_stream = TokioIo::new(TrackedStream::new(&mut stream, activity.clone()));
            let mut connection = pin!(
                http1::Builder::new()
                    .max_buf_size(MAX_BUFFER_BYTES)
                    .max_header_size(MAX_BUFFER_BYTES)
                    .serve_connection(tracked_stream, service)
            );
            tokio::select! {
                biased;
                _ = connection.as_mut() => {}
                () = activity.wait_until_timeout(self.request_timeout) => return,
                () = shutdown_token.cancelled() => {
                    connection.as_mut().graceful_shutdown();
                    connection.await.ok();
                    return;
                }
            }
        }
        // Closing a socket with unread input sends a TCP reset, which can discard the response.
        let drain = async {
            stream.shutdown().await.ok();
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
        };
        shutdown_token.run_until_cancelled(timeout(DRAIN_TIMEOUT, drain)).await;
    }
}
