//! Computes the dependencies of imported records, and which records they exclude.

use std::collections::HashSet;

use super::record::{Record, RecordState, check_implied_count};
use super::report::{Report, Warning};
use crate::file::Result;
use crate::graph::{Edge, Graph};

/// The edges that the file declares between unfinished records, in file order.
pub(super) struct DeclaredEdges {
    /// Edges from a record to its blocker.
    pub blockers: Vec<Edge>,
    /// Edges from a child to its parent.
    pub parents: Vec<Edge>,
}

pub(super) struct Resolution {
    /// An acyclic graph that has edges only between records that are not excluded.
    pub graph: Graph,
    /// For each record, the reason for excluding it, if any.
    pub exclusions: Vec<Option<Warning>>,
    /// For each record, whether it or one of its dependencies is cancelled, deferred or blocked.
    pub is_withdrawn: Vec<bool>,
}

pub(super) fn resolve_dependencies(
    records: &[Record],
    DeclaredEdges { blockers: mut edges, parents }: DeclaredEdges,
    report: &mut Report,
) -> Result<Resolution> {
    let record_count = records.len();
    let children = Graph::new(record_count, parents.iter().map(|&(child, parent)| (parent, child)));
    edges.extend(inherit_blockers(
        records,
        &Graph::new(record_count, edges.iter().copied()),
        &children,
    )?);
    let mut known_edges = HashSet::with_capacity(edges.len());
    edges.retain(|edge| known_edges.insert(*edge));

    let dependents = Graph::new(record_count, edges.iter().map(|&(from, to)| (to, from)));
    let exclusions = find_exclusions(records, &edges, &dependents, &children);
    let withdrawn = (0..record_count).filter(|index| {
        use Warning::{Blocked, Deferred, DeferredParent};
        matches!(records[*index].state, RecordState::Excluded(Deferred | DeferredParent | Blocked))
    });
    let mut is_withdrawn = vec![false; record_count];
    dependents.traverse(withdrawn, &mut is_withdrawn);
    drop(dependents);
    let is_included = |&(from, to): &Edge| exclusions[from].is_none() && exclusions[to].is_none();
    let mut graph = Graph::new(record_count, edges.into_iter().filter(is_included));

    // Neither tracker makes a parent wait for its children, so these edges yield to all others.
    let child_edges = parents.iter().map(|&(child, parent)| (parent, child)).filter(is_included);
    let child_edges: Vec<_> =
        child_edges.filter(|edge| edge.0 != edge.1 && known_edges.insert(*edge)).collect();
    for (&(from, to), is_added) in child_edges.iter().zip(graph.add_acyclic_edges(&child_edges)) {
        if !is_added {
            report.add_warning(
                Warning::CyclicEdge,
                format_args!("{} -> {}", records[from].id, records[to].id),
            );
        }
    }
    Ok(Resolution { graph, exclusions, is_withdrawn })
}

/// Returns an edge from each record to each blocker of its ancestors. A blocker that is a
/// descendant of the record that it blocks is not inherited: it only delays that record.
fn inherit_blockers(records: &[Record], blockers: &Graph, children: &Graph) -> Result<Vec<Edge>> {
    let (mut edges, mut implied_count) = (Vec::new(), 0);
    let mut is_descendant = vec![false; records.len()];
    for (ancestor, blockers) in blockers.0.iter().enumerate().filter(|(_, list)| !list.is_empty()) {
        let descendants =
            children.traverse(children.0[ancestor].iter().copied(), &mut is_descendant);
        let inherited: Vec<_> =
            blockers.iter().filter(|blocker| !is_descendant[**blocker]).collect();
        // The traversal counts even if nothing is inherited, so that the limit bounds the time too.
        implied_count += descendants.len() * inherited.len().max(1);
        check_implied_count(implied_count, records[ancestor].location)?;
        for descendant in descendants {
            is_descendant[descendant] = false;
            edges.extend(inherited.iter().map(|blocker| (descendant, **blocker)));
        }
    }
    Ok(edges)
}

/// Returns the reason for excluding each record: its own state, a cycle, or an excluded dependency.
fn find_exclusions(
    records: &[Record],
    edges: &[Edge],
    dependents: &Graph,
    children: &Graph,
) -> Vec<Option<Warning>> {
    let record_count = records.len();
    let dependencies = Graph::new(record_count, edges.iter().copied());
    let is_on_cycle = dependencies.find_cyclic_nodes();
    let find_direct_reason = |(index, record): (usize, &Record)| {
        if let RecordState::Excluded(reason) = record.state {
            return Some(reason);
        }
        let has_hidden_blocker = record.is_marked_blocked && dependencies.0[index].is_empty();
        (record.unsatisfiable_blocker)
            .or(has_hidden_blocker.then_some(Warning::Blocked))
            .or(is_on_cycle[index].then_some(Warning::OnCycle))
    };
    let mut reasons: Vec<_> = records.iter().enumerate().map(find_direct_reason).collect();

    let unsatisfiable =
        (0..record_count).filter(|index| records[*index].unsatisfiable_blocker.is_some());
    for index in children.traverse(unsatisfiable, &mut vec![false; record_count]) {
        reasons[index].get_or_insert(Warning::ExcludedDependency);
    }
    let excluded = (0..record_count).filter(|index| reasons[*index].is_some());
    for index in dependents.traverse(excluded, &mut vec![false; record_count]) {
        reasons[index].get_or_insert(Warning::ExcludedDependency);
    }
    reasons
}
