//! Synchronizes a stored run with a plan, for the HTTP routes and for hosted team files.

use orgrun::results::SyncResult;
use orgrun::{
    Code, Control, Error, PlanSync, RequiredTasks, Run, State, SyncScope, TaskSpec, Text, Time,
};
use orgrun_plan::check_same_plan;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The current content of a plan.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SyncRequest {
    /// A name for the plan. Only the plan that closed a task can reopen it.
    #[serde(default)]
    pub plan: Text,
    /// The open tasks, each with an id.
    pub tasks: Vec<TaskSpec>,
    /// The tasks that need no work and block nothing, each with its id and subject.
    #[serde(default)]
    pub finished: Vec<TaskSpec>,
    /// The tasks that must not start, each with its id and subject.
    #[serde(default)]
    pub withdrawn: Vec<TaskSpec>,
    /// Whether the plan's file ends in the middle of a line, and so may be half written.
    #[serde(default)]
    pub may_be_truncated: bool,
    /// The time at which the plan was read. A task that was closed later is not reopened.
    #[serde(default)]
    pub read_at: Option<Time>,
    /// Whether to report the changes without making them.
    #[serde(default)]
    pub dry_run: bool,
}

impl SyncRequest {
    /// Returns the request, unless it is another plan that reuses the task ids of `run`.
    pub async fn check_identity(self, run: &Run) -> Result<Self, Error> {
        let task_ids = self.tasks.iter().filter_map(|task| task.id.clone()).collect();
        let check = move |state: &State, _| {
            let closed = self.finished.iter().chain(&self.withdrawn);
            let outcome = check_same_plan(state.run(), &self.tasks, closed, |id| state.task(id));
            outcome.map(|()| self)
        };
        Ok(run.read_state(RequiredTasks::Tasks(task_ids), check).await??)
    }

    /// Checks the plan's identity, and applies the differences in `scope` in one log entry.
    pub async fn apply(self, run: &Run, scope: SyncScope) -> Result<SyncResult, Error> {
        let Self { plan, tasks, finished, withdrawn, may_be_truncated, read_at, dry_run } =
            self.check_identity(run).await?;
        let list_ids = |tasks: Vec<TaskSpec>| {
            tasks.into_iter().map(|task| task.id.unwrap_or_default()).collect()
        };
        let (finished, withdrawn) = (list_ids(finished), list_ids(withdrawn));
        let sync = PlanSync {
            plan,
            tasks,
            finished,
            withdrawn,
            may_be_truncated,
            read_at,
            scope,
            dry_run,
        };
        let result = run.perform(Control::SyncPlan(Box::new(sync))).await?;
        result.parse().map_err(|error| {
            Code::InvalidArguments.with_message(format!("Cannot parse the result: {error}.")).into()
        })
    }
}
