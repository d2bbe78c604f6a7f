//! The turn protocol for remote workers: poll, heartbeat, end.

use std::sync::Arc;
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use orgrun::results::EndTurnResult;
use orgrun::{
    AgentId, Code, Poll, RequiredTasks, Run, RunId, Span, Text, TurnEnd, TurnId, TurnInput,
    TurnProgress, TurnRef,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::access::Access;
use crate::error::ApiError;
use crate::operation::{Describe, Operation};
use crate::request::{BufferedBody, JsonBody, PathParameters, QueryParameters, RequiredKey};
use crate::response::{ApiResponse, ApiResult, encode_reply, encode_result};
use crate::token::Subject;

const DEFAULT_POLL_TIMEOUT: Duration = Duration::from_secs(30);
/// Bounds how long the poll of a half-open connection stays queued.
const MAX_POLL_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PollQuery {
    /// How long to wait for a turn. The default is `30s`, and values above `5m` are clamped to `5m`.
    wait: Option<String>,
    /// The time without a heartbeat after which the turn is lost, if shorter than `stale_after`.
    lease: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Worker {
    /// The worker's name, which is recorded in the log.
    worker: Option<Text>,
}

/// A turn that has started.
#[derive(Serialize, JsonSchema)]
pub(super) struct GivenTurn {
    #[serde(flatten)]
    input: Arc<TurnInput>,
    /// The bearer token that acts as this turn.
    token: String,
    /// The input rendered as text for a model.
    prompt: String,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Heartbeat {
    /// False once the turn has ended. The worker should then stop.
    running: bool,
}

pub(super) enum PollResponse {
    Turn(ApiResponse<GivenTurn>),
    TimedOut,
}

impl IntoResponse for PollResponse {
    fn into_response(self) -> Response {
        match self {
            Self::Turn(turn) => turn.into_response(),
            Self::TimedOut => StatusCode::NO_CONTENT.into_response(),
        }
    }
}

impl Describe for PollResponse {
    fn describe(operation: &mut Operation<'_>) {
        ApiResponse::<GivenTurn>::describe(operation);
        operation.add_no_content_response("No turn started within `wait`. The key is unused.");
    }
}

pub(super) async fn poll_turn(
    mut access: Access,
    PathParameters((run, member)): PathParameters<(RunId, AgentId)>,
    QueryParameters(PollQuery { wait, lease }): QueryParameters<PollQuery>,
    key: RequiredKey,
    body: JsonBody<Worker>,
) -> Result<PollResponse, ApiError> {
    let run = access.authorize_runner(&run, &member).await?;
    let rotation = access.state.tokens.wait_until_rotated(&access.claims);
    let (state, permit) = (&access.state, &mut access.permit);
    let result = async move {
        let poll = Poll {
            key: key.into_call_id()?,
            wait: parse_span("wait", wait)?
                .map_or(DEFAULT_POLL_TIMEOUT, Duration::from)
                .min(MAX_POLL_TIMEOUT),
            lease: parse_span("lease", lease)?,
            worker: body.parse()?.worker,
        };
        drop(body);
        *permit = state.capacity.polls.try_acquire(1)?;
        let input = tokio::select! {
            input = state.config.shutdown.run_until_cancelled(run.poll(member, poll)) => input,
            () = rotation => return Err(ApiError::token_rotated()),
        };
        let Some(input) = input.ok_or_else(ApiError::shutting_down)?? else { return Ok(None) };
        let (token, prompt) = (state.tokens.issue_turn_token(&input), input.prompt());
        encode_result(&GivenTurn { input, token, prompt }).map(Some)
    }
    .await;
    match result.transpose() {
        Some(result) => access.reject_if_revoked(result).await.map(PollResponse::Turn),
        // The token may have been revoked while the poll waited.
        None => access.get_token_status().await.map(|_| PollResponse::TimedOut),
    }
}

pub(super) async fn renew_lease(
    access: Access,
    PathParameters((run, turn)): PathParameters<(RunId, TurnId)>,
    _: BufferedBody,
) -> ApiResult<Heartbeat> {
    let (run, turn) = authorize_turn(&access, &run, turn).await?;
    encode_result(&Heartbeat { running: run.heartbeat(turn).await? })
}

pub(super) async fn report_progress(
    access: Access,
    PathParameters((run, turn)): PathParameters<(RunId, TurnId)>,
    body: JsonBody<TurnProgress>,
) -> ApiResult<Heartbeat> {
    let (run, turn) = authorize_turn(&access, &run, turn).await?;
    let report = async {
        run.report_progress(turn.clone(), body.parse()?).await?;
        encode_result(&Heartbeat { running: run.heartbeat(turn).await? })
    };
    access.reject_if_revoked(report.await).await
}

pub(super) async fn end_turn(
    access: Access,
    PathParameters((run, turn)): PathParameters<(RunId, TurnId)>,
    body: JsonBody<TurnEnd>,
) -> ApiResult<EndTurnResult> {
    let (run, turn) = authorize_turn(&access, &run, turn).await?;
    let end = async { encode_reply(run.end_turn(turn, body.parse()?).await?) };
    access.reject_if_revoked(end.await).await
}

/// Accepts the token of turn `id`, the token of its member, and the user's token.
pub(super) async fn authorize_turn(
    access: &Access,
    run: &RunId,
    id: TurnId,
) -> Result<(Run, TurnRef), ApiError> {
    let run = access.authorize_run(run).await?;
    if let Some(Subject::Turn(token_turn)) = access.subject() {
        if token_turn.turn != id {
            return Err(access.deny_access("This token is for another turn.").await);
        }
        return Ok((run, token_turn.clone()));
    }
    let info = run.read_state(RequiredTasks::Current, move |state, _| state.turn(id)).await?;
    let info = info.ok_or_else(|| {
        Code::InvalidContext
            .with_message(format!("This run has no {id}. Use the id that the poll returned."))
    })?;
    Ok((access.authorize_runner(run.id(), &info.agent).await?, info.turn))
}

/// Parses the duration in the query parameter `name`. A number without a unit is in seconds.
fn parse_span(name: &str, text: Option<String>) -> Result<Option<Span>, ApiError> {
    let span = text.map(|text| match text.parse::<f64>() {
        Ok(_) => format!("{text}s").parse(),
        Err(_) => text.parse(),
    });
    span.transpose().map_err(|cause| ApiError::invalid_arguments(format!("`{name}`: {cause}.")))
}
