//! The workspace of one run, which executes its jobs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use orgrun::{AgentId, Job, JobExecutor, JobResult, JobSpec, Redactor, Summary};
use orgrun_agents::CommandRunner;
use orgrun_plan::{CheckSettings, TeamFile};
use parking_lot::Mutex;

use crate::checkout::{CheckoutPool, CheckoutTemplate};
use crate::error::{PathContext, Result, run_blocking};
use crate::files::remove_path;
use crate::git::{Commit, Repository};
use crate::location::{Location, choose_fork_branch, get_run_directory, is_fork_branch};
use crate::plan::TrackedPlan;
use crate::preflight::{RepositoryReport, check_branch_name};
use crate::scripts::CommandScripts;
use crate::target::create_branch;
use crate::turns::map_working_directories;

/// What [`Workspace::open`] needs besides the repository.
pub struct WorkspaceOptions {
    /// The team file.
    pub file: TeamFile,
    /// The data directory, which must exist.
    pub data_directory: PathBuf,
    /// The run's current summary.
    pub summary: Summary,
    /// Whether the run was created by forking another.
    pub is_fork: bool,
    /// Runs `setup` and the check.
    pub runner: CommandRunner,
    /// The plan to edit in each task's commit.
    pub plan: Option<TrackedPlan>,
}

/// The checkouts and the target branch of a run. It is the run's [`JobExecutor`], and the
/// [`CheckoutProvider`](orgrun_agents::CheckoutProvider) of its agents.
#[derive(Clone)]
pub struct Workspace(pub(crate) Arc<WorkspaceState>);

pub(crate) struct WorkspaceState {
    pub repository: Arc<Repository>,
    pub location: Location,
    pub pool: Arc<CheckoutPool>,
    pub template: Arc<CheckoutTemplate>,
    pub check: CheckSettings,
    pub plan: Option<TrackedPlan>,
    /// Matches the secrets in the environments of the team's programs.
    pub redactor: Redactor,
    /// The `cwd` of each agent that has a program, relative to the root of its checkout.
    pub working_directories: BTreeMap<AgentId, PathBuf>,
    pub reviewer_scripts: CommandScripts,
    /// The target's latest known commit, from which turns start while the branch is deleted.
    pub last_target: Mutex<Commit>,
    /// Whether this data directory had no record of the run.
    is_new_location: bool,
}

impl Workspace {
    /// Opens the workspace of a run, and creates its target branch if the run is new or a fork.
    pub async fn open(report: RepositoryReport, options: WorkspaceOptions) -> Result<Self> {
        let members = options.summary.members.iter().map(|member| member.id.clone());
        let members = members.filter(|id| options.file.programs.contains_key(id));
        let first_members = members.take(options.summary.counts.pending as usize).collect();
        let state = Arc::new(run_blocking(move || WorkspaceState::open(&report, options)).await?);
        tokio::spawn(create_checkouts(Arc::downgrade(&state), first_members));
        Ok(Self(state))
    }

    /// The run's target branch.
    pub fn get_target_branch(&self) -> &str {
        &self.0.location.target_branch
    }

    /// Whether the run had not used this data directory before. It is then new, forked, restored,
    /// or taken over from another host.
    pub fn is_new_location(&self) -> bool {
        self.0.is_new_location
    }

    /// Whether the target has a file or a directory at `path`, which is in the user's work tree.
    pub async fn is_tracked(&self, path: &Path) -> Result<bool> {
        let (state, path) = (self.0.clone(), path.to_owned());
        run_blocking(move || match state.repository.find_relative_path(&path) {
            Some(path) => state.repository.has_path(&state.get_turn_base()?.tree, &path),
            None => Ok(false),
        })
        .await
    }

    /// Returns the handle with which a host that shuts down waits for the last saves.
    pub fn track_saves(&self) -> PendingSaves {
        PendingSaves(Arc::downgrade(&self.0.pool))
    }
}

/// Refers to a workspace without keeping it open.
pub struct PendingSaves(Weak<CheckoutPool>);

impl PendingSaves {
    /// Waits until the running turns have ended and their files are saved.
    pub async fn wait(&self) {
        if let Some(pool) = self.0.upgrade() {
            pool.wait_for_releases().await;
        }
    }
}

impl JobExecutor for Workspace {
    async fn run_job(&self, job: Job) -> JobResult {
        let state = self.0.clone();
        let result = match job.spec.clone() {
            JobSpec::SaveWork { turn, agent, .. } => state.save_work(turn, &agent).await,
            JobSpec::CheckWork { .. } => state.check_work(job).await,
            JobSpec::CheckBase { revision, include_source, use_cache, .. } => {
                state.check_base(job, revision, include_source, use_cache).await
            }
            JobSpec::Merge { base, candidate, .. } => {
                run_blocking(move || state.advance_target(&job, &base, &candidate)).await
            }
        };
        result.unwrap_or_else(|error| JobResult::Error(error.to_string().into()))
    }
}

