//! Selects the tasks that the graph displays, and computes their layout.

mod layout;
mod subgraph;

pub(crate) use layout::{Layout, LayoutCache, NODE_HEIGHT, NODE_WIDTH};
pub(crate) use subgraph::{Component, select_components};
