//! Reads, recreates and moves the target branch.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use orgrun::{Job, JobResult};

use crate::error::{GitError, Result};
use crate::files::{read_optional_file, remove_path};
use crate::git::{Commit, ObjectId, RefUpdate, Repository};
use crate::workspace::WorkspaceState;

/// The `HEAD` file of a repository that stores its refs in reftables.
const REFTABLE_HEAD: &str = "ref: refs/heads/.invalid";

pub(crate) fn create_branch(
    repository: &Repository,
    branch: &str,
    commit: &ObjectId,
) -> Result<()> {
    repository.update_refs(&[RefUpdate::Create(&format!("refs/heads/{branch}"), commit)]).map_err(
        |error| {
            GitError::Unusable(format!(
                "The target branch {branch} cannot be created: {error}. Remove the cause, or set \
             `branch` in [workspace]."
            ))
        },
    )
}

impl WorkspaceState {
    /// The commit from which a turn starts.
    pub fn get_turn_base(&self) -> Result<Commit> {
        let target = self.repository.find_branch(&self.location.target_branch)?;
        Ok(target.unwrap_or_else(|| self.last_target.lock().clone()))
    }

    pub fn find_source(&self) -> Result<Option<Commit>> {
        let source = self.location.source_branch.as_ref();
        source.map_or(Ok(None), |branch| self.repository.find_branch(branch))
    }

    /// Reads the target. A deleted one is recreated from the source branch, if that loses no work.
    pub fn resolve_target(&self, job: &Job) -> Result<Commit> {
        let target = match self.repository.find_branch(&self.location.target_branch)? {
            Some(target) => target,
            None => self.recreate_target(job)?,
        };
        *self.last_target.lock() = target.clone();
        Ok(target)
    }

    fn recreate_target(&self, job: &Job) -> Result<Commit> {
        let (repository, branch) = (&self.repository, &self.location.target_branch);
        let merged = job.target.as_deref().filter(|_| job.has_merged_work).map(ObjectId::parse);
        let start = match (self.find_source()?, merged.transpose()?) {
            (Some(source), None) => source,
            (None, None) => self.last_target.lock().clone(),
            (Some(source), Some(merged)) if self.contains_changes(&source, &merged)? => source,
            (_, Some(merged)) => {
                let restore = shlex::try_join(["git", "branch", branch, &merged.to_string()]);
                return Err(GitError::Unusable(format!(
                    "The target branch {branch} was deleted, and the branch that the run started \
                     from does not contain its merged work. Restore it with `{}`, then retry.",
                    restore.unwrap_or_default()
                )));
            }
        };
        // A concurrent job may have recreated it too.
        create_branch(repository, branch, &start.id)
            .map(|()| start)
            .or_else(|error| repository.find_branch(branch)?.ok_or(error))
    }

    /// Whether `source` has the changes of `merged`, through a merge, a squash or a rebase.
    fn contains_changes(&self, source: &Commit, merged: &ObjectId) -> Result<bool> {
        if self.repository.contains_commit(&source.id, merged)? {
            return Ok(true);
        }
        let command = self.repository.create_command("merge-tree").arg("--write-tree");
        let merged_tree = command.args([&source.id, merged]).read_line();
        Ok(merged_tree.is_ok_and(|tree| tree == source.tree.to_string()))
    }

    /// Moves the target from `base` to `candidate`. Repeating this after a crash changes nothing.
    pub fn advance_target(&self, job: &Job, base: &str, candidate: &str) -> Result<JobResult> {
        let (base, candidate) = (ObjectId::parse(base)?, ObjectId::parse(candidate)?);
        let find_final_result = || -> Result<_> {
            let target = self.resolve_target(job)?.id;
            Ok(if target == base && base != candidate {
                None
            } else if self.repository.contains_commit(&target, &candidate)? {
                Some(JobResult::Merged)
            } else {
                Some(JobResult::TargetMoved)
            })
        };
        if let Some(result) = find_final_result()? {
            return Ok(result);
        }
        // After a restore or a takeover, the candidate may exist only in another repository.
        if !self.repository.has_commit(&candidate)? {
            return Ok(JobResult::TargetMoved);
        }
        let outcome = self.move_branch(&base, &candidate);
        // The branch, not git's exit code, says whether the merge happened.
        Ok(find_final_result()?.unwrap_or_else(|| {
            let cause =
                outcome.err().map_or("git did not move it".into(), |error| error.to_string());
            JobResult::MergeBlocked(cause.into())
        }))
    }

