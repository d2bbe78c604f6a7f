//! The searchable table of tasks.

use maud::{Html, html};
use orgrun::Task;

use super::figures::PHASE_DISPLAY_ORDER;
use super::widgets::format_task_href;
use super::work::{format_phase, render_task_badge};
use crate::format::{format_duration, format_number};
use crate::model::{PageModel, RenderMode};
use crate::query::ViewQuery;

const PAGE_SIZE: usize = 25;
/// A report has no pagination. Its script displays at most this many of the matching rows.
const MAX_VISIBLE_REPORT_ROWS: usize = 200;

pub fn render_task_table(model: &PageModel, query: &ViewQuery) -> Html {
    let search = query.search.to_lowercase();
    let is_match = |index: &usize| {
        let (task, phase) = model.tasks[*index];
        let text = if search.is_empty() { String::new() } else { format_search_text(task) };
        (query.state.is_empty() || query.state == phase.as_str())
            && search.split_whitespace().all(|term| text.contains(term))
    };
    let matches = model.list_tasks(is_match);
    let is_report = model.mode == RenderMode::Report;
    let page_size = if is_report { matches.len().max(1) } else { PAGE_SIZE };
    let last_page = matches.len().saturating_sub(1) / page_size;
    let page = query.page.min(last_page);
    let rows = matches.chunks(page_size).nth(page).unwrap_or_default();
    html! {
        section.card id="tasks" {
            header {
                h2 { "Tasks" }
                input id="search" type="search" value=(query.search) placeholder="Search"
                    aria-label="Search tasks" autocomplete="off";
                select id="state" aria-label="State" {
                    option value="" { "any state" }
                    @for phase in PHASE_DISPLAY_ORDER {
                        option value=(phase.as_str()) selected[query.state == phase.as_str()] {
                            (format_phase(phase))
                        }
                    }
                }
            }
            table data-max-rows=[is_report.then_some(MAX_VISIBLE_REPORT_ROWS)] {
                thead { tr {
                    th.state { "State" } th { "Task" } th.owner { "Owner" }
                    th.number.wide { "Turns" } th.number.wide { "Worked" }
                } }
                tbody {
                    @for (row_index, task_index) in rows.iter().enumerate() {
                        (render_row(model, *task_index, row_index >= MAX_VISIBLE_REPORT_ROWS))
                    }
                }
            }
            footer {
                span.muted id="matches" {
                    @if rows.is_empty() { "No tasks match." } @else {
                        (format_number((page * page_size + 1) as u64)) " to "
                        (format_number((page * page_size + rows.len()) as u64)) " of "
                        (format_number(matches.len() as u64))
                    }
                }
                @if is_report && matches.len() < model.tasks.len() {
                    span.muted id="omitted" {
                        (format_number((model.tasks.len() - matches.len()) as u64))
                        " more are not in this report."
                    }
                }
                @if page > 0 { a.button id="previous" href={ "#page=" (page - 1) } { "Previous" } }
                @if page < last_page { a.button id="next" href={ "#page=" (page + 1) } { "Next" } }
            }
        }
    }
}

/// Returns the lowercase text against which search terms are matched.
fn format_search_text(task: &Task) -> String {
    let owner = task.owner.as_ref().map_or("", |owner| owner.as_str());
    format!("{} {} {owner}", task.id, task.subject).to_lowercase()
}

fn render_row(model: &PageModel, index: usize, is_hidden: bool) -> Html {
    let (task, phase) = model.tasks[index];
    let (turn_count, work_duration) = (task.attempts.len(), model.work_durations[index]);
    let search_text = (model.mode == RenderMode::Report).then(|| format_search_text(task));
    html! {
        tr id={ "row-" (index) } hidden[is_hidden] data-state=(phase.as_str())
            data-text=[search_text] {
            td { (render_task_badge(task, phase)) }
            td title=(task.subject) {
                a.task id={ "link-" (index) } href=(format_task_href(&task.id)) {
                    span.name { (task.id) } " " (task.subject)
                }
            }
            td.muted { @if let Some(owner) = &task.owner { (owner) } }
            td.number.wide { @if turn_count > 0 { (turn_count) } }
            td.number.wide { @if turn_count > 0 { (format_duration(work_duration)) } }
        }
    }
}
