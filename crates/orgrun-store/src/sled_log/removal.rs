//! Handles a store whose files are removed or replaced while it is open.
//!
//! Writes to an unlinked file succeed, and its lock no longer excludes anyone. So the process that
//! has the store open must detect the removal, and the next process must wait until it has.

use std::io::ErrorKind;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

use super::errors::WithPath;
use crate::StoreError;

/// Remembers which file a path referred to.
pub struct FileIdentity {
    /// Absolute, so that a change of the working directory doesn't look like a removal.
    path: PathBuf,
    device_and_inode: (u64, u64),
}

impl FileIdentity {
    pub fn read(path: &Path) -> Result<Self, StoreError> {
        let device_and_inode = read_device_and_inode(path).with_path(path)?;
        let path = std::path::absolute(path).with_path(path)?;
        Ok(Self { path, device_and_inode })
    }

    /// Fails if the path now refers to another file or to none.
    pub fn check(&self) -> Result<(), StoreError> {
        let is_gone = match read_device_and_inode(&self.path) {
            Ok(current) => current != self.device_and_inode,
            Err(error) => matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
        };
        if is_gone { Err(create_removal_error(&self.path)) } else { Ok(()) }
    }
}

/// Requests no timestamps. After they have been read, Linux gives the file's next write a
/// fine-grained timestamp, which makes every `fdatasync` about a third slower.
#[cfg(target_os = "linux")]
fn read_device_and_inode(path: &Path) -> std::io::Result<(u64, u64)> {
    use rustix::fs::{AtFlags, CWD, StatxFlags, makedev, statx};

    let status = statx(CWD, path, AtFlags::empty(), StatxFlags::INO)?;
    Ok((makedev(status.stx_dev_major, status.stx_dev_minor), status.stx_ino))
}

#[cfg(not(target_os = "linux"))]
fn read_device_and_inode(path: &Path) -> std::io::Result<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;

    path.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}

pub fn create_removal_error(path: &Path) -> StoreError {
    StoreError::Io(format!(
        "the store was removed or replaced while it was open ({} is no longer its file), so it \
         accepts no more writes. Move the data directory back or run `orgrun restore` on an \
         export, and start again",
        path.display()
    ))
}

/// A lock on the path of a data directory, which unlike a lock file survives the directory's
/// removal. It is a name in Linux's abstract socket namespace; no data passes through the socket.
pub struct PathLock {
    _socket: Option<UnixDatagram>,
}

impl PathLock {
    /// Waits for a process that still has a removed store at the canonical path `data_directory`
    /// open. Any local user can bind the name, so the wait is bounded and never fails.
    #[cfg(target_os = "linux")]
    pub fn acquire(data_directory: &Path) -> Self {
        use std::os::linux::net::SocketAddrExt;
        use std::os::unix::net::SocketAddr;
        use std::time::{Duration, Instant};

        const TIMEOUT: Duration = Duration::from_secs(15);

        // Containers can share a network namespace and have different files at the same path.
        let mount_namespace = std::fs::read_link("/proc/self/ns/mnt").unwrap_or_default();
        let digest = orgrun_core::Digest::compute(format!("{mount_namespace:?}{data_directory:?}"));
        let name = [b"orgrun-", &digest.0[..]].concat();
        let deadline = Instant::now() + TIMEOUT;
        loop {
            match SocketAddr::from_abstract_name(&name)
                .and_then(|address| UnixDatagram::bind_addr(&address))
            {
                Err(error) if error.kind() == ErrorKind::AddrInUse && Instant::now() < deadline => {
                    std::thread::sleep(super::files::LOCK_POLL_INTERVAL);
                }
                result => return Self { _socket: result.ok() },
            }
        }
    }

    /// Other systems have no abstract sockets, so this locks nothing.
    #[cfg(not(target_os = "linux"))]
    pub fn acquire(_data_directory: &Path) -> Self {
        Self { _socket: None }
    }
}
