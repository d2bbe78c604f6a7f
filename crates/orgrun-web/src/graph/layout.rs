//! Positions the nodes of a component and routes its edges. Coordinates are in pixels.

use std::collections::HashMap;
use std::fmt::Write;

use dagre::graph::{Graph, GraphOptions};
use dagre::{EdgeLabel, LayoutOptions, NodeLabel, RankDir};

use super::Component;

pub(crate) const NODE_WIDTH: f64 = 192.0;
pub(crate) const NODE_HEIGHT: f64 = 46.0;
const MAX_CACHED_LAYOUTS: usize = 256;
/// The SVG path commands that append an arrowhead to an edge.
const ARROWHEAD: &str = "m-4 -3l4 3l-4 3";

pub(crate) struct Layout {
    /// The width and height of the bounding box.
    pub size: (f64, f64),
    /// The minimum y coordinate, which belongs to an edge if that passes above every node.
    pub top: f64,
    /// The top left corner of each node.
    pub node_positions: Vec<(f64, f64)>,
    /// The SVG path data of each edge.
    pub edge_paths: Vec<String>,
}

/// Layouts keyed by edge list, because most updates change only the phases of tasks.
#[derive(Default)]
pub(crate) struct LayoutCache(HashMap<Vec<(usize, usize)>, Layout>);

impl LayoutCache {
    pub fn get_or_compute(&mut self, component: &Component) -> &Layout {
        if self.0.len() == MAX_CACHED_LAYOUTS {
            self.0.clear();
        }
        let Component { tasks, edges } = component;
        self.0.entry(edges.clone()).or_insert_with(|| compute_layout(tasks.len(), edges))
    }
}

fn compute_layout(node_count: usize, edges: &[(usize, usize)]) -> Layout {
    let (width, height) = (NODE_WIDTH, NODE_HEIGHT);
    let options = GraphOptions { directed: true, multigraph: true, compound: true };
    let mut graph = Graph::with_options(options);
    for node in 0..node_count {
        graph.set_node(node.to_string(), Some(NodeLabel { width, height, ..NodeLabel::default() }));
    }
    for (from, to) in edges {
        graph.set_edge(from.to_string(), to.to_string(), Some(EdgeLabel::default()), None);
    }
    let options = LayoutOptions {
        rankdir: RankDir::LR,
        nodesep: 10.0,
        edgesep: 6.0,
        ranksep: 40.0,
        ..LayoutOptions::default()
    };
    dagre::layout(&mut graph, Some(options));

    let get_centre =
        |node: usize| graph.node(&node.to_string()).and_then(|node| node.x.zip(node.y));
    let centres: Vec<_> =
        (0..node_count).map(|node| get_centre(node).unwrap_or_default()).collect();
    let get_points = |from: usize, to: usize| {
        graph.edge(&from.to_string(), &to.to_string(), None).map_or(&[][..], |edge| &edge.points)
    };
    let edge_ys = edges.iter().flat_map(|(from, to)| get_points(*from, *to)).map(|point| point.y);
    let node_ys = centres.iter().flat_map(|(_, y)| [y - height / 2.0, y + height / 2.0]);
    let (top, bottom) = edge_ys
        .chain(node_ys)
        .fold((f64::MAX, 0.0), |(top, bottom), y| (y.min(top), y.max(bottom)));
    let right = centres.iter().map(|(x, _)| x + width / 2.0).fold(0.0, f64::max);
    let format_edge_path = |&(from, to): &(usize, usize)| {
        let ((x0, y0), (x1, y1)) = (centres[from], centres[to]);
        // An edge is horizontal within each column that it crosses, and curves between columns.
        let crossings = get_points(from, to).iter().filter(|point| {
            x0 < point.x && point.x < x1 && centres.iter().any(|(x, _)| (x - point.x).abs() < 1.0)
        });
        let (mut x, mut y) = (x0 + width / 2.0, y0);
        let mut path = format!("M{x:.0} {y:.0}");
        for (column_x, row_y) in crossings.map(|point| (point.x, point.y)).chain([(x1, y1)]) {
            let left = column_x - width / 2.0;
            let control_x = (x + left) / 2.0;
            write!(path, "C{control_x:.0} {y:.0} {control_x:.0} {row_y:.0} {left:.0} {row_y:.0}")
                .ok();
            (x, y) = (left + width, row_y);
            if column_x < x1 {
                write!(path, "H{x:.0}").ok();
            }
        }
        path + ARROWHEAD
    };
    Layout {
        size: (right.ceil(), (bottom - top).ceil()),
        top: top.floor(),
        node_positions: centres.iter().map(|(x, y)| (x - width / 2.0, y - height / 2.0)).collect(),
        edge_paths: edges.iter().map(format_edge_path).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_do_not_overlap_and_edges_point_right() {
        for seed in 1..20 {
            let get_parents = |to: usize| [seed * 7919 % to, (seed + to * to / 3) % to];
            let mut edges: Vec<_> =
                (1..12).flat_map(|to| get_parents(to).map(|from| (from, to))).collect();
            edges.dedup();
            let positions = compute_layout(12, &edges).node_positions;
            assert!(
                edges.iter().all(|(from, to)| positions[*from].0 + NODE_WIDTH < positions[*to].0)
            );
            for (index, (x, y)) in positions.iter().enumerate() {
                let is_disjoint = |(other_x, other_y): &(f64, f64)| {
                    (other_x - x).abs() > NODE_WIDTH || (other_y - y).abs() > NODE_HEIGHT
                };
                assert!(positions[..index].iter().all(is_disjoint), "seed {seed}");
            }
        }
    }
}
