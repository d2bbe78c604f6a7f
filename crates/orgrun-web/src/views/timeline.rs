//! The timeline, which has one lane of turns and stalls for each agent. Horizontal positions and
//! widths are in percent.

use std::collections::BTreeSet;

use maud::{Html, html};
use orgrun::replay::{Stall, StallCause, TurnSpan};
use orgrun::{AgentState, AgentView, TaskPhase, Time};
use serde_json::json;

use super::controls::{render_button, render_interrupt_button};
use super::widgets::{get_turn_style, render_badge};
use crate::format::{format_duration, format_number, format_percent, format_usage};
use crate::model::PageModel;
use crate::query::ViewQuery;
use crate::scale::TimeScale;

/// The number of latest turns that determine the displayed time window.
const WINDOW_TURN_COUNT: usize = 300;
const TICK_POSITIONS: [f64; 5] = [0.0, 25.0, 50.0, 75.0, 100.0];
const MIN_BAR_WIDTH: f64 = 0.3;
/// A label does not fit into a narrower bar at any viewport width.
const MIN_LABELLED_BAR_WIDTH: f64 = 2.5;

pub fn render_timeline(model: &PageModel, query: &ViewQuery) -> Html {
    let (all_turns, now) = (&model.frame.timeline.turns, model.now);
    let (earlier_turns, latest_turns) =
        all_turns.split_at(all_turns.len().saturating_sub(WINDOW_TURN_COUNT));
    let intervals = latest_turns.iter().map(|turn| (turn.from, get_end_time(turn, now)));
    let scale = TimeScale::new(intervals, now);
    let window_start = scale.get_time(0.0);
    // A turn that started before the window is displayed if it overlaps the window.
    let overlapping_turns =
        earlier_turns.iter().filter(|turn| turn.end.is_none_or(|(end, _)| end > window_start));
    let turns: Vec<_> = overlapping_turns.chain(latest_turns).collect();
    let stalls: Vec<_> = (model.frame.timeline.stalls.iter())
        .filter(|stall| stall.task.is_none() && stall.get_end_time(now) > window_start)
        .collect();
    let tick_pattern = match (now - window_start).0 / 1000 {
        0..5 => "%T%.1f",
        5..86_400 => "%T",
        _ => "%b %-d, %R",
    };
    html! {
        section.card id="timeline" {
            header {
                h2 { "Agents" }
                @if !earlier_turns.is_empty() {
                    span.muted {
                        "the last " (WINDOW_TURN_COUNT) " of "
                        (format_number(all_turns.len() as u64)) " turns"
                    }
                }
                (render_legend(&turns, &stalls, &scale))
            }
            @for agent in model.list_agents() {
                @let agent_turns: Vec<_> =
                    turns.iter().filter(|turn| turn.agent == agent.id).collect();
                div.lane id={ "lane-" (agent.id) } {
                    (render_agent_label(model, agent))
                    svg.track {
                        @for (from, to) in &scale.compressed_gaps {
                            (render_gap(&scale, *from, *to))
                        }
                        @for stall in &stalls {
                            @if stall.agent.as_ref().is_none_or(|id| *id == agent.id) {
                                (render_stall(model, &scale, stall))
                            }
                        }
                        @for (index, turn) in agent_turns.iter().enumerate() {
                            @let is_last = index + 1 == agent_turns.len();
                            (render_turn_bar(model, &scale, turn, query, is_last))
                        }
                    }
                }
            }
            @if !turns.is_empty() {
                div.lane id="axis" aria-hidden="true" {
                    div {}
                    div.ticks {
                        @for position in TICK_POSITIONS {
                            span {
                                (model.format_time_with(scale.get_time(position), tick_pattern))
                            }
                        }
                    }
                }
            }
        }
    }
}

fn get_end_time(turn: &TurnSpan, now: Time) -> Time {
    turn.from + turn.duration(now)
}

fn render_agent_label(model: &PageModel, agent: &AgentView) -> Html {
    let phase = match agent.state {
        AgentState::Idle => TaskPhase::Ready,
        AgentState::Working => TaskPhase::Running,
        AgentState::Backoff | AgentState::RateLimited => TaskPhase::Waiting,
        AgentState::Exhausted | AgentState::Absent => TaskPhase::Stuck,
    };
    let waiting_until =
        agent.waiting_until.filter(|until| *until > model.now && phase == TaskPhase::Waiting);
    let badge = match (&agent.turn, waiting_until) {
        (Some(turn), _) if turn.slow => render_badge(TaskPhase::Stuck, "slow"),
        (_, Some(until)) => {
            render_badge(phase, &format!("{} {}", agent.state, format_duration(until - model.now)))
        }
        // The delay of an agent without pending work expires without a log entry.
        (_, None) if phase == TaskPhase::Waiting => render_badge(TaskPhase::Ready, "idle"),
        (_, None) => render_badge(phase, agent.state.as_str()),
    };
    let id_prefix = format!("lane-{}", agent.id);
    html! {
        div.agent {
            b title={ (agent.id) ": " (agent.turns) " turns, " (format_usage(agent.usage, &model.summary.policy)) } {
                (agent.id)
            }
            span title=[&agent.last_error] { (badge) }
            @if let Some(turn) = &agent.turn {
                (render_interrupt_button(model, &id_prefix, turn.id))
            } @else if agent.state == AgentState::Exhausted {
                (render_button(model, &id_prefix, "Retry all", json!([["retry", {}]])))
            }
        }
    }
}

