//! Prepares a checkout for a turn or a check, and runs commands in it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use orgrun::{CheckOutcome, CheckStatus};
use orgrun_agents::{CommandKind, CommandSpec};
use serde::{Deserialize, Serialize};

use super::{Checkout, Head};
use crate::check::run_commands;
use crate::error::{PathContext, Result};
use crate::files::{read_record, write_record};
use crate::git::ObjectId;
use crate::scripts::list_script_paths;

const SETUP_RECORD_NAME: &str = "setup.json";
/// The files that declare or pin dependencies, besides those that `is_manifest` matches by affix.
const MANIFEST_NAMES: &[&str] = &[
    ".npmrc",
    ".nvmrc",
    ".python-version",
    ".tool-versions",
    ".yarnrc.yml",
    "Cargo.toml",
    "Gemfile",
    "Package.resolved",
    "Package.swift",
    "Pipfile",
    "Podfile",
    "build.gradle",
    "build.gradle.kts",
    "build.sbt",
    "bun.lockb",
    "composer.json",
    "conanfile.py",
    "conanfile.txt",
    "deno.json",
    "deps.edn",
    "environment.yml",
    "go.mod",
    "go.sum",
    "go.work",
    "libs.versions.toml",
    "mise.toml",
    "mix.exs",
    "npm-shrinkwrap.json",
    "package.json",
    "packages.lock.json",
    "pixi.toml",
    "pnpm-workspace.yaml",
    "pom.xml",
    "pubspec.yaml",
    "pyproject.toml",
    "rust-toolchain.toml",
    "setup.cfg",
    "setup.py",
    "vcpkg.json",
];
const MANIFEST_SUFFIXES: &[&str] =
    &[".cabal", ".csproj", ".gemspec", ".lock", ".lockfile", "-lock.json", "-lock.yaml"];

/// Whether `path` is a manifest or a lockfile of a package manager.
pub(crate) fn is_manifest(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let is_requirements_file = [".txt", ".in"].iter().any(|suffix| name.ends_with(suffix))
        && path.to_string_lossy().contains("requirements");
    MANIFEST_NAMES.contains(&name)
        || MANIFEST_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
        || is_requirements_file
}

/// What `setup` has done in a checkout.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct SetupRecord {
    /// The commands that passed, and the latest tree for which their result is valid.
    passed: Option<(Vec<Vec<String>>, ObjectId)>,
    /// The paths that setup created and no ignore rule covered. The checkout ignores them.
    pub created_paths: Vec<String>,
}

impl Checkout {
    /// Makes the files equal `tree`, and runs `setup` if it is due. Returns the outcome of a setup
    /// that failed. Its output is also appended to `output_path`.
    pub async fn prepare(
        self: &Arc<Self>,
        tree: ObjectId,
        head: Head,
        output_path: Option<&Path>,
    ) -> Result<Option<CheckOutcome>> {
        let inputs = (tree.clone(), head.clone());
        let is_setup_due = self.run_blocking(move |checkout| {
            checkout.write_files(&inputs.0, &inputs.1)?;
            checkout.is_setup_due(&inputs.0)
        });
        if !is_setup_due.await? {
            return Ok(None);
        }
        let commands = &self.template.settings.setup;
        let outcome = self.run_commands(CommandKind::Setup, commands, output_path).await?;
        let is_passed = outcome.status == CheckStatus::Passed;
        self.run_blocking(move |checkout| checkout.finish_setup(tree, &head, is_passed)).await?;
        Ok((!is_passed).then_some(outcome))
    }

    /// Runs `commands` in the checkout, until one fails.
    pub async fn run_commands(
        &self,
        kind: CommandKind,
        commands: &[Vec<String>],
        output_path: Option<&Path>,
    ) -> Result<CheckOutcome> {
        self.mark_dirty();
        let spec = CommandSpec {
            kind,
            command: Vec::new(),
            directory: self.work_tree.path.clone(),
            working_directory: self.get_working_directory(),
            readable_paths: self.template.object_directories.clone(),
            variables: BTreeMap::from([
                ("ORGRUN_RUN".into(), self.template.run.to_string()),
                ("ORGRUN_SLOT".into(), self.get_slot().to_string()),
            ]),
            timeout: self.template.timeout,
            output_path: output_path.map(Path::to_owned),
        };
        run_commands(&self.template.runner, spec, commands).await
    }

    fn write_files(&self, tree: &ObjectId, head: &Head) -> Result<()> {
        self.switch_to(tree)?;
        self.create_directory(&self.template.repository.prefix)?;
        self.copy_untracked_files()?;
        self.write_clone(head)
    }

    fn is_setup_due(&self, tree: &ObjectId) -> Result<bool> {
        let (repository, commands) = (&self.template.repository, &self.template.settings.setup);
        if commands.is_empty() {
            return Ok(false);
        }
        let mut record = self.read_setup_record()?;
        let scripts = list_script_paths(commands, &repository.prefix);
        let is_input =
            |path: &Path| is_manifest(path) || scripts.iter().any(|script| script == path);
        record.passed = record.passed.and_then(|(old_commands, old_tree)| {
            let changes = repository.diff_trees(&old_tree, tree).ok()?;
            (old_commands == *commands && !changes.iter().any(|change| is_input(&change.path)))
                .then(|| (old_commands, tree.clone()))
        });
        write_record(&self.get_host_path(SETUP_RECORD_NAME), &record)?;
        Ok(record.passed.is_none())
    }

    /// Keeps setup's effects out of every commit: new files are ignored, and edits are reverted.
    fn finish_setup(&self, tree: ObjectId, head: &Head, is_passed: bool) -> Result<()> {
        let mut record = self.read_setup_record()?;
        let paths =
            self.work_tree.list_untracked_paths(&["--directory", "--no-empty-directory"])?;
        record.created_paths.extend(paths.iter().map(|path| path.to_string_lossy().into_owned()));
        record.passed = is_passed.then(|| (self.template.settings.setup.clone(), tree.clone()));
        write_record(&self.get_host_path(SETUP_RECORD_NAME), &record)?;
        self.initialize()?;
        self.write_files(&tree, head)
    }

    /// Makes `setup` run again, because an agent that changed a manifest may also have installed it.
    pub(super) fn invalidate_setup(&self) -> Result<()> {
        let record = SetupRecord { passed: None, ..self.read_setup_record()? };
        write_record(&self.get_host_path(SETUP_RECORD_NAME), &record)
    }

    pub(super) fn read_setup_record(&self) -> Result<SetupRecord> {
        Ok(read_record(&self.get_host_path(SETUP_RECORD_NAME))?.unwrap_or_default())
    }

    /// Creates the directory `path` in the checkout if no tracked file is below it. It follows no
    /// symbolic link.
    pub fn create_directory(&self, path: &Path) -> Result<()> {
        let mut directory = self.work_tree.path.clone();
        for component in path {
            directory.push(component);
            match std::fs::symlink_metadata(&directory) {
                Ok(metadata) if metadata.is_dir() => {}
                Ok(_) => break,
                Err(_) => std::fs::create_dir(&directory).with_path(&directory)?,
            }
        }
        Ok(())
    }
}
