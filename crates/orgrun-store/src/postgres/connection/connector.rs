//! Opens a connection to the most suitable of the listed servers.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use tokio::time::timeout;
use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, Config, Error, SimpleQueryMessage};
use tokio_util::task::AbortOnDropHandle;

use super::destination::{Destination, Server};
use super::driver_config::create_driver_config;
use super::parameters::Parameters;
use super::password_file::find_password;
use super::server_role::{RoleRequirement, ServerRole};
use super::tls::TlsConfig;
use crate::StoreError;
use crate::postgres::error::{
    convert_driver_error, create_timeout_error, create_unavailable_error,
};

/// Time allowed for TLS, authentication and session set-up, in addition to `connect_timeout`.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// The settings that fencing and durability require, whatever the server's defaults are. The
/// keepalives release the locks of a host that is partitioned while it sends a statement.
const SESSION_SETUP: &str = "
    SET default_transaction_isolation = 'read committed'; SET jit = off;
    SET tcp_keepalives_idle = 2; SET tcp_keepalives_interval = 1; SET tcp_keepalives_count = 5;
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'";

/// The resolved connection settings of one log, and what it has learned about its servers.
pub struct Connector {
    /// How long a host keeps its leases after its last renewal.
    pub lease_duration: Duration,
    destination: Destination,
    driver_config: Config,
    tls: TlsConfig,
    password_file: Option<PathBuf>,
    role_requirement: RoleRequirement,
    shuffles_servers: bool,
    /// The server that was last selected. It is tried first, so a dead one delays only one search.
    preferred_server_index: AtomicUsize,
    has_found_writable_server: AtomicBool,
}

pub(super) struct Connection {
    pub client: Client,
    /// The server's host and port, for error messages.
    pub server_name: String,
    role: ServerRole,
    _driver_task: AbortOnDropHandle<Result<(), Error>>,
}

impl Connector {
    pub fn new(parameters: &Parameters) -> Result<Self, String> {
        let destination = Destination::new(parameters)?;
        let uses_tcp = !destination.servers.iter().all(Server::is_unix_socket);
        let get_default_password_file = || Some(std::env::home_dir()?.join(".pgpass"));
        let load_balancing = [("disable", false), ("random", true)];
        Ok(Self {
            lease_duration: parameters.get_lease_duration()?,
            driver_config: create_driver_config(parameters, &destination)?,
            tls: TlsConfig::new(parameters, uses_tcp)?,
            password_file: (parameters.get("passfile").map(PathBuf::from))
                .or_else(get_default_password_file),
            role_requirement: RoleRequirement::new(parameters)?,
            shuffles_servers: parameters.get_choice("load_balance_hosts", &load_balancing)?
                == Some(true),
            preferred_server_index: AtomicUsize::new(0),
            has_found_writable_server: AtomicBool::new(false),
            destination,
        })
    }

    pub fn create_timeout_error(&self) -> StoreError {
        create_timeout_error(&self.destination)
    }

    pub(super) fn is_reusable(&self, connection: &Connection) -> bool {
        !connection.client.is_closed() && self.rank_role(connection.role).is_some()
    }

    /// The search continues if the caller times out, so that a retry starts at a working server.
    pub(super) async fn connect(self: Arc<Self>) -> Result<Connection, StoreError> {
        let search = tokio::spawn(async move { self.select_server().await });
        search.await.unwrap_or(Err(StoreError::Closed))
    }

    async fn select_server(&self) -> Result<Connection, StoreError> {
        let servers = &self.destination.servers;
        let mut indexes: Vec<_> = (0..servers.len()).collect();
        indexes.sort_by_key(|index| *index != self.preferred_server_index.load(Ordering::Relaxed));
        let (mut fallbacks, mut errors) = (Vec::new(), Vec::new());
        for index in self.shuffle_if_enabled(indexes) {
            let server = &servers[index];
            let addresses = self.resolve_addresses(server).await;
            for address in addresses.map_err(|error| errors.push(error)).unwrap_or_default() {
                match self.connect_to_address(server, address).await {
                    Ok(connection) if self.rank_role(connection.role) == Some(0) => {
                        let is_writable = connection.role == ServerRole::Writable;
                        self.has_found_writable_server.fetch_or(is_writable, Ordering::Relaxed);
                        self.preferred_server_index.store(index, Ordering::Relaxed);
                        return Ok(connection);
                    }
                    Ok(connection) => fallbacks.push(connection),
                    Err(error) => errors.push(error),
                }
            }
        }
        fallbacks.sort_by_key(|connection| self.rank_role(connection.role));
        for connection in fallbacks {
            if self.is_reusable(&connection) {
                return Ok(connection);
            }
            let role = connection.role.describe();
            let cause = format!("it is {role}, which `target_session_attrs` excludes");
            errors.push(create_unavailable_error(&connection.server_name, cause));
        }
        Err(combine_errors(&errors))
    }

