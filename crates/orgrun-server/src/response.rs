//! JSON responses in the reply envelope: `ok`, `replayed`, and `result` or `error`.

use std::marker::PhantomData;

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use orgrun::Reply;
use schemars::JsonSchema;
use serde::Serialize;

use crate::error::{ApiError, create_json_response, get_http_status};
use crate::operation::{Describe, Operation};

pub(crate) type ApiResult<T> = Result<ApiResponse<T>, ApiError>;

/// A serialized reply whose `result` has the schema of `T`.
pub(crate) struct ApiResponse<T> {
    response: Response,
    result_type: PhantomData<fn() -> T>,
}

impl<T> ApiResponse<T> {
    fn new(status: StatusCode, json: Vec<u8>) -> Self {
        Self { response: create_json_response(status, json), result_type: PhantomData }
    }

    pub fn status(&self) -> StatusCode {
        self.response.status()
    }
}

impl<T> IntoResponse for ApiResponse<T> {
    fn into_response(self) -> Response {
        self.response
    }
}

impl<T: JsonSchema> Describe for ApiResponse<T> {
    fn describe(operation: &mut Operation<'_>) {
        let schema = operation.get_schema::<T>();
        operation.set_result(schema);
    }
}

/// Wraps `result` in a successful reply.
pub(crate) fn encode_result<T: Serialize>(result: &T) -> ApiResult<T> {
    let mut json = Vec::with_capacity(1024);
    json.extend_from_slice(br#"{"ok":true,"replayed":false,"result":"#);
    serde_json::to_writer(&mut json, result).map_err(ApiError::internal)?;
    json.push(b'}');
    Ok(ApiResponse::new(StatusCode::OK, json))
}

/// Returns a run's `reply` unchanged, because a replayed one must match its stored receipt.
pub(crate) fn encode_reply<T>(reply: Reply) -> ApiResult<T> {
    let status = match &reply.result {
        Ok(_) => StatusCode::OK,
        Err(refusal) => get_http_status(refusal.code),
    };
    Ok(ApiResponse::new(status, serde_json::to_vec(&reply).map_err(ApiError::internal)?))
}
