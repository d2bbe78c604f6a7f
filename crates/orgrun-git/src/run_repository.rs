//! Reads and manages a run's revisions, with or without a live host and without its team file.
//! Every function here blocks.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use orgrun::{Attempt, RunId, RunView, Task, TaskId, TaskStatus, Text};

use crate::checkout::WorkTree;
use crate::error::{PathContext, Result};
use crate::files::{copy_file, remove_path};
use crate::git::{Commit, ObjectId, RefUpdate, Repository};
use crate::location::{Location, choose_fork_branch, get_run_directory};
use crate::target::create_branch;
use crate::turns::TurnRecord;

/// The repository of a run that has used a data directory.
pub struct RunRepository {
    repository: Arc<Repository>,
    location: Location,
}

/// The form of [`TaskDiff::text`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiffFormat {
    /// A unified diff.
    Patch,
    /// The number of changed lines in each file.
    Stat,
}

/// Where a task's work is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkState {
    /// It is a commit of the target branch.
    Merged,
    /// It is saved under a ref of the run.
    Saved,
    /// It is only in a checkout, because its turn is running or its host was killed.
    InCheckout,
}

/// The changes of one task.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TaskDiff {
    /// Where the work is.
    pub state: WorkState,
    /// A commit that has the work, and whose parent does not.
    pub revision: Text,
    /// Git's output. It is empty if the work changes nothing.
    pub text: Vec<u8>,
}

/// Changed files that are not on the target branch.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnmergedWork {
    /// The task that the work was for, or `None` for a turn without a task.
    pub task: Option<TaskId>,
    /// The commit that has the files.
    pub revision: Text,
    /// The number of paths that the commit changes.
    pub changed_file_count: usize,
}

impl RunRepository {
    /// Returns `None` if `run` has had no workspace in `data_directory`.
    pub fn open(data_directory: &Path, run: &RunId) -> Result<Option<Self>> {
        let Some(mut location) = Location::read(data_directory, run)? else { return Ok(None) };
        location.checkout_directory =
            location.find_own_checkout_directory(data_directory).map(Path::to_owned);
        location.data_directory = data_directory.canonicalize().with_path(data_directory)?;
        Ok(Some(Self { repository: Arc::new(Repository::open(&location.repository)?), location }))
    }

    /// The root of the user's work tree.
    pub fn get_root(&self) -> &Path {
        &self.repository.root
    }

    /// The run's target branch.
    pub fn get_target_branch(&self) -> &str {
        &self.location.target_branch
    }

    /// The branch that the run started from, if its new commits enter the target.
    pub fn get_source_branch(&self) -> Option<&str> {
        self.location.source_branch.as_deref()
    }

    /// Returns the latest work of `task`, or `None` if no turn has had a checkout for it.
    pub fn diff_task(&self, task: &Task, format: DiffFormat) -> Result<Option<TaskDiff>> {
        self.find_work(task)?.map(|work| self.create_diff(work, format)).transpose()
    }

    /// Returns the files that the turn of `attempt` left, or `None` if it had no checkout.
    pub fn diff_attempt(&self, attempt: &Attempt, format: DiffFormat) -> Result<Option<TaskDiff>> {
        self.find_attempt_work(attempt)?.map(|work| self.create_diff(work, format)).transpose()
    }

    /// Lists the work that deleting the run would remove: the latest files of each task that is
    /// not completed, and those of each turn without a task.
    pub fn list_unmerged_work(&self, tasks: &[Task]) -> Result<Vec<UnmergedWork>> {
        let mut commits = Vec::new();
        for task in tasks.iter().filter(|task| task.status != TaskStatus::Completed) {
            commits
                .extend(self.find_work(task)?.map(|(_, commit)| (Some(task.id.clone()), commit)));
        }
        let attempts = tasks.iter().flat_map(|task| &task.attempts);
        let task_refs: BTreeSet<_> =
            attempts.map(|attempt| self.location.get_turn_ref(attempt.turn)).collect();
        for (name, id) in
            self.repository.list_refs(&format!("{}turns/", self.location.get_ref_prefix()))?
        {
            if !task_refs.contains(&name) {
                commits.push((None, self.repository.read_commit(&id)?));
            }
        }
        commits.extend(
            self.snapshot_checkouts(|record| record.task.is_none())?
                .into_iter()
                .map(|commit| (None, commit)),
        );
        let mut work = Vec::new();
        for (task, commit) in commits {
            let base = self.repository.read_parent(&commit)?;
            let changed_file_count = self.repository.diff_trees(&base.tree, &commit.tree)?.len();
            if changed_file_count > 0 {
                work.push(UnmergedWork { task, revision: commit.id.to_text(), changed_file_count });
            }
        }
        Ok(work)
    }