    fn rank_role(&self, role: ServerRole) -> Option<u8> {
        // A process that may hold leases must not read from a standby, which can lag its own appends.
        let has_found_writable_server = self.has_found_writable_server.load(Ordering::Relaxed);
        match self.role_requirement {
            RoleRequirement::Any if has_found_writable_server => {
                RoleRequirement::ReadWrite.rank_role(role)
            }
            requirement => requirement.rank_role(role),
        }
    }

    fn shuffle_if_enabled<T>(&self, mut items: Vec<T>) -> Vec<T> {
        if self.shuffles_servers {
            items.sort_by_cached_key(|_| getrandom::u32().unwrap_or_default());
        }
        items
    }

    /// Each address of a name may be a different server. A Unix socket has the one address `None`.
    async fn resolve_addresses(&self, server: &Server) -> Result<Vec<Option<IpAddr>>, StoreError> {
        if server.address.is_some() || server.is_unix_socket() {
            return Ok(vec![server.address]);
        }
        let lookup = tokio::net::lookup_host((server.host.as_str(), server.port));
        let result = timeout(self.get_attempt_timeout(), lookup).await;
        let addresses = result
            .map_err(|_| create_timeout_error(server))?
            .map_err(|error| create_unavailable_error(server, error))?;
        Ok(self.shuffle_if_enabled(addresses.map(|address| Some(address.ip())).collect()))
    }

    fn get_attempt_timeout(&self) -> Duration {
        HANDSHAKE_TIMEOUT + self.driver_config.get_connect_timeout().copied().unwrap_or_default()
    }

    async fn connect_to_address(
        &self,
        server: &Server,
        address: Option<IpAddr>,
    ) -> Result<Connection, StoreError> {
        let mut config = self.driver_config.clone();
        config.port(server.port);
        match (address, server.host.strip_prefix('@')) {
            (Some(address), _) => config.host(&server.host).hostaddr(address),
            (None, Some(abstract_name)) => config.host_path(format!("\0{abstract_name}")),
            (None, None) => config.host_path(&server.host),
        };
        let driver_modes =
            if address.is_some() { self.tls.driver_modes } else { &[SslMode::Disable] };
        if config.get_password().is_none()
            && let Some(password) = self.read_password_file(server)
        {
            config.password(password);
        }
        let mut first_error = None;
        for &mode in driver_modes {
            let attempt = self.open_session(server, config.ssl_mode(mode));
            match timeout(self.get_attempt_timeout(), attempt).await {
                Ok(Ok(connection)) => return Ok(connection),
                Ok(Err(error)) => first_error = first_error.or(Some(error)),
                Err(_) => break,
            }
        }
        Err(first_error.map_or_else(
            || create_timeout_error(server),
            |error| convert_driver_error(server, &error),
        ))
    }

    /// The file is read for each connection, so a rotated password needs no restart.
    fn read_password_file(&self, server: &Server) -> Option<Vec<u8>> {
        let Destination { database, user, .. } = &self.destination;
        let port = server.port.to_string();
        let key = [server.get_password_file_host(), &port, database, user];
        let password = find_password(self.password_file.as_ref()?, key);
        password.inspect_err(|error| tracing::warn!("{error}")).ok()?
    }

    async fn open_session(&self, server: &Server, config: &Config) -> Result<Connection, Error> {
        let (client, driver) = config.connect(self.tls.connector.clone()).await?;
        let _driver_task = AbortOnDropHandle::new(tokio::spawn(driver));
        let messages =
            client.simple_query(&format!("{SESSION_SETUP}; {}", ServerRole::QUERY)).await?;
        let role_name = messages.iter().rev().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(row.get(0)),
            _ => None,
        });
        let role = ServerRole::from_name(role_name.flatten());
        Ok(Connection { client, server_name: server.to_string(), role, _driver_task })
    }
}

/// Reports every server's error. The result is transient only if each of them is.
fn combine_errors(errors: &[StoreError]) -> StoreError {
    let mut messages: Vec<_> = errors.iter().map(StoreError::to_string).collect();
    messages.dedup();
    let message = messages.join("; ");
    if errors.iter().all(StoreError::is_transient) {
        StoreError::Unavailable(message)
    } else {
        StoreError::Io(message)
    }
}
