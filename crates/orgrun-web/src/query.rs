//! The query string of the live page.

use orgrun::{RunId, Seq, TaskId, TurnId};
use serde::Deserialize;

/// The query parameters that select the content of the live page. All of them are optional.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ViewQuery {
    /// The run to display. If absent, the only run is displayed, or else the list of runs.
    pub(crate) run: Option<RunId>,
    /// Whether to list the runs even if there is only one.
    pub(crate) runs: bool,
    /// The sequence number of the log entry to display. The default is the latest.
    pub(crate) at: Option<Seq>,
    /// The task whose panel is open.
    pub(crate) task: Option<TaskId>,
    /// The turn whose panel is open. It takes precedence over `task`.
    pub(crate) turn: Option<TurnId>,
    /// Whitespace-separated terms that a row of the task table must all contain.
    pub(crate) search: String,
    /// The task phase by which the task table is filtered, or empty for no filter.
    pub(crate) state: String,
    /// The zero-based page index of the task table.
    pub(crate) page: usize,
    /// The IANA name of the client's time zone. An unknown name selects UTC.
    pub(crate) zone: String,
    /// The `version` of the view that the client has cached.
    pub(crate) seen: Option<String>,
}

/// Returns the query string, including its `?`, that selects `run` on the live page.
pub fn format_run_query(run: &str) -> String {
    format!("?{}", encode_parameter("run", run))
}

/// Returns `name=value` in `application/x-www-form-urlencoded` encoding.
pub(crate) fn encode_parameter(name: &str, value: &str) -> String {
    form_urlencoded::Serializer::new(String::new()).append_pair(name, value).finish()
}
