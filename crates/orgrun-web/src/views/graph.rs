//! The task dependency graph.

use maud::{Html, html};

use super::widgets::{format_task_href, render_icon};
use super::work::get_phase_label;
use crate::format::format_number;
use crate::graph::{Component, Layout, LayoutCache, NODE_HEIGHT, NODE_WIDTH, select_components};
use crate::model::PageModel;
use crate::query::ViewQuery;

pub fn render_graph(model: &PageModel, query: &ViewQuery, layouts: &mut LayoutCache) -> Html {
    let selected = query.task.as_ref().and_then(|id| model.task_indexes.get(id)).copied();
    let components = select_components(model, selected);
    let visible_tasks: Vec<_> =
        components.iter().flat_map(|component| &component.tasks).copied().collect();
    html! {
        section.card id="graph" {
            header {
                h2 { "Graph" }
                @if visible_tasks.len() < model.tasks.len() {
                    span.muted {
                        (visible_tasks.len()) " of " (format_number(model.tasks.len() as u64))
                        " tasks, around the most urgent ones"
                    }
                }
            }
            @if visible_tasks.is_empty() { p.empty { "No tasks yet." } } @else {
                div.components id="components" {
                    @for component in &components {
                        @let layout = layouts.get_or_compute(component);
                        div.component {
                            (render_component(model, component, layout, &visible_tasks, selected))
                        }
                    }
                }
            }
        }
    }
}

fn render_component(
    model: &PageModel,
    component: &Component,
    layout: &Layout,
    visible_tasks: &[usize],
    selected: Option<usize>,
) -> Html {
    let (width, height) = layout.size;
    html! {
        svg width=(width) height=(height) viewBox={ "0 " (layout.top) " " (width) " " (height) } {
            g.edges {
                @for (&(from, to), path) in component.edges.iter().zip(&layout.edge_paths) {
                    @let endpoints = [from, to].map(|node| Some(component.tasks[node]));
                    path.selected[endpoints.contains(&selected)] d=(path) {}
                }
            }
            @for (&index, (x, y)) in component.tasks.iter().zip(&layout.node_positions) {
                foreignObject id={ "box-" (index) } x=(x.round()) y=(y.round())
                    width=(NODE_WIDTH) height=(NODE_HEIGHT) {
                    (render_node(model, index, visible_tasks, selected == Some(index)))
                }
            }
        }
    }
}

fn render_node(
    model: &PageModel,
    index: usize,
    visible_tasks: &[usize],
    is_selected: bool,
) -> Html {
    let (task, phase) = model.tasks[index];
    let neighbours = model.list_dependencies(index).chain(model.dependents[index].iter().copied());
    let hidden_count = neighbours.filter(|neighbour| !visible_tasks.contains(neighbour)).count();
    let mut label = format!("{}, {}: {}", task.id, get_phase_label(task, phase), task.subject);
    if hidden_count > 0 {
        label += &format!(" (linked to {hidden_count} more, not shown)");
    }
    html! {
        a id={ "node-" (index) } class={ "node " (phase.as_str()) }
            href=(format_task_href(&task.id)) title=(label) aria-label=(label)
            aria-current=[is_selected.then_some("true")] {
            span.line {
                (render_icon(phase))
                span.name { (task.id) }
                span.owner {
                    @if task.replaced_by.is_some() { "replaced" }
                    @else if let Some(owner) = &task.owner { (owner) }
                }
                @if hidden_count > 0 { span.more { "+" (hidden_count) } }
            }
            span.subject { (task.subject) }
        }
    }
}
