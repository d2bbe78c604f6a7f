//! Three-way merges, which git computes without touching any file.

use std::path::{Path, PathBuf};

use super::Checkout;
use crate::error::Result;
use crate::files::write_file;
use crate::git::{Commit, ObjectId, split_paths};

/// The names of the two sides in conflict markers.
pub(crate) const TARGET_LABEL: &str = "orgrun-target";
pub(crate) const TASK_LABEL: &str = "orgrun-task";

/// The first release of git with `merge-tree --merge-base`.
const MERGE_BASE_OPTION_RELEASE: (u32, u32) = (2, 40);

pub(crate) struct MergeResult {
    /// The merged files, with markers in those that conflict.
    pub tree: ObjectId,
    pub is_clean: bool,
    pub conflicted_paths: Vec<PathBuf>,
    /// Git's description of each conflict.
    pub messages: Vec<String>,
}

impl Checkout {
    /// Applies the difference between `work` and its parent to `target`.
    pub fn rebase_work(&self, work: &Commit, target: &Commit) -> Result<MergeResult> {
        let repository = &self.template.repository;
        let base = repository.read_parent(work)?;
        let trivial_result = match &base.tree {
            tree if *tree == target.tree => Some(&work.tree),
            tree if *tree == work.tree => Some(&target.tree),
            _ => None,
        };
        if let Some(tree) = trivial_result.cloned() {
            let (conflicted_paths, messages) = Default::default();
            return Ok(MergeResult { tree, is_clean: true, conflicted_paths, messages });
        }
        // `base` must be the merge base, even if the target's history no longer contains it.
        if repository.program.release >= MERGE_BASE_OPTION_RELEASE {
            return self.merge_commits(&target.id, &work.id, Some(&base.id));
        }
        let target = repository.write_commit(&target.tree, &[&base.id], "Merge input")?;
        self.merge_commits(&target.id, &work.id, None)
    }

    /// Merges two commits. The default for `base` is their common ancestor.
    pub fn merge_commits(
        &self,
        target: &ObjectId,
        other: &ObjectId,
        base: Option<&ObjectId>,
    ) -> Result<MergeResult> {
        if self.state.lock().index_tree.is_none() || !self.exists() {
            **self.state.lock() = Default::default();
            self.initialize()?;
        }
        // Git labels each side of a conflict with the name that it was given.
        write_file(&self.get_host_path("refs/heads").join(TARGET_LABEL), format!("{target}\n"))?;
        write_file(&self.get_host_path("refs/heads").join(TASK_LABEL), format!("{other}\n"))?;
        let (is_clean, output) = (self.work_tree.create_command("merge-tree")?)
            .args(base.map(|base| format!("--merge-base={base}")))
            .args(["--write-tree", "-z", "--name-only", TARGET_LABEL, TASK_LABEL])
            .run_predicate()?;
        // The output is the tree and the conflicted paths, an empty field, and the messages.
        let separator = output.windows(2).position(|pair| pair == [0, 0]).unwrap_or(output.len());
        let (result, messages) = output.split_at(separator);
        let mut fields = split_paths(result);
        let tree = ObjectId::parse(&fields.next().map_or_default(Path::to_string_lossy))?;
        let messages = (String::from_utf8_lossy(messages).split('\0'))
            .filter(|field| field.ends_with('\n') && !field.starts_with("Auto-merging"))
            .map(|message| message.trim_end().to_owned())
            .collect();
        Ok(MergeResult {
            tree,
            is_clean,
            conflicted_paths: fields.map(Path::to_owned).collect(),
            messages,
        })
    }
}
