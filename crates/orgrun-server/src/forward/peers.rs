//! The other hosts that this one forwards to, and a cache of the runs that they hold.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use orgrun::store::Log;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::client::Remote;
use crate::host_file::HostFile;
use crate::token::Tokens;

const PRUNE_INTERVAL: Duration = Duration::from_millis(500);
const MAX_CACHED_HOLDERS: usize = 1 << 16;

pub(super) struct Peer {
    pub remote: Remote,
    /// The user's token when this peer was added, which is the key of the peer's proof.
    user_token: String,
    /// Cancelled when the peer's leases expire, because a suspended host keeps its connections open.
    pub expired: CancellationToken,
}

pub(super) struct Peers {
    log: Arc<dyn Log>,
    tokens: Tokens,
    index: Mutex<PeerIndex>,
}

#[derive(Default)]
struct PeerIndex {
    by_address: HashMap<String, Arc<Peer>>,
    /// The last known holder of each run. A stale entry is harmless: that host responds with 421.
    by_run: HashMap<String, Arc<Peer>>,
}

impl Peers {
    pub fn new(log: Arc<dyn Log>, tokens: Tokens) -> Arc<Self> {
        Arc::new(Self { log, tokens, index: Mutex::default() })
    }

    /// Returns the peer at `address`. Each connection verifies its proof before it sends a token.
    pub fn get_or_add_peer(self: &Arc<Self>, address: &str) -> Arc<Peer> {
        let mut index = self.index.lock();
        if index.by_address.is_empty() {
            tokio::spawn(prune_periodically(Arc::downgrade(self)));
        }
        let (user_token, previous) =
            (self.tokens.issue_user_token(), index.by_address.get(address));
        if let Some(peer) = previous.filter(|peer| peer.user_token == user_token) {
            return peer.clone();
        }
        let expired = previous.map_or_default(|peer| peer.expired.clone());
        let remote = Remote::for_peer(HostFile::new(address.into(), user_token.clone()));
        let peer = Arc::new(Peer { remote, user_token, expired });
        index.by_address.insert(address.into(), peer.clone());
        peer
    }

    pub fn get_cached_holder(&self, run: &str) -> Option<Arc<Peer>> {
        self.index.lock().by_run.get(run).cloned()
    }

    pub fn cache_holder(&self, run: &str, holder: &Arc<Peer>) {
        let by_run = &mut self.index.lock().by_run;
        if by_run.len() >= MAX_CACHED_HOLDERS {
            by_run.clear();
        }
        by_run.insert(run.into(), holder.clone());
    }

    pub fn evict_holder(&self, run: &str) {
        self.index.lock().by_run.remove(run);
    }

    /// Removes the peers that the store no longer lists. Peers added during the query are kept.
    async fn prune_dead_peers(&self) {
        let Some(leases) = self.log.leases() else { return };
        let mut dead_addresses: Vec<_> = self.index.lock().by_address.keys().cloned().collect();
        let Ok(live_addresses) = leases.list_addresses().await else { return };
        dead_addresses.retain(|address| !live_addresses.contains(address));
        let mut index = self.index.lock();
        for address in dead_addresses {
            index.by_address.remove(&address).inspect(|peer| peer.expired.cancel());
            index.by_run.retain(|_, peer| !peer.expired.is_cancelled());
        }
    }
}

/// Runs until no peers remain.
async fn prune_periodically(peers: Weak<Peers>) {
    loop {
        tokio::time::sleep(PRUNE_INTERVAL).await;
        let Some(peers) = peers.upgrade() else { return };
        peers.prune_dead_peers().await;
        if peers.index.lock().by_address.is_empty() {
            return;
        }
    }
}
