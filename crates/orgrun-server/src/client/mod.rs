//! The API client, which calls the routes over the network or in process.

mod error;
mod remote;

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream, TryStreamExt};
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use orgrun::{CommandContext, Digest, Reply, limits};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tower_service::Service;

pub use self::error::{ClientError, DiscoveryError};
use self::remote::CONNECT_TIMEOUT;
pub(crate) use self::remote::Remote;
use crate::headers;
use crate::host_file::HostFile;

/// An authenticated client of one host. Clones share their connections.
#[derive(Clone)]
pub struct Client {
    transport: Transport,
    token: Arc<str>,
    command_context: Option<HeaderValue>,
    is_for_model: bool,
}

#[derive(Clone)]
enum Transport {
    Local(Router),
    Remote(Arc<Remote>),
    Deferred { connect: Arc<Connector>, is_user: bool },
}

type Connector = dyn Fn() -> BoxFuture<'static, Result<Client, ClientError>> + Send + Sync;

impl Client {
    /// Creates a client of the host at `url`. It uses no proxy, and trusts the system's certificates.
    pub fn remote(url: impl Into<String>, token: impl Into<String>) -> Self {
        Self::new(Transport::Remote(Arc::new(Remote::new(url.into(), None))), &token.into())
    }

    pub(crate) fn from_router(routes: Router, token: &str) -> Self {
        Self::new(Transport::Local(routes), token)
    }

    /// Connects to the host of `data_directory`, if one is running. Without a `token`, the client
    /// acts as the user.
    ///
    /// On each connection the host proves that it wrote `host.json` before it is sent a token, so
    /// another process that has bound a stopped host's port never receives the token.
    pub async fn discover(data_directory: &Path, token: Option<String>) -> Option<Self> {
        Self::try_discover(data_directory, token, CONNECT_TIMEOUT).await.ok()
    }

    /// Like [`discover`](Client::discover), but waits at most `timeout`, and distinguishes a host
    /// that does not respond from the absence of a host.
    pub async fn try_discover(
        data_directory: &Path,
        token: Option<String>,
        timeout: Duration,
    ) -> Result<Self, DiscoveryError> {
        let file = HostFile::read(data_directory).ok_or(DiscoveryError::NoHost)?;
        let token = token.unwrap_or_else(|| file.token.clone());
        let remote = Remote::new(file.url.clone(), Some(file));
        match tokio::time::timeout(timeout, remote.probe()).await {
            Ok(true) => Ok(Self::new(Transport::Remote(Arc::new(remote)), &token)),
            Ok(false) => Err(DiscoveryError::NoHost),
            Err(_) => Err(DiscoveryError::Unresponsive { url: remote.url().into() }),
        }
    }

