//! Keeps `host.json` present and current while the host is running.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use orgrun::Engine;
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::host_file::{self, HostFile};
use crate::token::Tokens;

const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// The file keeps the last known token if the store does not respond within this time.
const STORE_TIMEOUT: Duration = Duration::from_millis(250);

pub(super) struct HostFileWriter {
    /// The contents that were last written.
    file: Mutex<HostFile>,
    data_directory: PathBuf,
    engine: Engine,
}

impl HostFileWriter {
    pub fn new(file: HostFile, data_directory: &Path, engine: &Engine) -> Self {
        Self { file: file.into(), data_directory: data_directory.into(), engine: engine.clone() }
    }

    /// Refreshes the file periodically and after each rotation, until the engine stops.
    pub async fn refresh_periodically(self: Arc<Self>) {
        let mut generation = self.engine.watch_token_generation();
        loop {
            tokio::select! {
                _ = self.engine.stopped() => return,
                _ = timeout(REFRESH_INTERVAL, generation.changed()) => drop(self.refresh().await),
            }
        }
    }

    /// Rewrites the file if it is missing or its token has been rotated, and returns its contents.
    pub async fn refresh(&self) -> HostFile {
        timeout(STORE_TIMEOUT, self.engine.read_token_generation()).await.ok();
        let mut file = self.file.lock();
        let mut current =
            HostFile { token: Tokens::new(&self.engine).issue_user_token(), ..file.clone() };
        let path = self.data_directory.join(host_file::FILE_NAME);
        if current.token != file.token || path.try_exists().is_ok_and(|exists| !exists) {
            match current.write(&self.data_directory) {
                Ok(()) => *file = current,
                Err(error) => {
                    tracing::debug!(%error, path = %path.display(), "cannot write the host file")
                }
            }
        }
        file.clone()
    }
}
