//! The model repository. A tree records only the properties that decide checks and conflicts.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use orgrun::{SavedWork, StackOutcome, TaskId, Text, TurnId};

use crate::RepositoryChange;

/// The one file that several tasks may edit.
pub(crate) const SHARED_FILE: &str = "shared.txt";

/// The lower bit of each pair of features.
const FIRST_FEATURES: u64 = 0x5555_5555_5555_5555;

/// A commit's index in the repository, which is greater than that of its parent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CommitIndex(usize);

/// The index of one turn's files in the repository.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct WorkIndex(usize);

impl CommitIndex {
    pub fn parse(revision: &str) -> Option<Self> {
        revision.strip_prefix("commit-")?.parse().ok().map(Self)
    }

    pub fn to_revision(self) -> Text {
        self.to_string().into()
    }
}

impl fmt::Display for CommitIndex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "commit-{}", self.0)
    }
}

impl WorkIndex {
    pub fn parse(revision: &str) -> Option<Self> {
        revision.strip_prefix("work-")?.parse().ok().map(Self)
    }

    pub fn to_revision(self) -> Text {
        format!("work-{}", self.0).into()
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Tree {
    shared_file_version: u32,
    /// A bit set in which bits 2n and 2n + 1 pass the check alone, and fail it together.
    features: u64,
    /// Whether a commit that is not a task's makes the check fail.
    pub is_broken: bool,
    has_defect: bool,
    pub has_markers: bool,
    source_commit_count: usize,
}

impl Tree {
    pub fn passes_check(self) -> bool {
        !(self.is_broken || self.has_defect || self.has_markers || self.has_incompatible_pair(0))
    }

    pub fn has_incompatible_pair(self, added_features: u64) -> bool {
        let features = self.features | added_features;
        features & (features >> 1) & FIRST_FEATURES != 0
    }

    /// Returns one feature of the first unused pair, or 0 if every pair is used.
    pub fn select_feature(self, is_second: bool) -> u64 {
        let unused = !(self.features | self.features >> 1) & FIRST_FEATURES;
        unused.isolate_lowest_one() << u32::from(is_second)
    }
}

#[derive(Default)]
pub(crate) struct Commit {
    parent: Option<CommitIndex>,
    pub tree: Tree,
    pub work: Option<WorkIndex>,
    /// Whether the executor has reported a pass for it.
    pub has_passed: bool,
}

/// The files of one turn, as a change to `base`. Only a turn with a task changes files.
#[derive(Clone, Default)]
pub(crate) struct Work {
    pub task: Option<TaskId>,
    pub turn: TurnId,
    pub base: CommitIndex,
    pub edits_shared_file: bool,
    pub features: u64,
    pub has_defect: bool,
    pub has_markers: bool,
    pub repairs_base: bool,
    pub is_protected: bool,
}

/// The effect of a commit on the source branch.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SourceCommit {
    Harmless,
    Defect,
    Conflict,
    /// Repairs the target and every earlier commit.
    Fix,
}

#[derive(Default)]
struct Target {
    head: CommitIndex,
    merge_commits: HashMap<TaskId, CommitIndex>,
}

/// The revisions of all runs of a simulation. Each run has a target, keyed by its number.
#[derive(Default)]
pub(crate) struct Repository {
    commits: Vec<Commit>,
    works: Vec<Work>,
    targets: BTreeMap<u64, Target>,
    source_commits: Vec<SourceCommit>,
    checkouts: BTreeMap<(u64, TurnId), WorkIndex>,
    /// Whether every merge is blocked.
    pub is_locked: bool,
    /// Whether no check can run.
    pub is_check_missing: bool,
    /// Whether a check has failed at random, or a target or the source has had a foreign commit.
    pub has_external_influence: bool,
}

impl Repository {
    pub fn new(is_broken: bool) -> Self {
        let root = Commit { tree: Tree { is_broken, ..Tree::default() }, ..Commit::default() };
        Self { commits: vec![root], targets: [(0, Target::default())].into(), ..Self::default() }
    }

    pub fn get_commit(&self, index: CommitIndex) -> &Commit {
        &self.commits[index.0]
    }

    pub fn get_work(&self, index: WorkIndex) -> &Work {
        &self.works[index.0]
    }

    pub fn get_head(&self, run_number: u64) -> CommitIndex {
        self.targets.get(&run_number).map_or_default(|target| target.head)
    }

    pub fn find_merge_commit(&self, run_number: u64, task: &TaskId) -> Option<CommitIndex> {
        self.targets.get(&run_number)?.merge_commits.get(task).copied()
    }

    fn list_ancestors(&self, head: CommitIndex) -> impl Iterator<Item = CommitIndex> {
        std::iter::successors(Some(head), |index| self.get_commit(*index).parent)
    }

    /// Returns the tasks' commits from `head` back to, but not including, `base`.
    pub fn list_merged_work(
        &self,
        head: CommitIndex,
        base: Option<CommitIndex>,
    ) -> impl Iterator<Item = (CommitIndex, &Work)> {
        let commits = self.list_ancestors(head).take_while(move |index| Some(*index) != base);
        commits.filter_map(|index| Some((index, self.get_work(self.get_commit(index).work?))))
    }

    pub fn contains_commit(&self, run_number: u64, commit: CommitIndex) -> bool {
        self.list_ancestors(self.get_head(run_number)).find(|index| *index <= commit)
            == Some(commit)
    }

    /// Creates the target of a fork at `head`, unless the run has one.
    pub fn create_target(&mut self, run_number: u64, head: CommitIndex) {
        if !self.targets.contains_key(&run_number) {
            self.move_target(run_number, head);
        }
    }

