//! Extractors that enforce the request limits and reject with an [`ApiError`].

use std::marker::PhantomData;
use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use bytes::Bytes;
use http::StatusCode;
use http::request::Parts;
use http_body_util::BodyExt;
use hyper::body::Body as _;
use orgrun::{CallId, Code, Refusal, limits};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

use crate::capacity::Permit;
use crate::error::ApiError;
use crate::headers;
use crate::operation::{Describe, JSON, Operation};
use crate::state::AppState;

/// Bodies up to this size are not counted against `max_body_bytes`, so large bodies cannot starve
/// heartbeats and ordinary calls. `max_requests` bounds their total size.
pub(crate) const SMALL_BODY_BYTES: usize = 16 << 10;
/// JSON delimiters, the estimated bytes of memory that each takes once parsed, and their names.
const DELIMITER_SIZES: [(u8, usize, &str); 3] =
    [(b'{', 32, "opening braces"), (b'[', 32, "opening brackets"), (b',', 8, "commas")];

/// A complete request body, counted against `max_body_bytes` until it is dropped.
pub(crate) struct BufferedBody {
    bytes: Bytes,
    _permits: Vec<Permit>,
}

impl FromRequest<Arc<AppState>> for BufferedBody {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &Arc<AppState>) -> Result<Self, ApiError> {
        let (mut body, timeout) = (request.into_body(), state.config.request_timeout);
        let content_length = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        let (mut permits, mut reserved_bytes) = (Vec::new(), SMALL_BODY_BYTES);
        let mut reserve_bytes = |size: usize| {
            limits::check("request's body", size, limits::REQUEST_BYTES, "bytes")
                .map_err(create_too_large_error)?;
            if size > reserved_bytes {
                let required_bytes = size.next_multiple_of(SMALL_BODY_BYTES);
                let missing_bytes = required_bytes - reserved_bytes;
                permits.push(state.capacity.body_bytes.try_acquire(missing_bytes)?);
                reserved_bytes = required_bytes;
            }
            Ok::<(), ApiError>(())
        };
        reserve_bytes(content_length)?;
        let (mut bytes, start_time) = (Vec::with_capacity(content_length), Instant::now());
        while !body.is_end_stream() {
            let deadline = start_time + timeout * (1 + (bytes.len() >> 20) as u32);
            let frame = timeout_at(deadline, body.frame()).await;
            let Some(frame) = frame.map_err(|_| ApiError::body_timeout(timeout))? else { break };
            let frame = frame.map_err(|_| {
                ApiError::invalid_arguments("The request body is truncated or malformed.")
            })?;
            if let Some(data) = frame.data_ref() {
                reserve_bytes(bytes.len() + data.len())?;
                bytes.extend_from_slice(data);
            }
        }
        reserve_bytes(estimate_parsed_size(&bytes, 1)?)?;
        Ok(Self { bytes: bytes.into(), _permits: permits })
    }
}

/// A body that is read only to keep the connection reusable has no schema.
impl Describe for BufferedBody {
    fn describe(_: &mut Operation<'_>) {}
}

impl BufferedBody {
    pub fn to_bytes(&self) -> Bytes {
        self.bytes.clone()
    }
}

/// Estimates the memory that `copy_count` parsed copies of `json` take, and rejects `json` if that
/// exceeds the request size limit.
pub(crate) fn estimate_parsed_size(json: &[u8], copy_count: usize) -> Result<usize, ApiError> {
    DELIMITER_SIZES.iter().try_fold(0, |max_size, (delimiter, size, unit)| {
        let count = json.iter().filter(|byte| *byte == delimiter).count();
        let size = size * copy_count;
        limits::check("request's body", count, limits::REQUEST_BYTES / size, unit)
            .map_err(create_too_large_error)?;
        Ok(max_size.max(count * size))
    })
}

fn create_too_large_error(refusal: Refusal) -> ApiError {
    ApiError { status: StatusCode::PAYLOAD_TOO_LARGE, ..refusal.into() }
}

/// A buffered body with the schema of `T`. The handler parses it after authorizing the request.
pub(crate) struct JsonBody<T> {
    body: BufferedBody,
    content_type: PhantomData<fn() -> T>,
}

impl<T> FromRequest<Arc<AppState>> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &Arc<AppState>) -> Result<Self, ApiError> {
        let body = BufferedBody::from_request(request, state).await?;
        Ok(Self { body, content_type: PhantomData })
    }
}

