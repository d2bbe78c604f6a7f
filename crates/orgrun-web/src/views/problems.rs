//! The items that need the user's action, and the problems that have not been escalated yet.

use maud::{Html, html};
use orgrun::{ProblemView, Remedy, RunActivity, TaskPhase};

use super::controls::render_remedy_button;
use super::widgets::{render_icon, render_task_link};
use crate::model::{PageModel, RenderMode};
use crate::query::encode_parameter;

const MAX_TASK_LINKS: usize = 8;

pub fn render_problems(model: &PageModel) -> Html {
    let summary = &model.summary;
    let unescalated: Vec<_> =
        summary.problems.iter().filter(|problem| !problem.escalated).collect();
    let need_count = summary.needs_user.len() + usize::from(summary.failure.is_some());
    html! {
        @if model.mode == RenderMode::WithoutAgents && summary.standing != RunActivity::Done {
            p.card.empty id="no-agents" {
                "No agents are running, because this host only serves the page. To continue the run, stop "
                code { "orgrun ui" } " and start " code { "orgrun run" } "."
            }
        }
        @if need_count > 0 {
            section.card.needs.stuck id="needs" {
                header {
                    h2 { (render_icon(TaskPhase::Stuck)) "Needs you" }
                    span.muted { (need_count) }
                }
                ul tabindex="-1" {
                    @if let Some(failure) = &summary.failure {
                        li { p { "The run failed to start: " (failure) } }
                    }
                    @for need in &summary.needs_user {
                        @let problem =
                            summary.problems.iter().find(|problem| Some(problem.id) == need.problem);
                        (render_item(model, &need.text, &need.remedy, &need.command, problem))
                    }
                }
            }
        }
        @if !unescalated.is_empty() {
            section.card.needs.waiting id="problems" {
                header {
                    h2 { (render_icon(TaskPhase::Waiting)) "With the coordinator" }
                    span.muted { "These problems escalate to you unless it resolves them." }
                }
                ul tabindex="-1" {
                    @for problem in unescalated {
                        @let ProblemView { text, remedy, command, .. } = problem;
                        (render_item(model, text, remedy, command, Some(problem)))
                    }
                }
            }
        }
    }
}

fn render_item(
    model: &PageModel,
    text: &str,
    remedy: &Remedy,
    command: &str,
    problem: Option<&ProblemView>,
) -> Html {
    let task_ids = match (problem, remedy) {
        (Some(problem), _) => problem.task_ids.as_slice(),
        (None, Remedy::Retry { task }) => task.as_slice(),
        (None, _) => &[],
    };
    let id_prefix = problem.map_or("need".into(), |problem| problem.id.to_string());
    html! {
        li id=(encode_parameter(&id_prefix, command)) {
            div {
                p.text { (text) }
                p.meta {
                    @for id in task_ids.iter().take(MAX_TASK_LINKS) { (render_task_link(id)) }
                    @if task_ids.len() > MAX_TASK_LINKS {
                        span { "and " (task_ids.len() - MAX_TASK_LINKS) " more" }
                    }
                    @if let Some(problem) = problem {
                        span { "since " (model.format_time(problem.since)) }
                    }
                    code { (command) }
                }
            }
            (render_remedy_button(model, &id_prefix, remedy, command))
        }
    }
}
