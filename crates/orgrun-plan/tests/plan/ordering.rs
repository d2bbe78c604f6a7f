//! The dependencies that parent links imply.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::*;

#[test]
fn children_inherit_blockers_and_parents_depend_on_children() {
    assert_eq!(
        format_graph(&parse_plan(&build_issues("b; p <b; c ^p; g ^c"))),
        "b p<b,c c<b,g g<b"
    );
    assert_eq!(format_graph(&parse_plan(&build_issues("b; p deferred <b; c ^p"))), "b c<b");
    assert_eq!(format_graph(&parse_plan(&build_issues("b; p closed <b; c ^p"))), "b c");
}

#[test]
fn an_implied_edge_that_would_close_a_cycle_is_dropped() {
    let plan = parse_plan(&build_issues("p; c ^p <p"));
    assert_eq!(format_graph(&plan), "p c<p");
    assert_warns(&plan, "form a cycle (1): p -> c.");
}

#[test]
fn descendants_do_not_inherit_a_blocker_from_their_own_subtree() {
    assert_eq!(format_graph(&parse_plan(&build_issues("p <a <b; a ^p; b ^p"))), "p<a,b a b");
    assert_eq!(format_graph(&parse_plan(&build_issues("p <g; c ^p; g ^c deferred"))), "c");
}

#[test]
fn a_cycle_through_an_inherited_blocker_excludes_its_tasks() {
    let plan = parse_plan(&build_issues("p <b; c ^p; g ^c; b <g; ok"));
    assert_eq!(format_graph(&plan), "ok");
    assert_warns(&plan, "dependency cycle (2): g, b.");
}

#[test]
fn exclusion_propagates_from_blockers_but_not_from_children_or_parents() {
    assert_eq!(
        format_graph(&parse_plan(&build_issues("p; a ^p deferred; b ^p; c ^p <a"))),
        "p<b b"
    );
    assert_eq!(format_graph(&parse_plan(&build_issues("d deferred; p <d; c ^p; g ^c; ok"))), "ok");
}

#[test]
fn long_chains_do_not_overflow_the_stack() {
    let read_chain = |format_link: &dyn Fn(usize) -> String| {
        let records: String = (1..20_000).map(|i| format!("; {i} {}", format_link(i))).collect();
        parse_plan(&build_issues(&format!("0 <first{records}; first")))
    };
    let nested = read_chain(&|i| format!("^{}", i - 1));
    assert_eq!(nested.tasks[19_999].depends_on, ["first".into()]);
    let cyclic = read_chain(&|i| format!("<{} ^0", i - 1));
    assert_warns(&cyclic, "form a cycle (19999)");
}

#[test]
fn too_many_children_are_rejected_at_the_parent() {
    let children: String = (0..1025).map(|i| format!("; {i} ^p")).collect();
    assert_error(
        &get_parse_error(build_issues(&format!("a; p{children}"))),
        2,
        "the limit is 1024",
    );
}

#[test]
fn blockers_are_inherited_at_any_depth_up_to_the_total_limit() {
    let build_file = |depth: usize| {
        let levels: String = (1..depth).map(|i| format!("; b{i}; {i} ^{} <b{i}", i - 1)).collect();
        build_issues(&format!("0{levels}"))
    };
    assert_eq!(parse_plan(&build_file(800)).tasks.last().unwrap().depends_on.len(), 799);
    assert!(get_parse_error(build_file(2100)).message().contains("limit of 2000000 dependencies"));
}

/// The reference implementation: one search for each edge.
fn add_unless_cyclic(graph: &mut [BTreeSet<usize>], from: usize, to: usize) {
    let (mut visited, mut stack) = (vec![false; graph.len()], vec![to]);
    while let Some(node) = stack.pop() {
        stack.extend(
            graph[node].iter().filter(|next| !std::mem::replace(&mut visited[**next], true)),
        );
    }
    if from != to && !visited[from] {
        graph[from].insert(to);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 6,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 50,
        ..ProptestConfig::default()
    })]

    /// Every tenth task is a parent of later tasks. There are enough edges on cycles for several batches.
    #[test]
    fn implied_edges_match_adding_them_one_by_one(
        random_values in prop::collection::vec(any::<[usize; 3]>(), 1500..2000),
    ) {
        let count = random_values.len();
        let get_blockers = |i: usize| random_values[i][..2.min(i)].iter().map(move |n| i - 1 - n % i.min(40));
        let is_child = |i: usize, parent: usize| !i.is_multiple_of(10) && random_values[i][2] % i / 10 * 10 == parent;
        let parent_links: Vec<_> =
            (0..count).filter(|i| i % 10 != 0).map(|i| (i, random_values[i][2] % i / 10 * 10)).collect();
        let mut expected: Vec<BTreeSet<_>> = (0..count).map(|i| get_blockers(i).collect()).collect();
        let mut records: Vec<String> = (0..count)
            .map(|i| get_blockers(i).fold(i.to_string(), |record, b| format!("{record} <{b}")))
            .collect();
        for &(child, parent) in &parent_links {
            records[child] += &format!(" ^{parent}");
            expected[child].extend(get_blockers(parent).filter(|blocker| !is_child(*blocker, parent)));
        }
        parent_links.iter().for_each(|&(child, parent)| add_unless_cyclic(&mut expected, parent, child));

        let plan = parse_plan(&build_issues(&records.join(";")));
        let actual: Vec<BTreeSet<usize>> = (plan.tasks.iter())
            .map(|task| task.depends_on.iter().map(|id| id.as_str().parse().unwrap()).collect())
            .collect();
        prop_assert_eq!(actual, expected);
    }
}

#[test]
fn a_large_cycle_of_parents_omits_one_dependency() {
    let records = (0..5000).map(|index| format!("{index} ^{}", (index + 1) % 5000));
    let plan = parse_plan(&build_issues(&Vec::from_iter(records).join(";")));
    assert_eq!(plan.tasks.iter().map(|task| task.depends_on.len()).sum::<usize>(), 4999);
    assert_warns(&plan, "would form a cycle (1): ");
}
