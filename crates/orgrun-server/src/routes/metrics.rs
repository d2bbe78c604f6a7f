//! `/metrics`, in the OpenMetrics text format.

use axum::response::{IntoResponse, Response};
use http::header::CONTENT_TYPE;
use orgrun::RunStatus;
use prometheus_client::encoding::text;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use crate::access::Access;
use crate::error::ApiError;

pub(crate) async fn export_metrics(access: Access) -> Result<Response, ApiError> {
    access.require_user().await?;
    let (state, mut registry) = (&access.state, Registry::with_prefix("orgrun"));
    state.metrics.register_histograms(&mut registry);

    let usage = state.capacity.pools().map(|pool| (pool.name, pool.count_acquired()));
    registry.register("http_in_hand", "Capacity in use, by kind", create_gauges("kind", usage));

    let runs = state.engine.runs().await?;
    let run_counts = RunStatus::ALL.iter().map(|status| {
        (status.as_str(), runs.iter().filter(|run| run.listing.status == *status).count())
    });
    registry.register("runs", "Stored runs", create_gauges("status", run_counts));
    let loaded_count = ConstGauge::new(state.engine.loaded_run_count() as i64);
    registry.register("runs_loaded", "Runs in memory", loaded_count);
    let entry_count = ConstGauge::new(runs.iter().map(|run| run.seq).sum::<u64>() as i64);
    registry.register("commits_stored", "Log entries in all stored runs", entry_count);

    let mut body = String::new();
    text::encode(&mut body, &registry).map_err(ApiError::internal)?;
    let content_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    Ok(([(CONTENT_TYPE, content_type)], body).into_response())
}

fn create_gauges(
    label: &'static str,
    values: impl IntoIterator<Item = (&'static str, usize)>,
) -> Family<[(&'static str, &'static str); 1], Gauge> {
    let family = Family::<_, Gauge>::default();
    for (name, value) in values {
        family.get_or_create(&[(label, name)]).set(value as i64);
    }
    family
}
