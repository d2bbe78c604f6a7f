//! Replay, verification, fork, export and restore. These read the log, so they never block a run.

use axum::body::Body;
use axum::extract::{FromRequest, Request};
use axum::response::{IntoResponse, Response};
use futures_util::TryStreamExt;
use http::header::CONTENT_TYPE;
use orgrun::replay::{Diff, Export, Moment, Report, TurnReport, Verified};
use orgrun::{Code, Digest, Engine, Error, RunId, RunView, Summary, TurnId, limits};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio_util::io::SyncIoBridge;

use crate::access::Access;
use crate::error::ApiError;
use crate::operation::{Describe, Operation};
use crate::request::{JsonBody, OptionalKey, PathParameters, QueryParameters};
use crate::response::{ApiResult, encode_result};

const JSON_LINES: &str = "application/jsonl";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct MomentQuery {
    #[serde(default)]
    at: Moment,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct DiffQuery {
    from: Moment,
    #[serde(default)]
    to: Moment,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Fork {
    #[serde(default)]
    at: Moment,
    /// The new run's name. The default is the source run's name with the suffix `-fork`.
    name: Option<RunId>,
}

/// An empty object. A store that fails verification returns an error instead.
#[derive(Serialize, JsonSchema)]
pub(super) struct VerifyStoreResult {}

/// A streamed response body in JSON Lines.
pub(super) struct ExportResponse(Body);

impl IntoResponse for ExportResponse {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, JSON_LINES)], self.0).into_response()
    }
}

impl Describe for ExportResponse {
    fn describe(operation: &mut Operation<'_>) {
        operation.add_response_content(JSON_LINES, json!({"type": "string"}));
    }
}

/// A streamed request body in JSON Lines. It has no size limit, because an export has none.
pub(super) struct RestoreBody(Body);

impl<S: Send + Sync> FromRequest<S> for RestoreBody {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        Ok(Self(request.into_body()))
    }
}

impl Describe for RestoreBody {
    fn describe(operation: &mut Operation<'_>) {
        operation.set_request_body(JSON_LINES, json!({"type": "string"}));
    }
}

pub(super) async fn replay_run(
    access: Access,
    PathParameters(run): PathParameters<RunId>,
    QueryParameters(query): QueryParameters<MomentQuery>,
) -> ApiResult<RunView> {
    encode_result(&access.authorize_user(&run).await?.history().view_at(query.at).await?)
}

pub(super) async fn diff_moments(
    access: Access,
    PathParameters(run): PathParameters<RunId>,
    QueryParameters(query): QueryParameters<DiffQuery>,
) -> ApiResult<Diff> {
    encode_result(&access.authorize_user(&run).await?.history().diff(query.from, query.to).await?)
}

pub(super) async fn get_turn_report(
    access: Access,
    PathParameters((run, turn)): PathParameters<(RunId, TurnId)>,
) -> ApiResult<TurnReport> {
    encode_result(&access.authorize_user(&run).await?.history().turn(turn).await?)
}

pub(super) async fn get_run_report(
    access: Access,
    PathParameters(run): PathParameters<RunId>,
    QueryParameters(query): QueryParameters<MomentQuery>,
) -> ApiResult<Report> {
    let history = access.authorize_user(&run).await?.history();
    encode_result(&history.report(query.at, access.state.engine.now()).await?)
}

pub(super) async fn verify_run(
    access: Access,
    PathParameters(run): PathParameters<RunId>,
) -> ApiResult<Verified> {
    encode_result(&access.authorize_user(&run).await?.history().verify().await?)
}

pub(super) async fn verify_store(access: Access) -> ApiResult<VerifyStoreResult> {
    access.require_user().await?;
    access.state.engine.log().check().await.map_err(Error::from)?;
    encode_result(&VerifyStoreResult {})
}

pub(super) async fn fork_run(
    access: Access,
    PathParameters(run): PathParameters<RunId>,
    key: OptionalKey,
    body: JsonBody<Fork>,
) -> ApiResult<Summary> {
    let (history, engine) = (access.authorize_user(&run).await?.history(), &access.state.engine);
    let fork = body.parse()?;
    let prefix = &run.as_str()[..run.as_str().floor_char_boundary(limits::ID_BYTES - 24)];
    let name = match (fork.name, key.0) {
        (Some(name), _) => name,
        // The name is a function of the request, so that a retry finds the first attempt's run.
        (None, Some(key)) => {
            let digest = Digest::compute(format!("{run}\n{}\n{key}", fork.at)).to_string();
            let name = RunId::from(format!("{prefix}-fork-{}", &digest[..12]));
            if engine.log().get_run(&name).await.map_err(Error::from)?.is_some() {
                return encode_result(&access.authorize_user(&name).await?.summary().await?);
            }
            name
        }
        (None, None) => find_unused_fork_name(engine, prefix).await?,
    };
    encode_result(&history.fork(engine, fork.at, name).await?.summary().await?)
}

async fn find_unused_fork_name(engine: &Engine, prefix: &str) -> Result<RunId, Error> {
    let (mut name, mut fork_number) = (RunId::from(format!("{prefix}-fork")), 1);
    while engine.log().get_run(&name).await?.is_some() {
        fork_number += 1;
        name = format!("{prefix}-fork-{fork_number}").into();
    }
    Ok(name)
}

pub(super) async fn export_run(
    access: Access,
    PathParameters(run): PathParameters<RunId>,
) -> Result<ExportResponse, ApiError> {
    let lines = access.authorize_user(&run).await?.history().export().await?;
    // The closure owns `access`, so its permit is held until the stream is dropped.
    let lines = lines.inspect_ok(move |_| {
        let _access = &access;
    });
    Ok(ExportResponse(Body::from_stream(lines)))
}

/// Parses the body as it arrives, and stops reading at the first invalid line.
pub(super) async fn restore_run(access: Access, body: RestoreBody) -> ApiResult<Summary> {
    access.require_user().await?;
    let (mut writer, reader) = tokio::io::duplex(64 << 10);
    let parser = tokio::task::spawn_blocking(|| Export::read(SyncIoBridge::new(reader)));
    let (mut chunks, timeout) = (body.0.into_data_stream(), access.state.config.request_timeout);
    loop {
        let chunk = tokio::time::timeout(timeout, chunks.try_next()).await;
        let chunk = chunk.map_err(|_| ApiError::body_timeout(timeout))?;
        match chunk.map_err(ApiError::invalid_arguments)? {
            Some(chunk) if writer.write_all(&chunk).await.is_ok() => {}
            _ => break,
        }
    }
    drop(writer);
    let export = parser.await.map_err(ApiError::internal)?.map_err(|error| {
        Code::InvalidArguments.with_message(format!("{error}. Nothing was restored."))
    })?;
    let run = access.apply_command_context(export.restore(&access.state.engine).await?);
    encode_result(&run.summary().await?)
}
