//! The user's repository: its location, its configuration and its refs.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::coprocess::Coprocess;
use super::{GitCommand, GitProgram, ObjectId};
use crate::error::{GitError, PathContext, Result};
use crate::files::read_optional_file;

pub(crate) struct Repository {
    pub program: GitProgram,
    /// The canonical path of the root of the user's work tree.
    pub root: PathBuf,
    /// The directory that the repository was opened at, relative to `root`.
    pub prefix: PathBuf,
    /// The git directory that all work trees of the repository share.
    pub git_directory: PathBuf,
    /// The last value of each key in the user's effective configuration.
    config: HashMap<String, String>,
    pub(super) object_reader: Coprocess,
    pub(super) commit_writer: Coprocess,
    pub(super) tree_differ: Coprocess,
    ref_updater: Coprocess,
}

/// One change of a ref transaction. The first field is the ref's full name.
pub(crate) enum RefUpdate<'a> {
    Set(&'a str, &'a ObjectId),
    /// Fails if the ref exists.
    Create(&'a str, &'a ObjectId),
    /// Fails unless the ref has the value `old`.
    Swap {
        name: &'a str,
        old: &'a ObjectId,
        new: &'a ObjectId,
    },
    Delete(&'a str),
}

impl RefUpdate<'_> {
    pub fn get_name(&self) -> &str {
        match self {
            Self::Set(name, _)
            | Self::Create(name, _)
            | Self::Swap { name, .. }
            | Self::Delete(name) => name,
        }
    }
}

impl Repository {
    /// Opens the repository whose work tree contains `directory`.
    pub fn open(directory: &Path) -> Result<Self> {
        let program = GitProgram::find()?;
        let refuse = |cause: String| {
            GitError::Unusable(format!(
                "{} is not in the work tree of a git repository ({cause}). Run `git init` and \
                 commit, or correct `repository` in [workspace].",
                directory.display()
            ))
        };
        let directory = directory.canonicalize().map_err(|error| refuse(error.to_string()))?;
        let output = (program.create_command("rev-parse").current_dir(&directory))
            .args(["--path-format=absolute", "--show-toplevel", "--git-common-dir"])
            .run()
            .map_err(|error| refuse(error.to_string()))?;
        let mut paths = output.split(|&byte| byte == b'\n').map(OsStr::from_bytes).map(Path::new);
        let mut read_path = || {
            let path = paths.next().unwrap_or(Path::new(""));
            path.canonicalize().with_path(path)
        };
        let (root, git_directory) = (read_path()?, read_path()?);
        let config =
            program.create_command("config").current_dir(&root).args(["--list", "-z"]).run()?;
        let config = (String::from_utf8_lossy(&config).split_terminator('\0'))
            .map(|entry| entry.split_once('\n').unwrap_or((entry, "true")))
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .collect();
        Ok(Self {
            prefix: directory.strip_prefix(&root).map_or_default(Path::to_owned),
            program,
            root,
            git_directory,
            config,
            object_reader: Coprocess::default(),
            commit_writer: Coprocess::default(),
            tree_differ: Coprocess::default(),
            ref_updater: Coprocess::default(),
        })
    }

    /// Creates a command that sees the repository's objects and refs, and none of its files.
    pub fn create_command(&self, subcommand: &'static str) -> GitCommand {
        (self.program.create_command(subcommand))
            .env("GIT_DIR", &self.git_directory)
            // Reading the user's index would cost time in proportion to the repository's size.
            .env("GIT_INDEX_FILE", self.git_directory.join("orgrun-absent-index"))
    }

    /// Creates a command that runs in the user's work tree.
    pub fn create_work_tree_command(&self, subcommand: &'static str) -> GitCommand {
        self.program.create_command(subcommand).current_dir(&self.root)
    }

    /// Returns the absolute `path` relative to `root`, or `None` if it is outside the work tree.
    pub fn find_relative_path(&self, path: &Path) -> Option<PathBuf> {
        // The last components may exist only on another branch.
        let (existing, rest) = path.ancestors().find_map(|ancestor| {
            Some((ancestor.canonicalize().ok()?, path.strip_prefix(ancestor).ok()?))
        })?;
        let relative_path = existing.strip_prefix(&self.root).ok()?.join(rest);
        let is_normalized = !rest.components().any(|component| component == Component::ParentDir);
        is_normalized.then(|| relative_path.components().collect())
    }

