//! The directory in the data directory that holds the files of turns, and its lock.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The data directory may also hold the user's files, so the name is specific to orgrun.
pub(crate) const SCRATCH_DIRECTORY_NAME: &str = "orgrun-turns";
const RUNNING_DIRECTORY_NAME: &str = "running";
const LOCK_FILE_NAME: &str = "running.lock";

pub(crate) struct ScratchDirectory {
    path: PathBuf,
    /// Every group supervisor inherits this lock, so after the host is killed it stays held until
    /// all of them have killed their groups.
    lock_file: Mutex<File>,
}

impl ScratchDirectory {
    /// Creates the directory if necessary, and waits up to `lock_timeout` for its lock.
    pub fn open(data_directory: &Path, lock_timeout: Duration) -> io::Result<Self> {
        let path = data_directory.join(SCRATCH_DIRECTORY_NAME);
        create_layout(&path)?;
        let lock_file = acquire_lock(&path.join(LOCK_FILE_NAME), lock_timeout)?;
        Ok(Self { path, lock_file: Mutex::new(lock_file) })
    }

    /// The parent of the directories of the turns that may have processes.
    pub fn get_running_path(&self) -> PathBuf {
        self.path.join(RUNNING_DIRECTORY_NAME)
    }

    pub fn clone_lock_file(&self) -> io::Result<File> {
        self.lock_file.lock().try_clone()
    }

    /// Recreates any part of the directory that has been deleted, including the lock file.
    pub fn restore(&self) -> io::Result<()> {
        let mut lock_file = self.lock_file.lock();
        create_layout(&self.path)?;
        let (lock_path, locked) = (self.path.join(LOCK_FILE_NAME), lock_file.metadata()?);
        let is_linked = fs::metadata(&lock_path)
            .is_ok_and(|linked| (linked.dev(), linked.ino()) == (locked.dev(), locked.ino()));
        if !is_linked {
            *lock_file = acquire_lock(&lock_path, Duration::ZERO)?;
        }
        Ok(())
    }
}

/// Creates `path` and its missing ancestors with mode 0700.
pub(crate) fn create_private_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn create_layout(path: &Path) -> io::Result<()> {
    create_private_directory(&path.join(RUNNING_DIRECTORY_NAME))?;
    let gitignore = path.join(".gitignore");
    if fs::metadata(&gitignore).is_ok_and(|file| file.len() > 0) {
        return Ok(());
    }
    fs::write(gitignore, "*\n")
}

fn acquire_lock(path: &Path, timeout: Duration) -> io::Result<File> {
    let (file, started_at) = (File::create(path)?, Instant::now());
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if started_at.elapsed() < timeout => {
                std::thread::sleep(Duration::from_millis(2));
            }
            Err(TryLockError::WouldBlock) => {
                return Err(io::Error::other(format!(
                    "another host or its agents hold the lock on {}; stop them, or use another \
                     data directory",
                    path.display()
                )));
            }
        }
    }
}
