//! The number of times that the user's token has been rotated.

use tokio::sync::watch;

use crate::{Engine, Error};

impl Engine {
    /// Reads the current generation of the user's token from the log.
    pub async fn read_token_generation(&self) -> Result<u64, Error> {
        Ok(self.publish_token_generation(self.log().get_token_generation().await?))
    }

    /// Starts a new generation of the user's token, which revokes the earlier tokens on every host.
    pub async fn rotate_user_token(&self) -> Result<(), Error> {
        self.publish_token_generation(self.log().increment_token_generation().await?);
        Ok(())
    }

    /// Follows the latest generation that this engine has read or started.
    pub fn watch_token_generation(&self) -> watch::Receiver<u64> {
        self.host.token_generation.subscribe()
    }

    fn publish_token_generation(&self, generation: u64) -> u64 {
        let latest = &self.host.token_generation;
        // The common case takes only a read lock.
        if *latest.borrow() < generation {
            latest.send_modify(|latest| *latest = generation.max(*latest));
        }
        generation
    }
}
