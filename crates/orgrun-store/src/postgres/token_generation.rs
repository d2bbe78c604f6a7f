//! The number of rotations of the user's token, which every host caches briefly.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::StoreError;

/// A rotation takes this long, because it waits until every host's cached value has expired.
pub(super) const CACHE_DURATION: Duration = Duration::from_millis(500);

/// The last value that was read, and when its query was sent.
#[derive(Default)]
pub(super) struct TokenGenerationCache(Mutex<Option<(u64, Instant)>>);

impl TokenGenerationCache {
    /// Awaits `query` only if the cached value has expired. Concurrent callers share one query.
    pub async fn get_or_refresh(
        &self,
        query: impl Future<Output = Result<u64, StoreError>>,
    ) -> Result<u64, StoreError> {
        let requested_at = Instant::now();
        let mut cached = self.0.lock().await;
        match *cached {
            Some((generation, sent_at)) if requested_at < sent_at + CACHE_DURATION => {
                Ok(generation)
            }
            Some(_) | None => {
                let sent_at = Instant::now();
                Ok(cached.insert((query.await?, sent_at)).0)
            }
        }
    }
}
