//! The small checksummed files beside sled's own: format version, secret and token generation.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::errors::{WithPath, create_damage_error};
use super::files;
use crate::{StoreError, checksum, record};

pub const FORMAT_FILE: &str = "format";
pub const SECRET_FILE: &str = "secret";
/// Absent until the user's token is first rotated.
const TOKEN_GENERATION_FILE: &str = "token-generation";

/// A store's format version is the highest version among its records, so that an earlier release
/// refuses the whole store exactly if it can't read one of them.
const INITIAL_FORMAT_VERSION: u32 = 1;
const MAX_FORMAT_VERSION: u32 = record::VERSION as u32;

/// Writes the format version and a new random secret.
pub fn initialize(store_directory: &Path) -> Result<(), StoreError> {
    let mut secret = [0; 32];
    getrandom::fill(&mut secret)
        .map_err(|error| StoreError::Io(format!("can't generate the store's secret: {error}")))?;
    write_value(&store_directory.join(SECRET_FILE), &secret)?;
    write_value(&store_directory.join(FORMAT_FILE), &INITIAL_FORMAT_VERSION.to_le_bytes())
}

/// Fails with `TooNew` if a later release wrote the store. A missing or corrupt version passes.
pub fn reject_newer_format(store_directory: &Path) -> Result<(), StoreError> {
    match read_format_version(store_directory) {
        Ok(_) | Err(StoreError::Damaged(_)) => Ok(()),
        Err(error) => Err(error),
    }
}

/// Returns the store's format version, or fails if this release can't read that version.
pub fn read_format_version(store_directory: &Path) -> Result<u32, StoreError> {
    match read_value(store_directory, FORMAT_FILE)?.map(u32::from_le_bytes) {
        Some(version @ INITIAL_FORMAT_VERSION..=MAX_FORMAT_VERSION) => Ok(version),
        Some(version) if version > MAX_FORMAT_VERSION => Err(StoreError::TooNew(format!(
            "the store in {} has format {version}, and orgrun {} reads up to {MAX_FORMAT_VERSION}; upgrade orgrun",
            store_directory.display(),
            env!("CARGO_PKG_VERSION"),
        ))),
        _ => Err(create_unreadable_file_error(store_directory, FORMAT_FILE)),
    }
}

/// Returns the format version that a store needs for `record`, whose first byte is its version.
/// Records are otherwise opaque to the log, so an unknown first byte requires nothing.
pub fn get_required_format_version(record: &[u8]) -> u32 {
    let version = record.first().map(|&version| u32::from(version));
    version.filter(|&version| version <= MAX_FORMAT_VERSION).unwrap_or(INITIAL_FORMAT_VERSION)
}

/// Overwrites the format version durably. It fits in one sector, so the write can't be torn.
pub fn write_format_version(store_directory: &Path, version: u32) -> Result<(), StoreError> {
    let path = store_directory.join(FORMAT_FILE);
    let file = OpenOptions::new().write(true).open(&path).with_path(&path)?;
    file.write_all_at(&checksum::append(version.to_le_bytes().into()), 0)
        .and_then(|()| file.sync_data())
        .with_path(&path)
}

pub fn read_secret(store_directory: &Path) -> Result<[u8; 32], StoreError> {
    read_value(store_directory, SECRET_FILE)?
        .ok_or_else(|| create_unreadable_file_error(store_directory, SECRET_FILE))
}

pub fn read_token_generation(store_directory: &Path) -> Result<u64, StoreError> {
    Ok(read_value(store_directory, TOKEN_GENERATION_FILE)?.map_or(0, u64::from_le_bytes))
}

/// Replaces the token generation atomically and durably.
pub fn write_token_generation(store_directory: &Path, generation: u64) -> Result<(), StoreError> {
    let path = store_directory.join(TOKEN_GENERATION_FILE);
    let temporary_path = path.with_extension("new");
    write_value(&temporary_path, &generation.to_le_bytes())?;
    fs::rename(&temporary_path, &path).with_path(&path)?;
    files::sync_path(store_directory)
}

pub fn create_unreadable_file_error(store_directory: &Path, file_name: &str) -> StoreError {
    create_damage_error(store_directory, format!("its file `{file_name}` is unreadable"))
}

/// Returns `None` for a missing file, and a damage error for a wrong checksum or length.
fn read_value<const N: usize>(
    store_directory: &Path,
    file_name: &str,
) -> Result<Option<[u8; N]>, StoreError> {
    let Some(bytes) = files::read_if_exists(&store_directory.join(file_name))? else {
        return Ok(None);
    };
    match checksum::strip(&bytes).and_then(|value| value.try_into().ok()) {
        None => Err(create_unreadable_file_error(store_directory, file_name)),
        value => Ok(value),
    }
}

fn write_value(path: &Path, value: &[u8]) -> Result<(), StoreError> {
    files::write_synced(path, &checksum::append(value.into()))
}
