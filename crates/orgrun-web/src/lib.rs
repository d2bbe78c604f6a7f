//! Renders the web page and the HTML report of an orgrun run.
//!
//! All markup is rendered here from the run's log, and the page's script only patches it into the
//! DOM. The caller provides routing and authentication: it serves [`list_assets`] to any client,
//! and the results of [`render_view`] and [`render_report`] to the run's user only.

mod blocking;
mod document;
mod format;
mod frame;
mod graph;
mod live;
mod model;
mod query;
mod replay_cache;
mod report;
mod scale;
mod views;

pub use blocking::RenderError;
pub use document::{Asset, CONTENT_SECURITY_POLICY, list_assets};
pub use live::{View, render_view};
pub use query::{ViewQuery, format_run_query};
pub use replay_cache::ReplayCache;
pub use report::{HtmlReport, render_report};
