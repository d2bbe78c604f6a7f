//! The links, badges and panels that several views share.

use maud::{Html, html};
use orgrun::{Ending, RunStatus, Seq, TaskId, TaskPhase, Time, TurnId};

use crate::format::format_number;
use crate::model::{PageModel, RenderMode};
use crate::query::encode_parameter;

pub fn format_task_href(id: &TaskId) -> String {
    format!("#{}", encode_parameter("task", id.as_str()))
}

pub fn render_task_link(id: &TaskId) -> Html {
    html! { a.name href=(format_task_href(id)) { (id) } }
}

pub fn render_turn_link(turn: TurnId) -> Html {
    html! { a.name href={ "#turn=" (turn) } { (turn) } }
}

/// Renders the `time` of log entry `seq`. On the live page, it is a link that moves the slider.
pub fn render_entry_time(model: &PageModel, seq: Seq, time: Time) -> Html {
    let title = format!("log entry {}", format_number(seq));
    html! {
        @if model.mode == RenderMode::Report {
            time title=(title) { (model.format_time(time)) }
        } @else {
            a href={ "#at=" (seq) } title={ "Go to " (title) } tabindex="-1" {
                time { (model.format_time(time)) }
            }
        }
    }
}

/// Renders the icon of `phase`. Each phase has its own shape, so colour is never the only signal.
pub fn render_icon(phase: TaskPhase) -> Html {
    let path_data = match phase {
        TaskPhase::Stuck => "M7 1.5l6 11H1zM7 6v2.6M7 10.6v.1",
        TaskPhase::NeedsUser => "M4.5 4.5a2.5 2.5 0 1 1 2.5 2.5v1.8M7 11.5v.1",
        TaskPhase::Submitted => "M7 12V2.5M3 6.5l4-4l4 4",
        TaskPhase::Failed => "M3 3l8 8M11 3l-8 8",
        TaskPhase::Running => "M4 2.5l7.5 4.5L4 11.5z",
        TaskPhase::Waiting => "M7 1.8a5.2 5.2 0 1 0 .01 0M7 4.3V7l2 1.3",
        TaskPhase::Ready => "M7 2.5a4.5 4.5 0 1 0 .01 0",
        TaskPhase::Blocked => "M3 6.5h8V12H3zM4.7 6.5V4.3a2.3 2.3 0 0 1 4.6 0v2.2",
        TaskPhase::Completed => "M2.5 7.5l3 3l6-7",
        TaskPhase::Cancelled => "M7 2.5a4.5 4.5 0 1 0 .01 0M3.8 10.2l6.4-6.4",
    };
    html! { svg.icon viewBox="0 0 14 14" aria-hidden="true" { path d=(path_data) {} } }
}

/// Renders `label` with the colour and the icon of `phase`.
pub fn render_badge(phase: TaskPhase, label: &str) -> Html {
    html! {
        span class={ "badge " (phase.as_str()) } { (render_icon(phase)) (label.replace('_', " ")) }
    }
}

pub fn render_run_badge(status: RunStatus) -> Html {
    let phase = match status {
        RunStatus::Starting | RunStatus::Working => TaskPhase::Running,
        RunStatus::Idle => TaskPhase::Ready,
        RunStatus::Paused => TaskPhase::Waiting,
        RunStatus::Archived => TaskPhase::Cancelled,
        RunStatus::Failed => TaskPhase::Failed,
    };
    render_badge(phase, status.as_str())
}

/// Returns the phase whose style `turn` is displayed in, and the turn's status label.
pub fn get_turn_style(model: &PageModel, turn: TurnId) -> (TaskPhase, &'static str) {
    let span = model.frame.timeline.turns.get(turn.0.wrapping_sub(1) as usize);
    let Some((span, (_, ending))) = span.and_then(|span| Some((span, span.end?))) else {
        return (TaskPhase::Running, "running");
    };
    // A turn that calls `task_fail` has a successful ending, which would misrepresent its result.
    if let Some((task, TaskPhase::Failed)) = span.task.as_ref().and_then(|id| model.find_task(id))
        && task.attempts.last().is_some_and(|attempt| attempt.turn == turn)
    {
        return (TaskPhase::Failed, "task failed");
    }
    let phase = match ending {
        Ending::Completed | Ending::Ok => TaskPhase::Completed,
        Ending::Failed | Ending::Lost | Ending::TimedOut => TaskPhase::Failed,
        Ending::RateLimited => TaskPhase::Waiting,
        Ending::Interrupted | Ending::Crashed => TaskPhase::Cancelled,
    };
    (phase, ending.as_str())
}

pub fn render_turn_badge(model: &PageModel, turn: TurnId) -> Html {
    let (phase, label) = get_turn_style(model, turn);
    render_badge(phase, label)
}

/// Renders the side panel that contains the details of a task or a turn.
pub fn render_panel(name: &str, badge: Html, body: Html) -> Html {
    html! {
        aside id="panel" tabindex="-1" aria-label=(name) {
            header {
                h2.name { (name) }
                (badge)
                a.button id="close" href="#task=" aria-keyshortcuts="Escape" { "Close" }
            }
            // The id includes `name`, so that opening another panel resets the scroll position.
            div.panel-body id=(encode_parameter("panel-body", name)) { (body) }
        }
    }
}

/// Renders preformatted `text` under `heading`, or nothing if `text` is absent or blank.
pub fn render_text_section(heading: &str, text: Option<&str>) -> Html {
    html! {
        @if let Some(text) = text.filter(|text| !text.trim().is_empty()) {
            section { h3 { (heading) } pre { (text) } }
        }
    }
}
