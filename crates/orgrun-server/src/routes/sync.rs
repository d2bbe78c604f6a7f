//! Synchronizing a run with a plan.

use axum::body::Body;
use axum::extract::{FromRequest, Request};
use futures_util::TryStreamExt;
use orgrun::results::SyncResult;
use orgrun::{RunId, SyncScope, limits};

use crate::access::Access;
use crate::error::ApiError;
use crate::operation::{Describe, JSON, Operation};
use crate::plan_sync::SyncRequest;
use crate::request::PathParameters;
use crate::response::{ApiResult, encode_result};

/// A plan at the size limit is larger as JSON, which repeats every key and every heading.
const MAX_BODY_BYTES: usize = 4 * limits::PLAN_BYTES;

/// A body that can exceed the usual size limit, and so is read only after the user is authorized.
pub(super) struct SyncBody(Body);

impl<S: Send + Sync> FromRequest<S> for SyncBody {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        Ok(Self(request.into_body()))
    }
}

impl Describe for SyncBody {
    fn describe(operation: &mut Operation<'_>) {
        let schema = operation.get_schema::<SyncRequest>();
        operation.set_request_body(JSON, schema);
    }
}

/// Idempotent: repeating the request finds no difference.
pub(super) async fn sync_plan(
    access: Access,
    PathParameters(run): PathParameters<RunId>,
    body: SyncBody,
) -> ApiResult<SyncResult> {
    let run = access.authorize_user(&run).await?;
    let (mut chunks, timeout) = (body.0.into_data_stream(), access.state.config.request_timeout);
    let mut bytes = Vec::new();
    loop {
        let chunk = tokio::time::timeout(timeout, chunks.try_next()).await;
        let chunk = chunk.map_err(|_| ApiError::body_timeout(timeout))?;
        let Some(chunk) = chunk.map_err(ApiError::invalid_arguments)? else { break };
        limits::check("request's body", bytes.len() + chunk.len(), MAX_BODY_BYTES, "bytes")?;
        bytes.extend_from_slice(&chunk);
    }
    let parse_body = move || serde_json::from_slice::<SyncRequest>(&bytes);
    let request = tokio::task::spawn_blocking(parse_body).await.map_err(ApiError::internal)?;
    let request = request.map_err(|error| {
        ApiError::invalid_arguments(format!("The body is not a plan: {error}. Correct it."))
    })?;
    encode_result(&request.apply(&run, SyncScope::All).await?)
}
