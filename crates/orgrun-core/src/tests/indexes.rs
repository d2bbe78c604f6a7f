//! Recomputes every index from the tasks and agents by full scans, and compares it with the
//! state's.

use std::collections::{BTreeMap, BTreeSet};

use crate::state::{
    AgentIndex, AgentSet, Counts, Node, Pool, QueueSequence, Schedule, TaskIndex, Waits,
};
use crate::{State, TaskStatus};

pub fn assert_indexes_match(state: &State) {
    let (graph, registry) = (&state.graph, &state.registry);
    let nodes: Vec<(TaskIndex, &Node)> = (0..graph.slots.len() as u32)
        .map(|index| (TaskIndex(index), graph.node(TaskIndex(index)).unwrap()))
        .collect();
    let select_tasks = |predicate: &dyn Fn(&Node) -> bool| {
        nodes
            .iter()
            .filter(|(_, node)| predicate(node))
            .map(|(index, _)| *index)
            .collect::<BTreeSet<_>>()
    };

    let (mut counts, mut waits, mut pools) =
        (Counts::default(), Waits::default(), BTreeMap::<Pool, BTreeSet<_>>::new());
    for (index, node) in &nodes {
        let task = &node.task;
        *counts.get_mut(task.status) += 1;
        node.state.get_wait().inspect(|wait| waits.set_membership(*index, *wait, true));
        let dependents = select_tasks(&|other| {
            other.task.status.is_open() && other.task.depends_on.contains(&task.id)
        });
        assert_eq!(
            node.dependents,
            if task.status == TaskStatus::Completed { BTreeSet::new() } else { dependents },
            "dependents of {}",
            task.id
        );
        if task.status.is_open() {
            let unmet = task
                .depends_on
                .iter()
                .filter(|id| state.task(id).unwrap().status != TaskStatus::Completed);
            assert_eq!(node.unmet_count as usize, unmet.count(), "unmet of {}", task.id);
        }
        assert_eq!(
            get_queue_position(node).map(|(agent, _)| registry[agent].id()),
            task.owner.as_ref().filter(|_| node.can_start())
        );
        assert!(
            graph
                .iter_unmet_dependencies(task)
                .all(|other| graph.node(other).unwrap().depth < node.depth),
            "depth of {}",
            task.id
        );
        assert_eq!(node.state.get_status(), task.status);
        assert_eq!(
            state.diagnose_task(node),
            state.problems.get_recorded_kind(node),
            "problem of {}",
            task.id
        );
        for pool in task
            .eligible_member_ids
            .iter()
            .flat_map(|name| registry.find_pools_by_name(name))
            .filter(|_| node.can_start() && task.owner.is_none())
        {
            pools.entry(pool).or_default().insert((task.priority, *index));
        }
    }
    assert_eq!((graph.counts, &graph.waits), (counts, &waits));
    assert_eq!(graph.open, select_tasks(&|node| node.task.status.is_open()));
    assert_eq!(
        graph.evictable_tasks,
        select_tasks(&|node| node.task.status == TaskStatus::Completed)
    );
    assert_eq!(
        graph.unreplaced_failures,
        select_tasks(
            &|node| node.task.status == TaskStatus::Failed && node.task.replaced_by.is_none()
        )
    );
    assert!(graph.pools.iter().filter(|(_, tasks)| !tasks.is_empty()).eq(&pools));
    assert!(
        graph.unqueued.is_empty()
            && graph.forward_references.is_empty()
            && state.problems.reclassified_tasks.is_empty()
    );
    for (id, problem) in &state.problems.open {
        assert_eq!(problem.tasks, select_tasks(&|node| node.problem == Some(*id)));
    }

    let mut with_work = AgentSet::default();
    for (index, agent) in registry.iter() {
        let queue = nodes.iter().filter_map(|(task, node)| {
            get_queue_position(node)
                .filter(|(owner, _)| *owner == index)
                .map(|(_, sequence)| (sequence, *task))
        });
        assert_eq!(agent.queue, queue.collect());
        assert_eq!(
            (registry.running.contains(index), registry.delayed.contains(index)),
            (agent.turn.is_some(), agent.wait.is_some())
        );
        assert!(
            agent.waking_mail.keys().eq(agent
                .unread
                .values()
                .filter(|mail| !mail.quiet)
                .map(|mail| &mail.id))
        );
        let has_task = nodes
            .iter()
            .any(|(_, node)| node.can_start() && state.get_eligible_agents(node).contains(index));
        with_work.set_membership(index, has_task || !agent.waking_mail.is_empty());
    }
    assert_eq!(state.get_agents_with_work(), with_work);
}

fn get_queue_position(node: &Node) -> Option<(AgentIndex, QueueSequence)> {
    let Schedule::Queued(agent, sequence) = node.state.get_schedule()? else { return None };
    Some((agent, sequence))
}
