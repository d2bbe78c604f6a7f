//! The router's configuration.

use std::sync::Arc;
use std::time::Duration;

use orgrun::Digest;
use tokio_util::sync::CancellationToken;

use crate::work_reader::WorkReader;

/// The host names that a router accepts, its concurrency limits and its timeout.
#[derive(Clone, Debug)]
pub struct Config {
    /// The host names that are accepted in `Host` and `Origin`, in addition to loopback.
    pub public_hosts: Vec<String>,
    /// The URL at which the other hosts of a shared store reach these routes, with no trailing `/`.
    pub advertised: Option<String>,
    /// The digest of a shared store's URL. It is written to `host.json`, so that a client can
    /// check that this host serves the expected store.
    pub store: Option<Digest>,
    /// The maximum number of requests in flight, excluding polls and event streams.
    pub max_requests: usize,
    /// The maximum number of polls that wait for a turn.
    pub max_polls: usize,
    /// The maximum number of open event streams.
    pub max_followers: usize,
    /// The maximum total size of buffered request bodies, excluding the first 16 KiB of each.
    pub max_body_bytes: usize,
    /// The timeout for receiving a request's headers, and then for each MiB of its body.
    pub request_timeout: Duration,
    /// Whether this host runs agents. If it does not, the web page shows a notice.
    pub runs_agents: bool,
    /// The source of diffs and check outputs. Without one, their routes find nothing.
    pub work_reader: Option<Arc<dyn WorkReader>>,
    /// Cancelling this token ends all polls and event streams, for a graceful shutdown.
    pub shutdown: CancellationToken,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            public_hosts: Vec::new(),
            advertised: None,
            store: None,
            max_requests: 1024,
            max_polls: 4096,
            max_followers: 64,
            max_body_bytes: 16 << 20,
            request_timeout: Duration::from_secs(10),
            runs_agents: true,
            work_reader: None,
            shutdown: CancellationToken::new(),
        }
    }
}