    /// Creates a client that calls `connect` for each request and sends the request through the
    /// result, so the host may start later or move. Without a `token`, it uses that client's token.
    pub fn deferred<F>(
        token: Option<String>,
        connect: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Client, ClientError>> + Send + 'static,
    {
        let is_user = token.is_none();
        let connect = Arc::new(move || connect().boxed());
        Self::new(Transport::Deferred { connect, is_user }, &token.unwrap_or_default())
    }

    /// Whether this client acts as the user of a host that may not have started yet.
    pub(crate) fn is_deferred_user(&self) -> bool {
        matches!(self.transport, Transport::Deferred { is_user: true, .. })
    }

    fn new(transport: Transport, token: &str) -> Self {
        Self { transport, token: token.trim().into(), command_context: None, is_for_model: false }
    }

    /// Marks this client's tool calls as a model's, as [`Run::for_model`](orgrun::Run::for_model) does.
    pub fn for_model(self) -> Self {
        Self { is_for_model: true, ..self }
    }

    /// Makes the host render suggested commands with the options of `context`, instead of its own.
    pub fn with_command_context(self, context: &CommandContext) -> Self {
        let header = HeaderValue::try_from(orgrun::replay::to_json_line(context).trim_end());
        Self { command_context: header.ok().filter(|header| !header.is_empty()), ..self }
    }

    /// The [`Config::store`](crate::Config::store) of a host that was [discovered](Client::discover).
    pub fn store(&self) -> Option<Digest> {
        match &self.transport {
            Transport::Local(_) | Transport::Deferred { .. } => None,
            Transport::Remote(remote) => remote.store(),
        }
    }

    /// The host's URL, unless the host is this process.
    pub fn url(&self) -> Option<&str> {
        match &self.transport {
            Transport::Local(_) | Transport::Deferred { .. } => None,
            Transport::Remote(remote) => Some(remote.url()),
        }
    }

    /// Returns the web page's URL, which includes the token, unless the host is this process.
    pub fn create_page_url(&self, run: Option<&str>) -> Option<String> {
        Some(format_login_url(self.url()?, &self.token, run))
    }

    /// Sends a `GET` request, and returns the reply's `result`. Any refusal is an error.
    pub async fn get<T: DeserializeOwned>(&self, path_and_query: &str) -> Result<T, ClientError> {
        #[derive(Deserialize)]
        struct Success<T> {
            result: T,
        }
        let request = self.build_request(Method::GET, path_and_query, Bytes::new())?;
        let (status, body) = read_body(self.send_request(request).await?).await?;
        if !status.is_success() {
            return Err(parse_error_response(status, &body));
        }
        let success = serde_json::from_slice::<Success<T>>(&body);
        success.map(|success| success.result).map_err(|error| {
            ClientError::Invalid(format!("Cannot parse the host's response: {error}."))
        })
    }

    /// Sends a JSON body, with `key` as the call id. A run's refusal is in the reply, whereas a
    /// rejection by the server is an error. A poll that timed out has a null result.
    pub async fn send(
        &self,
        method: Method,
        path_and_query: &str,
        key: Option<&str>,
        body: Value,
    ) -> Result<Reply, ClientError> {
        let body = if body.is_null() { Bytes::new() } else { body.to_string().into() };
        if let Err(refusal) =
            limits::check("request's body", body.len(), limits::REQUEST_BYTES, "bytes")
        {
            return Ok(refusal.into());
        }
        let mut request = self.build_request(method, path_and_query, body)?;
        if let Some(key) = key {
            let key = HeaderValue::from_bytes(key.as_bytes()).map_err(|_| {
                ClientError::Invalid("The call id has a control character. Remove it.".into())
            })?;
            request.headers_mut().insert(headers::IDEMPOTENCY_KEY, key);
        }
        let (status, body) = read_body(self.send_request(request).await?).await?;
        if status == StatusCode::NO_CONTENT {
            return Ok(Ok(Value::Null.into()).into());
        }
        serde_json::from_slice(&body).map_err(|_| parse_error_response(status, &body))
    }

    /// Posts `body` unchanged, without the client's size limit.
    pub async fn upload(&self, path: &str, body: Vec<u8>) -> Result<Reply, ClientError> {
        let request = self.build_request(Method::POST, path, body.into())?;
        let (status, body) = read_body(self.send_request(request).await?).await?;
        serde_json::from_slice(&body).map_err(|_| parse_error_response(status, &body))
    }

    /// Requests server-sent events, and returns the response body as a stream of bytes.
    pub async fn stream(
        &self,
        path_and_query: &str,
    ) -> Result<impl Stream<Item = Result<Bytes, ClientError>> + Send + Unpin + use<>, ClientError>
    {
        let mut request = self.build_request(Method::GET, path_and_query, Bytes::new())?;
        request.headers_mut().insert(header::ACCEPT, HeaderValue::from_static("text/event-stream"));
        let response = self.send_request(request).await?;
        if !response.status().is_success() {
            let (status, body) = read_body(response).await?;
            return Err(parse_error_response(status, &body));
        }
        Ok(response.into_body().into_data_stream().map_err(create_truncation_error))
    }

    fn build_request(
        &self,
        method: Method,
        path_and_query: &str,
        body: Bytes,
    ) -> Result<Request<Body>, ClientError> {
        let mut request = Request::builder()
            .method(method)
            .uri(path_and_query)
            .header(header::HOST, HeaderValue::from_static("localhost"))
            .header(header::AUTHORIZATION, self.create_authorization()?)
            .header(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if let Some(context) = &self.command_context {
            request = request.header(headers::COMMAND_CONTEXT, context);
        }
        if self.is_for_model {
            request = request.header(headers::MODEL_CALL, "true");
        }
        request.body(body.into()).map_err(|_| {
            let path = limits::quote(path_and_query);
            ClientError::Invalid(format!("{path} is not a valid path. Check the names in it."))
        })
    }

    fn create_authorization(&self) -> Result<HeaderValue, ClientError> {
        let mut value = HeaderValue::try_from(format!("Bearer {}", self.token)).map_err(|_| {
            ClientError::Invalid("The token has a control character. Copy it again.".into())
        })?;
        value.set_sensitive(true);
        Ok(value)
    }

    async fn send_request(
        &self,
        mut request: Request<Body>,
    ) -> Result<Response<Body>, ClientError> {
        let mut client = Cow::Borrowed(self);
        loop {
            client = match &client.transport {
                Transport::Local(routes) => {
                    return routes.clone().call(request).await.map_err(|never| match never {});
                }
                Transport::Remote(remote) => return remote.send_request(request).await,
                Transport::Deferred { connect, .. } => Cow::Owned(connect().await?),
            };
            if self.is_deferred_user() {
                request.headers_mut().insert(header::AUTHORIZATION, client.create_authorization()?);
            }
        }
    }
}

async fn read_body(response: Response<Body>) -> Result<(StatusCode, Bytes), ClientError> {
    let (parts, body) = response.into_parts();
    Ok((
        parts.status,
        axum::body::to_bytes(body, usize::MAX).await.map_err(create_truncation_error)?,
    ))
}

fn create_truncation_error(error: axum::Error) -> ClientError {
    ClientError::Unreachable(format!("The host's response was truncated: {error}."))
}

fn parse_error_response(status: StatusCode, body: &[u8]) -> ClientError {
    let reply: Value = serde_json::from_slice(body).unwrap_or_default();
    match (reply["error"]["code"].as_str(), reply["error"]["message"].as_str()) {
        (Some(code), Some(message)) => {
            ClientError::Refused { code: code.into(), message: message.into() }
        }
        _ => ClientError::Invalid(format!(
            "The response ({status}) is not from an orgrun host. Check the URL."
        )),
    }
}

/// Returns the login URL of the page. `token` is in the fragment, which browsers do not transmit.
/// The `host` parameter is the address that the server must prove to be its own, and it remains
/// valid when the URL's authority is edited to go through a tunnel.
fn format_login_url(url: &str, token: &str, run: Option<&str>) -> String {
    let url = url.trim_end_matches('/');
    let query = run.map_or_default(orgrun_web::format_run_query);
    let host = url.strip_prefix("http://").map(|host| format!("&host={host}"));
    format!("{url}/{query}#token={token}{}", host.unwrap_or_default())
}
