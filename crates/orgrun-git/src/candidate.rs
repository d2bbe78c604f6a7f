//! Builds the commits that are checked before the target moves to them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use orgrun::{CheckReport, Job, JobId, JobResult, StackOutcome, SubmittedWork, TaskId, Text};

use crate::checkout::Checkout;
use crate::error::{Result, run_blocking};
use crate::git::{Commit, RefUpdate};
use crate::plan::PlanEdit;
use crate::workspace::WorkspaceState;

const TASK_TRAILER: &str = "Orgrun-Task";
const RUN_TRAILER: &str = "Orgrun-Run";

impl WorkspaceState {
    /// Stacks the submissions of `job` on the target, and checks the last commit.
    pub async fn check_work(self: Arc<Self>, job: Job) -> Result<JobResult> {
        let mut edits = Vec::new();
        for work in &job.submissions {
            edits.push(self.get_plan_edit(work.task.clone()).await?);
        }
        let checkout = self.pool.lock_check_checkout(&self.template).await;
        let (state, job_id) = (self.clone(), job.id);
        let (base, candidate, entries) = (checkout.run_blocking(move |checkout| {
            let base = state.resolve_target(&job)?;
            let (mut tip, mut entries) = (base.clone(), Vec::new());
            for (work, edit) in job.submissions.iter().zip(edits) {
                entries.push(state.stack_submission(checkout, &mut tip, work, edit)?);
            }
            Ok((base, tip, entries))
        }))
        .await?;
        let needs_check = !entries.iter().all(|entry| matches!(entry, StackOutcome::Conflict(_)));
        let run_check = async {
            match needs_check {
                true => self.run_check(&checkout, job_id, &candidate, true).await.map(Some),
                false => Ok(None),
            }
        };
        let ((), check) = tokio::try_join!(self.pin_candidate(job_id, &candidate), run_check)?;
        Ok(JobResult::Checked(CheckReport {
            entries,
            check,
            ..self.create_report(&base, &candidate)
        }))
    }

    /// Checks `revision`, or else the target, after merging the source branch if `include_source`.
    pub async fn check_base(
        self: Arc<Self>,
        job: Job,
        revision: Option<Text>,
        include_source: bool,
        use_cache: bool,
    ) -> Result<JobResult> {
        let checkout = self.pool.lock_check_checkout(&self.template).await;
        let (state, job_id) = (self.clone(), job.id);
        let base = run_blocking(move || match revision {
            Some(revision) => state.repository.read_revision(&revision),
            None => state.resolve_target(&job),
        });
        let base = base.await?;
        let candidate = match include_source {
            true => match self.merge_source(&checkout, &base).await? {
                Ok(candidate) => candidate,
                Err(paths) => return Ok(JobResult::SourceConflict(format_paths(&paths))),
            },
            false => base.clone(),
        };
        let run_check = self.run_check(&checkout, job_id, &candidate, use_cache);
        let ((), outcome) = tokio::try_join!(self.pin_candidate(job_id, &candidate), run_check)?;
        let check = Some(outcome);
        Ok(JobResult::Checked(CheckReport { check, ..self.create_report(&base, &candidate) }))
    }

    /// Adds `work` to the stack that ends at `tip`.
    fn stack_submission(
        &self,
        checkout: &Checkout,
        tip: &mut Commit,
        work: &SubmittedWork,
        plan_edit: Option<PlanEdit>,
    ) -> Result<StackOutcome> {
        let mut tree = tip.tree.clone();
        if let Some(revision) = &work.revision {
            let merge = checkout.rebase_work(&self.repository.read_revision(revision)?, tip)?;
            if !merge.is_clean {
                return Ok(StackOutcome::Conflict(format_paths(&merge.conflicted_paths)));
            }
            tree = merge.tree;
        }
        if let Some(edit) = plan_edit {
            tree = edit.apply(&self.repository, &tree)?;
        }
        if tree == tip.tree {
            return Ok(StackOutcome::Unchanged);
        }
        // A line break in the subject could otherwise start a forged trailer.
        let title = work.subject.split_whitespace().collect::<Vec<_>>().join(" ");
        let (task, run) = (&work.task, &self.location.run);
        let message = format!("{title}\n\n{TASK_TRAILER}: {task}\n{RUN_TRAILER}: {run}");
        *tip = self.repository.write_commit(&tree, &[&tip.id], &message)?;
        Ok(StackOutcome::Commit(tip.id.to_text()))
    }

