//! The git commands that read and write a checkout's files, with the host's git directory.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::is_manifest;
use crate::error::{GitError, PathContext, Result};
use crate::files::remove_path;
use crate::git::{Commit, GitCommand, ObjectId, Repository, split_paths};

const CHECKOUTS_DIRECTORY_NAME: &str = "checkouts";
const HOST_DIRECTORY_NAME: &str = "host";

pub(crate) struct WorkTree {
    pub repository: Arc<Repository>,
    /// The root of the checkout.
    pub path: PathBuf,
    /// The host's git directory. It has no objects of its own, and no agent can write it.
    pub git_directory: PathBuf,
    pub index_path: PathBuf,
    /// The workspace's lock. Each command inherits it, so the successor of a killed host waits for
    /// the commands that are still running.
    pub(super) lock_file: Option<Arc<File>>,
}

pub(crate) struct Snapshot {
    pub tree: ObjectId,
    /// Whether the checkout has nothing but `tree` and ignored files.
    pub(super) is_exact: bool,
    pub(super) changes_manifest: bool,
}

impl WorkTree {
    /// Refers to the checkout `name` in a workspace's `directory`.
    pub fn new(repository: Arc<Repository>, directory: &Path, name: &str) -> Self {
        let git_directory = directory.join(HOST_DIRECTORY_NAME).join(name);
        Self {
            repository,
            path: directory.join(CHECKOUTS_DIRECTORY_NAME).join(name),
            index_path: git_directory.join("index"),
            git_directory,
            lock_file: None,
        }
    }

    /// Lists the checkouts in a workspace's `directory`.
    pub fn list_all(repository: &Arc<Repository>, directory: &Path) -> Vec<Self> {
        let entries = std::fs::read_dir(directory.join(HOST_DIRECTORY_NAME)).into_iter().flatten();
        let names = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
        names.map(|name| Self::new(repository.clone(), directory, &name)).collect()
    }

    /// Creates a command that reads no configuration but the host's. It therefore knows no filter
    /// or merge driver that a `.gitattributes` file in the checkout could select.
    pub(super) fn create_command(&self, subcommand: &'static str) -> Result<GitCommand> {
        let command = (self.repository.program.create_command(subcommand).current_dir(&self.path))
            .env("GIT_DIR", &self.git_directory)
            .env("GIT_WORK_TREE", &self.path)
            .env("GIT_INDEX_FILE", &self.index_path)
            .env("GIT_OBJECT_DIRECTORY", self.repository.git_directory.join("objects"))
            .env("GIT_LITERAL_PATHSPECS", "1")
            .ignore_user_config();
        Ok(match &self.lock_file {
            Some(file) => command.stdin(file.try_clone().with_path(&self.git_directory)?),
            None => command,
        })
    }

    /// Changes only the files that differ between `old`, which the checkout equals, and `new`.
    pub(super) fn update_files(&self, old: &ObjectId, new: &ObjectId) -> Result<()> {
        self.create_command("read-tree")?.args(["-m", "-u"]).args([old, new]).run().map(drop)
    }

    /// Makes every file equal `tree`, and removes the untracked files that are not ignored.
    pub(super) fn reset_files(&self, tree: &ObjectId) -> Result<()> {
        remove_path(&self.index_path.with_added_extension("lock"))?;
        let was_empty = std::fs::read_dir(&self.path).with_path(&self.path)?.next().is_none();
        self.create_command("read-tree")?.args(["--reset", "-u"]).arg(tree).run()?;
        if was_empty { Ok(()) } else { self.create_command("clean")?.arg("-ffdq").run().map(drop) }
    }

    /// Makes the index equal `tree`, and leaves the files alone.
    pub fn reset_index(&self, tree: &ObjectId) -> Result<()> {
        remove_path(&self.index_path.with_added_extension("lock"))?;
        let read_tree = || self.create_command("read-tree")?.arg("--reset").arg(tree).run();
        read_tree().or_else(|_| remove_path(&self.index_path).and_then(|()| read_tree())).map(drop)
    }

