//! The panel with a task's details, attempts and history.

use maud::{Html, html};
use orgrun::{Attempt, Time, Usage, Why, limits};

use super::controls::render_remedy_button;
use super::widgets::{
    render_entry_time, render_icon, render_panel, render_task_link, render_text_section,
    render_turn_badge, render_turn_link,
};
use super::work::{render_question, render_submission, render_task_badge, render_work};
use crate::format::{format_duration, format_usage};
use crate::model::PageModel;

/// The maximum number of items in each list, such as notes, attempts and submissions.
const MAX_LIST_ITEMS: usize = 100;

/// Renders the panel of the task at `index`. `reason` explains why the task is not completed.
pub fn render_task_panel(model: &PageModel, index: usize, reason: Option<&Why>) -> Html {
    let (task, phase) = model.tasks[index];
    let metadata = (!task.metadata.is_empty()).then(|| format!("{:#}", task.metadata.value()));
    let dependencies = Vec::from_iter(model.list_dependencies(index));
    let reason = reason.filter(|reason| task.status.is_open() || reason.remedy.is_some());
    let body = html! {
        p.subject { (task.subject) }
        @if let Some(reason) = reason {
            div class={ "why " (phase.as_str()) } id="why" {
                @let root = model.find_task(reason.root.as_ref().unwrap_or(&task.id));
                @let started_at = root.and_then(|(root, _)| Some(root.attempts.last()?.started_at));
                p.text {
                    (task.id) " "
                    (localize_reason(model, reason, started_at))
                }
                @if let (Some(remedy), Some(command)) = (&reason.remedy, &reason.command) {
                    (render_remedy_button(model, "why", remedy, command))
                }
            }
        }
        dl {
            @if let Some(owner) = &task.owner { dt { "Owner" } dd { (owner) } }
            @if !task.eligible_member_ids.is_empty() {
                @let names = task.eligible_member_ids.iter().map(|name| name.as_str());
                @let names = names.map(|name| if name == "*" { "any member" } else { name });
                dt { "Eligible" } dd { (limits::format_list(names, MAX_LIST_ITEMS)) }
            }
            dt { "Priority" } dd { (i64::from(task.priority)) }
            @if let Some(replacement) = &task.replaced_by {
                dt { "Replaced by" } dd { (render_task_link(replacement)) }
            }
            (render_neighbours(model, "Depends on", &dependencies))
            (render_neighbours(model, "Dependents", &model.dependents[index]))
        }
        (render_work(model, task))
        (render_text_section("Output", task.output.as_deref()))
        (render_text_section("Reason", task.reason.as_deref()))
        (render_text_section("Description", Some(task.description.as_str())))
        (render_latest_items("Notes", &task.notes, |note| html! {
            p.meta { b { (note.by) } time { (model.format_time(note.at)) } }
            p.text { (note.text) }
        }))
        (render_latest_items("Questions", &task.questions, |question| render_question(model, question)))
        (render_latest_items("Submissions", &task.submissions, |submission| {
            render_submission(model, submission)
        }))
        (render_latest_items("Attempts", &task.attempts, |attempt| render_attempt(model, attempt)))
        (render_latest_items("History", &task.history, |change| html! {
            p.meta {
                (render_entry_time(model, change.seq, change.at))
                b { (change.event.trim_start_matches("task_").replace('_', " ")) }
                span { "by " (change.by) }
            }
        }))
        (render_text_section("Metadata", metadata.as_deref()))
    };
    render_panel(task.id.as_str(), render_task_badge(task, phase), body)
}

/// Returns the text of `reason`, with the start of its turn or job in the client's time zone.
fn localize_reason(model: &PageModel, reason: &Why, turn_start: Option<Time>) -> String {
    let job_starts = model.summary.jobs.iter().map(|job| Some(job.started_at));
    let times = job_starts.chain([reason.until.or(turn_start)]);
    times.fold(reason.text.clone(), |text, time| model.localize_time(text, time))
}

fn render_neighbours(model: &PageModel, heading: &str, task_indexes: &[usize]) -> Html {
    html! {
        @if !task_indexes.is_empty() {
            dt { (heading) }
            dd.meta {
                @for &index in task_indexes.iter().take(MAX_LIST_ITEMS) {
                    @let (task, phase) = model.tasks[index];
                    span class={ "badge " (phase.as_str()) } title=(phase.as_str()) {
                        (render_icon(phase)) (render_task_link(&task.id))
                    }
                }
                @if task_indexes.len() > MAX_LIST_ITEMS {
                    span { "and " (task_indexes.len() - MAX_LIST_ITEMS) " more" }
                }
            }
        }
    }
}

fn render_latest_items<T>(heading: &str, items: &[T], render_item: impl Fn(&T) -> Html) -> Html {
    let omitted_count = items.len().saturating_sub(MAX_LIST_ITEMS);
    html! {
        @if !items.is_empty() {
            section {
                h3 { (heading) @if omitted_count > 0 { " (" (omitted_count) " earlier omitted)" } }
                ol { @for item in &items[omitted_count..] { li { (render_item(item)) } } }
            }
        }
    }
}

fn render_attempt(model: &PageModel, attempt: &Attempt) -> Html {
    let end = attempt.end.as_ref();
    html! {
        p.meta {
            (render_turn_link(attempt.turn))
            b { (attempt.member) }
            (render_turn_badge(model, attempt.turn))
            span { (format_duration(end.map_or(model.now, |end| end.at) - attempt.started_at)) }
            @if let Some(end) = end.filter(|end| end.usage != Usage::default()) {
                span { (format_usage(end.usage, &model.summary.policy)) }
            }
        }
        @if let Some(error) = end.and_then(|end| end.error.as_ref()) { pre { (error) } }
    }
}
