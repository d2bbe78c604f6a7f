//! Concurrency limits. A request that exceeds one is rejected immediately, never queued.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::config::Config;
use crate::error::ApiError;

/// Capacity acquired from a [`Pool`], and released on drop.
pub(crate) type Permit = OwnedSemaphorePermit;

/// Long-lived requests have their own pools, so they cannot starve the calls that they wait for.
pub(crate) struct Capacity {
    pub requests: Pool,
    pub polls: Pool,
    pub followers: Pool,
    pub body_bytes: Pool,
}

pub(crate) struct Pool {
    pub name: &'static str,
    size: usize,
    semaphore: Arc<Semaphore>,
}

impl Capacity {
    pub fn new(config: &Config) -> Self {
        Self {
            requests: Pool::new("requests", config.max_requests),
            polls: Pool::new("polls", config.max_polls),
            followers: Pool::new("followers", config.max_followers),
            body_bytes: Pool::new("body_bytes", config.max_body_bytes),
        }
    }

    pub fn pools(&self) -> [&Pool; 4] {
        [&self.requests, &self.polls, &self.followers, &self.body_bytes]
    }
}

impl Pool {
    fn new(name: &'static str, size: usize) -> Self {
        let size = size.min(Semaphore::MAX_PERMITS);
        Self { name, size, semaphore: Arc::new(Semaphore::new(size)) }
    }

    pub fn count_acquired(&self) -> usize {
        self.size - self.semaphore.available_permits()
    }

    pub fn try_acquire(&self, count: usize) -> Result<Permit, ApiError> {
        let count = u32::try_from(count).ok();
        let permit =
            count.and_then(|count| self.semaphore.clone().try_acquire_many_owned(count).ok());
        permit.ok_or_else(|| ApiError::overloaded(self.name))
    }
}
