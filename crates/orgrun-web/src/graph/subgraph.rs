//! Selects the subgraph around the active tasks, and splits it into connected components.

use std::collections::BTreeSet;

use orgrun::TaskPhase;

use crate::model::PageModel;

/// The maximum number of displayed tasks. A set of them must fit in a `u64` bit set.
const MAX_NODES: usize = 36;
/// The maximum number of tasks from which the subgraph of a larger run is expanded.
const MAX_SEEDS: usize = 10;
/// The maximum length of a displayed dependent's chain of open dependencies.
const MAX_DEPTH: usize = 3;
/// The maximum number of dependencies, and of dependents, that one task adds to the subgraph, so
/// that a task of high degree does not use up [`MAX_NODES`].
const MAX_NEIGHBOURS: usize = 4;

/// A connected component of the displayed subgraph.
pub(crate) struct Component {
    /// The tasks' indexes in the [`PageModel`].
    pub tasks: Vec<usize>,
    /// Pairs of a dependency and its dependent, as indexes into `tasks`.
    pub edges: Vec<(usize, usize)>,
}

/// Returns the components, largest first. They include the task at index `selected`.
pub(crate) fn select_components(model: &PageModel, selected: Option<usize>) -> Vec<Component> {
    let mut tasks = select_tasks(model, None);
    // Selecting a task that is already displayed must not change the layout.
    if selected.is_some_and(|task| !tasks.contains(&task)) {
        tasks = select_tasks(model, selected);
    }
    // A node is an index into `tasks`, and a `u64` is a set of nodes.
    let tasks = Vec::from_iter(tasks);
    let find_node = |task| tasks.binary_search(&task).ok();
    let get_dependencies = |&task| {
        model.list_dependencies(task).filter_map(find_node).fold(0, |set, node| set | 1 << node)
    };
    let dependencies = remove_transitive_edges(tasks.iter().map(get_dependencies).collect());

    let mut node_sets = Vec::<u64>::new();
    for (node, node_dependencies) in dependencies.iter().enumerate() {
        let adjacent = node_dependencies | 1 << node;
        let overlapping = node_sets.extract_if(.., |set| *set & adjacent != 0);
        let merged = overlapping.fold(adjacent, |merged, set| merged | set);
        node_sets.push(merged);
    }
    node_sets.sort_by_key(|set| (set.count_zeros(), set.trailing_zeros()));
    let build_component = |set: u64| {
        let get_rank = |node: usize| (set & ((1 << node) - 1)).count_ones() as usize;
        let list_incoming_edges = |to: usize| {
            iterate_bits(dependencies[to]).map(move |from| (get_rank(from), get_rank(to)))
        };
        Component {
            tasks: iterate_bits(set).map(|node| tasks[node]).collect(),
            edges: iterate_bits(set).flat_map(list_incoming_edges).collect(),
        }
    };
    node_sets.into_iter().map(build_component).collect()
}

/// Returns the indexes of at most [`MAX_NODES`] tasks around `selected` and the most urgent tasks.
fn select_tasks(model: &PageModel, selected: Option<usize>) -> BTreeSet<usize> {
    if model.tasks.len() <= MAX_NODES {
        return (0..model.tasks.len()).collect();
    }
    let select_dependencies =
        |task| select_most_urgent(model, model.list_dependencies(task), MAX_NEIGHBOURS);
    let select_dependents = |task: usize, is_eligible: &dyn Fn(&usize) -> bool| {
        let dependents = model.dependents[task].iter().copied().filter(is_eligible);
        select_most_urgent(model, dependents, MAX_NEIGHBOURS)
    };
    let mut tasks = BTreeSet::new();
    if let Some(task) = selected {
        tasks.insert(task);
        tasks.extend(select_dependencies(task));
        tasks.extend(select_dependents(task, &|_| true));
    }
    // Returns the candidates that were inserted.
    let mut insert_tasks = |mut candidates: Vec<usize>| {
        candidates.retain(|task| tasks.len() < MAX_NODES && tasks.insert(*task));
        candidates
    };
    let mut seeds = select_most_urgent(model, 0..model.tasks.len(), MAX_SEEDS);
    let active_count =
        seeds.iter().filter(|task| model.get_sort_key(**task).0 <= TaskPhase::Ready).count();
    // Without an active task, the subgraph consists of the last ended task and its ancestors.
    seeds.truncate(active_count.max(1));
    insert_tasks(seeds.clone());

    let depths = compute_open_depths(model);
    let is_within_depth = |task: &usize| depths[*task] <= MAX_DEPTH;
    let (mut downstream, mut upstream) = (seeds.clone(), seeds);
    for step in 0..MAX_DEPTH {
        let dependents =
            downstream.into_iter().flat_map(|task| select_dependents(task, &is_within_depth));
        downstream = insert_tasks(dependents.collect());
        if step == 0 || active_count == 0 {
            upstream = insert_tasks(upstream.into_iter().flat_map(select_dependencies).collect());
        }
    }
    tasks
}

/// Returns the length of each task's longest chain of open dependencies, saturated at
/// `MAX_DEPTH + 1`. A deeper task would widen the layout even if it is adjacent to an active task.
fn compute_open_depths(model: &PageModel) -> Vec<usize> {
    let mut depths = vec![0; model.tasks.len()];
    for depth in 0..=MAX_DEPTH {
        for (index, (task, _)) in model.tasks.iter().enumerate() {
            if task.status.is_open() && depths[index] >= depth {
                model.dependents[index].iter().for_each(|dependent| depths[*dependent] = depth + 1);
            }
        }
    }
    depths
}

fn select_most_urgent(
    model: &PageModel,
    indexes: impl Iterator<Item = usize>,
    max_count: usize,
) -> Vec<usize> {
    let mut keys: Vec<_> = indexes.map(|index| model.get_sort_key(index)).collect();
    if keys.len() > max_count {
        keys.select_nth_unstable(max_count);
        keys.truncate(max_count);
    }
    keys.sort_unstable();
    keys.into_iter().map(|(_, _, index)| index).collect()
}

/// Returns the transitive reduction of `dependencies`, which has one bit set for each node.
fn remove_transitive_edges(dependencies: Vec<u64>) -> Vec<u64> {
    let mut reachable = dependencies.clone();
    for node in 0..reachable.len() {
        let ancestors = reachable[node];
        reachable.iter_mut().filter(|set| **set >> node & 1 == 1).for_each(|set| *set |= ancestors);
    }
    let reduce_set = |set: &u64| iterate_bits(*set).fold(*set, |set, node| set & !reachable[node]);
    dependencies.iter().map(reduce_set).collect()
}

fn iterate_bits(set: u64) -> impl Iterator<Item = usize> {
    (0..MAX_NODES).filter(move |index| set >> index & 1 == 1)
}

#[cfg(test)]
mod tests {
    #[test]
    fn transitive_reduction_removes_only_implied_edges() {
        // Nodes 1 and 2 depend on 0, node 3 depends on 0 and 1, and node 4 depends on all others.
        let reduced = super::remove_transitive_edges(vec![0, 0b1, 0b1, 0b11, 0b1111]);
        assert_eq!(reduced, [0, 0b1, 0b1, 0b10, 0b1100]);
    }
}
