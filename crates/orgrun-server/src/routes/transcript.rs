//! Reads a run's transcript, as pages or as server-sent events, and appends to it.

use std::convert::Infallible;
use std::time::Duration;

use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use orgrun::transcript::{TranscriptEntry, TranscriptEvent, TranscriptPage, TranscriptQuery};
use orgrun::{Error, Run, RunId, TurnId, limits};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::log::{EVENT_STREAM, LogFormat};
use super::turns::authorize_turn;
use crate::access::Access;
use crate::error::ApiError;
use crate::operation::{Describe, Operation};
use crate::request::{JsonBody, PathParameters, QueryParameters};
use crate::response::{ApiResponse, ApiResult, encode_result};

/// The interval at which an event stream at the end of the transcript checks for new entries.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const MAX_EVENTS_PER_REQUEST: usize = 256;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TranscriptEvents {
    /// At most 256 events, oldest first.
    events: Vec<TranscriptEvent>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct AppendedEvents {
    /// The number of events in the request.
    received: usize,
}

pub(super) enum TranscriptResponse {
    Page(ApiResponse<TranscriptPage>),
    EventStream(Response),
}

impl IntoResponse for TranscriptResponse {
    fn into_response(self) -> Response {
        match self {
            Self::Page(page) => page.into_response(),
            Self::EventStream(response) => response,
        }
    }
}

impl Describe for TranscriptResponse {
    fn describe(operation: &mut Operation<'_>) {
        ApiResponse::<TranscriptPage>::describe(operation);
        let schema = json!({"type": "string", "description": "One event for each entry."});
        operation.add_response_content(EVENT_STREAM, schema);
    }
}

pub(super) async fn append_transcript(
    access: Access,
    PathParameters((run, turn)): PathParameters<(RunId, TurnId)>,
    body: JsonBody<TranscriptEvents>,
) -> ApiResult<AppendedEvents> {
    let (run, turn) = authorize_turn(&access, &run, turn).await?;
    let append = async {
        let TranscriptEvents { events } = body.parse()?;
        let received = events.len();
        limits::check("request", received, MAX_EVENTS_PER_REQUEST, "events")
            .map_err(Error::from)?;
        run.append_transcript(turn, events).await?;
        encode_result(&AppendedEvents { received })
    };
    access.reject_if_revoked(append.await).await
}

pub(super) async fn read_transcript(
    access: Access,
    PathParameters(run): PathParameters<RunId>,
    QueryParameters(mut query): QueryParameters<TranscriptQuery>,
    format: LogFormat,
) -> Result<TranscriptResponse, ApiError> {
    let run = access.authorize_user(&run).await?;
    let LogFormat::EventStream { last_event_id } = format else {
        return encode_result(&run.read_transcript(query).await?).map(TranscriptResponse::Page);
    };
    if let Some(id) = last_event_id {
        let message = "`Last-Event-ID` is not a cursor. Send the `id` of the last event received.";
        query.after = id.parse().map_err(|_| ApiError::invalid_arguments(message))?;
        query.last = None;
    }
    follow_transcript(&access, run, query).await.map(TranscriptResponse::EventStream)
}

/// Pages are read only as fast as the client receives them, so a slow client buffers one page.
async fn follow_transcript(
    access: &Access,
    run: Run,
    query: TranscriptQuery,
) -> Result<Response, ApiError> {
    let state = &access.state;
    let permit = state.capacity.followers.try_acquire(1)?;
    // An error in the first page is the response, which lets a peer forward the request.
    let first_page = run.read_transcript(query.clone()).await?;
    let query = query.continue_after(&first_page);
    let later_pages = stream::unfold(Some((run, query)), async |position| {
        let (run, query) = position?;
        Some(match run.read_transcript(query.clone()).await {
            Ok(page) => {
                if page.entries.is_empty() {
                    tokio::time::sleep(POLL_INTERVAL).await;
                }
                let query = query.continue_after(&page);
                (Ok(page), Some((run, query)))
            }
            Err(error) => (Err(error), None),
        })
    });
    let events = stream::iter([Ok(first_page)]).chain(later_pages).flat_map(move |page| {
        // The closure owns `permit`, so it is held until the stream is dropped.
        let _permit = &permit;
        stream::iter(encode_page(page).into_iter().map(Ok::<_, Infallible>))
    });
    let events = events.take_until(state.config.shutdown.clone().cancelled_owned());
    let events = events.take_until(state.tokens.wait_until_rotated(&access.claims));
    Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
}

fn encode_page(page: Result<TranscriptPage, Error>) -> Vec<Event> {
    let encode_entry = |entry: &TranscriptEntry| {
        let json = serde_json::to_string(entry).unwrap_or_default();
        Event::default().id(entry.cursor.to_string()).data(json)
    };
    match page.map_err(ApiError::from) {
        Ok(page) => page.entries.iter().map(encode_entry).collect(),
        Err(error) => vec![Event::default().event("error").data(error.to_json().to_string())],
    }
}
