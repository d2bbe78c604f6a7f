//! File operations whose errors name the path.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use super::errors::WithPath;
use crate::StoreError;

/// How long to wait for a lock whose holder may be exiting. A lock outlives its holder briefly
/// while the process dies, or while a forked child has not yet called `exec`.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);
pub const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Returns the contents of the file at `path`, or `None` if it doesn't exist.
pub fn read_if_exists(path: &Path) -> Result<Option<Vec<u8>>, StoreError> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some).with_path(path),
    }
}

pub fn list_file_names(directory: &Path) -> Result<Vec<String>, StoreError> {
    let get_name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
    fs::read_dir(directory)
        .and_then(|entries| entries.map(|entry| entry.map(get_name)).collect())
        .with_path(directory)
}

pub fn write_synced(path: &Path, bytes: &[u8]) -> Result<(), StoreError> {
    let mut file = File::create(path).with_path(path)?;
    file.write_all(bytes).and_then(|()| file.sync_all()).with_path(path)
}

/// Calls `fsync` on a file or a directory.
pub fn sync_path(path: &Path) -> Result<(), StoreError> {
    File::open(path).and_then(|file| file.sync_all()).with_path(path)
}

/// Locks `file` exclusively. Returns `false` if it is still locked elsewhere after `LOCK_TIMEOUT`.
pub fn lock_with_timeout(file: &File) -> io::Result<bool> {
    let deadline = Instant::now() + LOCK_TIMEOUT;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(true),
            Err(TryLockError::WouldBlock) if Instant::now() >= deadline => return Ok(false),
            Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_POLL_INTERVAL),
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
}
