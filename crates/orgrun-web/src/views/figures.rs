//! Task progress, and the run's usage relative to its policy limits.

use maud::{Html, html};
use orgrun::{Cost, Span, Summary, TaskPhase};

use super::widgets::render_badge;
use super::work::format_phase;
use crate::format::{format_cost, format_duration, format_number, format_percent};
use crate::model::PageModel;

/// The order of the progress bar's segments, and of the task table's filter options.
pub const PHASE_DISPLAY_ORDER: [TaskPhase; TaskPhase::ALL.len()] = [
    TaskPhase::Completed,
    TaskPhase::Submitted,
    TaskPhase::Running,
    TaskPhase::NeedsUser,
    TaskPhase::Stuck,
    TaskPhase::Failed,
    TaskPhase::Waiting,
    TaskPhase::Ready,
    TaskPhase::Blocked,
    TaskPhase::Cancelled,
];
/// The percentage of a limit from which its meter has the warning colour.
const WARNING_PERCENT: f64 = 90.0;

pub fn render_figures(model: &PageModel) -> Html {
    let Summary { policy, usage, turns_started, .. } = &model.summary;
    let duration = model.frame.state.get_active_duration(model.now);
    let max_cost = policy.max_cost.map(|cost| cost.0);
    let max_millis = policy.max_duration.map(|span| span.0);
    html! {
        section.card.figures id="figures" aria-label="Progress and usage" {
            (render_progress(model))
            (render_meter("Turns", *turns_started, policy.max_turns, format_number))
            (render_meter("Tokens", usage.tokens(), policy.max_tokens, format_number))
            (render_meter("Cost", usage.cost.0, max_cost, |value| format_cost(Cost(value), policy)))
            (render_meter("Time", duration.0, max_millis, |millis| format_duration(Span(millis))))
        }
    }
}

fn render_progress(model: &PageModel) -> Html {
    let counts = model.summary.counts;
    let format_share =
        |count: u64| format_percent(100.0 * count as f64 / counts.total().max(1) as f64);
    let (mut segments, mut offset) = (Vec::new(), 0);
    for phase in PHASE_DISPLAY_ORDER {
        let count = model.count_tasks(phase);
        if count > 0 {
            segments.push((phase, offset, count));
        }
        offset += count;
    }
    html! {
        div id="progress" {
            h2 { "Tasks" }
            p {
                b { (format_number(counts.completed)) }
                " of " (format_number(counts.total())) " completed"
            }
            svg.meter aria-hidden="true" {
                @for &(phase, offset, count) in &segments {
                    rect class=(phase.as_str()) x=(format_share(offset))
                        width=(format_share(count)) height="100%" {}
                }
            }
            div.meta {
                @for &(phase, _, count) in &segments {
                    @if phase != TaskPhase::Completed {
                        (render_badge(phase, &format!("{} {}", format_number(count), format_phase(phase))))
                    }
                }
            }
        }
    }
}

fn render_meter(
    name: &str,
    value: u64,
    limit: Option<u64>,
    format_value: impl Fn(u64) -> String,
) -> Html {
    html! {
        div id=(name.to_lowercase()) {
            h2 { (name) }
            p { b { (format_value(value)) } }
            @if let Some(limit) = limit {
                @let percent = (100.0 * value as f64 / limit.max(1) as f64).min(100.0);
                svg.meter aria-hidden="true" {
                    rect class=(if percent < WARNING_PERCENT { "running" } else { "stuck" })
                        width=(format_percent(percent)) height="100%" {}
                }
                p.meta { (percent.floor()) "% of " (format_value(limit)) }
            } @else {
                p.meta.unlimited { "no limit" }
            }
        }
    }
}