    /// Gives `fork`, a new fork of this run, its own target branch and its own pins, and returns
    /// its repository. The branch starts where this run's target was at the point of the fork.
    pub fn fork(&self, fork: &RunView) -> Result<Self> {
        let (repository, summary) = (self.repository.clone(), &fork.summary);
        let existing = Location::read(&self.location.data_directory, &summary.run)?;
        if let Some(location) =
            existing.filter(|location| location.launched_at == summary.launched_at)
        {
            return Ok(Self { repository, location });
        }
        let location = Location {
            run: summary.run.clone(),
            checkout_directory: None,
            target_branch: choose_fork_branch(&repository, &summary.run)?,
            ..self.location.clone()
        };
        let start = match &summary.target {
            Some(target) => Some(repository.read_revision(&target.revision)?.id),
            None => self.find_first_checked_commit()?,
        };
        start
            .map_or(Ok(()), |start| create_branch(&repository, &location.target_branch, &start))?;
        let forked = Self { repository, location };
        forked.pin_revisions(fork)?;
        forked.location.write().map(|()| forked)
    }

    /// Keeps the revisions that `view` names from `git gc`, and returns those that are missing.
    pub fn pin_revisions(&self, view: &RunView) -> Result<Vec<Text>> {
        let (present, missing) = partition_revisions(&self.repository, view)?;
        let pinned = self.repository.list_refs(&self.location.get_ref_prefix())?;
        let pinned: BTreeSet<_> = pinned.into_iter().map(|(_, id)| id).collect();
        let unpinned = present.iter().filter(|id| !pinned.contains(*id));
        let pins: Vec<_> = unpinned.map(|id| (self.location.get_pin_ref(id), id)).collect();
        let updates: Vec<_> = pins.iter().map(|(name, id)| RefUpdate::Set(name, id)).collect();
        self.repository.update_refs(&updates).map(|()| missing)
    }

    /// The log names the target only once it has been checked. This is the commit of that check.
    fn find_first_checked_commit(&self) -> Result<Option<ObjectId>> {
        let refs =
            self.repository.list_refs(&format!("{}jobs/", self.location.get_ref_prefix()))?;
        // The names differ only in their final number.
        Ok(refs.into_iter().min_by_key(|(name, _)| (name.len(), name.clone())).map(|(_, id)| id))
    }

    fn find_work(&self, task: &Task) -> Result<Option<(WorkState, Commit)>> {
        if let Some(revision) = &task.merge_commit {
            return Ok(Some((WorkState::Merged, self.repository.read_revision(revision)?)));
        }
        for attempt in task.attempts.iter().rev() {
            if let Some(work) = self.find_attempt_work(attempt)? {
                return Ok(Some(work));
            }
        }
        let inherited =
            task.revision.as_deref().map(|revision| self.repository.read_revision(revision));
        Ok(inherited.transpose()?.map(|commit| (WorkState::Saved, commit)))
    }

    fn find_attempt_work(&self, attempt: &Attempt) -> Result<Option<(WorkState, Commit)>> {
        if let Some(revision) = &attempt.revision {
            return Ok(Some((WorkState::Saved, self.repository.read_revision(revision)?)));
        }
        // The log has no revision while the turn runs, nor if the run ended before the save.
        if let Some(commit) = self.snapshot_checkouts(|record| record.turn == attempt.turn)?.pop() {
            return Ok(Some((WorkState::InCheckout, commit)));
        }
        let saved = self.repository.find_commit(&self.location.get_turn_ref(attempt.turn))?;
        Ok(saved.map(|commit| (WorkState::Saved, commit)))
    }

