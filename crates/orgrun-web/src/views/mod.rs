//! The markup. All text from users and agents passes through `maud`, which escapes it.
//!
//! The script relies on three conventions. A link to `#name=value` sets that parameter of the
//! [`ViewQuery`]. A button's `data-post` attribute lists the requests that it sends. An element
//! with an `id` is preserved across updates, with its focus and scroll position.

mod controls;
mod feed;
mod figures;
mod graph;
mod header;
mod problems;
mod task_panel;
mod task_table;
mod timeline;
mod turn_panel;
mod widgets;
mod work;

use std::collections::HashMap;

use maud::{Html, html};
use orgrun::replay::TurnReport;
use orgrun::store::StoredRun;
use orgrun::{RunId, Seq};

use self::task_panel::render_task_panel;
use self::turn_panel::render_turn_panel;
use self::widgets::{render_panel, render_run_badge};
use crate::format::format_number;
use crate::graph::LayoutCache;
use crate::model::PageModel;
use crate::query::{ViewQuery, encode_parameter, format_run_query};

/// Renders the live page. `head_seq` is the sequence number of the latest log entry, and `turn` is
/// the report of the turn that `query` selects.
pub(crate) fn render_page(
    model: &PageModel,
    query: &ViewQuery,
    head_seq: Seq,
    turn: Option<&TurnReport>,
    layouts: &mut LayoutCache,
) -> Html {
    let render_missing_panel = |name: &str| {
        let body = html! {
            p.empty { (name) " does not exist at log entry " (model.summary.seq) "." }
        };
        render_panel(name, html! {}, body)
    };
    let panel = match (query.turn, turn, &query.task) {
        (Some(_), Some(report), _) => render_turn_panel(model, report),
        (Some(id), None, _) => render_missing_panel(&id.to_string()),
        (None, _, Some(id)) => match model.task_indexes.get(id) {
            Some(&index) => render_task_panel(model, index, model.list_reasons(Some(id)).first()),
            None => render_missing_panel(id.as_str()),
        },
        (None, _, None) => html! {},
    };
    html! {
        (header::render_header(model, head_seq))
        (render_sections(model, query, layouts))
        (panel)
    }
}

/// Renders the report's body: the page's sections, and a `template` element for each panel.
pub(crate) fn render_report_body<'a>(
    model: &PageModel,
    turns: impl Iterator<Item = &'a TurnReport>,
    layouts: &mut LayoutCache,
) -> Html {
    let reasons = model.list_reasons(None);
    let reasons: HashMap<_, _> = reasons.iter().map(|reason| (&reason.task, reason)).collect();
    html! {
        div id="view" {
            (header::render_header(model, model.summary.seq))
            (render_sections(model, &ViewQuery::default(), layouts))
        }
        @for index in model.list_tasks(|_| true) {
            @let task = model.tasks[index].0;
            template id=(encode_parameter("task", task.id.as_str())) {
                (render_task_panel(model, index, reasons.get(&task.id).copied()))
            }
        }
        @for report in turns {
            template id={ "turn=" (report.input.turn) } { (render_turn_panel(model, report)) }
        }
        template id="omitted-task" {
            (render_panel("Omitted task", html! {}, html! {
                p {
                    "A report includes only the most urgent tasks. Run "
                    code { "orgrun ui" } " to view any task."
                }
            }))
        }
        template id="omitted-turn" {
            (render_panel("Omitted turn", html! {}, html! {
                p {
                    "A report includes only the latest turns. Run "
                    code { "orgrun turn" } " to view any turn."
                }
            }))
        }
    }
}

fn render_sections(model: &PageModel, query: &ViewQuery, layouts: &mut LayoutCache) -> Html {
    html! {
        main id="main" {
            (problems::render_problems(model))
            (figures::render_figures(model))
            (graph::render_graph(model, query, layouts))
            (timeline::render_timeline(model, query))
            div.columns id="columns" {
                (task_table::render_task_table(model, query))
                div.stack id="feeds" {
                    (feed::render_mail_feed(model))
                    (feed::render_event_feed(model))
                }
            }
            (work::render_target(model))
        }
    }
}

/// Renders the list of runs. `missing_run` is a requested run that does not exist.
pub(crate) fn render_run_list(runs: &[StoredRun], missing_run: Option<&RunId>) -> Html {
    html! {
        header.top { div.bar { h1 { "orgrun" } } }
        main.narrow {
            section.card id="runs" {
                header { h2 { "Runs" } }
                @if let Some(run) = missing_run { p.empty { "There is no run named " (run) "." } }
                @if runs.is_empty() {
                    p.empty { "No runs yet. Start one with " code { "orgrun run" } "." }
                } @else {
                    table {
                        thead { tr { th { "Run" } th { "Status" } th.number { "Log entries" } } }
                        tbody {
                            @for StoredRun { run, seq, listing } in runs {
                                tr id={ "run-" (run) } {
                                    td { a href=(format_run_query(run.as_str())) { (run) } }
                                    td { (render_run_badge(listing.status)) }
                                    td.number { (format_number(*seq)) }
                                }
                            }
                        }
                    }
                }
            }
        }
    }
}
