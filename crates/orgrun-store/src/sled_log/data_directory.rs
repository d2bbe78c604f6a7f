//! Creates and locks a data directory, and creates a store in it atomically.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::database::Database;
use super::errors::WithPath;
use super::high_water_mark::{self, HighWaterMark};
use super::{files, git_protection, metadata};
use crate::StoreError;

const LOCK_FILE: &str = "store/lock";
const OWNER_ONLY_MODE: u32 = 0o700;

/// Returns the directory that holds sled's files and the store's metadata.
pub fn get_store_directory(data_directory: &Path) -> PathBuf {
    data_directory.join("store/sled")
}

/// Creates `data_directory` if it is missing, protects it from git, and locks it against other
/// hosts until the returned file is dropped.
///
/// [`SledLog`](crate::SledLog) does this itself. A host whose log is elsewhere calls it too,
/// because its agents' files are in the data directory.
pub fn lock_data_directory(data_directory: &Path) -> Result<File, StoreError> {
    if !get_store_directory(data_directory).exists() {
        create_directories(data_directory)?;
    }
    let path = data_directory.join(LOCK_FILE);
    let lock_file =
        OpenOptions::new().write(true).create(true).truncate(false).open(&path).with_path(&path)?;
    acquire_lock(&lock_file, data_directory)?;
    // The holder's name only improves an error message, so a full disk is not an error here.
    let _ = write_lock_holder(&lock_file);
    git_protection::protect(data_directory);
    Ok(lock_file)
}

/// Excludes writers while the store is read as plain files. Creates and changes no file, so it
/// returns `None` if there is no lock file.
pub fn lock_for_reading(data_directory: &Path) -> Result<Option<File>, StoreError> {
    let Ok(lock_file) = File::open(data_directory.join(LOCK_FILE)) else { return Ok(None) };
    acquire_lock(&lock_file, data_directory)?;
    Ok(Some(lock_file))
}

/// Builds a store in a staging directory, calls `populate` with that directory, and renames it, so
/// that a crash leaves either the complete store or none. The caller must hold the lock.
pub fn create_store<T>(
    data_directory: &Path,
    populate: impl FnOnce(&Path) -> Result<T, StoreError>,
) -> Result<T, StoreError> {
    let parent = data_directory.join("store");
    fs::set_permissions(&parent, fs::Permissions::from_mode(OWNER_ONLY_MODE)).with_path(&parent)?;
    write_gitignore(&parent)?;
    let staging = parent.join("creating");
    if staging.exists() {
        fs::remove_dir_all(&staging).with_path(&staging)?;
    }
    Database::create(&staging)?;
    metadata::initialize(&staging)?;
    files::write_synced(&staging.join(high_water_mark::FILE), &HighWaterMark::default().encode())?;
    let output = populate(&staging)?;
    files::sync_path(&staging)?;
    let store_directory = get_store_directory(data_directory);
    fs::rename(&staging, &store_directory).with_path(&store_directory)?;
    // Any ancestor may be new too. One that can't be opened was not created by this process.
    let parent = parent.canonicalize().with_path(&parent)?;
    for ancestor in parent.ancestors().skip(1).map_while(|path| File::open(path).ok()) {
        let _ = ancestor.sync_all();
    }
    files::sync_path(&parent)?;
    Ok(output)
}

/// Creates the data directory and its `store` subdirectory. An existing data directory may be the
/// user's, so it keeps its mode and gets no `.gitignore`.
fn create_directories(data_directory: &Path) -> Result<(), StoreError> {
    let mut builder = DirBuilder::new();
    builder.recursive(true).mode(OWNER_ONLY_MODE);
    if !data_directory.as_os_str().is_empty() && !data_directory.exists() {
        data_directory.parent().map_or(Ok(()), fs::create_dir_all).with_path(data_directory)?;
        builder.create(data_directory).with_path(data_directory)?;
        write_gitignore(data_directory)?;
    }
    let subdirectory = data_directory.join("store");
    builder.create(&subdirectory).with_path(&subdirectory)?;
    let names = files::list_file_names(&subdirectory)?;
    if !names.is_empty() && !names.iter().any(|name| name == "lock") {
        return Err(StoreError::Io(format!(
            "{} holds files that aren't orgrun's; choose another data directory",
            subdirectory.display()
        )));
    }
    Ok(())
}

fn write_gitignore(directory: &Path) -> Result<(), StoreError> {
    files::write_synced(&directory.join(".gitignore"), git_protection::IGNORE_ALL.as_bytes())
}

fn acquire_lock(lock_file: &File, data_directory: &Path) -> Result<(), StoreError> {
    if files::lock_with_timeout(lock_file).with_path(data_directory)? {
        return Ok(());
    }
    let contents = fs::read_to_string(data_directory.join(LOCK_FILE)).unwrap_or_default();
    let holder = contents.lines().next().unwrap_or("another process");
    Err(StoreError::Locked(format!(
        "the store in {} is open in {holder}; stop that, or choose another data directory",
        data_directory.display()
    )))
}

/// Writes this process's id and program name, for the error of a process that finds the file locked.
fn write_lock_holder(lock_file: &File) -> io::Result<()> {
    let program = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let program = program.file_name().unwrap_or_default().to_string_lossy();
    let holder = format!("process {} ({})\n", std::process::id(), program.escape_debug());
    lock_file.write_all_at(holder.as_bytes(), 0)?;
    lock_file.set_len(holder.len() as u64)
}