    /// `key` has its section and its variable name in lowercase.
    pub fn get_config(&self, key: &str) -> Option<&str> {
        self.config.get(key).map(String::as_str)
    }

    pub fn iter_config_keys(&self) -> impl Iterator<Item = &str> {
        self.config.keys().map(String::as_str)
    }

    /// Returns the user's name and email address, or orgrun's where git has none.
    pub fn get_identity(&self) -> (String, String) {
        let find = |variable, key, default: &str| {
            let value = std::env::var(variable).ok().or_else(|| self.config.get(key).cloned());
            let value = value.unwrap_or_default().replace(['<', '>', '\n'], "");
            if value.trim().is_empty() { default.to_owned() } else { value.trim().to_owned() }
        };
        (
            find("GIT_AUTHOR_NAME", "user.name", "orgrun"),
            find("GIT_AUTHOR_EMAIL", "user.email", "orgrun@localhost"),
        )
    }

    /// Returns the object directory, followed by those that it borrows objects from.
    pub fn list_object_directories(&self) -> Result<Vec<PathBuf>> {
        let first = self.git_directory.join("objects");
        let (mut directories, mut index) = (vec![first.canonicalize().with_path(&first)?], 0);
        while let Some(directory) = directories.get(index).cloned() {
            let alternates = read_optional_file(&directory.join("info/alternates"))?;
            for line in alternates.unwrap_or_default().split(|&byte| byte == b'\n') {
                let path = directory.join(OsStr::from_bytes(line)).canonicalize();
                directories.extend(path.ok().filter(|path| !directories.contains(path)));
            }
            index += 1;
        }
        Ok(directories)
    }

    /// Returns the branch that the user's work tree has checked out, if any.
    pub fn get_current_branch(&self) -> Result<Option<String>> {
        let command = self.create_work_tree_command("symbolic-ref").args(["--quiet", "HEAD"]);
        let name = String::from_utf8(command.run_predicate()?.1).unwrap_or_default();
        Ok(name.trim_end().strip_prefix("refs/heads/").map(String::from))
    }

    /// Returns the names and values of the refs below `prefix`.
    pub fn list_refs(&self, prefix: &str) -> Result<Vec<(String, ObjectId)>> {
        let command = self.create_command("for-each-ref").arg("--format=%(objectname) %(refname)");
        let output = command.arg(prefix).read_line()?;
        let refs = output.lines().filter_map(|line| line.split_once(' '));
        refs.map(|(id, name)| Ok((name.to_owned(), ObjectId::parse(id)?))).collect()
    }

    /// Applies all of `updates`, or none.
    pub fn update_refs(&self, updates: &[RefUpdate]) -> Result<()> {
        let mut request = String::from("start\n");
        for update in updates {
            match update {
                RefUpdate::Set(name, new) => writeln!(request, "update {name} {new}"),
                RefUpdate::Create(name, new) => writeln!(request, "create {name} {new}"),
                RefUpdate::Swap { name, old, new } => {
                    writeln!(request, "update {name} {new} {old}")
                }
                RefUpdate::Delete(name) => writeln!(request, "delete {name}"),
            }
            .ok();
        }
        request.push_str("commit\n");
        let create_command = || {
            let (name, email) = self.get_identity();
            (self.create_command("update-ref").args(["-m", "orgrun", "--no-deref", "--stdin"]))
                .env("GIT_COMMITTER_NAME", name)
                .env("GIT_COMMITTER_EMAIL", email)
        };
        self.ref_updater.exchange(create_command, request.as_bytes(), |response| {
            while response.read_line()? != "commit: ok" {}
            Ok(())
        })
    }

    /// Whether the history of `descendant` contains `ancestor`. A missing commit is in no history.
    pub fn contains_commit(&self, descendant: &ObjectId, ancestor: &ObjectId) -> Result<bool> {
        if descendant == ancestor {
            return Ok(true);
        }
        if !self.has_commit(ancestor)? {
            return Ok(false);
        }
        let command = self.create_command("merge-base").arg("--is-ancestor");
        Ok(command.args([ancestor, descendant]).run_predicate()?.0)
    }
}
