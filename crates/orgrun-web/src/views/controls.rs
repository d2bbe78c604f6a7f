//! Buttons. Each one carries a list of HTTP API requests, which only the API validates.

use maud::{Html, html};
use orgrun::{Digest, Remedy, TurnId};
use serde_json::{Value, json};

use crate::model::{PageModel, RenderMode};

/// Renders a button that sends `requests`, an array of `[path, body]` pairs.
///
/// The button's id includes a hash of `requests`, so that an update never changes the action of
/// the focused button. `id_prefix` distinguishes buttons with equal requests.
pub fn render_button(model: &PageModel, id_prefix: &str, label: &str, requests: Value) -> Html {
    let requests = requests.to_string();
    let id = format!("{id_prefix}-{}", hex::encode(&Digest::compute(&requests).0[..6]));
    let is_disabled = model.mode == RenderMode::Historical;
    html! {
        @if model.mode != RenderMode::Report && !model.summary.status.is_final() {
            button id=(id) data-post=(requests) disabled[is_disabled] { (label) }
        }
    }
}

pub fn render_interrupt_button(model: &PageModel, id_prefix: &str, turn: TurnId) -> Html {
    render_button(model, id_prefix, "Interrupt", json!([["interrupt", {"turn": turn}]]))
}

/// Renders the button that applies `remedy`. `command` is the equivalent shell command.
pub fn render_remedy_button(
    model: &PageModel,
    id_prefix: &str,
    remedy: &Remedy,
    command: &str,
) -> Html {
    let render = |label: &str, requests| render_button(model, id_prefix, label, requests);
    match remedy {
        Remedy::Retry { task } => render("Retry", json!([["retry", {"task": task}]])),
        Remedy::Reassign { task, owner } => {
            let requests = json!([["tools/task_reassign", {"id": task, "owner": owner}]]);
            render(&format!("Assign to {owner}"), requests)
        }
        Remedy::Cancel { task } => html! {
            span data-confirm={ "Cancel " (task) "? This cannot be undone." } {
                (render("Cancel task", json!([["tools/task_cancel", {"id": task}]])))
            }
        },
        Remedy::Resume { policy } if policy.is_empty() => render("Resume", json!([["resume", {}]])),
        Remedy::Resume { policy } => {
            render("Raise the limit and resume", json!([["policy", policy], ["resume", {}]]))
        }
        // A worker is an external process, and a decision needs the diff or a text, which the command line has.
        Remedy::StartWorker { .. } | Remedy::Approve { .. } | Remedy::Answer { .. } => html! {
            @if model.mode != RenderMode::Report { button data-copy=(command) { "Copy command" } }
        },
        Remedy::Interrupt { turn } => render_interrupt_button(model, id_prefix, *turn),
    }
}
