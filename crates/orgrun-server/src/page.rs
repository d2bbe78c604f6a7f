//! The routes of the web page and the HTML report, both of which `orgrun_web` renders.

use std::sync::Arc;

use axum::Router;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::header;
use orgrun::RunId;
use orgrun::replay::Moment;
use orgrun_web::{Asset, HtmlReport, View, ViewQuery};
use serde::Deserialize;

use crate::access::Access;
use crate::request::QueryParameters;
use crate::response::{ApiResult, encode_result};
use crate::state::AppState;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ReportQuery {
    run: RunId,
    #[serde(default)]
    at: Moment,
}

/// Returns the page's routes. Only the static assets are served without a token.
pub(crate) fn create_page_router() -> Router<Arc<AppState>> {
    let router =
        Router::new().route("/ui/view", get(get_view)).route("/ui/report", get(get_report));
    orgrun_web::list_assets().fold(router, |router, asset| {
        router.route(&format!("/{}", asset.path), get(move || async move { serve_asset(asset) }))
    })
}

fn serve_asset(asset: Asset) -> Response {
    let headers = [
        (header::CONTENT_TYPE, asset.content_type),
        (header::CONTENT_SECURITY_POLICY, orgrun_web::CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-cache"),
        (header::HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
    ];
    (headers, asset.body).into_response()
}

async fn get_view(
    access: Access,
    QueryParameters(query): QueryParameters<ViewQuery>,
) -> ApiResult<View> {
    access.require_user().await?;
    let (state, engine) = (&access.state, &access.state.engine);
    let open_run = |run: &RunId| access.apply_command_context(engine.run(run));
    let runs_agents = state.config.runs_agents;
    encode_result(
        &orgrun_web::render_view(engine, &state.replay_cache, query, runs_agents, open_run).await?,
    )
}

async fn get_report(
    access: Access,
    QueryParameters(query): QueryParameters<ReportQuery>,
) -> ApiResult<HtmlReport> {
    let run = access.authorize_user(&query.run).await?;
    encode_result(&orgrun_web::render_report(&run, query.at).await?)
}
