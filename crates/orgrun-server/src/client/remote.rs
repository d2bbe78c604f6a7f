//! A pool of connections to one host. A library pool would reconnect without verifying a new proof.

use std::error::Error;
use std::time::Duration;

use axum::body::Body;
use http::{Request, Response, Uri, header};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use orgrun::Digest;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::error::ClientError;
use crate::host_file::{DIRECTORY_CHALLENGE_PREFIX, HostFile, PEER_PROOF_PATH, PROOF_PATH};
use crate::tls;

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

type Cause = Box<dyn Error + Send + Sync>;

pub(crate) struct Remote {
    url: String,
    /// If present, each new connection must prove that its server knows this file's token.
    file: Option<HostFile>,
    proof_path: &'static str,
    connections: Mutex<Vec<SendRequest<Body>>>,
}

impl Remote {
    pub fn new(url: String, file: Option<HostFile>) -> Self {
        Self {
            url: url.trim().trim_end_matches('/').into(),
            file,
            proof_path: PROOF_PATH,
            connections: Mutex::default(),
        }
    }

    /// Creates a pool for another host of the same store.
    pub fn for_peer(proof: HostFile) -> Self {
        Self { proof_path: PEER_PROOF_PATH, ..Self::new(proof.url.clone(), Some(proof)) }
    }

    /// Opens a connection unless one is idle. If this fails, no request has been sent.
    pub async fn ensure_connection(&self) -> Result<(), ClientError> {
        let is_ready = self.connections.lock().iter().any(SendRequest::is_ready);
        if is_ready { Ok(()) } else { self.add_connection().await }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn store(&self) -> Option<Digest> {
        self.file.as_ref()?.store
    }

    /// Opens a connection for later use, with no timeout, and returns whether that succeeded.
    pub async fn probe(&self) -> bool {
        let Ok(base_url) = self.parse_base_url() else { return false };
        let Ok(connection) = self.open_connection(&base_url).await else { return false };
        self.connections.lock().push(connection);
        true
    }

    async fn add_connection(&self) -> Result<(), ClientError> {
        let connection = self.connect(&self.parse_base_url()?).await?;
        self.connections.lock().push(connection);
        Ok(())
    }

    pub async fn send_request(
        &self,
        request: Request<Body>,
    ) -> Result<Response<Body>, ClientError> {
        let base_url = self.parse_base_url()?;
        let mut request = resolve_request(request, &base_url)
            .map_err(|cause| self.create_unreachable_error(cause))?;
        loop {
            let idle = self.take_idle_connection();
            let is_reused = idle.is_some();
            let mut connection = match idle {
                Some(connection) => connection,
                None => self.connect(&base_url).await?,
            };
            match connection.try_send_request(request).await {
                Ok(response) => {
                    self.connections.lock().push(connection);
                    return Ok(response.map(Body::new));
                }
                Err(mut error) => match error.take_message().filter(|_| is_reused) {
                    Some(unsent) => request = unsent,
                    None => return Err(self.create_unreachable_error(error.into_error().into())),
                },
            }
        }
    }

    fn parse_base_url(&self) -> Result<Uri, ClientError> {
        let is_http = |uri: &Uri| matches!(uri.scheme_str(), Some("http" | "https"));
        self.url.parse().ok().filter(is_http).ok_or_else(|| {
            let url = orgrun::limits::quote(&self.url);
            ClientError::Invalid(format!("{url} is not a URL such as http://127.0.0.1:8080."))
        })
    }

    fn take_idle_connection(&self) -> Option<SendRequest<Body>> {
        let mut connections = self.connections.lock();
        connections.retain(|connection| !connection.is_closed());
        let idle = connections.iter().position(SendRequest::is_ready)?;
        Some(connections.swap_remove(idle))
    }

    async fn connect(&self, base_url: &Uri) -> Result<SendRequest<Body>, ClientError> {
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, self.open_connection(base_url)).await;
        connected
            .unwrap_or_else(|_| Err("timed out".into()))
            .map_err(|cause| self.create_unreachable_error(cause))
    }

    async fn open_connection(&self, base_url: &Uri) -> Result<SendRequest<Body>, Cause> {
        let mut connection = open_http_connection(base_url).await?;
        if let Some(file) = &self.file {
            verify_host(&mut connection, base_url, self.proof_path, file).await?;
        }
        connection.ready().await?;
        Ok(connection)
    }

    fn create_unreachable_error(&self, cause: Cause) -> ClientError {
        let url = &self.url;
        ClientError::Unreachable(format!(
            "No response from the host at {url}: {cause}. Check that it is running."
        ))
    }
}

/// Resolves `request` against `base_url`, whose path is the prefix at which the routes are mounted.
fn resolve_request(mut request: Request<Body>, base_url: &Uri) -> Result<Request<Body>, Cause> {
    let host = base_url.authority().ok_or("the URL has no host")?.as_str();
    request.headers_mut().insert(header::HOST, host.try_into()?);
    *request.uri_mut() =
        format!("{}{}", base_url.path().trim_end_matches('/'), request.uri()).parse()?;
    Ok(request)
}

async fn open_http_connection(base_url: &Uri) -> Result<SendRequest<Body>, Cause> {
    let is_tls = base_url.scheme_str() == Some("https");
    let host = base_url.host().unwrap_or_default().trim_matches(['[', ']']);
    let port = base_url.port_u16().unwrap_or(if is_tls { 443 } else { 80 });
    let stream = TcpStream::connect((host, port)).await?;
    stream.set_nodelay(true)?;
    if !is_tls {
        return handshake(stream).await;
    }
    let tls_stream = tls::create_connector()?.connect(host.to_owned().try_into()?, stream).await;
    let hint =
        "its certificate must be for that name, from a CA that the system or SSL_CERT_FILE trusts";
    handshake(tls_stream.map_err(|error| format!("{error} ({hint})"))?).await
}

async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Result<SendRequest<Body>, Cause> {
    let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender)
}

async fn verify_host(
    connection: &mut SendRequest<Body>,
    base_url: &Uri,
    path: &str,
    file: &HostFile,
) -> Result<(), Cause> {
    let mut nonce = [0; 16];
    getrandom::fill(&mut nonce).map_err(|error| error.to_string())?;
    let nonce = format!("{DIRECTORY_CHALLENGE_PREFIX}{}", hex::encode(nonce));
    let request = Request::get(format!("{path}?{nonce}")).body(Body::empty())?;
    let body = connection.send_request(resolve_request(request, base_url)?).await?.into_body();
    match axum::body::to_bytes(Body::new(body), 1024).await {
        Ok(proof) if file.verify_proof(&nonce, &proof) => Ok(()),
        _ => Err("another program is listening on its port".into()),
    }
}
