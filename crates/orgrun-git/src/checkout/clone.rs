//! The `.git` directory that agents and checks see: a clone that borrows the user's objects.

use std::os::unix::ffi::OsStrExt;

use super::Checkout;
use crate::error::Result;
use crate::files::{copy_file, read_optional_file, remove_path, write_file};
use crate::git::ObjectId;

/// The state of a clone's `HEAD`.
#[derive(Clone)]
pub(crate) struct Head {
    pub commit: ObjectId,
    /// The checked-out branch, or `None` for a detached `HEAD`.
    pub branch: Option<String>,
}

impl Checkout {
    /// Replaces the clone, and with it every lock, hook and setting that the last user left. Its
    /// files are written directly, because `git clone` would cost several processes for each turn.
    pub(super) fn write_clone(&self, head: &Head) -> Result<()> {
        let directory = self.work_tree.path.join(".git");
        remove_path(&directory)?;
        let objects = &self.template.object_directories[0];
        let alternates = [objects.as_os_str().as_bytes(), b"\n"].concat();
        write_file(&directory.join("objects/info/alternates"), alternates)?;
        self.template.write_common_files(&directory)?;
        let excludes = read_optional_file(&self.get_host_path("info/exclude"))?;
        write_file(&directory.join("info/exclude"), excludes.unwrap_or_default())?;
        // The copy keeps the modification time, by which git detects racily clean entries.
        copy_file(&self.work_tree.index_path, &directory.join("index"))?;
        let (commit, tags) = (&head.commit, &self.template.packed_tags);
        let (head_line, branch_line) = match &head.branch {
            Some(name) => {
                (format!("ref: refs/heads/{name}\n"), format!("{commit} refs/heads/{name}\n"))
            }
            None => (format!("{commit}\n"), String::new()),
        };
        write_file(&directory.join("packed-refs"), branch_line + tags)?;
        write_file(&directory.join("HEAD"), head_line)
    }
}
