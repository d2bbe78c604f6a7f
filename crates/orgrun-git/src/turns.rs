//! Gives each turn its checkout, and saves the files that the turn leaves.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use orgrun::{AgentId, JobResult, TaskId, Turn, TurnId, TurnInput, limits};
use orgrun_agents::CheckoutProvider;
use orgrun_plan::TeamFile;
use serde::{Deserialize, Serialize};

use crate::checkout::{Checkout, Head, TARGET_LABEL, TASK_LABEL, WorkTree};
use crate::error::{GitError, Result};
use crate::files::{is_real_directory, read_record, remove_path, write_record};
use crate::git::{Commit, ObjectId, RefUpdate, Repository};
use crate::location::Location;
use crate::workspace::{Workspace, WorkspaceState};

const TURN_RECORD_NAME: &str = "turn.json";
const MAX_REVIEW_DIFF_BYTES: usize = 48 << 10;
const MAX_SETUP_OUTPUT_BYTES: usize = 4 << 10;
const MAX_CONFLICT_MESSAGES: usize = 30;

/// The turn whose files a checkout has. They are saved once the turn's ref exists.
#[derive(Serialize, Deserialize)]
pub(crate) struct TurnRecord {
    pub turn: TurnId,
    pub task: Option<TaskId>,
    /// The target's commit at the start of the turn. It is the parent of the saved revision.
    pub base: ObjectId,
    /// The files at the start of the turn: `base` merged with the task's earlier work.
    pub start_tree: ObjectId,
    /// The paths at which the turn's changes are discarded.
    pub frozen_paths: Vec<PathBuf>,
}

impl TurnRecord {
    /// Returns the record of the turn whose files `work_tree` has, unless they are saved or gone.
    pub fn find_unsaved(work_tree: &WorkTree, location: &Location) -> Result<Option<Self>> {
        let record = read_record::<Self>(&work_tree.git_directory.join(TURN_RECORD_NAME))?;
        let Some(record) = record.filter(|_| is_real_directory(&work_tree.path)) else {
            return Ok(None);
        };
        let saved = work_tree.repository.find_commit(&location.get_turn_ref(record.turn))?;
        Ok(saved.is_none().then_some(record))
    }

    /// Writes the commit that holds the turn's files, which are `tree`.
    pub fn write_commit(&self, repository: &Repository, tree: &ObjectId) -> Result<Commit> {
        let task = self.task.as_ref().map_or_default(|task| format!(", for task {task}"));
        repository.write_commit(
            tree,
            &[&self.base],
            &format!("Save the files of {}{task}", self.turn),
        )
    }
}

/// The files and the prompt text with which a turn starts.
struct TurnStart {
    head: Head,
    tree: ObjectId,
    notes: String,
}

/// Saves the turn's files when it is dropped, and keeps the checkout locked until then.
struct SaveGuard {
    state: Arc<WorkspaceState>,
    checkout: Arc<Checkout>,
}

impl Drop for SaveGuard {
    fn drop(&mut self) {
        let (state, checkout) = (self.state.clone(), self.checkout.clone());
        // Whatever keeps this from saving, the turn's job or the next turn tries again.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn_blocking(move || state.save_checkout(&checkout).ok());
        }
    }
}

#[async_trait]
impl CheckoutProvider for Workspace {
    async fn acquire_checkout(&self, turn: &Turn) -> Result<orgrun_agents::Checkout, String> {
        let result = self.0.clone().acquire_checkout(turn.input().clone()).await;
        result.map_err(|error| {
            format!("The checkout of {} cannot be prepared: {error}", turn.input().agent)
        })
    }
}

