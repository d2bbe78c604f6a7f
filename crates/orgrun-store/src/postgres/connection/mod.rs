//! Connections to PostgreSQL, configured as libpq configures them.

mod client;
mod connector;
mod destination;
mod driver_config;
mod keywords;
mod parameters;
mod password_file;
mod server_role;
mod service_file;
mod syntax;
mod tls;

pub(super) use client::{Arguments, RETRY_INTERVAL, ReconnectingClient, ScriptOutcome};
pub(super) use connector::Connector;
pub(super) use destination::Destination;
pub(super) use parameters::Parameters;
pub(super) use syntax::remove_password;
