//! Directed graphs over task indexes. All algorithms are iterative, so a long chain cannot overflow
//! the stack.

use std::collections::VecDeque;

/// A source index and a target index. In a dependency graph, the source depends on the target.
pub(crate) type Edge = (usize, usize);

/// Adjacency lists: the targets of each node's edges.
pub(crate) struct Graph(pub Vec<Vec<usize>>);

/// The number of edges that one traversal checks for cycles, in 64-bit words.
const BATCH_WORDS: usize = 16;
/// Each batch costs a pass over its component, so only this many edges of one are checked exactly.
const MAX_EXACT_EDGES: usize = 4096;
type EdgeSet = [u64; BATCH_WORDS];

impl Graph {
    pub fn new(node_count: usize, edges: impl IntoIterator<Item = Edge>) -> Self {
        let mut graph = Self(vec![Vec::new(); node_count]);
        edges.into_iter().for_each(|(from, to)| graph.0[from].push(to));
        graph
    }

    pub fn edges(&self) -> impl Iterator<Item = Edge> {
        self.0.iter().enumerate().flat_map(|(from, next)| next.iter().map(move |to| (from, *to)))
    }

    /// Returns the nodes that are reachable from `starts` and not yet `visited`, in post-order, and
    /// marks them as visited.
    pub fn traverse(
        &self,
        starts: impl IntoIterator<Item = usize>,
        visited: &mut [bool],
    ) -> Vec<usize> {
        let (mut order, mut path) = (Vec::new(), Vec::new());
        for start in starts {
            if !std::mem::replace(&mut visited[start], true) {
                path.push((start, self.0[start].iter()));
            }
            while let Some((node, next)) = path.last_mut() {
                if let Some(&to) = next.find(|to| !visited[**to]) {
                    visited[to] = true;
                    path.push((to, self.0[to].iter()));
                } else {
                    order.push(*node);
                    path.pop();
                }
            }
        }
        order
    }

    /// Labels each node with its strongly connected component (Kosaraju's algorithm).
    fn label_components(&self) -> Vec<usize> {
        let node_count = self.0.len();
        let reversed = Self::new(node_count, self.edges().map(|(from, to)| (to, from)));
        let (mut labels, mut visited) = (vec![0; node_count], vec![false; node_count]);
        for root in self.traverse(0..node_count, &mut vec![false; node_count]).into_iter().rev() {
            reversed
                .traverse([root], &mut visited)
                .into_iter()
                .for_each(|node| labels[node] = root);
        }
        labels
    }

    /// Returns, for each node, whether it is on a cycle.
    pub fn find_cyclic_nodes(&self) -> Vec<bool> {
        let labels = self.label_components();
        let is_cyclic =
            |(from, next): (usize, &Vec<usize>)| next.iter().any(|to| labels[*to] == labels[from]);
        self.0.iter().enumerate().map(is_cyclic).collect()
    }

    /// Returns a shortest cycle through the first node that is on one, with that node at both ends.
    pub fn find_cycle(&self) -> Option<Vec<usize>> {
        let start = self.find_cyclic_nodes().into_iter().position(|on_cycle| on_cycle)?;
        let (mut predecessors, mut queue) = (vec![None; self.0.len()], VecDeque::from([start]));
        while predecessors[start].is_none() {
            let from = queue.pop_front()?;
            for &to in &self.0[from] {
                if predecessors[to].is_none() {
                    predecessors[to] = Some(from);
                    queue.push_back(to);
                }
            }
        }
        let mut cycle = vec![start];
        cycle.extend(std::iter::successors(predecessors[start], |n| {
            predecessors[*n].filter(|_| *n != start)
        }));
        cycle.reverse();
        Some(cycle)
    }

    /// Adds edges to an acyclic graph as if one by one, skipping each that would close a cycle.
    /// Returns, for each edge, whether it was added.
    ///
    /// A search per edge would be quadratic. But an edge can close a cycle only if it is on one
    /// when all are added, which a linear pass finds. Those candidates are checked in batches.
    /// In a component with more than [`MAX_EXACT_EDGES`] of them, an edge is instead added if it
    /// agrees with one topological order, which can skip an edge that would close no cycle.
    pub fn add_acyclic_edges(&mut self, edges: &[Edge]) -> Vec<bool> {
        let node_count = self.0.len();
        let labels =
            Self::new(node_count, self.edges().chain(edges.iter().copied())).label_components();
        let is_within_component = |(from, to): &Edge| labels[*from] == labels[*to];
        let mut added: Vec<bool> = edges.iter().map(|edge| !is_within_component(edge)).collect();
        let mut candidates: Vec<usize> = (0..edges.len()).filter(|i| !added[*i]).collect();
        // Components don't affect each other, and a batch costs as much as those it touches.
        candidates.sort_by_key(|i| labels[edges[*i].0]);

        if !candidates.is_empty() {
            let mut checker = CycleChecker {
                graph: Self::new(node_count, self.edges().filter(is_within_component)),
                visited: vec![false; node_count],
                reachable_edges: vec![[0; BATCH_WORDS]; node_count],
            };
            let components = candidates.chunk_by(|a, b| labels[edges[*a].0] == labels[edges[*b].0]);
            let (large, small): (Vec<_>, Vec<_>) =
                components.partition(|component| component.len() > MAX_EXACT_EDGES);
            if !large.is_empty() {
                let large = large.concat();
                let ranks = checker.graph.rank_nodes(large.iter().map(|i| edges[*i]));
                large.into_iter().for_each(|i| added[i] = ranks[edges[i].1] < ranks[edges[i].0]);
            }
            for batch in small.concat().chunks(BATCH_WORDS * 64) {
                let results =
                    checker.add_batch(&batch.iter().map(|i| edges[*i]).collect::<Vec<_>>());
                batch.iter().zip(results).for_each(|(i, is_added)| added[*i] = is_added);
            }
        }
        for (&(from, to), _) in edges.iter().zip(&added).filter(|(_, added)| **added) {
            self.0[from].push(to);
        }
        added
    }

