//! A team file together with its plan.

use std::path::Path;

use orgrun::{Clock, RunId, SystemClock, TaskSpec, Time};
use orgrun_plan::{FileError, PlanOptions, PlanStatuses, TeamFile};
use orgrun_server::SyncRequest;

use crate::plan::{PlanSource, create_sync_request};

/// A parsed team file and its plan. Reading one opens no store and changes nothing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TeamDefinition {
    /// The team, the programs of its command agents, and its alert hook.
    pub file: TeamFile,
    /// The tasks of the team file, followed by those of its plan.
    pub tasks: Vec<TaskSpec>,
    /// The plan reader's reports of items that it skipped or changed.
    pub warnings: Vec<String>,
    /// The goal that every input of the coordinator contains. It is also sent as a message, once for
    /// each distinct text.
    pub goal: Option<String>,
    /// Whether the tasks that follow a new `goal` wait to start until the user approves the plan.
    pub confirm_plan: bool,
    pub(crate) statuses: PlanStatuses,
    read_at: Time,
    /// The plan file, if there is one and it can be read again.
    pub(crate) plan_source: Option<PlanSource>,
    /// Whether the plan was read while another host had the run, and so may be out of date.
    pub(crate) is_stale: bool,
}

impl TeamDefinition {
    /// Reads a team file and the plan that it names.
    pub fn read(team_path: impl AsRef<Path>) -> Result<Self, FileError> {
        Self::read_with_plan(team_path, None, &PlanOptions::default())
    }

    /// Reads a team file. If `plan_path` is given, it replaces the plan that the file names.
    pub fn read_with_plan(
        team_path: impl AsRef<Path>,
        plan_path: Option<&Path>,
        options: &PlanOptions,
    ) -> Result<Self, FileError> {
        let file = TeamFile::read_with_presets(team_path, &orgrun_agents::list_presets())?;
        let mut plan_source = (plan_path.or(file.plan_path.as_deref()))
            .and_then(|path| PlanSource::find(&file, path, options));
        plan_source.iter().for_each(PlanSource::wait_until_settled);
        let read_at = SystemClock.now();
        let plan = file.read_plan(plan_path, options)?;
        if let Some(source) = &mut plan_source {
            // Task Master's current tag can change while the run is hosted.
            source.options.tag.clone_from(&plan.statuses.tag);
        }
        Ok(Self {
            file,
            tasks: plan.tasks,
            warnings: plan.warnings,
            goal: None,
            confirm_plan: false,
            statuses: plan.statuses,
            read_at,
            plan_source,
            is_stale: false,
        })
    }

    /// Returns the request that brings an existing run in line with this definition's tasks.
    pub fn create_sync_request(&self) -> SyncRequest {
        let (tasks, statuses) = (self.tasks.clone(), self.statuses.clone());
        let request = create_sync_request(self.plan_source.as_ref(), tasks, statuses);
        SyncRequest { read_at: Some(self.read_at), ..request }
    }

    /// The name of the run that this definition launches or continues.
    pub fn run_id(&self) -> &RunId {
        &self.file.team.name
    }
}