impl WorkspaceState {
    async fn acquire_checkout(
        self: Arc<Self>,
        input: TurnInput,
    ) -> Result<orgrun_agents::Checkout> {
        let checkout = self.pool.lock_checkout(input.agent.as_str(), &self.template).await;
        let (turn, task) = (input.turn, input.task.as_ref().map(|task| task.id.clone()));
        let agent = input.agent.clone();
        let is_review = input.task.as_ref().is_some_and(|task| task.review.is_some());
        let directory =
            self.working_directories.get(&input.agent).unwrap_or(&self.repository.prefix).clone();
        let state = self.clone();
        let start = checkout.run_blocking(move |checkout| {
            state.save_checkout(checkout)?;
            remove_path(&checkout.work_tree.git_directory.join(TURN_RECORD_NAME))?;
            state.plan_turn_start(checkout, &input)
        });
        let TurnStart { head, tree, mut notes } = start.await?;
        if let Some(failure) = checkout.prepare(tree.clone(), head.clone(), None).await? {
            let output = limits::truncate_start(&failure.output, MAX_SETUP_OUTPUT_BYTES);
            let text = "The setup command failed in your checkout. Its output ends";
            write!(notes, "\n## Setup failed\n{text}:\n{}", quote_lines(&output)).ok();
        }
        let frozen_paths = self.list_frozen_paths();
        let record = TurnRecord { turn, task, base: head.commit, start_tree: tree, frozen_paths };
        let (state, working_directory) = (self.clone(), checkout.work_tree.path.join(&directory));
        (checkout.run_blocking(move |checkout| {
            checkout.create_directory(&directory)?;
            checkout.mark_dirty();
            // Without a record, a reviewer's edits are never saved.
            if is_review { Ok(()) } else { state.record_turn(checkout, &agent, &record) }
        }))
        .await?;
        Ok(orgrun_agents::Checkout {
            directory: checkout.work_tree.path.clone(),
            working_directory: working_directory.components().collect(),
            slot: checkout.get_slot(),
            readable_paths: checkout.get_object_directories().to_vec(),
            prompt_notes: notes,
            guard: Box::new(SaveGuard { state: self, checkout }),
        })
    }

    fn plan_turn_start(&self, checkout: &Checkout, input: &TurnInput) -> Result<TurnStart> {
        let target = self.get_turn_base()?;
        let head =
            Head { commit: target.id.clone(), branch: Some(self.location.target_branch.clone()) };
        let mut start = TurnStart { head, tree: target.tree.clone(), notes: String::new() };
        let Some((task, saved)) =
            input.task.as_ref().and_then(|task| Some((task, task.saved_work.as_ref()?)))
        else {
            return Ok(start);
        };
        let work =
            match self.repository.find_commit(&ObjectId::parse(&saved.revision)?.to_string())? {
                Some(work) => work,
                None if task.review.is_some() => self.repository.read_revision(&saved.revision)?,
                None => {
                    start.notes =
                        "\n## The earlier files are missing\nThis repository does not have the \
                               files of the earlier attempts. Do the task from the beginning.\n"
                            .into();
                    return Ok(start);
                }
            };
        if task.review.is_some() {
            let notes = self.format_review_diff(&work)?;
            return Ok(TurnStart {
                head: Head { commit: work.id, branch: None },
                tree: work.tree,
                notes,
            });
        }
        let merge = checkout.rebase_work(&work, &target)?;
        start.tree = merge.tree;
        let earlier_conflicts =
            saved.conflicted_files.iter().map(|path| format!("{path} still has markers"));
        let conflicts: Vec<_> = merge
            .messages
            .into_iter()
            .filter(|_| !merge.is_clean)
            .chain(earlier_conflicts)
            .collect();
        if !conflicts.is_empty() {
            let shown = conflicts[..conflicts.len().min(MAX_CONFLICT_MESSAGES)].join("\n");
            start.notes = format!(
                "\n## Conflicts in your checkout ({})\n{}`{TARGET_LABEL}` labels the target's side and \
                 `{TASK_LABEL}` this task's. Where a file has no markers, `git show {}:PATH` prints \
                 this task's version and `git show HEAD:PATH` the target's.\n",
                conflicts.len(),
                quote_lines(&shown),
                work.id
            );
        }
        Ok(start)
    }

    fn format_review_diff(&self, work: &Commit) -> Result<String> {
        let patch = self.repository.format_diff(work, "--patch")?;
        if patch.is_empty() {
            return Ok(String::new());
        }
        let patch =
            limits::truncate_end(&String::from_utf8_lossy(&patch).into(), MAX_REVIEW_DIFF_BYTES);
        let text = "The current directory is a checkout of the submission, and your edits are \
                    discarded. `git show` prints the whole diff.";
        Ok(format!("\n## The diff\n{text}\n{}", quote_lines(&patch)))
    }