    /// Lists the paths that are neither in the index nor ignored. A directory ends with `/`.
    pub(super) fn list_untracked_paths(&self, options: &[&str]) -> Result<Vec<PathBuf>> {
        let command =
            self.create_command("ls-files")?.args(["-z", "--others", "--exclude-standard"]);
        Ok(split_paths(&command.args(options).run()?).map(Path::to_owned).collect())
    }

    /// Writes the files as a tree. The index must equal `start_tree`. At and below `frozen_paths`,
    /// the tree has the contents of `base` instead.
    pub fn take_snapshot(
        &self,
        start_tree: &ObjectId,
        base: &Commit,
        frozen_paths: &[PathBuf],
    ) -> Result<Snapshot> {
        let add_files = || -> Result<_> {
            let is_complete = self.add_files()?;
            let tree = self.write_tree()?;
            Ok((self.repository.diff_trees(start_tree, &tree)?, tree, is_complete))
        };
        let (changes, mut tree, mut is_exact) = match add_files() {
            Ok(added) if !added.0.iter().any(|change| change.is_gitlink) => added,
            // A nested repository becomes a gitlink, or fails `add` if it has no commit.
            Ok(_) | Err(_) => {
                self.reset_index(start_tree)?;
                self.track_nested_repositories()?;
                add_files().map(|(changes, tree, _)| (changes, tree, false))?
            }
        };
        let is_frozen = |path: &Path| frozen_paths.iter().any(|frozen| path.starts_with(frozen));
        if changes.iter().any(|change| is_frozen(&change.path)) {
            is_exact = false;
            let command = self.create_command("reset")?.args(["--quiet", "--no-refresh"]);
            command.arg(&base.tree).arg("--").args(frozen_paths).run()?;
            tree = self.write_tree()?;
        }
        let changes_manifest = changes.iter().any(|change| is_manifest(&change.path));
        Ok(Snapshot { tree, is_exact, changes_manifest })
    }

    /// Makes the index equal the files. Returns false if it skipped a path that git never stores,
    /// such as `.GIT/config`.
    fn add_files(&self) -> Result<bool> {
        let command = self.create_command("add")?;
        let output = command
            .args(["--all", "--ignore-errors", "--no-warn-embedded-repo"])
            .capture_output()?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        let is_harmless = |line: &str| {
            ["error: invalid path", "error: unable to add", "warning: "]
                .iter()
                .any(|prefix| line.starts_with(prefix))
        };
        match output.status.code() {
            Some(0) => Ok(true),
            Some(1) if stderr.contains("invalid path") && stderr.lines().all(is_harmless) => {
                Ok(false)
            }
            Some(_) | None => Err(GitError::Unusable(format!(
                "The files in {} cannot be saved, because `git add` ended with {}. Remove the cause, then retry.\n{}",
                self.path.display(),
                output.status,
                stderr.trim_end()
            ))),
        }
    }

    fn write_tree(&self) -> Result<ObjectId> {
        ObjectId::parse(&self.create_command("write-tree")?.read_line()?)
    }

    /// Adds an index entry below each nested repository. Git then treats it as an ordinary
    /// directory, and `add` removes the entry again, because it has no file.
    fn track_nested_repositories(&self) -> Result<()> {
        let empty_blob = self.repository.write_blob(b"")?;
        let mut previous_input = Vec::new();
        loop {
            let mut input = Vec::new();
            for path in self.list_untracked_paths(&[])? {
                let path = path.as_os_str().as_bytes();
                if path.ends_with(b"/") {
                    input.extend(format!("100644 {empty_blob}\t").bytes());
                    input.extend([path, b".orgrun-placeholder\0"].concat());
                }
            }
            if input.is_empty() || input == previous_input {
                return Ok(());
            }
            let command = self.create_command("update-index")?.args(["-z", "--index-info"]);
            command.with_input(&input)?.run()?;
            previous_input = input;
        }
    }
}
