//! Launching, listing, viewing and deleting runs.

use std::borrow::Cow;

use orgrun::replay::Moment;
use orgrun::{Agents, Code, Error, Refusal, RunId, RunStatus, RunView, Seq, Summary, TaskId, Why};
use orgrun_plan::TeamFile;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::access::{Access, TokenStatus};
use crate::plan_sync::SyncRequest;
use crate::request::{JsonBody, PathParameters, QueryParameters};
use crate::response::{ApiResult, encode_result};

/// The runs that a token can access.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RunList {
    /// The runs, sorted by name.
    pub runs: Vec<ListedRun>,
}

/// A run's entry in the store's index, which is read without loading the run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ListedRun {
    /// The run's name.
    pub run: RunId,
    /// The run's status as of its last log entry.
    pub status: RunStatus,
    /// The sequence number of the run's last log entry.
    pub seq: Seq,
}

/// The reasons why tasks have not finished.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Reasons {
    /// One item for the requested task, or for each open task if none was requested.
    pub tasks: Vec<Why>,
}

/// The result of deleting a run.
#[derive(Serialize, JsonSchema)]
pub(super) struct DeleteResult {
    /// The name of the deleted run.
    deleted: RunId,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct WhyQuery {
    /// Limits the result to this task.
    task: Option<TaskId>,
    at: Option<Moment>,
}

/// Supplies the schema of the launch request's body, which [`TeamFile::from_request`] parses.
pub(super) enum LaunchRequest {}

impl JsonSchema for LaunchRequest {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "LaunchRequest".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "object",
            "description": "A team file as JSON, with no key that names a command or a path.",
        })
    }
}

pub(super) async fn list_runs(access: Access) -> ApiResult<RunList> {
    let engine = &access.state.engine;
    let entries = match access.get_token_status().await? {
        None => engine.runs().await?,
        Some((_, TokenStatus::Turn(info))) if info.ending.is_some() => {
            let message = "This turn has ended. Stop working now.";
            return Err(Code::StaleTurn.with_message(message).into());
        }
        Some((run, _)) => Vec::from_iter(engine.log().get_run(&run).await.map_err(Error::from)?),
    };
    let runs = entries.into_iter().map(|entry| ListedRun {
        run: entry.run,
        status: entry.listing.status,
        seq: entry.seq,
    });
    encode_result(&RunList { runs: runs.collect() })
}

/// Idempotent: repeating the request completes an interrupted launch, and otherwise has no effect.
pub(super) async fn launch_run(
    access: Access,
    body: JsonBody<LaunchRequest>,
) -> ApiResult<RunView> {
    access.require_user().await?;
    let (team, tasks) = TeamFile::from_request(body.as_bytes()).map_err(Refusal::from)?;
    let run = access.state.engine.launch(team, Agents::new()).await?;
    if !tasks.is_empty() {
        let plan = SyncRequest { tasks, ..SyncRequest::default() };
        run.import(plan.check_identity(&run).await?.tasks).await?;
    }
    encode_result(&run.view().await?)
}

pub(super) async fn get_view(
    access: Access,
    PathParameters(run): PathParameters<RunId>,
) -> ApiResult<RunView> {
    encode_result(&access.authorize_user(&run).await?.view().await?)
}

pub(super) async fn get_summary(
    access: Access,
    PathParameters(run): PathParameters<RunId>,
) -> ApiResult<Summary> {
    encode_result(&access.authorize_user(&run).await?.summary().await?)
}

pub(super) async fn get_reasons(
    access: Access,
    PathParameters(run): PathParameters<RunId>,
    QueryParameters(query): QueryParameters<WhyQuery>,
) -> ApiResult<Reasons> {
    let task = query.task.filter(|task| !task.as_str().is_empty());
    let run = access.authorize_user(&run).await?;
    let tasks = match query.at {
        None => run.why(task).await?,
        Some(moment) => {
            let state = run.history().state_at(moment).await?;
            let mut reasons = state.why(task.as_ref(), moment.time(&state))?;
            run.command_context().render_reasons(run.id(), &mut reasons);
            reasons
        }
    };
    encode_result(&Reasons { tasks })
}

pub(super) async fn delete_run(
    access: Access,
    PathParameters(run): PathParameters<RunId>,
) -> ApiResult<DeleteResult> {
    access.authorize_user(&run).await?.delete().await?;
    encode_result(&DeleteResult { deleted: run })
}
