//! Reads, writes and compares the objects of a repository.

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use orgrun::{Text, limits};
use serde::{Deserialize, Serialize};

use super::coprocess::Response;
use super::{Repository, split_paths};
use crate::error::{GitError, PathContext, Result};

/// The full hexadecimal id of an object, which is safe to pass to git as an argument.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct ObjectId(String);

impl ObjectId {
    /// Validates `text`, which may come from a restored log.
    pub fn parse(text: &str) -> Result<Self> {
        let is_valid =
            matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_valid.then(|| Self(text.to_owned())).ok_or_else(|| {
            GitError::Unusable(format!(
                "The revision {} is not a git object id.",
                limits::quote(text)
            ))
        })
    }

    pub fn to_text(&self) -> Text {
        self.0.as_str().into()
    }
}

impl std::fmt::Display for ObjectId {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(formatter)
    }
}

impl AsRef<OsStr> for ObjectId {
    fn as_ref(&self) -> &OsStr {
        self.0.as_ref()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Commit {
    pub id: ObjectId,
    pub tree: ObjectId,
    pub first_parent: Option<ObjectId>,
}

/// A file that differs between two trees.
pub(crate) struct Change {
    pub path: PathBuf,
    /// `None` if the file was added.
    pub old: Option<ObjectId>,
    /// `None` if the file was deleted.
    pub new: Option<ObjectId>,
    /// Whether `new` names a commit of a nested repository instead of a blob.
    pub is_gitlink: bool,
}

impl Repository {
    /// Reads the commit that `name`, a full ref name or an object id, refers to.
    pub fn find_commit(&self, name: &str) -> Result<Option<Commit>> {
        let Some((id, contents)) = self.find_object(&format!("{name}^{{commit}}"))? else {
            return Ok(None);
        };
        let contents = String::from_utf8_lossy(&contents);
        let mut lines = contents.lines();
        let mut read_header = |name| lines.next().and_then(|line| line.strip_prefix(name));
        let tree = ObjectId::parse(read_header("tree ").unwrap_or_default())?;
        let first_parent = read_header("parent ").map(ObjectId::parse).transpose()?;
        Ok(Some(Commit { id, tree, first_parent }))
    }

    pub fn find_branch(&self, branch: &str) -> Result<Option<Commit>> {
        self.find_commit(&format!("refs/heads/{branch}"))
    }

    pub fn has_commit(&self, id: &ObjectId) -> Result<bool> {
        Ok(self.find_commit(&id.0)?.is_some())
    }

    pub fn read_commit(&self, id: &ObjectId) -> Result<Commit> {
        self.find_commit(&id.0)?.ok_or_else(|| self.describe_missing_object(id))
    }

    /// Reads the commit of a revision that the log records.
    pub fn read_revision(&self, revision: &str) -> Result<Commit> {
        self.read_commit(&ObjectId::parse(revision)?)
    }

    /// Reads the parent of a commit that orgrun created, which always has one.
    pub fn read_parent(&self, commit: &Commit) -> Result<Commit> {
        self.read_commit(commit.first_parent.as_ref().unwrap_or(&commit.id))
    }

    pub fn read_blob(&self, id: &ObjectId) -> Result<Vec<u8>> {
        Ok(self.find_object(&id.0)?.ok_or_else(|| self.describe_missing_object(id))?.1)
    }

    pub fn get_object_size(&self, id: &ObjectId) -> Result<usize> {
        let header = self.query_object(&format!("info {id}\n"), read_object_header)?;
        Ok(header.ok_or_else(|| self.describe_missing_object(id))?.1)
    }

    /// Returns the contents of the file at `path` in `tree`.
    pub fn find_file(&self, tree: &ObjectId, path: &Path) -> Result<Option<Vec<u8>>> {
        let mut name = OsString::from(format!("{tree}:"));
        name.push(path);
        let output = self.create_command("cat-file").arg("blob").arg(name).capture_output()?;
        Ok(output.status.success().then_some(output.stdout))
    }

    /// Returns the difference between `commit` and its parent, in the format that `option` selects.
    pub fn format_diff(&self, commit: &Commit, option: &str) -> Result<Vec<u8>> {
        (self.create_command("diff-tree"))
            .args(["-r", "--find-renames", "--no-ext-diff", "--no-textconv", option])
            .args([&self.read_parent(commit)?.tree, &commit.tree])
            .run()
    }

    /// Whether `tree` has a file or a directory at `path`.
    pub fn has_path(&self, tree: &ObjectId, path: &Path) -> Result<bool> {
        let command = self.create_command("ls-tree").args(["-z", "--name-only", "--full-tree"]);
        let output =
            command.env("GIT_LITERAL_PATHSPECS", "1").arg(tree).arg("--").arg(path).run()?;
        Ok(split_paths(&output).next().is_some())
    }

    /// Writes a commit by the user, at the current time.
    pub fn write_commit(
        &self,
        tree: &ObjectId,
        parents: &[&ObjectId],
        message: &str,
    ) -> Result<Commit> {
        let (name, email) = self.get_identity();
        let signature =
            format!("{name} <{email}> {}", jiff::ZonedDateTime::now().strftime("%s %z"));
        let parent_lines: String = parents.iter().map(|id| format!("parent {id}\n")).collect();
        let message = message.replace('\0', " ");
        let contents = format!(
            "tree {tree}\n{parent_lines}author {signature}\ncommitter {signature}\n\n{message}\n"
        );
        // `--stdin-paths` is the only way to write several objects with one process.
        let directory = std::env::temp_dir();
        let mut file = tempfile::NamedTempFile::new_in(&directory).with_path(&directory)?;
        file.write_all(contents.as_bytes()).with_path(file.path())?;
        let request = [file.path().as_os_str().as_bytes(), b"\n"].concat();
        let create_command = || {
            (self.create_command("hash-object")).args([
                "-w",
                "-t",
                "commit",
                "--no-filters",
                "--stdin-paths",
            ])
        };
        let id = self.commit_writer.exchange(create_command, &request, Response::read_line)?;
        let first_parent = parents.first().map(|&id| id.clone());
        Ok(Commit { id: ObjectId::parse(&id)?, tree: tree.clone(), first_parent })
    }

    /// Lists the files that differ between two trees. The cost follows the size of the difference.
    pub fn diff_trees(&self, old: &ObjectId, new: &ObjectId) -> Result<Vec<Change>> {
        if old == new {
            return Ok(Vec::new());
        }
        let create_command = || {
            (self.create_command("diff-tree")).args([
                "--stdin",
                "-r",
                "-z",
                "--no-renames",
                "--ignore-submodules=none",
            ])
        };
        // Git copies a line that is no object id to its output, which marks the response's end.
        let request = format!("{old} {new}\nstop\n");
        self.tree_differ.exchange(create_command, request.as_bytes(), |response| {
            if response.read_line()? == "stop" {
                return Err(io::Error::other(format!("the tree {old} or {new} is missing")));
            }
            let mut changes = Vec::new();
            while response.peek_byte()? == Some(b':') {
                changes.push(read_change(response)?);
            }
            response.read_line().map(|_| changes)
        })
    }

    /// Returns `tree` with the regular file at `path` replaced by the result of `rewrite`. If there
    /// is no such file, or `rewrite` returns `None`, the tree is unchanged.
    pub fn rewrite_file(
        &self,
        tree: &ObjectId,
        path: &Path,
        rewrite: &dyn Fn(&[u8]) -> Option<Vec<u8>>,
    ) -> Result<ObjectId> {
        let mut components = path.components();
        let Some(name) = components.next() else { return Ok(tree.clone()) };
        let listing = self.create_command("ls-tree").args(["-z", "--full-tree"]).arg(tree).run()?;
        let suffix = [b"\t", name.as_os_str().as_bytes()].concat();
        let is_entry = |entry: &&[u8]| {
            entry.iter().position(|&byte| byte == b'\t').is_some_and(|tab| entry[tab..] == suffix)
        };
        let Some(entry) = listing.split(|&byte| byte == 0).find(is_entry) else {
            return Ok(tree.clone());
        };
        let header = String::from_utf8_lossy(&entry[..entry.len() - suffix.len()]).into_owned();
        let (mode_and_type, old_id) = header.rsplit_once(' ').unwrap_or_default();
        let (old_id, rest) = (ObjectId::parse(old_id)?, components.as_path());
        let new_id = match (mode_and_type, rest.as_os_str().is_empty()) {
            ("040000 tree", false) => self.rewrite_file(&old_id, rest, rewrite)?,
            ("100644 blob" | "100755 blob", true) => match rewrite(&self.read_blob(&old_id)?) {
                Some(contents) => self.write_blob(&contents)?,
                None => old_id.clone(),
            },
            _ => old_id.clone(),
        };
        if new_id == old_id {
            return Ok(tree.clone());
        }
        let new_entry = [format!("{mode_and_type} {new_id}").as_bytes(), &suffix].concat();
        let entries = listing.split(|&byte| byte == 0);
        let entries = entries.map(|entry| if is_entry(&entry) { &new_entry[..] } else { entry });
        let input = entries.collect::<Vec<_>>().join(&0);
        ObjectId::parse(&self.create_command("mktree").arg("-z").with_input(&input)?.read_line()?)
    }

    pub fn write_blob(&self, contents: &[u8]) -> Result<ObjectId> {
        let command = self.create_command("hash-object").args(["-w", "--no-filters", "--stdin"]);
        ObjectId::parse(&command.with_input(contents)?.read_line()?)
    }

    fn find_object(&self, name: &str) -> Result<Option<(ObjectId, Vec<u8>)>> {
        self.query_object(&format!("contents {name}\n"), |response| {
            let Some((id, size)) = read_object_header(response)? else { return Ok(None) };
            let contents = response.read_bytes(size)?;
            response.read_line().map(|_| Some((id, contents)))
        })
    }

    fn query_object<T>(
        &self,
        request: &str,
        parse: impl FnOnce(&mut Response) -> io::Result<T>,
    ) -> Result<T> {
        let create_command = || self.create_command("cat-file").arg("--batch-command");
        self.object_reader.exchange(create_command, request.as_bytes(), parse)
    }

    fn describe_missing_object(&self, id: &ObjectId) -> GitError {
        GitError::Unusable(format!(
            "The repository {} does not have the object {id}. Fetch the refs `refs/orgrun/*` from \
             the repository in which the run started.",
            self.root.display()
        ))
    }
}

/// Reads `ID TYPE SIZE`, or `NAME missing`.
fn read_object_header(response: &mut Response) -> io::Result<Option<(ObjectId, usize)>> {
    let line = response.read_line()?;
    let fields: Vec<_> = line.split(' ').collect();
    match fields[..] {
        [id, _, size] => Ok(Some((ObjectId(id.into()), size.parse().map_err(io::Error::other)?))),
        _ => Ok(None),
    }
}

/// Reads `:OLD_MODE NEW_MODE OLD_ID NEW_ID STATUS` and a path.
fn read_change(response: &mut Response) -> io::Result<Change> {
    let header = String::from_utf8_lossy(&response.read_field(0)?).into_owned();
    let path = PathBuf::from(OsString::from_vec(response.read_field(0)?));
    let [_, new_mode, old, new, _] = header.split(' ').collect::<Vec<_>>()[..] else {
        return Err(io::Error::other(format!("unexpected output {header:?}")));
    };
    let parse_id = |id: &str| id.contains(|digit| digit != '0').then(|| ObjectId(id.into()));
    Ok(Change { path, old: parse_id(old), new: parse_id(new), is_gitlink: new_mode == "160000" })
}
