//! Request latency histograms. No label value comes from a client, so their cardinality is bounded.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

pub(crate) struct Metrics {
    request_durations: Family<Labels, Histogram, fn() -> Histogram>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Labels {
    route: Arc<str>,
    status: u16,
}

impl Metrics {
    pub fn new() -> Self {
        let create_histogram = || Histogram::new(exponential_buckets(0.000_25, 4.0, 10));
        Self { request_durations: Family::new_with_constructor(create_histogram) }
    }

    pub fn record_request(&self, route: &str, status: StatusCode, duration: Duration) {
        let labels = Labels { route: route.into(), status: status.as_u16() };
        self.request_durations.get_or_create(&labels).observe(duration.as_secs_f64());
    }

    pub fn register_histograms(&self, registry: &mut Registry) {
        let durations = self.request_durations.clone();
        registry.register("http_request_duration_seconds", "HTTP request latency", durations);
    }
}
