//! Reads a run's log, as pages or as server-sent events.

use std::convert::Infallible;

use axum::extract::FromRequestParts;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use http::header::ACCEPT;
use http::request::Parts;
use orgrun::store::Reader;
use orgrun::{Code, Engine, Error, LogEntry, RequiredTasks, Run, RunId, Seq};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::access::Access;
use crate::error::ApiError;
use crate::operation::{Describe, Operation};
use crate::request::{PathParameters, QueryParameters};
use crate::response::{ApiResponse, encode_result};

pub(super) const EVENT_STREAM: &str = "text/event-stream";

/// Consecutive entries of a run's log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LogPage {
    /// The entries in sequence order. The list is empty only at the end of the log.
    pub commits: Vec<LogEntry>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct LogQuery {
    /// The sequence number of the last entry that the client already has. The default is 0.
    #[serde(default)]
    after: Seq,
}

/// The response format that the `Accept` header selects.
pub(super) enum LogFormat {
    Page,
    EventStream { last_event_id: Option<String> },
}

impl<S: Send + Sync> FromRequestParts<S> for LogFormat {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        let get_header = |name: &str| parts.headers.get(name)?.to_str().ok();
        if !get_header(ACCEPT.as_str()).is_some_and(|accept| accept.contains(EVENT_STREAM)) {
            return Ok(Self::Page);
        }
        let last_event_id = get_header("last-event-id").filter(|id| !id.is_empty());
        Ok(Self::EventStream { last_event_id: last_event_id.map(String::from) })
    }
}

/// [`LogResponse`] lists the media types that `Accept` can select.
impl Describe for LogFormat {
    fn describe(_: &mut Operation<'_>) {}
}

pub(super) enum LogResponse {
    Page(ApiResponse<LogPage>),
    EventStream(Response),
}

impl IntoResponse for LogResponse {
    fn into_response(self) -> Response {
        match self {
            Self::Page(page) => page.into_response(),
            Self::EventStream(response) => response,
        }
    }
}

impl Describe for LogResponse {
    fn describe(operation: &mut Operation<'_>) {
        ApiResponse::<LogPage>::describe(operation);
        let schema = json!({"type": "string", "description": "One event for each log entry."});
        operation.add_response_content(EVENT_STREAM, schema);
    }
}

pub(super) async fn read_log(
    access: Access,
    PathParameters(run): PathParameters<RunId>,
    QueryParameters(LogQuery { after }): QueryParameters<LogQuery>,
    format: LogFormat,
) -> Result<LogResponse, ApiError> {
    let run = access.authorize_user(&run).await?;
    match format {
        LogFormat::Page => {
            let entries = read_page(&access.state.engine, run.id(), after).await?;
            encode_result(&LogPage { commits: entries }).map(LogResponse::Page)
        }
        LogFormat::EventStream { last_event_id } => {
            let after = last_event_id.map_or(Ok(after), |id| id.parse()).map_err(|_| {
                ApiError::invalid_arguments("`Last-Event-ID` is not a sequence number. Send the `id` of the last event received.")
            })?;
            follow_log(&access, &run, after).await.map(LogResponse::EventStream)
        }
    }
}

/// Reads the store directly, so a run that cannot be loaded is readable up to its corrupt record.
async fn read_page(engine: &Engine, run: &RunId, after: Seq) -> Result<Vec<LogEntry>, Error> {
    let log = engine.log();
    let entry = log.get_run(run).await?.ok_or_else(|| {
        Code::UnknownRun
            .with_message(format!("There is no run \"{run}\". List the runs, or launch it."))
    })?;
    if after >= entry.seq {
        return Ok(Vec::new());
    }
    Ok(Reader::open_after(log.clone(), run.clone(), after).await?.next_page().await?)
}

/// Entries are read only as fast as the client receives them, so a slow client buffers one page.
async fn follow_log(access: &Access, run: &Run, after: Seq) -> Result<Response, ApiError> {
    let state = &access.state;
    let permit = state.capacity.followers.try_acquire(1)?;
    let last_seq = run.read_state(RequiredTasks::Current, |state, _| state.seq()).await?;
    if after > last_seq {
        return Err(ApiError::invalid_arguments(format!(
            "Cannot resume after log entry {after}: the log of run {} ends at {last_seq}. The run may have been replaced; follow it again from 0.",
            run.id()
        )));
    }
    let events = run.follow(after).await?.into_stream().map(move |entry| {
        // The closure owns `permit`, so it is held until the stream is dropped.
        let _permit = &permit;
        Ok::<_, Infallible>(encode_event(entry).unwrap_or_else(|error| {
            Event::default().event("error").data(error.to_json().to_string())
        }))
    });
    let events = events.take_until(state.config.shutdown.clone().cancelled_owned());
    let events = events.take_until(state.tokens.wait_until_rotated(&access.claims));
    Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
}

fn encode_event(entry: Result<LogEntry, Error>) -> Result<Event, ApiError> {
    let entry = entry?;
    let json = serde_json::to_string(&entry).map_err(ApiError::internal)?;
    Ok(Event::default().id(entry.seq.to_string()).data(json))
}