    /// Returns a commit that contains `target` and the source branch, or the paths that conflict.
    async fn merge_source(
        self: &Arc<Self>,
        checkout: &Arc<Checkout>,
        target: &Commit,
    ) -> Result<Result<Commit, Vec<PathBuf>>> {
        let (state, target_id) = (self.clone(), target.id.clone());
        let source = run_blocking(move || match state.find_source()? {
            Some(source) if !state.repository.contains_commit(&target_id, &source.id)? => {
                Ok(Some((state.repository.contains_commit(&source.id, &target_id)?, source)))
            }
            Some(_) | None => Ok(None),
        });
        let source = match source.await? {
            None => return Ok(Ok(target.clone())),
            Some((true, source)) => return Ok(Ok(source)),
            Some((false, source)) => source,
        };
        let parents = (target.id.clone(), source.id.clone());
        let merge = checkout
            .run_blocking(move |checkout| checkout.merge_commits(&parents.0, &parents.1, None));
        let merge = merge.await?;
        let is_in_plan =
            |path: &PathBuf| self.find_plan_path().is_some_and(|plan| path.starts_with(plan));
        let paths = merge.conflicted_paths;
        if !merge.is_clean && (paths.is_empty() || !paths.iter().all(is_in_plan)) {
            return Ok(Err(paths));
        }
        let mut edits = Vec::new();
        if !paths.is_empty() {
            for task in self.list_tasks_between(&source, target).await? {
                edits.extend(self.get_plan_edit(task).await?);
            }
        }
        let (state, target) = (self.clone(), target.clone());
        run_blocking(move || {
            let (repository, mut tree) = (&state.repository, merge.tree);
            // The user's version of the plan wins, and the merged tasks are marked in it again.
            for path in &paths {
                let Some(contents) = repository.find_file(&source.tree, path)? else {
                    return Ok(Err(paths));
                };
                tree = repository.rewrite_file(&tree, path, &|_| Some(contents.clone()))?;
            }
            for edit in edits {
                tree = edit.apply(repository, &tree)?;
            }
            let source_branch = state.location.source_branch.as_deref().unwrap_or_default();
            let (target_branch, run) = (&state.location.target_branch, &state.location.run);
            let message = format!(
                "Merge branch '{source_branch}' into {target_branch}\n\n{RUN_TRAILER}: {run}"
            );
            repository.write_commit(&tree, &[&target.id, &source.id], &message).map(Ok)
        })
        .await
    }

    /// Lists the tasks whose commits are in the history of `new`, and not in that of `old`.
    async fn list_tasks_between(&self, old: &Commit, new: &Commit) -> Result<Vec<TaskId>> {
        let command = (self.repository.create_command("rev-list"))
            .args([
                "--no-commit-header",
                &format!("--format=%(trailers:key={TASK_TRAILER},valueonly)"),
            ])
            .arg(format!("{}..{}", old.id, new.id));
        let output = run_blocking(move || command.read_line()).await?;
        Ok(output.lines().filter(|line| !line.is_empty()).map(TaskId::from).collect())
    }

    async fn get_plan_edit(&self, task: TaskId) -> Result<Option<PlanEdit>> {
        match &self.plan {
            Some(plan) => plan.get_edit(task).await,
            None => Ok(None),
        }
    }

    /// Keeps `candidate` and its ancestors from `git gc`, before the log can name any of them.
    async fn pin_candidate(self: &Arc<Self>, job: JobId, candidate: &Commit) -> Result<()> {
        let (state, name, id) =
            (self.clone(), self.location.get_job_ref(job), candidate.id.clone());
        run_blocking(move || state.write_run_refs(&[RefUpdate::Set(&name, &id)])).await
    }

    fn create_report(&self, base: &Commit, candidate: &Commit) -> CheckReport {
        CheckReport {
            branch: self.location.target_branch.as_str().into(),
            base: base.id.to_text(),
            candidate: candidate.id.to_text(),
            ..CheckReport::default()
        }
    }
}

pub(crate) fn format_paths(paths: &[impl AsRef<Path>]) -> Vec<Text> {
    paths.iter().map(|path| path.as_ref().to_string_lossy().into()).collect()
}