    fn move_branch(&self, base: &ObjectId, candidate: &ObjectId) -> Result<()> {
        let (repository, branch) = (&self.repository, &self.location.target_branch);
        let name = self.location.get_target_ref();
        let Some(work_tree) = self.find_user_work_tree()? else {
            let update = [RefUpdate::Swap { name: &name, old: base, new: candidate }];
            return repository.update_refs(&update).or_else(|error| {
                // Git has waited for the lock. One that holds this candidate is that of an earlier
                // execution of this job, whose git process was killed.
                let lock_path = repository.git_directory.join(format!("{name}.lock"));
                if read_optional_file(&lock_path)? != Some(format!("{candidate}\n").into_bytes()) {
                    return Err(error);
                }
                remove_path(&lock_path).and_then(|()| repository.update_refs(&update))
            });
        };
        let (user_name, email) = repository.get_identity();
        let result = (repository.program.create_command("merge").current_dir(&work_tree))
            .env("GIT_COMMITTER_NAME", user_name)
            .env("GIT_COMMITTER_EMAIL", email)
            .env("GIT_REFLOG_ACTION", "orgrun")
            // These options also override those in the user's `branch.NAME.mergeOptions`.
            .args([
                "--quiet",
                "--ff-only",
                "--no-squash",
                "--no-autostash",
                "--no-overwrite-ignore",
            ])
            .arg("--no-verify-signatures")
            .arg(candidate)
            .run();
        result.map(drop).map_err(|error| {
            GitError::Unusable(format!(
                "The target branch {branch} is checked out in {}, and git cannot fast-forward it \
                 there. Move or commit the files that it names, or switch to another branch, then \
                 retry.\n{error}",
                work_tree.display()
            ))
        })
    }

    /// Returns the user's work tree that has the target checked out. Fails while one rebases it.
    fn find_user_work_tree(&self) -> Result<Option<PathBuf>> {
        let (common_directory, name) =
            (&self.repository.git_directory, self.location.get_target_ref());
        let linked =
            fs::read_dir(common_directory.join("worktrees")).into_iter().flatten().flatten();
        let mut may_be_checked_out = false;
        for directory in linked.map(|entry| entry.path()).chain([common_directory.clone()]) {
            let read_line = |path| fs::read_to_string(directory.join(path)).unwrap_or_default();
            let rebase_files = ["rebase-merge/head-name", "rebase-apply/head-name"];
            if rebase_files.into_iter().any(|path| read_line(path).trim_end() == name) {
                return Err(GitError::Unusable(format!(
                    "A rebase of the target branch {} is in progress. Finish or abort it, then retry.",
                    self.location.target_branch
                )));
            }
            // Reading `HEAD` directly saves a process in the usual case.
            let head = read_line("HEAD");
            may_be_checked_out |= head.contains(&name) || head.starts_with(REFTABLE_HEAD);
        }
        if !may_be_checked_out {
            return Ok(None);
        }
        let command = self.repository.create_work_tree_command("worktree");
        let listing = command.args(["list", "--porcelain", "-z"]).run()?;
        let (branch_field, mut path) = (format!("branch {name}"), None);
        for field in listing.split(|&byte| byte == 0) {
            path = field.strip_prefix(b"worktree ").map(OsStr::from_bytes).map(Path::new).or(path);
            if field == branch_field.as_bytes() && path.is_some_and(Path::exists) {
                // Git lists a main work tree by its git directory if that is separate from it.
                let path = path.filter(|path| path != common_directory);
                return Ok(Some(path.unwrap_or(&self.repository.root).to_owned()));
            }
        }
        Ok(None)
    }
}
