//! The panel with a turn's input, calls and outcome.

use maud::{Html, html};
use orgrun::replay::{RecordedCall, TurnReport};
use orgrun::{Runner, Usage};

use super::controls::render_interrupt_button;
use super::widgets::{
    render_entry_time, render_panel, render_task_link, render_text_section, render_turn_badge,
};
use crate::format::{format_duration, format_usage};
use crate::model::PageModel;

/// The maximum number of listed calls, and of listed events for each call.
const MAX_LIST_ITEMS: usize = 100;

pub fn render_turn_panel(model: &PageModel, report: &TurnReport) -> Html {
    let (input, end) = (&report.input, report.end.as_ref());
    let agent_turns = model.frame.timeline.turns.iter().filter(|span| span.agent == input.agent);
    let previous_turn = agent_turns.clone().rfind(|span| span.turn < input.turn);
    let next_turn = agent_turns.clone().find(|span| span.turn > input.turn);
    let denied_permissions = end.map(|end| {
        String::from_iter(end.denied_permissions.iter().map(|name| format!("{name}\n")))
    });
    let body = html! {
        p.meta {
            @if let Some(span) = previous_turn {
                a.button id="previous-turn" href={ "#turn=" (span.turn) } { "Previous turn" }
            }
            @if let Some(span) = next_turn {
                a.button id="next-turn" href={ "#turn=" (span.turn) } { "Next turn" }
            }
            @if end.is_none() { (render_interrupt_button(model, "panel", input.turn)) }
        }
        dl {
            dt { "Agent" } dd { (input.agent) }
            @if let Runner::Remote { worker: Some(worker), .. } = &report.runner {
                dt { "Worker" } dd { (worker) }
            }
            @if let Some(task) = &input.task {
                dt { "Task" } dd { (render_task_link(&task.id)) " " (task.subject) }
            }
            dt { "Reason" } dd { (input.reason) }
            dt { "Started" }
            dd { (render_entry_time(model, report.started_seq, report.started_at)) }
            dt { "Duration" }
            dd { (format_duration(end.map_or(model.now, |end| end.at) - report.started_at)) }
            @if let Some(end) = end.filter(|end| end.usage != Usage::default()) {
                dt { "Usage" } dd { (format_usage(end.usage, &model.summary.policy)) }
            }
        }
        (render_text_section("Error", end.and_then(|end| end.error.as_deref())))
        (render_text_section("Output", report.output.as_deref()))
        (render_text_section("Question", report.question.as_deref()))
        (render_text_section("Last message", report.last_message.as_deref()))
        (render_text_section("Denied permissions", denied_permissions.as_deref()))
        @if !report.calls.is_empty() {
            section {
                h3 { "Calls" }
                ol {
                    @for call in report.calls.iter().take(MAX_LIST_ITEMS) {
                        (render_call(model, call))
                    }
                    (render_omitted_count(report.calls.len()))
                }
            }
        }
        (render_text_section("Input", Some(report.prompt.as_str())))
    };
    render_panel(&input.turn.to_string(), render_turn_badge(model, input.turn), body)
}

fn render_call(model: &PageModel, call: &RecordedCall) -> Html {
    let RecordedCall { receipt, events, .. } = call;
    html! {
        li {
            p.meta {
                (render_entry_time(model, call.seq, call.at))
                b.name { (receipt.tool) }
                span { (receipt.call_id) }
            }
            @if let Some(error) = &receipt.error { p.text { "Refused: " (error.message) } }
            ul.effects {
                @for event in events.iter().take(MAX_LIST_ITEMS) { li { (event) } }
                (render_omitted_count(events.len()))
            }
            @if let Some(result) = &receipt.result {
                details { summary { "Result" } pre { (format!("{:#}", result.value())) } }
            }
        }
    }
}

fn render_omitted_count(item_count: usize) -> Html {
    html! {
        @if item_count > MAX_LIST_ITEMS {
            li.muted { "and " (item_count - MAX_LIST_ITEMS) " more" }
        }
    }
}
