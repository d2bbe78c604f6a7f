//! The page header: the run's name and status, the log slider, and the pause or resume button.

use maud::{Html, html};
use orgrun::{RunActivity, RunStatus, Seq, TaskPhase};
use serde_json::json;

use super::controls::render_button;
use super::widgets::{render_badge, render_run_badge};
use crate::format::format_number;
use crate::model::{PageModel, RenderMode};

pub fn render_header(model: &PageModel, head_seq: Seq) -> Html {
    let summary = &model.summary;
    let is_done = summary.status == RunStatus::Idle
        && summary.standing == RunActivity::Done
        && !model.tasks.is_empty();
    html! {
        header.top.historical[model.mode == RenderMode::Historical] id="top" {
            div.bar {
                div.title {
                    @if model.mode == RenderMode::Report { span.muted { "orgrun" } }
                    @else { a.muted href="?runs=true" title="All runs" { "orgrun" } }
                    span.muted aria-hidden="true" { "/" }
                    h1 { (summary.run) }
                    span id="status" {
                        @if is_done { (render_badge(TaskPhase::Completed, "done")) }
                        @else { (render_run_badge(summary.status)) }
                    }
                }
                @if model.mode == RenderMode::Report {
                    p.muted {
                        "Log entry " (format_number(head_seq)) ", "
                        (model.format_time_with(model.now, "%F %T %Z"))
                    }
                } @else {
                    (render_slider(model, head_seq))
                    div.actions {
                        @if summary.status == RunStatus::Paused {
                            (render_button(model, "top", "Resume", json!([["resume", {}]])))
                        } @else {
                            (render_button(model, "top", "Pause", json!([["pause", {}]])))
                        }
                    }
                }
            }
        }
    }
}

fn render_slider(model: &PageModel, head_seq: Seq) -> Html {
    let (seq, time) = (model.summary.seq, model.format_time(model.summary.updated_at));
    let position = format!("{} of {}", format_number(seq), format_number(head_seq));
    html! {
        div.slider {
            input id="at" type="range" min="1" max=(head_seq) value=(seq) aria-label="Log entry"
                aria-valuetext={ "log entry " (position) ", " (time) };
            span.muted id="position" {
                span.wide { "log entry " } (position) span.wide { " · " (time) }
            }
            @if model.mode == RenderMode::Historical {
                a.button.primary id="live" href="#at=" { "Go live" }
            }
            @else if model.mode == RenderMode::WithoutAgents {
                span id="live" tabindex="-1" { "Latest" }
            }
            @else { span.pulse id="live" tabindex="-1" { "Live" } }
        }
    }
}
