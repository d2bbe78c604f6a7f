//! Renders a run as a self-contained HTML document.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use orgrun::replay::{Moment, TurnReport};
use orgrun::{Event, LogEntry, Run, State, TurnId};
use serde::{Deserialize, Serialize};

use crate::blocking::{RenderError, run_blocking};
use crate::frame::Frame;
use crate::graph::LayoutCache;
use crate::model::{PageModel, RenderMode};
use crate::{document, views};

const MAX_REPORT_TURNS: usize = 1000;

/// A run's page as a single file that loads no other resource.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HtmlReport {
    /// The HTML document, including its styles and its script.
    pub html: String,
}

/// Renders the report of `run` at `moment`, with times in the system's time zone.
pub async fn render_report(run: &Run, moment: Moment) -> Result<HtmlReport, RenderError> {
    let (history, command_context) = (run.history(), run.command_context().clone());
    run_blocking(async move {
        let (mut frame, mut turns) = (Frame::default(), BTreeMap::new());
        let apply_entry = |entry: LogEntry| {
            frame.apply(&entry);
            update_turn_reports(&mut turns, &entry, &frame.state);
        };
        history.read_until(moment, apply_entry).await?;
        let time_zone = TimeZone::system();
        let model = PageModel::new(&frame, RenderMode::Report, None, time_zone, &command_context);
        let body = views::render_report_body(&model, turns.values(), &mut LayoutCache::default());
        Ok(HtmlReport { html: document::render_report_document(&model.format_title(), body) })
    })
    .await
}

/// Applies `entry` to the reports of the turns that it mentions, and retains the latest
/// [`MAX_REPORT_TURNS`] reports. `state` is the state after `entry`.
fn update_turn_reports(turns: &mut BTreeMap<TurnId, TurnReport>, entry: &LogEntry, state: &State) {
    let mut turn_ids: Vec<_> = entry.events.iter().filter_map(Event::turn).collect();
    turn_ids.sort_unstable();
    turn_ids.dedup();
    for id in turn_ids {
        if let Some(report) = turns.get_mut(&id) {
            report.follow(entry);
        } else if let Some(report) = TurnReport::from_start_entry(entry, state, id) {
            turns.insert(id, report);
        }
    }
    while turns.len() > MAX_REPORT_TURNS {
        turns.pop_first();
    }
}
