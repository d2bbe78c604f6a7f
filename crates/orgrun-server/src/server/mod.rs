//! Binds the listeners, sets up TLS, writes `host.json`, and shuts down gracefully.

mod connection_timeout;
mod connections;
mod host_file_writer;
mod request_body;

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::RawQuery;
use axum::routing::get;
use orgrun::Engine;
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::sync::DropGuard;

use self::connections::Connections;
use self::host_file_writer::HostFileWriter;
use crate::config::Config;
use crate::host_file::{self, HostFile};
use crate::router::router;
use crate::tls::{self, TlsFileError};
use crate::token::Tokens;

/// How long requests in flight may take to finish when the server stops.
const SHUTDOWN_GRACE_PERIOD: Duration = Duration::from_secs(2);

/// The address and the TLS settings of a [`Server`].
#[derive(Clone, Debug, Default)]
pub struct Listen {
    /// The default is loopback, on the port in `host.json` if that is free.
    pub address: Option<SocketAddr>,
    /// The PEM files of a certificate chain and of its private key.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// Whether a reverse proxy terminates TLS, which permits plain HTTP on a non-loopback address.
    pub behind_proxy: bool,
    /// The host names that clients use, in addition to loopback and `address`.
    pub public_hosts: Vec<String>,
    /// The URL at which the other hosts of a shared store reach this one. The default is `address`.
    pub advertised: Option<String>,
}

/// The reason why a server failed to start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The address is not a loopback address, and neither `tls` nor `behind_proxy` is set.
    #[error(
        "{0} is not a loopback address, so tokens would cross the network unencrypted; configure a TLS certificate, or declare that a proxy terminates TLS"
    )]
    Unencrypted(SocketAddr),
    /// Binding the address failed.
    #[error("cannot listen on {0}: {1}; use another address")]
    Listen(SocketAddr, io::Error),
    /// The advertised URL is invalid, has a wildcard address, or uses `http` although TLS is on.
    #[error(
        "the other hosts cannot reach this one at {0}; advertise a reachable URL, such as https://a.example.com:7400"
    )]
    Unadvertised(String),
    /// A certificate or key file is unreadable or invalid.
    #[error("cannot use {} for TLS: {}", .0.display(), .1)]
    Tls(PathBuf, String),
    /// Writing `host.json` failed.
    #[error("cannot write {}: {}", .0.display(), .1)]
    HostFile(PathBuf, io::Error),
}

impl From<TlsFileError> for StartError {
    fn from(TlsFileError { path, cause }: TlsFileError) -> Self {
        Self::Tls(path, cause)
    }
}

/// A listening host. Dropping it closes every connection immediately.
pub struct Server {
    url: String,
    public_url: String,
    connections: Connections,
    _abort: DropGuard,
}

impl Server {
    /// Starts listening, and writes `host.json` in `data_directory`.
    pub async fn start(
        engine: Engine,
        data_directory: &Path,
        listen: Listen,
    ) -> Result<Self, StartError> {
        Self::start_with(engine, data_directory, listen, Config::default()).await
    }

    /// Like [`start`](Server::start), with the limits in `config`.
    pub async fn start_with(
        engine: Engine,
        data_directory: &Path,
        listen: Listen,
        mut config: Config,
    ) -> Result<Self, StartError> {
        let tls =
            listen.tls.as_ref().map(|(chain, key)| tls::create_acceptor(chain, key)).transpose()?;
        let external_address = listen.address.filter(|address| !address.ip().is_loopback());
        if let Some(address) = external_address.filter(|_| tls.is_none() && !listen.behind_proxy) {
            return Err(StartError::Unencrypted(address));
        }
        let previous_port = HostFile::read(data_directory).and_then(|file| file.port());
        let (listener, address) =
            listen.address.map_or_else(|| bind_loopback(previous_port), bind_listener)?;
        let needs_loopback_listener = tls.is_some() || external_address.is_some();
        let local = needs_loopback_listener.then(|| bind_loopback(previous_port)).transpose()?;

        let url = format!("http://{}", local.as_ref().map_or(address, |(_, address)| *address));
        let public_url = format!("{}://{address}", if tls.is_some() { "https" } else { "http" });
        if engine.log().leases().is_some() {
            let advertised = listen.advertised.or(config.advertised);
            config.advertised = Some(validate_advertised_url(
                advertised.as_ref().unwrap_or(&public_url),
                tls.is_some(),
            )?);
        }
        let mut file = HostFile {
            store: config.store,
            ..HostFile::new(url.clone(), Tokens::new(&engine).issue_user_token())
        };
        file.write(data_directory).map_err(|error| {
            StartError::HostFile(data_directory.join(host_file::FILE_NAME), error)
        })?;

        config.public_hosts.extend(listen.public_hosts);
        config.public_hosts.extend(external_address.map(|address| address.to_string()));
        config.shutdown = config.shutdown.child_token();
        let (shutdown_token, request_timeout) = (config.shutdown.clone(), config.request_timeout);
        let file = Arc::new(HostFileWriter::new(file, data_directory, &engine));
        let refresh_task = file.clone().refresh_periodically();
        let create_proof = async move |RawQuery(challenge)| {
            file.refresh().await.create_proof(&challenge.unwrap_or_default())
        };
        let routes = router(engine, config).route(host_file::PROOF_PATH, get(create_proof));
        let connections = Connections::new(routes, shutdown_token, request_timeout);
        connections.spawn_until_shutdown(refresh_task);
        connections.accept_connections(listener, tls);
        if let Some((local, _)) = local {
            connections.accept_connections(local, None);
        }
        Ok(Self { url, public_url, _abort: connections.abort_on_drop(), connections })
    }

    /// The address for programs on this machine, as in `host.json`: plain HTTP on loopback.
    ///
    /// With TLS or a non-loopback address this is a second port, so that local agents need no
    /// certificate.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The URL of [`Listen::address`]. Without TLS and on loopback, it equals [`url`](Server::url).
    pub fn public_url(&self) -> &str {
        &self.public_url
    }

    /// Ends polls and event streams, lets other requests finish, and releases the port.
    pub async fn stop(self) {
        self.connections.close(SHUTDOWN_GRACE_PERIOD).await;
    }
}

fn validate_advertised_url(url: &str, has_tls: bool) -> Result<String, StartError> {
    let is_wildcard = |host: &str| {
        host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
    };
    let is_valid = |uri: http::Uri| {
        let is_supported = |scheme| scheme == "https" || scheme == "http" && !has_tls;
        uri.scheme_str().is_some_and(is_supported) && !uri.host().is_none_or(is_wildcard)
    };
    let url = url.trim().trim_end_matches('/');
    if url.parse().is_ok_and(is_valid) {
        Ok(url.into())
    } else {
        Err(StartError::Unadvertised(url.into()))
    }
}

fn bind_loopback(port: Option<u16>) -> Result<(TcpListener, SocketAddr), StartError> {
    let bind_port = |port| bind_listener((Ipv4Addr::LOCALHOST, port).into());
    port.and_then(|port| bind_port(port).ok()).map_or_else(|| bind_port(0), Ok)
}

fn bind_listener(address: SocketAddr) -> Result<(TcpListener, SocketAddr), StartError> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        // After a restart every worker connects at once, which overflows the default backlog.
        let listener = socket.listen(4096)?;
        listener.local_addr().map(|bound| (listener, bound))
    };
    listen().map_err(|error| StartError::Listen(address, error))
}