    fn create_diff(
        &self,
        (state, commit): (WorkState, Commit),
        format: DiffFormat,
    ) -> Result<TaskDiff> {
        let option = match format {
            DiffFormat::Patch => "--patch",
            DiffFormat::Stat => "--stat",
        };
        let text = self.repository.format_diff(&commit, option)?;
        Ok(TaskDiff { state, revision: commit.id.to_text(), text })
    }

    /// Writes the unsaved files of the turns that `is_selected` accepts as commits without a ref.
    /// It uses a copy of each index, so it does not disturb a host.
    fn snapshot_checkouts(&self, is_selected: impl Fn(&TurnRecord) -> bool) -> Result<Vec<Commit>> {
        let Some(directory) = &self.location.checkout_directory else { return Ok(Vec::new()) };
        let mut commits = Vec::new();
        for mut work_tree in WorkTree::list_all(&self.repository, directory) {
            let record = TurnRecord::find_unsaved(&work_tree, &self.location)?;
            let Some(record) = record.filter(&is_selected) else { continue };
            let scratch = tempfile::tempdir().with_path(&std::env::temp_dir())?;
            let index_path =
                std::mem::replace(&mut work_tree.index_path, scratch.path().join("index"));
            // Without the copy, git only has to read every file.
            copy_file(&index_path, &work_tree.index_path).ok();
            work_tree.reset_index(&record.start_tree)?;
            let base = self.repository.read_commit(&record.base)?;
            let snapshot =
                work_tree.take_snapshot(&record.start_tree, &base, &record.frozen_paths)?;
            commits.push(record.write_commit(&self.repository, &snapshot.tree)?);
        }
        Ok(commits)
    }
}

/// Returns the revisions that `view` names and the repository that contains `directory` lacks.
pub fn find_missing_revisions(directory: &Path, view: &RunView) -> Result<Vec<Text>> {
    Ok(partition_revisions(&Repository::open(directory)?, view)?.1)
}

/// Returns the revisions of `view` that `repository` has, and those that it lacks.
fn partition_revisions(
    repository: &Repository,
    view: &RunView,
) -> Result<(Vec<ObjectId>, Vec<Text>)> {
    let mut revisions: BTreeSet<&Text> =
        view.summary.target.iter().map(|target| &target.revision).collect();
    for task in &view.tasks {
        revisions.extend(task.attempts.iter().filter_map(|attempt| attempt.revision.as_ref()));
        revisions.extend([&task.revision, &task.merge_commit].into_iter().flatten());
    }
    let (mut present, mut missing) = (Vec::new(), Vec::new());
    for revision in revisions {
        match ObjectId::parse(revision) {
            Ok(id) if repository.has_commit(&id)? => present.push(id),
            Ok(_) | Err(_) => missing.push(revision.clone()),
        }
    }
    Ok((present, missing))
}

/// Removes the checkouts, the refs and the check output of `run`, if it has any. The target branch
/// is kept.
pub fn remove_workspace(data_directory: &Path, run: &RunId) -> Result<()> {
    if let Some(location) = Location::read(data_directory, run)? {
        // The checkouts go first, so that a turn that is still exiting saves no new ref.
        location.find_own_checkout_directory(data_directory).map_or(Ok(()), remove_path)?;
        // The user may have deleted the repository, and its refs with it.
        if location.repository.join(".git").exists() {
            let repository = Repository::open(&location.repository)?;
            let refs = repository.list_refs(&location.get_ref_prefix())?;
            let updates: Vec<_> = refs.iter().map(|(name, _)| RefUpdate::Delete(name)).collect();
            repository.update_refs(&updates)?;
        }
    }
    remove_path(&get_run_directory(data_directory, run))
}
