//! Opens the store of a data directory, which one process at a time can lock.

use std::fs::{self, File, TryLockError};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use orgrun::Digest;
use orgrun::store::{Log, PostgresLog, SledLog, StoreError};
use orgrun_server::Client;
use tokio::time::Instant;

use crate::error::Error;

/// How long to wait for a lock holder that is not an `orgrun` command. A program that embeds the
/// engine without a server may hold the lock indefinitely.
const UNKNOWN_HOLDER_TIMEOUT: Duration = Duration::from_secs(10);
/// How long to wait for the lock before tracing a warning that names the holder.
const WARNING_DELAY: Duration = Duration::from_secs(3);

/// Opens the PostgreSQL log at `store_url`, or else the data directory's own log, creating it if
/// necessary. The latter is opened through [`wait_for_store`].
pub async fn open_log(
    data_directory: &Path,
    store_url: Option<&str>,
) -> Result<Arc<dyn Log>, Error> {
    Ok(match store_url {
        Some(url) => Arc::new(PostgresLog::connect(url).await?),
        None => Arc::new(wait_for_store(data_directory, SledLog::open).await?),
    })
}

/// Identifies, in `host.json`, the store that `store_url` selects in this process's environment.
/// An invalid URL matches no host, so that opening it reports the error.
pub fn digest_store_url(store_url: &str) -> Digest {
    Digest::compute(PostgresLog::resolve_identity(store_url).as_deref().unwrap_or(store_url))
}

/// Calls the blocking function `open` with `data_directory` until it no longer fails with
/// [`StoreError::Locked`].
///
/// An `orgrun` command holds the lock only while it works, so there is no timeout for one. The wait
/// ends with [`Error::AlreadyHosted`] if the holder is a host that answers requests, and with
/// [`Error::HolderSuspended`] if the holder is suspended.
pub async fn wait_for_store<T: Send + 'static>(
    data_directory: &Path,
    open: impl Fn(&Path) -> Result<T, StoreError> + Clone + Send + 'static,
) -> Result<T, Error> {
    let mut deadline = Instant::now() + UNKNOWN_HOLDER_TIMEOUT;
    let mut warning_time = Some(Instant::now() + WARNING_DELAY);
    loop {
        let (open, directory) = (open.clone(), data_directory.to_owned());
        // Each attempt polls the lock for up to a second, so this loop needs no delay of its own.
        let attempt = tokio::task::spawn_blocking(move || open(&directory)).await;
        let lock_error = match attempt.map_err(|error| StoreError::Io(error.to_string()))? {
            Err(error @ StoreError::Locked(_)) => error,
            result => return Ok(result?),
        };
        check_lock_holder(data_directory)?;
        let holder = LockHolder::find(data_directory);
        let holder_name = holder.as_ref().map_or("another process".into(), LockHolder::describe);
        if Client::discover(data_directory, None).await.is_some() {
            let directory = data_directory.to_owned();
            return Err(Error::AlreadyHosted { directory, holder: holder_name });
        }
        let now = Instant::now();
        if holder.is_some_and(|holder| holder.program.starts_with("orgrun")) {
            deadline = now + UNKNOWN_HOLDER_TIMEOUT;
        } else if now >= deadline {
            return Err(lock_error.into());
        }
        if warning_time.take_if(|time| now >= *time).is_some() {
            let directory = data_directory.display();
            tracing::warn!("waiting for {holder_name} to release the store in {directory}");
        }
    }
}

/// Fails with [`Error::HolderSuspended`] if a suspended process holds the data directory's lock.
///
/// A suspended host accepts connections and never answers, so call this before contacting a host.
pub fn check_lock_holder(data_directory: &Path) -> Result<(), Error> {
    match LockHolder::find(data_directory).filter(LockHolder::is_suspended) {
        Some(LockHolder { process_id, program }) => Err(Error::HolderSuspended {
            directory: data_directory.to_owned(),
            process_id,
            program,
        }),
        None => Ok(()),
    }
}

/// The process that the first line of the lock file names, as `process PID (program)`.
struct LockHolder {
    process_id: u32,
    program: String,
}

impl LockHolder {
    /// Returns `None` if the lock is free, because the file still names its previous holder.
    fn find(data_directory: &Path) -> Option<Self> {
        let file = File::open(data_directory.join("store/lock")).ok()?;
        if !matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)) {
            return None;
        }
        let contents = std::io::read_to_string(file).ok()?;
        let (process_id, program) =
            contents.lines().next()?.strip_circumfix("process ", ")")?.split_once(" (")?;
        Some(Self { process_id: process_id.parse().ok()?, program: program.into() })
    }

    fn describe(&self) -> String {
        format!("process {} ({})", self.process_id, self.program)
    }

    /// Whether the process is stopped by a signal. This is always false without Linux's `/proc`.
    fn is_suspended(&self) -> bool {
        fs::read_to_string(format!("/proc/{}/status", self.process_id))
            .is_ok_and(|status| status.lines().any(|line| line.starts_with("State:\tT")))
    }
}
