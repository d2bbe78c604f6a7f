//! Keeps orgrun's files out of `git status` and `git add -A`, and out of reach of `git clean -fdx`.
//!
//! `git clean` skips a directory that is itself a repository, so a directory is protected by a
//! *marker*: a `.git` entry for an empty bare repository. A marked directory that git doesn't ignore
//! makes `git add -A` fail, so each marker depends on an ignore rule:
//!
//! - An *embedded* marker is a `.git` directory. It relies on the data directory's own `.gitignore`,
//!   so it also works in a repository that is created later.
//! - A *linked* marker is a `.git` file that points into the enclosing repository. It relies on a
//!   pattern in that repository's `info/exclude`, and stops being valid when both are deleted.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::git_repository::Repository;

/// The `.gitignore` of a directory that holds only orgrun's files.
pub const IGNORE_ALL: &str = "*\n";

const STORE_SUBDIRECTORY: &str = "store";
const TURNS_SUBDIRECTORY: &str = "orgrun-turns";
const SUBDIRECTORIES: [&str; 2] = [STORE_SUBDIRECTORY, TURNS_SUBDIRECTORY];
const HOST_FILE: &str = "host.json";
/// The pattern that the server appends to a `.gitignore` that doesn't cover `HOST_FILE`.
const HOST_FILE_PATTERN: &str = "/host.json";
/// The directory, in the enclosing repository's git directory, that linked markers point to.
const LINK_TARGET: &str = "orgrun-marker";

/// Protects orgrun's files in `data_directory`, whose lock the caller holds.
///
/// Errors are ignored: a read-only repository or a full disk must not prevent opening the store,
/// and a marker is written only after its ignore rule.
pub fn protect(data_directory: &Path) {
    if let Ok(data_directory) = Path::new(".").join(data_directory).canonicalize() {
        let _ = write_rules_and_markers(&data_directory);
    }
}

/// Calls [`protect`] again when its inputs change while a store is open, as after `git init`.
pub struct GitProtectionMonitor {
    data_directory: PathBuf,
    last_inputs: ProtectionInputs,
}

#[derive(PartialEq, Eq)]
struct ProtectionInputs {
    repository: Option<Repository>,
    exclude_file_bytes: Option<u64>,
    gitignore_bytes: Option<u64>,
    has_turns_subdirectory: bool,
}

impl GitProtectionMonitor {
    /// Starts from the current state of the canonical path `data_directory`.
    pub fn new(data_directory: PathBuf) -> Self {
        Self { last_inputs: ProtectionInputs::read(&data_directory), data_directory }
    }

    pub fn refresh(&mut self) {
        let inputs = ProtectionInputs::read(&self.data_directory);
        if inputs != self.last_inputs {
            self.last_inputs = inputs;
            protect(&self.data_directory);
        }
    }
}

impl ProtectionInputs {
    fn read(data_directory: &Path) -> Self {
        let get_size = |path: PathBuf| path.metadata().ok().map(|metadata| metadata.len());
        let repository = find_enclosing_repository(data_directory);
        Self {
            exclude_file_bytes: repository
                .as_ref()
                .and_then(|repository| get_size(repository.get_exclude_path())),
            repository,
            gitignore_bytes: get_size(data_directory.join(".gitignore")),
            has_turns_subdirectory: data_directory.join(TURNS_SUBDIRECTORY).exists(),
        }
    }
}

