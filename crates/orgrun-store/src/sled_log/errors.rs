//! Converts I/O errors, sled's errors and sled's panics to `StoreError`s that name a path.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use crate::StoreError;

fn create_io_error(path: &Path, error: io::Error) -> StoreError {
    let path = path.display();
    StoreError::Io(match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => format!(
            "the disk that holds {path} is full. No acknowledged write is lost; free some space and restart"
        ),
        _ => format!("can't access {path}: {error}"),
    })
}

/// The error for a corrupt store in `store_directory`.
pub fn create_damage_error(store_directory: &Path, cause: impl Display) -> StoreError {
    StoreError::damaged(format!("the store in {} is damaged: {cause}", store_directory.display()))
}

/// Runs `operation` and converts a panic to a damage error, because sled panics on some kinds of
/// corruption.
pub fn catch_sled_panic<T>(
    store_directory: &Path,
    operation: impl FnOnce() -> Result<T, StoreError>,
) -> Result<T, StoreError> {
    catch_unwind(AssertUnwindSafe(operation))
        .unwrap_or_else(|_| Err(create_damage_error(store_directory, "sled can't read it")))
}

/// Converts the error of a file operation to a `StoreError` that names `path`.
pub trait WithPath<T> {
    fn with_path(self, path: &Path) -> Result<T, StoreError>;
}

impl<T> WithPath<T> for io::Result<T> {
    fn with_path(self, path: &Path) -> Result<T, StoreError> {
        self.map_err(|error| create_io_error(path, error))
    }
}

impl<T> WithPath<T> for sled::Result<T> {
    fn with_path(self, path: &Path) -> Result<T, StoreError> {
        self.map_err(|error| match error {
            sled::Error::Io(error)
                if !matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::InvalidData) =>
            {
                create_io_error(path, error)
            }
            error => create_damage_error(path, format!("sled can't read it ({error})")),
        })
    }
}
