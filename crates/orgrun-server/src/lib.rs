//! The HTTP and MCP interfaces of an [`orgrun::Engine`]. They authenticate and authorize requests,
//! and leave every domain rule to the engine.
//!
//! [`Server`] listens, [`router()`] returns the same routes for mounting in another application, and
//! [`Client`] calls them, over the network or in process.
//!
//! ```
//! use orgrun::{Agents, Engine, Summary, Team};
//! use orgrun_server::{Client, Listen, Server};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let directory = tempfile::tempdir()?;
//! let engine = Engine::in_memory().await?;
//! engine.launch(Team::new("docs").member("ada"), Agents::new()).await?;
//! let server = Server::start(engine, directory.path(), Listen::default()).await?;
//!
//! let client = Client::discover(directory.path(), None).await.expect("a running host");
//! let summary: Summary = client.get("/v1/runs/docs/summary").await?;
//! assert_eq!(summary.members.len(), 1);
//! server.stop().await;
//! # Ok(())
//! # }
//! ```

mod access;
mod capacity;
mod client;
mod config;
mod error;
mod forward;
mod headers;
mod host_file;
mod mcp;
mod metrics;
mod openapi;
mod operation;
mod origin;
mod page;
mod plan_sync;
mod request;
mod response;
mod router;
mod routes;
mod server;
mod state;
mod tls;
mod token;
mod work_reader;

pub use client::{Client, ClientError, DiscoveryError};
pub use config::Config;
pub use http::Method;
pub use mcp::serve_mcp_stdio;
pub use openapi::openapi;
pub use orgrun_web::HtmlReport;
pub use plan_sync::SyncRequest;
pub use router::router;
pub use routes::{
    Identity, IssuedToken, ListedRun, LogPage, Reasons, RunList, TokenKind, ToolList,
};
pub use server::{Listen, Server, StartError};
pub use token::Tokens;
pub use work_reader::{CheckOutput, DiffFormat, TaskDiff, WorkReader, WorkState};
