//! Checks the files of an open store, whose reads sled may answer from its cache.
//!
//! The files are copied between two writes, and the copy is opened and read as a restart would.

use std::fs;
use std::path::{Path, PathBuf};

use super::errors::WithPath;
use super::files;
use super::store::Store;
use crate::StoreError;

/// A copy of a store's files beside the original. Dropping it removes the copy.
pub struct StoreCopy {
    original_directory: PathBuf,
    directory: PathBuf,
}

impl StoreCopy {
    /// Copies the files in `original_directory`, which nothing may write meanwhile.
    pub fn create(original_directory: &Path) -> Result<Self, StoreError> {
        let directory = original_directory.with_file_name("verifying");
        // A killed process may have left its copy.
        fs::remove_dir_all(&directory).ok();
        fs::create_dir(&directory).with_path(&directory)?;
        let copy = Self { original_directory: original_directory.into(), directory };
        for name in files::list_file_names(original_directory)? {
            let source = original_directory.join(&name);
            if source.is_file() {
                fs::copy(source, copy.directory.join(name)).with_path(&copy.directory)?;
            }
        }
        Ok(copy)
    }

    /// Opens the copy and reads every record. Damage is reported under the original's path.
    pub fn check(self) -> Result<(), StoreError> {
        let result = Store::open(&self.directory).and_then(|store| {
            store.check_all_records()?;
            store.close()
        });
        result.map_err(|error| match error {
            StoreError::Damaged(message) => StoreError::Damaged(message.replace(
                &*self.directory.to_string_lossy(),
                &self.original_directory.to_string_lossy(),
            )),
            other => other,
        })
    }
}

impl Drop for StoreCopy {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.directory).ok();
    }
}
