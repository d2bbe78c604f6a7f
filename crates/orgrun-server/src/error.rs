//! The error that handlers return, and its mapping to HTTP status codes.

use std::fmt::Display;
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use http::{HeaderValue, StatusCode, header};
use orgrun::store::StoreError;
use orgrun::{Code, Error, Refusal, limits};
use orgrun_web::RenderError;
use serde_json::{Value, json};

/// A request that the server rejected or that the run refused.
#[derive(Clone, Debug)]
pub(crate) struct ApiError {
    pub status: StatusCode,
    pub code: &'static str,
    pub message: String,
    pub remote_holder: Option<RemoteHolder>,
}

/// A response extension: another host holds the run's lease.
#[derive(Clone, Debug)]
pub(crate) struct RemoteHolder {
    /// The URL that the host has advertised, if any.
    pub address: Option<String>,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code, message: message.into(), remote_holder: None }
    }

    pub fn unauthorized(message: impl Into<String>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "unauthorized", message)
    }

    pub fn token_revoked() -> Self {
        Self::unauthorized("This token was revoked, or its run was deleted. Stop using it.")
    }

    pub fn token_rotated() -> Self {
        Self::unauthorized(
            "This user token was revoked by a rotation. The current one is in host.json in the data directory.",
        )
    }

    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, "forbidden", message)
    }

    /// Truncates `cause`, because a parse error can quote any amount of the request.
    pub fn invalid_arguments(cause: impl Display) -> Self {
        let message = limits::truncate_end(&cause.to_string().into(), 500);
        Code::InvalidArguments.with_message(message).into()
    }

    pub fn overloaded(resource: &str) -> Self {
        let resource = resource.replace('_', " ");
        let message = format!("The host has too many {resource} in flight. Retry in 1 second.");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "overloaded", message)
    }

    pub fn body_timeout(timeout: Duration) -> Self {
        let message = format!("The request body timed out. Send each MiB within {timeout:?}.");
        Self::new(StatusCode::REQUEST_TIMEOUT, "too_slow", message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", message)
    }

    pub fn shutting_down() -> Self {
        Self::unavailable(
            "The host is stopping. After it restarts, retry with the same idempotency key.",
        )
    }

    pub fn internal(cause: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", cause.to_string())
    }

    pub fn to_json(&self) -> Value {
        create_error_reply(self.code, &self.message)
    }
}

pub(crate) fn create_error_reply(code: &str, message: &str) -> Value {
    json!({"ok": false, "replayed": false, "error": {"code": code, "message": message}})
}

impl From<Refusal> for ApiError {
    fn from(Refusal { code, message }: Refusal) -> Self {
        Self::new(get_http_status(code), code.as_str(), message)
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(refusal) => refusal.into(),
            Error::Denied => Self::token_revoked(),
            Error::Overloaded => Self::overloaded("calls"),
            Error::Stopped => Self::shutting_down(),
            Error::Store(StoreError::Elsewhere { ref address, .. }) => Self {
                remote_holder: Some(RemoteHolder { address: address.clone() }),
                ..Self::unavailable(error.to_string())
            },
            Error::Restarted | Error::NotHosting | Error::Store(StoreError::Unavailable(_)) => {
                Self::unavailable(error.to_string())
            }
            Error::Store(_) => {
                Self::new(StatusCode::INTERNAL_SERVER_ERROR, "storage", error.to_string())
            }
            _ => Self::internal(error),
        }
    }
}

impl From<RenderError> for ApiError {
    fn from(error: RenderError) -> Self {
        match error {
            RenderError::Engine(error) => error.into(),
            RenderError::Join(error) => Self::internal(error),
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = create_json_response(self.status, self.to_json().to_string().into());
        if let Some(holder) = self.remote_holder {
            response.extensions_mut().insert(holder);
        }
        let (name, value) = match self.status {
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::SERVICE_UNAVAILABLE => (header::RETRY_AFTER, "1"),
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}

pub(crate) fn create_json_response(status: StatusCode, json: Vec<u8>) -> Response {
    let mut response = Response::new(json.into());
    *response.status_mut() = status;
    let content_type = HeaderValue::from_static("application/json");
    response.headers_mut().insert(header::CONTENT_TYPE, content_type);
    response
}

pub(crate) fn get_http_status(code: Code) -> StatusCode {
    match code {
        Code::InvalidArguments
        | Code::InvalidContext
        | Code::LimitExceeded
        | Code::ReservedMetadata => StatusCode::BAD_REQUEST,
        Code::NotWriter | Code::NotTaskHolder | Code::NotUser => StatusCode::FORBIDDEN,
        Code::UnknownTask | Code::UnknownMember | Code::UnknownTool | Code::UnknownRun => {
            StatusCode::NOT_FOUND
        }
        Code::StaleTurn
        | Code::CallIdConflict
        | Code::RunNotAccepting
        | Code::TaskExists
        | Code::TaskTerminal
        | Code::TaskInProgress
        | Code::DependencyCycle
        | Code::NotWaiting
        | Code::UnreadMail
        | Code::MergeInProgress
        | Code::StaleJob
        | Code::RunExists => StatusCode::CONFLICT,
    }
}
