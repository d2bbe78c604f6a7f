//! Blocks cross-site requests and DNS rebinding. A foreign page can make a browser send a request,
//! but cannot forge its `Host` or `Origin` header.

use std::net::IpAddr;

use axum::extract::Request;
use http::header;
use http::uri::{Authority, Uri};
use orgrun::limits::quote;

use crate::error::ApiError;

pub(crate) fn check_headers(request: &Request, public_hosts: &[String]) -> Result<(), ApiError> {
    let is_public = |host: &str| public_hosts.iter().any(|name| is_same_host(name, host));
    let host = match request.headers().get(header::HOST) {
        Some(host) => host.to_str().unwrap_or_default(),
        None => request.uri().authority().map_or("", Authority::as_str),
    };
    if !(is_loopback(get_host_name(host)) || is_public(host)) {
        return Err(ApiError::forbidden(format!(
            "The `Host` header {} is not allowed. Use the server's own address, or start it with that name as a public host.",
            quote(host)
        )));
    }
    let Some(origin) = request.headers().get(header::ORIGIN) else { return Ok(()) };
    let uri = Uri::try_from(origin.as_bytes()).ok().filter(|uri| uri.scheme().is_some());
    match uri.as_ref().and_then(Uri::authority).map(Authority::as_str) {
        Some(authority) if authority.eq_ignore_ascii_case(host) => Ok(()),
        // A reverse proxy may replace `Host` with its upstream address.
        Some(authority) if is_public(authority) && !is_same_host(authority, host) => Ok(()),
        _ => Err(ApiError::forbidden(
            "The `Origin` header names another site. Cross-origin requests are not allowed.",
        )),
    }
}

fn is_same_host(left: &str, right: &str) -> bool {
    get_host_name(left).eq_ignore_ascii_case(get_host_name(right))
}

/// Strips the port, and the brackets of an IPv6 address, from `host`.
fn get_host_name(host: &str) -> &str {
    let name = match host.rsplit_once(':') {
        Some((name, port)) if port.parse::<u16>().is_ok() => name,
        _ => host,
    };
    name.strip_circumfix('[', ']').unwrap_or(name)
}

fn is_loopback(name: &str) -> bool {
    name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()) || name.eq_ignore_ascii_case("localhost")
}
