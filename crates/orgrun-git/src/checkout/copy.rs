//! Copies the untracked files of `copy` from the user's work tree into a checkout.

use std::fs::{self, Metadata};
use std::path::Path;

use super::Checkout;
use crate::error::{PathContext, Result};
use crate::files::{copy_file, is_real_directory, remove_path};

impl Checkout {
    /// Copies the files whose size or modification time differs from the checkout's.
    pub(super) fn copy_untracked_files(&self) -> Result<()> {
        for path in self.template.iter_copied_paths() {
            let source = self.template.repository.root.join(&path);
            let mut destination = self.work_tree.path.clone();
            for component in &path {
                create_real_directory(&destination)?;
                destination.push(component);
            }
            copy_tree(&source, &fs::metadata(&source).with_path(&source)?, &destination)?;
        }
        Ok(())
    }
}

/// Replaces anything else at `path`, so that no link of an agent's can redirect the host's writes.
fn create_real_directory(path: &Path) -> Result<()> {
    if is_real_directory(path) {
        return Ok(());
    }
    remove_path(path)?;
    fs::create_dir(path).with_path(path)
}

fn copy_tree(source: &Path, metadata: &Metadata, destination: &Path) -> Result<()> {
    if metadata.is_dir() {
        create_real_directory(destination)?;
        for entry in fs::read_dir(source).with_path(source)? {
            let entry = entry.with_path(source)?;
            let metadata = entry.metadata().with_path(&entry.path())?;
            copy_tree(&entry.path(), &metadata, &destination.join(entry.file_name()))?;
        }
    } else if metadata.is_symlink() {
        remove_path(destination)?;
        let link_target = fs::read_link(source).with_path(source)?;
        std::os::unix::fs::symlink(link_target, destination).with_path(destination)?;
    } else if metadata.is_file() {
        let get_version = |file: &Metadata| (file.is_file(), file.len(), file.modified().ok());
        let existing = fs::symlink_metadata(destination);
        if !existing.is_ok_and(|existing| get_version(&existing) == get_version(metadata)) {
            remove_path(destination)?;
            copy_file(source, destination)?;
        }
    }
    Ok(())
}
