//! Describes a saved revision: its changed files, its conflict markers and its approval reasons.

use std::collections::HashSet;
use std::path::Path;

use orgrun::SavedWork;

use crate::candidate::format_paths;
use crate::checkout::{TARGET_LABEL, TASK_LABEL};
use crate::error::Result;
use crate::git::{Change, Commit, ObjectId, split_paths};
use crate::scripts::CommandScripts;
use crate::workspace::WorkspaceState;

const MAX_UNAPPROVED_FILE_BYTES: usize = 10_000_000;

impl WorkspaceState {
    /// Compares `work` with its parent.
    pub fn describe_work(&self, work: &Commit) -> Result<SavedWork> {
        let base = self.repository.read_parent(work)?;
        let changes = self.repository.diff_trees(&base.tree, &work.tree)?;
        let prefix = &self.repository.prefix;
        let scripts = [
            ("the check", CommandScripts::find(&self.check.commands, prefix)),
            ("setup", CommandScripts::find(&self.template.settings.setup, prefix)),
            ("a reviewer", self.reviewer_scripts.clone()),
        ];
        let (mut reasons, mut conflicted_paths) = (Vec::new(), Vec::new());
        if !changes.is_empty() {
            let paths = self.list_protected_changes(&base.tree, &work.tree)?;
            reasons.extend(paths.iter().map(|path| format!("changes the protected path {path}")));
        }
        for change in &changes {
            let path = change.path.display();
            if change.new.as_ref().map(|blob| self.is_large(blob)).transpose()? == Some(true) {
                reasons.push(format!("adds {path}, which is larger than 10 MB"));
                continue;
            }
            let (old, new) = self.read_versions(change)?;
            for (runner, _) in
                scripts.iter().filter(|(_, scripts)| scripts.is_changed(&change.path, &old, &new))
            {
                reasons.push(format!("changes {path}, which {runner} executes"));
            }
            if self.adds_secret(&old, &new) {
                reasons.push(format!("adds a secret to {path}"));
            }
            if count_markers(&new) > count_markers(&old)
                || change.new.is_some() && is_displaced(&change.path)
            {
                conflicted_paths.push(&change.path);
            }
        }
        let changed_paths: Vec<_> = changes.iter().map(|change| &change.path).collect();
        Ok(SavedWork {
            revision: work.id.to_text(),
            changed_files: format_paths(&changed_paths),
            changed_file_count: changes.len().try_into().unwrap_or(u32::MAX),
            conflicted_files: format_paths(&conflicted_paths),
            approval_reasons: reasons.into_iter().map(Into::into).collect(),
        })
    }

    /// A pattern is matched both from the repository's root and from the working directory.
    fn list_protected_changes(&self, old: &ObjectId, new: &ObjectId) -> Result<Vec<orgrun::Text>> {
        if self.check.protected_paths.is_empty() {
            return Ok(Vec::new());
        }
        let prefix = self.repository.prefix.to_string_lossy().replace('[', "\\[");
        let pathspecs = self.check.protected_paths.iter().flat_map(|pattern| {
            ["", &prefix].map(|prefix| {
                let path = Path::new(prefix).join(pattern.trim_prefix("./"));
                format!(":(top,glob){}", path.display())
            })
        });
        let output = (self.repository.create_command("diff-tree"))
            .args(["-r", "-z", "--name-only", "--no-renames"])
            .args([old, new])
            .arg("--")
            .args(pathspecs)
            .run()?;
        Ok(format_paths(&split_paths(&output).collect::<Vec<_>>()))
    }

    fn is_large(&self, blob: &ObjectId) -> Result<bool> {
        Ok(self.repository.get_object_size(blob)? > MAX_UNAPPROVED_FILE_BYTES)
    }

    /// Returns the old and the new contents of a file. A missing or large version is empty.
    fn read_versions(&self, change: &Change) -> Result<(String, String)> {
        let read_version = |blob: &Option<ObjectId>| -> Result<String> {
            Ok(match blob {
                Some(blob) if !self.is_large(blob)? => {
                    String::from_utf8_lossy(&self.repository.read_blob(blob)?).into_owned()
                }
                Some(_) | None => String::new(),
            })
        };
        Ok((read_version(&change.old)?, read_version(&change.new)?))
    }

    /// A secret that the file already had, such as a default password, does not count.
    fn adds_secret(&self, old: &str, new: &str) -> bool {
        self.redactor.is_match(new)
            && (!self.redactor.is_match(old) || {
                let old_lines: HashSet<_> = old.lines().collect();
                new.lines().any(|line| !old_lines.contains(line) && self.redactor.is_match(line))
            })
    }
}

/// Counts the markers of the host's own merges. Other markers, as in a test fixture, are content.
fn count_markers(text: &str) -> usize {
    let is_marker = |line: &&str| {
        [('<', TARGET_LABEL), ('>', TASK_LABEL)].iter().any(|&(character, label)| {
            let rest = line.strip_prefix(character).map(|rest| rest.trim_start_matches(character));
            rest.and_then(|rest| rest.strip_prefix(' ')).is_some_and(|rest| rest.starts_with(label))
        })
    };
    text.lines().filter(is_marker).count()
}

/// Whether git renamed the file to `path` because the other side has a directory at its path.
fn is_displaced(path: &Path) -> bool {
    let path = path.to_string_lossy();
    path.rsplit_once('~').is_some_and(|(_, label)| [TARGET_LABEL, TASK_LABEL].contains(&label))
}