/// Returns the x position and the width of the bar for the interval `from..to`.
fn get_bar_extent(scale: &TimeScale, from: Time, to: Time) -> (f64, f64) {
    let x = scale.get_position(from).min(100.0 - MIN_BAR_WIDTH);
    (x, (scale.get_position(to) - x).max(MIN_BAR_WIDTH))
}

/// Only a lane's last turn is a tab stop, because its panel links to the previous turn.
fn render_turn_bar(
    model: &PageModel,
    scale: &TimeScale,
    turn: &TurnSpan,
    query: &ViewQuery,
    is_last: bool,
) -> Html {
    let (x, width) = get_bar_extent(scale, turn.from, get_end_time(turn, model.now));
    let has_label = width >= MIN_LABELLED_BAR_WIDTH;
    let (x, width) = (format_percent(x), format_percent(width));
    let (phase, status) = get_turn_style(model, turn.turn);
    let label = turn.task.as_ref().map_or("mail", |task| task.as_str());
    let duration = format_duration(turn.duration(model.now));
    html! {
        a id=(turn.turn) class={ "turn " (phase.as_str()) } href={ "#turn=" (turn.turn) }
            tabindex=[(!is_last).then_some(-1)]
            aria-current=[(query.turn == Some(turn.turn)).then_some("true")] {
            title { (turn.turn) ", " (label) ": " (status.replace('_', " ")) ", " (duration) }
            rect x=(x) y="6" width=(width) height="18" {}
            @if has_label {
                foreignObject x=(x) y="6" width=(width) height="18" {
                    div { p { (get_label_prefix(phase)) (label) } }
                }
            }
        }
    }
}

fn get_label_prefix(phase: TaskPhase) -> &'static str {
    match phase {
        TaskPhase::Failed | TaskPhase::Stuck => "× ",
        TaskPhase::Waiting | TaskPhase::Submitted | TaskPhase::NeedsUser => "… ",
        TaskPhase::Running => "▸ ",
        TaskPhase::Cancelled => "– ",
        TaskPhase::Completed | TaskPhase::Ready | TaskPhase::Blocked => "",
    }
}

/// Returns the CSS classes and the label for `cause`.
fn get_stall_style(cause: StallCause) -> (&'static str, &'static str) {
    match cause {
        StallCause::Backoff => ("stall backoff", "backoff"),
        StallCause::RateLimit => ("stall rate-limit", "rate limit"),
        StallCause::Stuck => ("stall exhausted", "exhausted"),
        StallCause::Paused => ("stall paused", "paused"),
    }
}

fn render_stall(model: &PageModel, scale: &TimeScale, stall: &Stall) -> Html {
    let ((class, label), end) = (get_stall_style(stall.cause), stall.get_end_time(model.now));
    let [x1, x2] = [stall.from, end].map(|time| format_percent(scale.get_position(time)));
    html! {
        line class=(class) x1=(x1) x2=(x2) y1="50%" y2="50%" {
            title { (label) ", " (format_duration(end - stall.from)) }
        }
    }
}

fn render_gap(scale: &TimeScale, from: Time, to: Time) -> Html {
    let (x, width) = get_bar_extent(scale, from, to);
    html! {
        rect.gap x=(format_percent(x)) width=(format_percent(width)) height="100%" {
            title { (format_duration(to - from)) " with no turn, not to scale" }
        }
    }
}

/// Renders the legend, which lists only the stall causes that occur in `stalls`.
fn render_legend(turns: &[&TurnSpan], stalls: &[&Stall], scale: &TimeScale) -> Html {
    let stall_styles: BTreeSet<_> =
        stalls.iter().map(|stall| get_stall_style(stall.cause)).collect();
    let turn_styles = [
        (TaskPhase::Completed, "succeeded"),
        (TaskPhase::Failed, "failed"),
        (TaskPhase::Running, "running"),
    ];
    html! {
        div.legend aria-hidden="true" {
            @if !turns.is_empty() {
                @for (phase, label) in turn_styles {
                    span {
                        svg class={ "turn " (phase.as_str()) } {
                            rect y="10" width="100%" height="10" {}
                        }
                        (label)
                    }
                }
            }
            @for (class, label) in stall_styles {
                span { svg { line class=(class) x2="100%" y1="50%" y2="50%" {} } (label) }
            }
            @if !scale.compressed_gaps.is_empty() {
                span { svg { rect.gap y="8" width="100%" height="14" {} } "not to scale" }
            }
        }
    }
}
