//! Integration tests of the server, through clients on loopback.

mod access;
mod decisions;
mod host;
mod limits;
mod listening;
mod mcp;
mod routes;
mod transcript;
mod turns;
