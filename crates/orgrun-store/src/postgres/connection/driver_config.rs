//! Translates the parameters that apply to every server into the driver's configuration.

use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, SslNegotiation};

use super::destination::{Destination, Server};
use super::parameters::Parameters;

const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// The result has no host, port or `sslmode`, which differ between connection attempts.
pub(super) fn create_driver_config(
    parameters: &Parameters,
    destination: &Destination,
) -> Result<Config, String> {
    reject_unsupported_requirements(parameters, destination)?;
    let mut config = Config::new();
    config.user(&destination.user).dbname(&destination.database);
    if let Some(options) = &destination.options {
        config.options(options);
    }
    if let Some(password) = parameters.get_bytes("password") {
        config.password(password);
    }
    let name = parameters.get("application_name").or(parameters.get("fallback_application_name"));
    config.application_name(name.unwrap_or("orgrun"));

    let bindings = [
        ("disable", ChannelBinding::Disable),
        ("prefer", ChannelBinding::Prefer),
        ("require", ChannelBinding::Require),
    ];
    let binding = parameters.get_choice("channel_binding", &bindings)?;
    config.channel_binding(binding.unwrap_or(ChannelBinding::Prefer));
    let negotiations = [("postgres", SslNegotiation::Postgres), ("direct", SslNegotiation::Direct)];
    let negotiation = parameters.get_choice("sslnegotiation", &negotiations)?;
    config.ssl_negotiation(negotiation.unwrap_or_default());
    set_timeouts(&mut config, parameters)?;
    Ok(config)
}

/// The defaults derive from the lease duration, because the system's take hours to detect a dead peer.
fn set_timeouts(config: &mut Config, parameters: &Parameters) -> Result<(), String> {
    let lease_duration = parameters.get_lease_duration()?;
    let get_duration = |keyword, unit: Duration, default| {
        let count = parameters.get_positive_integer(keyword);
        count.map(|count| count.map_or(default, |count| unit * count))
    };
    let (second, millisecond) = (Duration::from_secs(1), Duration::from_millis(1));
    config
        .connect_timeout(get_duration("connect_timeout", second, DEFAULT_CONNECT_TIMEOUT)?)
        .tcp_user_timeout(get_duration("tcp_user_timeout", millisecond, 2 * lease_duration)?)
        .keepalives(parameters.get_integer("keepalives")? != Some(0))
        .keepalives_idle(get_duration("keepalives_idle", second, lease_duration)?)
        .keepalives_interval(get_duration("keepalives_interval", second, lease_duration)?);
    if let Some(count) = parameters.get_positive_integer("keepalives_count")? {
        config.keepalives_retries(count);
    }
    Ok(())
}

/// Ignoring a requirement that the driver cannot enforce would silently weaken the connection.
fn reject_unsupported_requirements(
    parameters: &Parameters,
    destination: &Destination,
) -> Result<(), String> {
    parameters.get_choice("gssencmode", &[("disable", ()), ("prefer", ())])?;
    parameters.get_choice("min_protocol_version", &[("3.0", ())])?;
    parameters.get_choice("replication", &["0", "false", "no", "off"].map(|name| (name, ())))?;
    let uses_unix_socket = destination.servers.iter().any(Server::is_unix_socket);
    if parameters.get("requirepeer").is_some() && uses_unix_socket {
        return Err("orgrun cannot enforce `requirepeer`; remove it".into());
    }
    // Channel binding makes the driver refuse every method except SCRAM.
    let is_enforced = parameters.get("channel_binding") == Some("require")
        && parameters.get_list("require_auth").contains(&"scram-sha-256");
    if parameters.get("require_auth").is_some() && !is_enforced {
        return Err(
            "orgrun can enforce `require_auth` only as scram-sha-256 with channel_binding=require"
                .into(),
        );
    }
    Ok(())
}