    /// Ranks the nodes of an acyclic graph so that each edge's target precedes its source. That
    /// also holds for each of `preferred_edges`, unless no other node could be ranked next.
    fn rank_nodes(&self, preferred_edges: impl Iterator<Item = Edge>) -> Vec<usize> {
        let node_count = self.0.len();
        let reverse = |(from, to)| (to, from);
        let sources = [
            Self::new(node_count, self.edges().map(reverse)),
            Self::new(node_count, preferred_edges.map(reverse)),
        ];
        // For each node, the number of unranked targets of its required and its preferred edges.
        let mut counts = vec![[0usize; 2]; node_count];
        for (kind, graph) in sources.iter().enumerate() {
            graph.edges().for_each(|(_, source)| counts[source][kind] += 1);
        }
        // The nodes that wait for no edge, and those that wait only for preferred edges.
        let mut queues = [VecDeque::new(), VecDeque::new()];
        let enqueue =
            |queues: &mut [VecDeque<usize>; 2], node, [required, preferred]: [usize; 2]| {
                if required == 0 {
                    queues[usize::from(preferred > 0)].push_back(node);
                }
            };
        counts.iter().enumerate().for_each(|(node, count)| enqueue(&mut queues, node, *count));
        let (mut ranks, mut next_rank) = (vec![usize::MAX; node_count], 0);
        while let Some(node) = queues.iter_mut().find_map(VecDeque::pop_front) {
            if ranks[node] != usize::MAX {
                continue;
            }
            (ranks[node], next_rank) = (next_rank, next_rank + 1);
            for (kind, graph) in sources.iter().enumerate() {
                for &source in &graph.0[node] {
                    counts[source][kind] -= 1;
                    enqueue(&mut queues, source, counts[source]);
                }
            }
        }
        ranks
    }
}

/// Checks a batch of edges for cycles with one traversal. Between batches, `visited` and
/// `reachable_edges` are all clear.
struct CycleChecker {
    graph: Graph,
    visited: Vec<bool>,
    /// For each node, the edges of the batch whose source is reachable from it.
    reachable_edges: Vec<EdgeSet>,
}

impl CycleChecker {
    fn add_batch(&mut self, batch: &[Edge]) -> Vec<bool> {
        let contains = |set: &EdgeSet, i: usize| set[i / 64] >> (i % 64) & 1 == 1;
        let union_with = |set: &mut EdgeSet, other: &EdgeSet| {
            set.iter_mut().zip(other).for_each(|(word, other_word)| *word |= other_word);
        };
        for (i, (from, _)) in batch.iter().enumerate() {
            self.reachable_edges[*from][i / 64] |= 1 << (i % 64);
        }
        let order = self.graph.traverse(batch.iter().map(|(_, to)| *to), &mut self.visited);
        for &node in &order {
            let mut set = self.reachable_edges[node];
            self.graph.0[node]
                .iter()
                .for_each(|to| union_with(&mut set, &self.reachable_edges[*to]));
            self.reachable_edges[node] = set;
        }
        let mut reachable_from_target: Vec<EdgeSet> =
            batch.iter().map(|(_, to)| self.reachable_edges[*to]).collect();
        for node in order.into_iter().chain(batch.iter().map(|(from, _)| *from)) {
            (self.visited[node], self.reachable_edges[node]) = (false, [0; BATCH_WORDS]);
        }

        // An edge closes a cycle if its source is reachable from its target. Any other edge is
        // added, which extends the reachable set of every later edge that reaches it.
        let try_add = |(i, &(from, to)): (usize, &Edge)| {
            let reachable = reachable_from_target[i];
            if contains(&reachable, i) {
                return false;
            }
            let later = reachable_from_target[i + 1..].iter_mut();
            later.filter(|set| contains(set, i)).for_each(|set| union_with(set, &reachable));
            self.graph.0[from].push(to);
            true
        };
        batch.iter().enumerate().map(try_add).collect()
    }
}
