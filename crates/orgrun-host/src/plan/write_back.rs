//! Marks completed tasks as finished in the user's copy of a plan.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use orgrun::TaskId;
use orgrun_plan::StatusEditor;
use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::source::PlanSource;
use crate::error::Error;

/// The number of times that an edit is repeated because another program changed the file.
const MAX_ATTEMPTS: usize = 20;

/// Marks the tasks `ids` as finished. This blocks.
pub(super) fn mark_finished(source: &PlanSource, ids: HashSet<TaskId>) -> Result<(), Error> {
    for editor in StatusEditor::list_for_tasks(&source.path, source.options.tag.as_deref(), ids)? {
        edit_file(editor.path(), |bytes| editor.mark_finished(bytes).map_err(io::Error::other))
            .map_err(|source| Error::WriteBack { path: editor.path().into(), source })?;
    }
    Ok(())
}

/// Replaces the content of the file at `path` with the result of `edit`, atomically and durably.
/// If another program changes the file in the meantime, `edit` is applied to that version instead.
fn edit_file(
    path: &Path,
    mut edit: impl FnMut(&[u8]) -> io::Result<Option<Vec<u8>>>,
) -> io::Result<()> {
    let path = path.canonicalize()?;
    let directory = path.parent().unwrap_or(&path);
    for _ in 0..MAX_ATTEMPTS {
        let (metadata, original) = (path.metadata()?, fs::read(&path)?);
        let Some(edited) = edit(&original)? else { return Ok(()) };
        if metadata.permissions().readonly() {
            return Err(io::Error::other("the file is read-only"));
        }
        let mut replacement = tempfile::Builder::new().prefix(".orgrun-").tempfile_in(directory)?;
        // Only root can keep another user's ownership.
        fchown(replacement.as_file(), Some(metadata.uid()), Some(metadata.gid())).ok();
        replacement.as_file().set_permissions(metadata.permissions())?;
        replacement.write_all(&edited)?;
        replacement.as_file().sync_all()?;
        if fs::read(&path)? == original
            && replace_if_unchanged(replacement.path(), &path, &original)?
        {
            return File::open(directory)?.sync_all();
        }
    }
    Err(io::Error::other("another program keeps changing the file"))
}

/// Moves `replacement` to `path`, unless the content that this displaces is no longer `original`.
fn replace_if_unchanged(replacement: &Path, path: &Path, original: &[u8]) -> io::Result<bool> {
    let exchange_files = || renameat_with(CWD, replacement, CWD, path, RenameFlags::EXCHANGE);
    if exchange_files().is_err() {
        // Not every file system can exchange two files.
        return fs::rename(replacement, path).map(|()| true);
    }
    let is_unchanged = fs::read(replacement)? == original;
    if !is_unchanged {
        exchange_files()?;
    }
    Ok(is_unchanged)
}