impl<T: JsonSchema> Describe for JsonBody<T> {
    fn describe(operation: &mut Operation<'_>) {
        let schema = operation.get_schema::<T>();
        operation.set_request_body(JSON, schema);
    }
}

impl<T> JsonBody<T> {
    /// Returns the body without a byte order mark, or `{}` if it is empty.
    pub fn as_bytes(&self) -> &[u8] {
        let bytes = &self.body.bytes;
        let json = bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes).trim_ascii();
        if json.is_empty() { b"{}" } else { json }
    }
}

impl<T: DeserializeOwned> JsonBody<T> {
    pub fn parse(&self) -> Result<T, ApiError> {
        let json = self.as_bytes();
        // Tracking the field path is slow, so only an invalid body is parsed a second time with it.
        serde_json::from_slice(json).map_err(|error| {
            let deserializer = &mut serde_json::Deserializer::from_slice(json);
            let cause = serde_path_to_error::deserialize::<_, T>(deserializer).err();
            let cause = cause.map_or(error.to_string(), |cause| cause.to_string());
            ApiError::invalid_arguments(format!("Invalid JSON request body: {cause}."))
        })
    }
}

/// The parameters in a route's path.
pub(crate) struct PathParameters<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for PathParameters<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let path = Path::from_request_parts(parts, state).await;
        Ok(Self(path.map_err(ApiError::invalid_arguments)?.0))
    }
}

/// [`Operation::new`] takes the parameters' names from the route's path.
impl<T> Describe for PathParameters<T> {
    fn describe(_: &mut Operation<'_>) {}
}

/// The parameters in a query string.
pub(crate) struct QueryParameters<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for QueryParameters<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        Ok(Self(Query::try_from_uri(&parts.uri).map_err(ApiError::invalid_arguments)?.0))
    }
}

impl<T: JsonSchema> Describe for QueryParameters<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.add_query_parameters::<T>();
    }
}

/// The `Idempotency-Key` header, which is the call id.
pub(crate) struct IdempotencyKey<const IS_REQUIRED: bool>(pub Option<CallId>);

pub(crate) type OptionalKey = IdempotencyKey<false>;
/// The handler reports a missing key only after authorizing the request.
pub(crate) type RequiredKey = IdempotencyKey<true>;

impl RequiredKey {
    pub fn into_call_id(self) -> Result<CallId, ApiError> {
        let message = "This needs an `Idempotency-Key` header: an id that is unique to this call. Repeat it only to retry.";
        self.0.ok_or_else(|| Code::InvalidContext.with_message(message).into())
    }
}

impl<S: Send + Sync, const IS_REQUIRED: bool> FromRequestParts<S> for IdempotencyKey<IS_REQUIRED> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let key = parts.headers.get(headers::IDEMPOTENCY_KEY);
        let key = key.map(|key| str::from_utf8(key.as_bytes())).transpose().map_err(|_| {
            Code::InvalidContext
                .with_message("The `Idempotency-Key` is not UTF-8. Use an ASCII id.")
        })?;
        Ok(Self(key.map(CallId::from)))
    }
}

impl<const IS_REQUIRED: bool> Describe for IdempotencyKey<IS_REQUIRED> {
    fn describe(operation: &mut Operation<'_>) {
        operation.add_idempotency_key(IS_REQUIRED);
    }
}