fn write_rules_and_markers(data_directory: &Path) -> io::Result<()> {
    let has_foreign_files = has_foreign_files(data_directory)?;
    let gitignore_path = data_directory.join(".gitignore");
    let gitignore = fs::read(&gitignore_path).unwrap_or_default();
    let gitignore = String::from_utf8_lossy(&gitignore);
    let patterns: Vec<_> = gitignore.lines().filter(|line| *line != HOST_FILE_PATTERN).collect();
    // An embedded marker shows that the directory had a `.gitignore` that `git clean` has removed.
    let lost_gitignore = patterns.is_empty()
        && !has_foreign_files
        && data_directory.join(STORE_SUBDIRECTORY).join(".git").is_dir();
    if lost_gitignore {
        fs::write(gitignore_path, IGNORE_ALL)?;
    }
    let ignores_everything = lost_gitignore || patterns == ["*"];

    let subdirectories = SUBDIRECTORIES.map(|name| data_directory.join(name));
    if ignores_everything {
        for subdirectory in subdirectories.iter().filter(|path| path.is_dir()) {
            if has_linked_marker(subdirectory) {
                fs::remove_file(subdirectory.join(".git"))?;
            }
            create_empty_repository(&subdirectory.join(".git"))?;
        }
    }

    let Some(repository) = find_enclosing_repository(data_directory) else { return Ok(()) };
    if ignores_everything && (!has_foreign_files || has_linked_marker(data_directory)) {
        repository.exclude(data_directory, true)?;
        return update_linked_marker(data_directory, &repository);
    }
    repository.exclude(&data_directory.join(HOST_FILE), false)?;
    for subdirectory in &subdirectories {
        repository.exclude(subdirectory, true)?;
        if subdirectory.is_dir() && !subdirectory.join(".git").is_dir() {
            update_linked_marker(subdirectory, &repository)?;
        }
    }
    Ok(())
}

fn find_enclosing_repository(data_directory: &Path) -> Option<Repository> {
    let owner_id = data_directory.join(STORE_SUBDIRECTORY).metadata().ok()?.uid();
    let is_marked = has_linked_marker(data_directory);
    Repository::discover(
        if is_marked { data_directory.parent()? } else { data_directory },
        owner_id,
    )
}

/// Whether `data_directory` has an entry that orgrun didn't create.
fn has_foreign_files(data_directory: &Path) -> io::Result<bool> {
    for entry in fs::read_dir(data_directory)? {
        match entry?.file_name().to_str() {
            Some(STORE_SUBDIRECTORY | TURNS_SUBDIRECTORY | HOST_FILE | ".gitignore") => {}
            Some(".git") if has_linked_marker(data_directory) => {}
            _ => return Ok(true),
        }
    }
    Ok(false)
}

fn has_linked_marker(directory: &Path) -> bool {
    let suffix = format!("/{LINK_TARGET}\n");
    fs::read(directory.join(".git")).is_ok_and(|link| link.ends_with(suffix.as_bytes()))
}

/// Marks `directory`, which `repository` excludes, or unmarks it if that exclusion has no effect.
fn update_linked_marker(directory: &Path, repository: &Repository) -> io::Result<()> {
    let marker_path = directory.join(".git");
    if repository.overrides_exclusion(directory) {
        return if has_linked_marker(directory) { fs::remove_file(marker_path) } else { Ok(()) };
    }
    create_empty_repository(&repository.common_directory.join(LINK_TARGET))?;
    let target = repository.get_path_to_common_directory(directory).join(LINK_TARGET);
    write_if_changed(&marker_path, &[b"gitdir: ", target.as_os_str().as_bytes(), b"\n"].concat())
}

/// Creates the least that git recognizes as a repository. It is bare, so a git command that is run
/// inside a marked directory can't add or delete files there.
fn create_empty_repository(path: &Path) -> io::Result<()> {
    // Not recursive, so that a data directory that is being removed isn't created again.
    for directory in [path.into(), path.join("objects"), path.join("refs")] {
        match fs::create_dir(directory) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
    }
    write_if_changed(&path.join("config"), b"[core]\n\tbare = true\n")?;
    write_if_changed(&path.join("HEAD"), b"ref: refs/heads/main\n")
}

fn write_if_changed(path: &Path, contents: &[u8]) -> io::Result<()> {
    if fs::read(path).is_ok_and(|current| current == contents) {
        return Ok(());
    }
    fs::write(path, contents)
}