    /// Moves the target to `head`, which must be one of its descendants.
    pub fn move_target(&mut self, run_number: u64, head: CommitIndex) {
        let base = self.targets.get(&run_number).map(|target| target.head);
        let merged = self.list_merged_work(head, base);
        let merged: Vec<_> =
            merged.filter_map(|(index, work)| Some((work.task.clone()?, index))).collect();
        let target = self.targets.entry(run_number).or_default();
        target.head = head;
        target.merge_commits.extend(merged);
    }

    pub fn mark_passed(&mut self, commit: CommitIndex) {
        self.commits[commit.0].has_passed = true;
    }

    fn add_commit(
        &mut self,
        parent: CommitIndex,
        tree: Tree,
        work: Option<WorkIndex>,
    ) -> CommitIndex {
        self.commits.push(Commit { parent: Some(parent), tree, work, has_passed: false });
        CommitIndex(self.commits.len() - 1)
    }

    pub fn has_conflict(&self, work: &Work, commit: CommitIndex) -> bool {
        let get_version = |index| self.get_commit(index).tree.shared_file_version;
        work.edits_shared_file && get_version(work.base) != get_version(commit)
    }

    /// Commits the files of `revision` on `candidate`, and advances `candidate` to that commit.
    pub fn stack_work(
        &mut self,
        candidate: &mut CommitIndex,
        revision: Option<&str>,
    ) -> StackOutcome {
        let Some(index) = revision.and_then(WorkIndex::parse) else {
            return StackOutcome::Unchanged;
        };
        let (work, mut tree) = (self.get_work(index), self.get_commit(*candidate).tree);
        if self.has_conflict(work, *candidate) {
            return StackOutcome::Conflict(vec![SHARED_FILE.into()]);
        }
        tree.shared_file_version += u32::from(work.edits_shared_file);
        tree.features |= work.features;
        tree.is_broken &= !work.repairs_base;
        tree.has_defect |= work.has_defect;
        tree.has_markers |= work.has_markers;
        *candidate = self.add_commit(*candidate, tree, Some(index));
        StackOutcome::Commit(candidate.to_revision())
    }

    /// Returns `base` with the new commits of the source branch, or `None` if they conflict with it.
    pub fn merge_source(&mut self, base: CommitIndex) -> Option<CommitIndex> {
        let (mut tree, mut has_conflict) = (self.get_commit(base).tree, false);
        if tree.source_commit_count == self.source_commits.len() {
            return Some(base);
        }
        for commit in &self.source_commits[tree.source_commit_count..] {
            match commit {
                SourceCommit::Harmless => {}
                SourceCommit::Defect => tree.is_broken = true,
                SourceCommit::Conflict => has_conflict = true,
                SourceCommit::Fix => (tree.is_broken, has_conflict) = (false, false),
            }
        }
        tree.source_commit_count = self.source_commits.len();
        (!has_conflict).then(|| self.add_commit(base, tree, None))
    }

    pub fn write_checkout(&mut self, run_number: u64, work: Work) {
        self.checkouts.insert((run_number, work.turn), WorkIndex(self.works.len()));
        self.works.push(work);
    }

    pub fn remove_checkout(&mut self, run_number: u64, turn: TurnId) {
        self.checkouts.remove(&(run_number, turn));
    }

    pub fn save_checkout(&self, run_number: u64, turn: TurnId) -> Option<SavedWork> {
        let index = *self.checkouts.get(&(run_number, turn))?;
        let work = self.get_work(index);
        let list_if = |is_set: bool, text: &str| Vec::from_iter(is_set.then(|| Text::from(text)));
        Some(SavedWork {
            revision: index.to_revision(),
            changed_files: list_if(work.task.is_some(), "task.txt"),
            changed_file_count: work.task.is_some().into(),
            conflicted_files: list_if(work.has_markers, SHARED_FILE),
            approval_reasons: list_if(work.is_protected, "changes the protected path ci.yml"),
        })
    }

    /// Applies a change that is not the run's own. A change to a target applies to every run's.
    pub fn apply_change(&mut self, change: RepositoryChange) {
        match change {
            RepositoryChange::MoveTarget => {
                self.commit_to_targets(|tree| tree.shared_file_version += 1)
            }
            RepositoryChange::BreakTarget => self.commit_to_targets(|tree| tree.is_broken = true),
            RepositoryChange::RepairTarget => self.commit_to_targets(|tree| tree.is_broken = false),
            RepositoryChange::ExtendSource => self.commit_to_source(SourceCommit::Harmless),
            RepositoryChange::BreakSource => self.commit_to_source(SourceCommit::Defect),
            RepositoryChange::DivergeSource => self.commit_to_source(SourceCommit::Conflict),
            RepositoryChange::RepairSource => self.commit_to_source(SourceCommit::Fix),
            RepositoryChange::LockTarget => self.is_locked = true,
            RepositoryChange::RemoveCheck => self.is_check_missing = true,
            RepositoryChange::RepairJobs => {
                (self.is_locked, self.is_check_missing) = (false, false)
            }
        }
    }

    fn commit_to_source(&mut self, commit: SourceCommit) {
        self.has_external_influence = true;
        self.source_commits.push(commit);
    }

    fn commit_to_targets(&mut self, change: impl Fn(&mut Tree)) {
        self.has_external_influence = true;
        for run_number in Vec::from_iter(self.targets.keys().copied()) {
            let head = self.get_head(run_number);
            let mut tree = self.get_commit(head).tree;
            change(&mut tree);
            let commit = self.add_commit(head, tree, None);
            self.move_target(run_number, commit);
        }
    }
}
