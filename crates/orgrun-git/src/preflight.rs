//! Checks, before a launch, that a team file's repository is usable.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use orgrun::{CheckStatus, Text, limits};
use orgrun_agents::{CommandKind, CommandRunner};
use orgrun_plan::{TeamFile, WorkspaceSettings};

use crate::checkout::{CheckoutPool, CheckoutTemplate, Head};
use crate::directory_check::DirectoryCheck;
use crate::error::{GitError, PathContext, Result, run_blocking};
use crate::files::{create_ignored_directory, remove_path};
use crate::git::{Commit, ObjectId, Repository, split_paths};
use crate::location::format_default_branch;
use crate::turns::map_working_directories;

/// A repository that passed the launch checks.
#[derive(Clone)]
pub struct RepositoryReport {
    /// The version of the `git` program.
    pub git_version: String,
    /// The root of the user's work tree.
    pub root: PathBuf,
    /// The target branch of a new run. An existing run keeps its own.
    pub target_branch: String,
    /// The branch whose new commits would enter the target of a new run.
    pub source_branch: Option<String>,
    /// The changed and untracked paths of the user's work tree, which agents do not see.
    pub uncommitted_paths: Vec<String>,
    /// The directory in which each run gets a directory for its checkouts. It may not exist yet.
    pub checkout_directory: PathBuf,
    pub(crate) repository: Arc<Repository>,
    pub(crate) settings: WorkspaceSettings,
    /// The target's commit, or `HEAD` if the target does not exist.
    pub(crate) base: Commit,
}

/// The result of [`check_base`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BaseCheck {
    /// Setup and the check passed, or the team has neither.
    Passed,
    /// Setup failed with this output.
    SetupFailed(Text),
    /// The check failed with this output.
    CheckFailed(Text),
}

/// Checks the `git` program and the repository of `file`. It blocks, and changes nothing.
///
/// Returns `None` if the file has no `[workspace]`.
pub fn inspect_repository(file: &TeamFile) -> Result<Option<RepositoryReport>> {
    let Some(settings) = file.workspace.clone() else { return Ok(None) };
    let repository = Arc::new(Repository::open(&settings.repository)?);
    let target_branch = match &settings.branch {
        Some(branch) => check_branch_name(&repository, branch).map(|()| branch.clone())?,
        None => format_default_branch(&file.team.name),
    };
    refuse_partial_clone(&repository)?;
    let target = repository.find_branch(&target_branch)?;
    // A branch of the user's own, which exists before the launch, has no source to follow.
    let has_source = target.is_none() || target_branch == format_default_branch(&file.team.name);
    let current_branch = repository.get_current_branch()?;
    let base = match (target, &current_branch) {
        (Some(target), _) => target,
        (None, Some(branch)) => repository.find_branch(branch)?.ok_or_else(|| {
            GitError::Unusable(format!(
                "HEAD is unborn in {}: the branch {branch} has no commit to start from. Commit first.",
                repository.root.display()
            ))
        })?,
        (None, None) => repository
            .read_revision(&repository.create_work_tree_command("rev-parse").arg("HEAD").read_line()?)?,
    };
    let copied_paths: Vec<_> =
        settings.copy.iter().map(|path| repository.prefix.join(path)).collect();
    check_tree(&repository, &base.tree, &copied_paths)?;
    if let Some(path) = copied_paths.iter().find(|path| !repository.root.join(path).exists()) {
        return Err(GitError::Unusable(format!(
            "{} does not exist. Create it, or remove it from `copy`.",
            repository.root.join(path).display()
        )));
    }
    map_working_directories(file, &repository)?;
    let host_paths = [Some(&file.path), file.plan_path.as_ref()].into_iter().flatten();
    let host_paths = host_paths.filter_map(|path| repository.find_relative_path(path));
    let unreported_paths: Vec<_> = host_paths.chain(copied_paths).collect();
    Ok(Some(RepositoryReport {
        git_version: repository.program.version.clone(),
        root: repository.root.clone(),
        source_branch: current_branch.filter(|branch| has_source && *branch != target_branch),
        target_branch,
        uncommitted_paths: list_uncommitted_paths(&repository, &unreported_paths)?,
        checkout_directory: settings.directory.clone().map_or_else(get_default_directory, Ok)?,
        repository,
        settings,
        base,
    }))
}

/// Runs setup and the check as a launch would, in a temporary checkout of the target or else of
/// `HEAD`. It creates no branch or ref. Without `[workspace]`, the check runs in the file's directory.
pub async fn check_base(file: &TeamFile, runner: &CommandRunner) -> Result<BaseCheck> {
    let (owned_file, owned_runner) = (file.clone(), runner.clone());
    let workspace = run_blocking(move || {
        let Some(report) = inspect_repository(&owned_file)? else { return Ok(None) };
        let parent = &report.checkout_directory;
        std::fs::create_dir_all(parent).with_path(parent)?;
        let directory =
            tempfile::Builder::new().prefix("preflight.").tempdir_in(parent).with_path(parent)?;
        create_ignored_directory(directory.path())?;
        let pool = CheckoutPool::open(directory.path())?;
        let template =
            CheckoutTemplate::create(&report, &owned_file, &pool.directory, owned_runner)?;
        Ok(Some((directory, pool, Arc::new(template), report.base)))
    });
    let outcome = match workspace.await? {
        None => DirectoryCheck::run_check(file, runner, &file.directory, None).await?,
        Some((directory, pool, template, base)) => {
            let checkout = pool.lock_check_checkout(&template).await;
            let head = Head { commit: base.id, branch: None };
            let result = match checkout.prepare(base.tree, head, None).await? {
                Some(failure) => Err(failure),
                None => Ok(checkout
                    .run_commands(CommandKind::Check, &file.check.commands, None)
                    .await?),
            };
            run_blocking(move || remove_path(directory.path())).await?;
            match result {
                Ok(outcome) => outcome,
                Err(failure) => return Ok(BaseCheck::SetupFailed(failure.output)),
            }
        }
    };
    Ok(match outcome.status {
        CheckStatus::Passed => BaseCheck::Passed,
        CheckStatus::Failed | CheckStatus::Rejected => BaseCheck::CheckFailed(outcome.output),
    })
}

