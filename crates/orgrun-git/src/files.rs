//! File operations whose errors name their path.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{PathContext, Result};

/// Writes `path`, and creates its missing ancestors.
pub(crate) fn write_file(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    match (fs::write(path, &contents), path.parent()) {
        (Err(error), Some(parent)) if error.kind() == ErrorKind::NotFound => {
            fs::create_dir_all(parent).and_then(|()| fs::write(path, contents))
        }
        (result, _) => result,
    }
    .with_path(path)
}

/// Returns `None` if `path` does not exist.
pub(crate) fn read_optional_file(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some).with_path(path),
    }
}

/// Returns `None` if `path` does not exist, or was left incomplete by a power failure.
pub(crate) fn read_record<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    Ok(read_optional_file(path)?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
}

/// Replaces `path` atomically with `record` as JSON.
pub(crate) fn write_record(path: &Path, record: &impl Serialize) -> Result<()> {
    let temporary_path = path.with_extension("new");
    let write = || {
        File::create(&temporary_path)?.write_all(&serde_json::to_vec(record)?)?;
        fs::rename(&temporary_path, path)
    };
    write().with_path(path)
}

/// Removes a file, a symbolic link or a directory tree, if it exists.
pub(crate) fn remove_path(path: &Path) -> Result<()> {
    let result = match fs::symlink_metadata(path) {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path).or_else(|_| {
            // Some tools, such as Go's module cache, create read-only directories.
            make_directories_writable(path).and_then(|()| fs::remove_dir_all(path))
        }),
        Ok(_) => fs::remove_file(path),
        Err(error) => Err(error),
    };
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.with_path(path),
    }
}

/// Gives the owner full access to `directory` and every directory below it.
fn make_directories_writable(directory: &Path) -> io::Result<()> {
    let mode = fs::symlink_metadata(directory)?.permissions().mode();
    fs::set_permissions(directory, fs::Permissions::from_mode(mode | 0o700))?;
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            make_directories_writable(&entry.path())?;
        }
    }
    Ok(())
}

/// Creates a private directory that git ignores, in case it is inside a work tree.
pub(crate) fn create_ignored_directory(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).with_path(path)?;
    let gitignore = path.join(".gitignore");
    match fs::metadata(&gitignore) {
        Ok(metadata) if metadata.len() > 0 => Ok(()),
        Ok(_) | Err(_) => write_file(&gitignore, "*\n"),
    }
}

/// Copies a file with its permissions and modification time. `destination` must not exist.
pub(crate) fn copy_file(source: &Path, destination: &Path) -> Result<()> {
    let mut reader = File::open(source).with_path(source)?;
    let mut copy = || {
        let (metadata, mut writer) = (reader.metadata()?, File::create_new(destination)?);
        writer.set_permissions(metadata.permissions())?;
        io::copy(&mut reader, &mut writer)?;
        writer.set_modified(metadata.modified()?)
    };
    copy().with_path(destination)
}

/// Whether `path` is a directory, and not a symbolic link to one.
pub(crate) fn is_real_directory(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|metadata| metadata.is_dir())
}
