//! On a shared store, forwards a request to the host that holds its run's lease.
//!
//! Forwarding is transparent to the handlers. A request is handled locally first, and is forwarded
//! if the engine reports another holder. A forwarded request carries a header that prevents a
//! second hop.

mod peers;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{FromRequest, RawQuery, Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::get;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, StatusCode, Uri, header};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use self::peers::{Peer, Peers};
use crate::error::{ApiError, RemoteHolder};
use crate::headers::{self, parse_bearer_token};
use crate::host_file::{HostFile, PEER_PROOF_PATH};
use crate::request::{BufferedBody, SMALL_BODY_BYTES};
use crate::state::AppState;

const FORWARDED_HEADER: HeaderName = HeaderName::from_static("orgrun-forwarded");
/// The hop-by-hop headers, and `Origin`, which this host has already validated.
const STRIPPED_HEADERS: [HeaderName; 6] = [
    header::CONNECTION,
    header::EXPECT,
    header::ORIGIN,
    header::TE,
    header::TRANSFER_ENCODING,
    header::UPGRADE,
];
/// How much longer than the lease duration a request waits for a failover.
const FAILOVER_MARGIN: Duration = Duration::from_secs(4);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(crate) struct Forwarder {
    state: Arc<AppState>,
    peers: Arc<Peers>,
    failover_timeout: Duration,
}

/// A request that can be sent more than once.
struct BufferedRequest {
    parts: Parts,
    body: Bytes,
}

/// The outcome of one attempt to forward a request.
enum ForwardOutcome {
    Response(Response),
    /// The peer did not serve the request, and a retry is safe.
    Retry {
        cause: String,
    },
}

impl Forwarder {
    /// Advertises this host's address to its peers. Returns `None` if the store is not shared.
    pub fn new(state: &Arc<AppState>) -> Option<Self> {
        let log = state.engine.log();
        let leases = log.leases()?;
        state.config.advertised.iter().for_each(|address| leases.advertise_address(address));
        let peers = Peers::new(log.clone(), state.tokens.clone());
        let failover_timeout = leases.get_lease_duration() + FAILOVER_MARGIN;
        Some(Self { state: state.clone(), peers, failover_timeout })
    }

    /// Adds the forwarding middleware, and the route at which peers authenticate this host.
    pub fn wrap_routes(&self, routes: Router<Arc<AppState>>) -> Router<Arc<AppState>> {
        let url = self.state.config.advertised.clone().unwrap_or_default();
        let tokens = self.state.tokens.clone();
        let create_proof = async move |RawQuery(challenge)| {
            HostFile::new(url, tokens.issue_user_token())
                .create_proof(&challenge.unwrap_or_default())
        };
        let handle_request = async |State(forwarder): State<Self>, request: Request, next: Next| {
            forwarder.handle_request(request, next).await
        };
        routes
            .layer(middleware::from_fn_with_state(self.clone(), handle_request))
            .route(PEER_PROOF_PATH, get(create_proof))
    }

    async fn handle_request(&self, request: Request, next: Next) -> Result<Response, ApiError> {
        let (parts, body) = request.into_parts();
        if parts.headers.contains_key(FORWARDED_HEADER) {
            let mut response = next.run(Request::from_parts(parts, body)).await;
            if response.extensions().get::<RemoteHolder>().is_some() {
                *response.status_mut() = StatusCode::MISDIRECTED_REQUEST;
            }
            return Ok(response);
        }
        // Requests without a valid token are neither buffered nor forwarded. Nor is a restore,
        // which has no size limit and creates a run that no host holds yet.
        let claims = parse_bearer_token(&parts).and_then(|token| self.state.tokens.verify(token));
        if claims.is_none() || parts.uri.path() == "/v1/restore" {
            return Ok(next.run(Request::from_parts(parts, body)).await);
        }
        let body = BufferedBody::from_request(Request::new(body), &self.state).await?.to_bytes();
        self.dispatch_request(BufferedRequest { parts, body }, next).await
    }

    /// Tries the cached holder, then this host and the holder that it reports, until one responds
    /// or `failover_timeout` expires.
    async fn dispatch_request(
        &self,
        request: BufferedRequest,
        next: Next,
    ) -> Result<Response, ApiError> {
        let run = request.parse_run_name();
        if let Some(run) = run
            && let Some(peer) = self.peers.get_cached_holder(run)
        {
            match self.forward_request(&request, &peer).await? {
                ForwardOutcome::Response(response) => return Ok(response),
                ForwardOutcome::Retry { .. } => self.peers.evict_holder(run),
            }
        }
        let mut deadline = None;
        loop {
            let local_request =
                Request::from_parts(request.parts.clone(), request.body.clone().into());
            let response = next.clone().run(local_request).await;
            let Some(RemoteHolder { address }) = response.extensions().get().cloned() else {
                return Ok(response);
            };
            let mut failure_cause = None;
            if let Some(peer) = address.map(|address| self.peers.get_or_add_peer(&address)) {
                run.inspect(|run| self.peers.cache_holder(run, &peer));
                match self.forward_request(&request, &peer).await? {
                    ForwardOutcome::Response(response) => return Ok(response),
                    ForwardOutcome::Retry { cause } => failure_cause = Some(cause),
                }
                run.inspect(|run| self.peers.evict_holder(run));
            }
            let now = Instant::now();
            if now >= *deadline.get_or_insert(now + self.failover_timeout) {
                return failure_cause
                    .map_or(Ok(response), |cause| Err(create_unreachable_error(&cause)));
            }
            let _permit = self.state.capacity.polls.try_acquire(1)?;
            let delay = self.state.config.shutdown.run_until_cancelled(sleep(RETRY_INTERVAL));
            delay.await.ok_or_else(ApiError::shutting_down)?;
        }
    }