    fn record_turn(&self, checkout: &Checkout, agent: &AgentId, record: &TurnRecord) -> Result<()> {
        // The save needs the objects that the turn started with. A job has pinned those of the last
        // known target, but not the result of a merge or a commit that someone has added since.
        let pinned = self.last_target.lock().clone();
        if (&record.base, &record.start_tree) != (&pinned.id, &pinned.tree) {
            let message = format!("Start {}", record.turn);
            let start =
                self.repository.write_commit(&record.start_tree, &[&record.base], &message)?;
            self.write_run_refs(&[RefUpdate::Set(&self.location.get_start_ref(agent), &start.id)])?;
        }
        let name = self.location.get_turn_ref(record.turn);
        // A run that was restored from an older export reuses the ids of the turns after it.
        if let Some(existing) = self.repository.find_commit(&name)? {
            let pin = self.location.get_pin_ref(&existing.id);
            self.write_run_refs(&[RefUpdate::Set(&pin, &existing.id), RefUpdate::Delete(&name)])?;
        }
        write_record(&checkout.work_tree.git_directory.join(TURN_RECORD_NAME), record)
    }

    /// Saves the files in `checkout` under the ref of the turn that left them, if that is due.
    fn save_checkout(&self, checkout: &Checkout) -> Result<()> {
        let Some(record) = TurnRecord::find_unsaved(&checkout.work_tree, &self.location)? else {
            return Ok(());
        };
        let base = self.repository.read_commit(&record.base)?;
        let tree = checkout.take_snapshot(&record.start_tree, &base, &record.frozen_paths)?;
        let commit = record.write_commit(&self.repository, &tree)?;
        self.write_run_refs(&[RefUpdate::Set(&self.location.get_turn_ref(record.turn), &commit.id)])
    }

    /// Waits until the processes of `turn` have released its checkout, and reports its files.
    pub async fn save_work(self: Arc<Self>, turn: TurnId, agent: &AgentId) -> Result<JobResult> {
        let checkout = self.pool.lock_checkout(agent.as_str(), &self.template).await;
        let has_program = self.working_directories.contains_key(agent);
        (checkout.run_blocking(move |checkout| {
            self.save_checkout(checkout)?;
            Ok(match self.repository.find_commit(&self.location.get_turn_ref(turn))? {
                Some(commit) => JobResult::Saved(self.describe_work(&commit)?),
                None if has_program => JobResult::CheckoutLost,
                None => JobResult::NoCheckout,
            })
        }))
        .await
    }

    /// Updates refs of this run. Only this host writes them, so a lock that git has waited for in
    /// vain is that of a killed process.
    pub fn write_run_refs(&self, updates: &[RefUpdate]) -> Result<()> {
        self.repository.update_refs(updates).or_else(|_| {
            for update in updates {
                remove_path(
                    &self.repository.git_directory.join(format!("{}.lock", update.get_name())),
                )?;
            }
            self.repository.update_refs(updates)
        })
    }
}

/// Returns the `cwd` of each agent that has a program, relative to the root of its checkout.
pub(crate) fn map_working_directories(
    file: &TeamFile,
    repository: &Repository,
) -> Result<BTreeMap<AgentId, PathBuf>> {
    let map_directory = |(agent, program): (&AgentId, &orgrun_plan::Program)| {
        let directory = match program.cwd == file.directory {
            true => Some(repository.prefix.clone()),
            false => repository.find_relative_path(&program.cwd),
        };
        directory.map(|directory| (agent.clone(), directory)).ok_or_else(|| {
            GitError::Unusable(format!(
                "The `cwd` of {agent}, {}, is outside the repository. With [workspace], `cwd` selects \
                 a directory of the agent's checkout. Remove it, or name a directory in {}.",
                program.cwd.display(),
                repository.root.display()
            ))
        })
    };
    file.programs.iter().map(map_directory).collect()
}

/// Quotes text that an agent or a command wrote, so that it cannot start a section of the prompt.
fn quote_lines(text: &str) -> String {
    text.lines().map(|line| format!("> {line}\n")).collect()
}
