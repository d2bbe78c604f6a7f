//! The settings and files that all checkouts of a workspace have in common.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use orgrun::RunId;
use orgrun_agents::CommandRunner;
use orgrun_plan::{TeamFile, WorkspaceSettings};

use super::WorkTree;
use crate::error::{PathContext, Result};
use crate::files::{read_optional_file, remove_path, write_file};
use crate::git::{ObjectId, Repository};
use crate::preflight::RepositoryReport;

/// The keys of the user's configuration that decide how files are stored. None names a program.
const INHERITED_CORE_KEYS: &[&str] =
    &["autocrlf", "eol", "excludesfile", "attributesfile", "sharedrepository"];

pub(crate) struct CheckoutTemplate {
    pub repository: Arc<Repository>,
    pub run: RunId,
    pub runner: CommandRunner,
    pub settings: WorkspaceSettings,
    /// The time limit of `setup`, and of the check.
    pub timeout: Duration,
    /// A tree that is known to have no submodule.
    pub(super) inspected_tree: ObjectId,
    pub(super) object_directories: Vec<PathBuf>,
    /// The contents of each git directory's `config`.
    config: String,
    /// The user's tags, which builds use to derive a version, as a `packed-refs` file.
    pub(super) packed_tags: String,
}

impl CheckoutTemplate {
    /// `directory` is the workspace's directory, which must exist.
    pub fn create(
        report: &RepositoryReport,
        file: &TeamFile,
        directory: &Path,
        runner: CommandRunner,
    ) -> Result<Self> {
        let repository = report.repository.clone();
        let mut config = probe_file_system(&repository, directory)?;
        config.push_str("[core]\n\tsafecrlf = false\n");
        for key in INHERITED_CORE_KEYS {
            if let Some(value) = repository.get_config(&format!("core.{key}")) {
                config.push_str(&format_config_line(key, value));
            }
        }
        let (name, email) = repository.get_identity();
        let (name, email) =
            (format_config_line("name", &name), format_config_line("email", &email));
        config.push_str(&format!("[user]\n{name}{email}[gc]\n\tauto = 0\n"));
        let tags = repository.list_refs("refs/tags/")?;
        Ok(Self {
            object_directories: repository.list_object_directories()?,
            packed_tags: tags.iter().map(|(name, id)| format!("{id} {name}\n")).collect(),
            repository,
            run: file.team.name.clone(),
            runner,
            settings: report.settings.clone(),
            timeout: file.check.timeout,
            inspected_tree: report.base.tree.clone(),
            config,
        })
    }

    /// The paths of `copy`, relative to the repository's root.
    pub fn iter_copied_paths(&self) -> impl Iterator<Item = PathBuf> {
        self.settings.copy.iter().map(|path| self.repository.prefix.join(path))
    }

    /// Creates the directories of `work_tree`. Git ignores `setup_paths` in it.
    pub(super) fn initialize(&self, work_tree: &WorkTree, setup_paths: &[String]) -> Result<()> {
        fs::create_dir_all(&work_tree.path).with_path(&work_tree.path)?;
        let git_directory = &work_tree.git_directory;
        write_file(&git_directory.join("info/exclude"), self.build_excludes(setup_paths)?)?;
        self.write_common_files(git_directory)?;
        write_file(&git_directory.join("HEAD"), "ref: refs/heads/unborn\n")
    }

    /// Writes the files that the host's git directory and the agent's have in common.
    pub(super) fn write_common_files(&self, git_directory: &Path) -> Result<()> {
        write_file(&git_directory.join("config"), &self.config)?;
        let refs_directory = git_directory.join("refs");
        fs::create_dir_all(&refs_directory).with_path(&refs_directory)?;
        match read_optional_file(&self.repository.git_directory.join("shallow"))? {
            Some(boundary) => write_file(&git_directory.join("shallow"), boundary),
            None => remove_path(&git_directory.join("shallow")),
        }
    }

    fn build_excludes(&self, setup_paths: &[String]) -> Result<Vec<u8>> {
        let user_excludes = self.repository.git_directory.join("info/exclude");
        let mut excludes = read_optional_file(&user_excludes)?.unwrap_or_default();
        let copied_paths = self.iter_copied_paths().map(|path| path.to_string_lossy().into_owned());
        for path in copied_paths.chain(setup_paths.iter().cloned()) {
            excludes.extend(format!("\n/{}", escape_pattern(&path)).bytes());
        }
        excludes.push(b'\n');
        Ok(excludes)
    }
}

/// Returns the configuration that `git init` writes in `directory`. It records whether the file
/// system has executable bits, symbolic links and case-sensitive names.
fn probe_file_system(repository: &Repository, directory: &Path) -> Result<String> {
    let probe = tempfile::tempdir_in(directory).with_path(directory)?;
    let object_format = repository.get_config("extensions.objectformat").unwrap_or("sha1");
    (repository.program.create_command("init").ignore_user_config())
        .env("GIT_DEFAULT_REF_FORMAT", "files")
        .args([
            "--quiet",
            "--template=",
            "--initial-branch=unborn",
            "--object-format",
            object_format,
        ])
        .arg(probe.path())
        .run()?;
    let config_path = probe.path().join(".git/config");
    fs::read_to_string(&config_path).with_path(&config_path)
}

fn format_config_line(key: &str, value: &str) -> String {
    let value = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    format!("\t{key} = \"{value}\"\n")
}

/// Returns the gitignore pattern that matches `path`. A newline cannot be escaped, and becomes `?`.
fn escape_pattern(path: &str) -> String {
    let escape = |character| match character {
        '\\' | '*' | '?' | '[' | ' ' => format!("\\{character}"),
        '\n' | '\r' => "?".to_owned(),
        _ => character.to_string(),
    };
    path.chars().map(escape).collect()
}
