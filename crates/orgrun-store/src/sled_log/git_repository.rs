//! Finds the git repository around a directory, and edits its `info/exclude`.

use std::fs::{self, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

#[derive(PartialEq, Eq)]
pub struct Repository {
    pub work_tree: PathBuf,
    /// The git directory that the repository's linked worktrees share.
    pub common_directory: PathBuf,
}

impl Repository {
    /// Finds the innermost work tree that contains the canonical path `directory`. Returns `None`
    /// if the user `owner_id` doesn't own it: like git, this trusts no other user's repository.
    pub fn discover(directory: &Path, owner_id: u32) -> Option<Self> {
        let (work_tree, git_directory) = directory
            .ancestors()
            .find_map(|ancestor| Some((ancestor, resolve_git_directory(ancestor)?)))?;
        let common_directory = match fs::read_to_string(git_directory.join("commondir")) {
            Ok(path) => git_directory.join(path.trim_end()).canonicalize().ok()?,
            Err(_) => git_directory,
        };
        let is_owned =
            |path: &Path| path.symlink_metadata().is_ok_and(|metadata| metadata.uid() == owner_id);
        (is_owned(&work_tree.join(".git")) && is_owned(&common_directory))
            .then(|| Self { work_tree: work_tree.into(), common_directory })
    }

    pub fn get_exclude_path(&self) -> PathBuf {
        self.common_directory.join("info/exclude")
    }

    /// Adds a pattern that matches exactly `path` to `info/exclude`, unless it is already there.
    pub fn exclude(&self, path: &Path, is_directory: bool) -> io::Result<()> {
        let mut pattern = vec![b'/'];
        for &byte in self.strip_work_tree(path).as_os_str().as_bytes() {
            match byte {
                b'\\' | b'*' | b'?' | b'[' | b' ' => pattern.extend([b'\\', byte]),
                // A pattern can't contain a line break.
                b'\n' | b'\r' => pattern.push(b'?'),
                _ => pattern.push(byte),
            }
        }
        pattern.extend(is_directory.then_some(b'/'));

        fs::create_dir_all(self.common_directory.join("info"))?;
        let mut file = OpenOptions::new()
            .read(true)
            .append(true)
            .create(true)
            .open(self.get_exclude_path())?;
        let mut contents = Vec::new();
        file.read_to_end(&mut contents)?;
        if contents.split(|&byte| byte == b'\n').any(|line| line == pattern) {
            return Ok(());
        }
        let separator = if contents.last().is_some_and(|&byte| byte != b'\n') { "\n" } else { "" };
        file.write_all(&[separator.as_bytes(), b"# Added by orgrun\n", &pattern, b"\n"].concat())
    }

    /// Whether a negated pattern in a `.gitignore`, which takes precedence over `info/exclude`,
    /// includes `path` again. git is run only if a `.gitignore` above `path` has such a pattern.
    pub fn overrides_exclusion(&self, path: &Path) -> bool {
        let has_negation = |directory: &Path| {
            let patterns = fs::read(directory.join(".gitignore")).unwrap_or_default();
            patterns.split(|&byte| byte == b'\n').any(|line| line.starts_with(b"!"))
        };
        let mut parents =
            path.ancestors().skip(1).take_while(|parent| parent.starts_with(&self.work_tree));
        parents.any(has_negation)
            && Command::new("git")
                .args(["check-ignore", "--quiet", "--no-index"])
                .arg(Path::new(".").join(self.strip_work_tree(path)))
                .current_dir(&self.work_tree)
                .env_remove("GIT_DIR")
                .env_remove("GIT_WORK_TREE")
                .stdin(Stdio::null())
                .stderr(Stdio::null())
                .status()
                .is_ok_and(|status| status.code() == Some(1))
    }

    /// Returns the path from `directory` to the common directory. It is relative if that is the work
    /// tree's own `.git`, so that it stays valid when the work tree is moved or copied.
    pub fn get_path_to_common_directory(&self, directory: &Path) -> PathBuf {
        if self.common_directory != self.work_tree.join(".git") {
            return self.common_directory.clone();
        }
        self.strip_work_tree(directory).components().map(|_| "..").chain([".git"]).collect()
    }

    fn strip_work_tree<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.work_tree).unwrap_or(path)
    }
}

/// Returns the git directory of `work_tree`, following the `.git` file of a linked worktree or a
/// submodule.
fn resolve_git_directory(work_tree: &Path) -> Option<PathBuf> {
    let mut path = work_tree.join(".git");
    if path.is_file() {
        path = work_tree.join(fs::read_to_string(path).ok()?.strip_prefix("gitdir: ")?.trim_end());
    }
    path.join("HEAD").is_file().then(|| path.canonicalize().ok())?
}
