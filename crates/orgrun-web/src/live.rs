//! Renders the content of the live page for one poll request.

use jiff::tz::TimeZone;
use orgrun::{Engine, Error, Run, RunId};
use serde::Serialize;

use crate::blocking::{RenderError, run_blocking};
use crate::model::{PageModel, RenderMode};
use crate::query::ViewQuery;
use crate::replay_cache::ReplayCache;
use crate::views;

/// The interval at which a run with pending work is rendered again without a new log entry, so
/// that its elapsed times advance.
const CLOCK_REFRESH_INTERVAL_MS: i64 = 2000;

/// The response to a poll request of the live page.
#[derive(Debug, Default, Serialize)]
pub struct View {
    /// The displayed run, or `None` for the list of runs.
    run: Option<RunId>,
    /// Changes whenever `html` would change for the same query.
    version: String,
    title: String,
    /// `None` if `version` equals the query's `seen`.
    html: Option<String>,
}

/// Renders the run that `query` selects, or the list of runs if it selects none.
///
/// `runs_agents` states whether this host starts turns. `open_run` returns a handle to the selected
/// run, whose [`Run::command_context`] is used to render the suggested shell commands.
pub async fn render_view(
    engine: &Engine,
    cache: &ReplayCache,
    query: ViewQuery,
    runs_agents: bool,
    open_run: impl FnOnce(&RunId) -> Run,
) -> Result<View, RenderError> {
    let requested_run = match &query.run {
        Some(run) => engine.log().get_run(run).await.map_err(Error::from)?,
        None => None,
    };
    let stored_run = match requested_run {
        Some(stored_run) => stored_run,
        None => match engine.runs().await?.as_slice() {
            [only_run] if query.run.is_none() && !query.runs => only_run.clone(),
            runs => {
                let html = Some(views::render_run_list(runs, query.run.as_ref()).into_string());
                return Ok(View { title: "Runs".into(), html, ..View::default() });
            }
        },
    };
    let command_context = open_run(&stored_run.run).command_context().clone();
    let mut replay = cache.lock_run(engine, &stored_run.run).await;
    let mode = match query.at {
        Some(_) => RenderMode::Historical,
        None if runs_agents => RenderMode::Live,
        None => RenderMode::WithoutAgents,
    };
    let now = (stored_run.listing.pending && mode == RenderMode::Live).then(|| engine.now());
    let run = Some(stored_run.run);
    run_blocking(async move {
        replay.apply_new_entries().await?;
        let clock_tick = now.map_or(0, |now| now.0 / CLOCK_REFRESH_INTERVAL_MS);
        let version = format!("{}-{mode:?}-{clock_tick}", replay.get_head_hash());
        if query.seen.as_ref() == Some(&version) {
            return Ok(View { run, version, ..View::default() });
        }
        let head_seq = replay.get_head_seq();
        let seq = query.at.unwrap_or(head_seq).clamp(1, head_seq.max(1));
        let turn = replay.load_turn_report(query.turn, seq).await?;
        let (frame, layouts) = replay.load_frame(seq).await?;
        let time_zone = TimeZone::get(&query.zone).unwrap_or(TimeZone::UTC);
        let model = PageModel::new(frame, mode, now, time_zone, &command_context);
        let html = views::render_page(&model, &query, head_seq, turn.as_ref(), layouts);
        Ok(View { run, version, title: model.format_title(), html: Some(html.into_string()) })
    })
    .await
}