impl WorkspaceState {
    fn open(report: &RepositoryReport, options: WorkspaceOptions) -> Result<Self> {
        let WorkspaceOptions { file, data_directory, summary, is_fork, runner, plan } = options;
        let repository = report.repository.clone();
        let data_directory = data_directory.canonicalize().with_path(&data_directory)?;
        let mut stored = Location::read(&data_directory, &summary.run)?;
        if stored.take_if(|location| location.launched_at != summary.launched_at).is_some() {
            // These files are those of an earlier run of the same name, whose store was removed.
            remove_path(&get_run_directory(&data_directory, &summary.run))?;
        }
        let mut location = match stored.clone() {
            Some(location) => location,
            None => create_location(report, &data_directory, &summary, is_fork)?,
        };
        let own_directory =
            location.find_own_checkout_directory(&data_directory).map(Path::to_owned);
        (location.data_directory, location.repository) = (data_directory, repository.root.clone());
        let directory = own_directory
            .unwrap_or_else(|| report.checkout_directory.join(location.generate_directory_name()));
        location.checkout_directory = Some(directory.clone());
        if stored.as_ref() != Some(&location) {
            location.write()?;
        }
        let pool = CheckoutPool::open(&directory)?;
        let target = match repository.find_branch(&location.target_branch)? {
            Some(target) => target,
            // The next job decides whether a deleted target can be recreated.
            None if summary.target.is_some() => report.base.clone(),
            None => {
                create_branch(&repository, &location.target_branch, &report.base.id)?;
                report.base.clone()
            }
        };
        let working_directories = map_working_directories(&file, &repository)?;
        Ok(Self {
            template: Arc::new(CheckoutTemplate::create(report, &file, &pool.directory, runner)?),
            reviewer_scripts: CommandScripts::find_for_reviewers(&file, &working_directories),
            working_directories,
            redactor: create_redactor(&file),
            last_target: Mutex::new(target),
            is_new_location: stored.is_none(),
            check: file.check,
            repository,
            location,
            pool,
            plan,
        })
    }

    /// The paths at which a turn's changes are discarded, relative to the repository's root.
    pub fn list_frozen_paths(&self) -> Vec<PathBuf> {
        self.find_plan_path().into_iter().chain(self.template.iter_copied_paths()).collect()
    }

    pub fn find_plan_path(&self) -> Option<PathBuf> {
        let path = self.repository.find_relative_path(&self.plan.as_ref()?.path)?;
        (!path.as_os_str().is_empty()).then_some(path)
    }
}

/// Creates the missing checkouts of `members` while the first check runs, to shorten their first
/// turns. After an error, such a turn creates its own checkout and reports the cause.
async fn create_checkouts(workspace: Weak<WorkspaceState>, members: Vec<AgentId>) {
    for member in members {
        let Some(state) = workspace.upgrade() else { return };
        let checkout = state.pool.lock_checkout(member.as_str(), &state.template).await;
        let tree = state.last_target.lock().tree.clone();
        if checkout.run_blocking(move |checkout| checkout.create_if_missing(&tree)).await.is_err() {
            return;
        }
    }
}

/// Chooses the branches of a run that `data_directory` has no record of.
fn create_location(
    report: &RepositoryReport,
    data_directory: &Path,
    summary: &Summary,
    is_fork: bool,
) -> Result<Location> {
    let (repository, run) = (&report.repository, &summary.run);
    let target_branch = match &summary.target {
        Some(target) if !is_fork || is_fork_branch(&target.branch, run) => {
            check_branch_name(repository, &target.branch)?;
            target.branch.to_string()
        }
        Some(target) => {
            let branch = choose_fork_branch(repository, run)?;
            create_branch(repository, &branch, &repository.read_revision(&target.revision)?.id)?;
            branch
        }
        None if is_fork => choose_fork_branch(repository, run)?,
        None => report.target_branch.clone(),
    };
    Ok(Location {
        run: run.clone(),
        launched_at: summary.launched_at,
        data_directory: data_directory.to_owned(),
        repository: repository.root.clone(),
        checkout_directory: None,
        source_branch: report.source_branch.clone().filter(|source| *source != target_branch),
        target_branch,
    })
}

fn create_redactor(file: &TeamFile) -> Redactor {
    let inherited = std::env::vars_os().map(|(name, value)| {
        (name.to_string_lossy().into_owned(), value.to_string_lossy().into_owned())
    });
    let mut redactor = Redactor::default();
    redactor.add_variables(
        inherited.chain(file.programs.values().flat_map(|program| program.env.clone())),
    );
    redactor
}
