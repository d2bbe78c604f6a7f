//! A task's diff and a check's output, which the host reads from outside the log.

use http::StatusCode;
use orgrun::{Caller, Code, JobId, Query, RunId, Task, TaskId, TurnId};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::access::Access;
use crate::error::ApiError;
use crate::request::{PathParameters, QueryParameters};
use crate::response::{ApiResult, encode_result};
use crate::work_reader::{CheckOutput, DiffFormat, TaskDiff, WorkReader};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TaskDiffQuery {
    /// The id of the task.
    task: TaskId,
    /// Selects the files that this turn of the task left, instead of the latest ones.
    turn: Option<TurnId>,
    #[serde(default)]
    format: DiffFormat,
}

pub(super) async fn get_task_diff(
    access: Access,
    PathParameters(run): PathParameters<RunId>,
    QueryParameters(TaskDiffQuery { task: id, turn, format }): QueryParameters<TaskDiffQuery>,
) -> ApiResult<TaskDiff> {
    let query = Query::TaskGet { id: id.clone(), cursor: None };
    let reply = access.authorize_user(&run).await?.query(Caller::User, query).await?;
    let mut task: Task = reply.result?.parse().map_err(ApiError::internal)?;
    if let Some(turn) = turn {
        task.attempts.retain(|attempt| attempt.turn == turn);
        if task.attempts.is_empty() {
            let message = format!("Task {id} was not worked on in {turn}. Name one of its turns.");
            return Err(Code::InvalidArguments.with_message(message).into());
        }
        (task.merge_commit, task.revision) = (None, None);
    }
    let diff = read_work(&access, move |reader| reader.read_diff(&run, &task, format)).await?;
    encode_result(&diff.ok_or_else(|| {
        create_not_found_error(format!(
            "This host has no files of task {id}. A task has files once a turn has worked on it in a checkout, which needs [workspace]."
        ))
    })?)
}

pub(super) async fn get_check_output(
    access: Access,
    PathParameters((run, job)): PathParameters<(RunId, JobId)>,
) -> ApiResult<CheckOutput> {
    // This fails for an unknown run, and on a shared store it reaches the host that ran the job.
    access.authorize_user(&run).await?.summary().await?;
    let output = read_work(&access, move |reader| reader.read_check_output(&run, job)).await?;
    encode_result(&output.ok_or_else(|| {
        create_not_found_error(format!(
            "This host has no check output of {job}. The task's submission has the end of its check's output."
        ))
    })?)
}

/// Calls `read` on a thread that may block. Returns `None` if the host has no reader.
async fn read_work<T: Send + 'static>(
    access: &Access,
    read: impl FnOnce(&dyn WorkReader) -> Result<Option<T>, String> + Send + 'static,
) -> Result<Option<T>, ApiError> {
    let Some(reader) = access.state.config.work_reader.clone() else { return Ok(None) };
    let result = tokio::task::spawn_blocking(move || read(&*reader)).await;
    result.map_err(ApiError::internal)?.map_err(ApiError::internal)
}

fn create_not_found_error(message: String) -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, "no_files", message)
}