    async fn forward_request(
        &self,
        request: &BufferedRequest,
        peer: &Peer,
    ) -> Result<ForwardOutcome, ApiError> {
        let (capacity, shutdown) = (&self.state.capacity, &self.state.config.shutdown);
        // As on the holder, neither polls nor large bodies may starve a heartbeat.
        let pool = if request.is_turn_request() { &capacity.requests } else { &capacity.polls };
        let counted_bytes = request.body.len().saturating_sub(SMALL_BODY_BYTES);
        let _permits = (pool.try_acquire(1)?, capacity.body_bytes.try_acquire(counted_bytes)?);
        let mut was_sent = false;
        let send = async {
            peer.remote.ensure_connection().await?;
            was_sent = true;
            peer.remote.send_request(request.to_forwarded_request()).await
        };
        let result = shutdown.run_until_cancelled(peer.expired.run_until_cancelled(send)).await;
        let cause = match result.ok_or_else(ApiError::shutting_down)? {
            Some(Ok(response)) if response.status() == StatusCode::MISDIRECTED_REQUEST => {
                let cause = format!("The host at {} does not hold its lease.", peer.remote.url());
                return Ok(ForwardOutcome::Retry { cause });
            }
            Some(Ok(response)) => {
                let response = proxy_response(response, peer.expired.clone(), shutdown.clone());
                return Ok(ForwardOutcome::Response(response));
            }
            Some(Err(error)) => error.to_string(),
            None => format!("The leases of the host at {} have expired.", peer.remote.url()),
        };
        if was_sent && !request.is_idempotent() {
            Err(create_unreachable_error(&cause))
        } else {
            Ok(ForwardOutcome::Retry { cause })
        }
    }
}

impl BufferedRequest {
    fn parse_run_name(&self) -> Option<&str> {
        self.parts.uri.path().strip_prefix("/v1/runs/")?.split('/').next()
    }

    fn is_turn_request(&self) -> bool {
        self.parts.uri.path().split('/').nth(4) == Some("turns")
    }

    /// A turn's heartbeat and end are idempotent without a key, and a named fork has no receipt.
    fn is_idempotent(&self) -> bool {
        let has_key = self.parts.headers.contains_key(headers::IDEMPOTENCY_KEY)
            && !self.parts.uri.path().ends_with("/fork");
        self.parts.method == Method::GET || has_key || self.is_turn_request()
    }

    fn to_forwarded_request(&self) -> Request {
        let mut request = Request::new(Body::from(self.body.clone()));
        *request.method_mut() = self.parts.method.clone();
        *request.uri_mut() = self.parts.uri.path_and_query().cloned().map_or_default(Uri::from);
        let headers = request.headers_mut();
        headers.clone_from(&self.parts.headers);
        STRIPPED_HEADERS.iter().for_each(|name| drop(headers.remove(name)));
        headers.insert(FORWARDED_HEADER, HeaderValue::from_static("1"));
        request
    }
}

/// Streams a peer's `response`. The body fails if either token is cancelled, so that a client
/// cannot mistake a truncated export for a complete one.
fn proxy_response(
    response: Response,
    expired: CancellationToken,
    shutdown: CancellationToken,
) -> Response {
    let (mut parts, body) = response.into_parts();
    STRIPPED_HEADERS.iter().for_each(|name| drop(parts.headers.remove(name)));
    let initial_state = (body.into_data_stream(), expired, shutdown);
    let chunks = stream::try_unfold(initial_state, async |(mut body, expired, shutdown)| {
        let chunk = shutdown.run_until_cancelled(expired.run_until_cancelled(body.next())).await;
        let chunk = chunk.flatten().ok_or_else(|| axum::Error::new("forwarding was cancelled"))?;
        Ok::<_, axum::Error>(chunk.transpose()?.map(|chunk| (chunk, (body, expired, shutdown))))
    });
    Response::from_parts(parts, Body::from_stream(chunks))
}

fn create_unreachable_error(cause: &str) -> ApiError {
    ApiError::unavailable(format!(
        "The run's holder did not respond. {cause} Retry with the same idempotency key."
    ))
}