/// Checkouts can hold unsaved work, so they are state rather than a cache.
fn get_default_directory() -> Result<PathBuf> {
    let configured = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from);
    let state_directory = (configured.filter(|path| path.is_absolute()))
        .or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    state_directory.map(|path| path.join("orgrun/workspaces")).ok_or_else(|| {
        GitError::Unusable(
            "There is no home directory for checkouts. Set `directory` in [workspace].".into(),
        )
    })
}

pub(crate) fn check_branch_name(repository: &Repository, branch: &str) -> Result<()> {
    let command = repository.create_command("check-ref-format").arg(format!("refs/heads/{branch}"));
    let is_valid = !branch.starts_with('-')
        && !branch.contains('\0')
        && branch != "HEAD"
        && command.run_predicate()?.0;
    is_valid.ok_or_else(|| {
        let name = limits::quote(branch);
        GitError::Unusable(format!(
            "{name} is not a valid branch name. Correct `branch` in [workspace]."
        ))
    })
}

fn refuse_partial_clone(repository: &Repository) -> Result<()> {
    let is_partial = repository.iter_config_keys().any(|key| {
        key == "extensions.partialclone"
            || key.ends_with(".promisor") && repository.get_config(key) == Some("true")
    });
    (!is_partial).ok_or_else(|| {
        GitError::Unusable(format!(
            "{} is a partial clone, which [workspace] does not support. Clone it without --filter.",
            repository.root.display()
        ))
    })
}

pub(crate) fn refuse_submodule(path: &Path) -> GitError {
    GitError::Unusable(format!(
        "{} is a submodule, and [workspace] does not support submodules. Use a branch without \
         them, or remove [workspace].",
        path.display()
    ))
}

/// Refuses a tree with a submodule, a content filter or one of `copied_paths`.
fn check_tree(repository: &Repository, tree: &ObjectId, copied_paths: &[PathBuf]) -> Result<()> {
    let listing =
        repository.create_command("ls-tree").args(["-r", "-z", "--full-tree"]).arg(tree).run()?;
    for entry in listing.split(|&byte| byte == 0) {
        let Some(tab) = entry.iter().position(|&byte| byte == b'\t') else { continue };
        let (header, path) =
            (&entry[..tab], Path::new(std::ffi::OsStr::from_bytes(&entry[tab + 1..])));
        if header.starts_with(b"160000") {
            return Err(refuse_submodule(path));
        }
        if copied_paths.iter().any(|copied| path.starts_with(copied)) {
            return Err(GitError::Unusable(format!(
                "{} is tracked, so each checkout has it already. `copy` takes only untracked paths.",
                path.display()
            )));
        }
        if entry.ends_with(b".gitattributes") {
            let header = String::from_utf8_lossy(header);
            let blob = ObjectId::parse(header.rsplit(' ').next().unwrap_or_default())?;
            check_attributes(
                repository,
                path,
                &String::from_utf8_lossy(&repository.read_blob(&blob)?),
            )?;
        }
    }
    Ok(())
}

/// The host runs no filter, so a checkout would have LFS pointers or ciphertext in place of files.
fn check_attributes(repository: &Repository, path: &Path, attributes: &str) -> Result<()> {
    let changes_checkout = |name: &&str| {
        let get_command = |key| repository.get_config(&format!("filter.{name}.{key}"));
        *name == "lfs"
            || get_command("process").is_some()
            || get_command("smudge").is_some_and(|command| command != "cat")
    };
    let lines = attributes.lines().filter(|line| !line.trim_start().starts_with('#'));
    let mut filters =
        lines.flat_map(str::split_whitespace).filter_map(|word| word.strip_prefix("filter="));
    filters.find(changes_checkout).map_or(Ok(()), |name| {
        let feature = if name == "lfs" { "Git LFS".into() } else { format!("the filter `{name}`") };
        Err(GitError::Unusable(format!(
            "{} uses {feature}, which [workspace] does not support. Use a branch without it, or \
             remove [workspace].",
            path.display()
        )))
    })
}

fn list_uncommitted_paths(
    repository: &Repository,
    unreported_paths: &[PathBuf],
) -> Result<Vec<String>> {
    let output = (repository.create_work_tree_command("status"))
        .args(["--porcelain", "-z", "--no-renames", "--untracked-files=normal"])
        .run()?;
    // Each entry starts with a status of two letters and a space.
    let paths =
        split_paths(&output).filter_map(|entry| Some(entry.to_string_lossy().get(3..)?.to_owned()));
    let is_reported =
        |path: &String| !unreported_paths.iter().any(|other| Path::new(path).starts_with(other));
    Ok(paths.filter(is_reported).collect())
}
