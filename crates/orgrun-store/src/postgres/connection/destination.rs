//! The parameters that select a store: its servers, database, user and search path.

use std::fmt;
use std::net::IpAddr;
use std::path::Path;

use super::parameters::Parameters;

const DEFAULT_PORT: u16 = 5432;

/// One element of the `host`, `hostaddr` and `port` lists.
pub(super) struct Server {
    /// A host name, an IP address, a socket directory, or `@` and an abstract socket name.
    pub host: String,
    /// `hostaddr`, which replaces the DNS lookup of `host`.
    pub address: Option<IpAddr>,
    pub port: u16,
}

pub struct Destination {
    pub(super) servers: Vec<Server>,
    pub(super) database: String,
    pub(super) user: String,
    pub(super) options: Option<String>,
}

impl Destination {
    pub fn new(parameters: &Parameters) -> Result<Self, String> {
        let user = match parameters.get("user") {
            Some(user) => user.to_owned(),
            None => whoami::username().map_err(|error| {
                format!("`user` is not set, and the system user's name is unknown: {error}")
            })?,
        };
        Ok(Self {
            servers: parse_servers(parameters)?,
            database: parameters.get("dbname").unwrap_or(&user).into(),
            options: parameters.get("options").map(String::from),
            user,
        })
    }

    /// Includes the user and `options`, because either can change the search path.
    pub fn format_identity(&self) -> String {
        let Self { database, user, options, .. } = self;
        let options = options.as_deref().unwrap_or_default();
        format!("{self} dbname={database:?} user={user:?} options={options:?}")
    }
}

fn parse_servers(parameters: &Parameters) -> Result<Vec<Server>, String> {
    let [hosts, addresses, ports] =
        ["host", "hostaddr", "port"].map(|key| parameters.get_list(key));
    let server_count = hosts.len().max(addresses.len()).max(1);
    for (keyword, count) in [("host", hosts.len()), ("hostaddr", addresses.len())] {
        if ![0, server_count].contains(&count) {
            return Err(format!("`{keyword}` has {count} values for {server_count} servers"));
        }
    }
    if ![0, 1, server_count].contains(&ports.len()) {
        return Err(format!("`port` has {} values for {server_count} servers", ports.len()));
    }
    let parse_server = |index: usize| {
        let [host, address, port] =
            [hosts.get(index), addresses.get(index), ports.get(index).or(ports.first())]
                .map(|value| value.copied().filter(|value| !value.is_empty()));
        let port = port.map_or(Some(DEFAULT_PORT), |port| port.trim().parse().ok());
        Ok(Server {
            host: host.or(address).unwrap_or_else(|| get_default_socket_directory()).into(),
            address: (address.map(str::parse).transpose())
                .map_err(|_| "`hostaddr` must be a numeric IP address")?,
            port: port.filter(|port| *port > 0).ok_or("`port` must be from 1 to 65535")?,
        })
    };
    (0..server_count).map(parse_server).collect()
}

/// libpq's default is chosen when it is built: Linux distributions use the first, upstream the second.
fn get_default_socket_directory() -> &'static str {
    if Path::new("/var/run/postgresql").is_dir() { "/var/run/postgresql" } else { "/tmp" }
}

impl Server {
    pub fn is_unix_socket(&self) -> bool {
        self.address.is_none() && self.host.starts_with(['/', '@'])
    }

    /// The value that the first field of a password file's line must have.
    pub fn get_password_file_host(&self) -> &str {
        if self.host == get_default_socket_directory() { "localhost" } else { &self.host }
    }
}

impl fmt::Display for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)?;
        match self.address.filter(|address| address.to_string() != self.host) {
            Some(address) => write!(formatter, " ({address})"),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let servers: Vec<_> = self.servers.iter().map(Server::to_string).collect();
        formatter.write_str(&servers.join(","))
    }
}
