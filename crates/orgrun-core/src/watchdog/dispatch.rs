//! Queues ready tasks, starts turns, and detects an idle run.

use super::{RunnerLiveness, WatchdogFinding};
use crate::decide::DecisionContext;
use crate::state::{AgentIndex, Node, RunLifecycle, TaskIndex, TaskState, TurnGate};
use crate::{
    Event, PauseCause, Principal, State, TaskField, TaskPatch, Time, TurnId, TurnReason, WaitCause,
};

/// The reason for a turn, and its task if it has one.
type Work<'a> = (TurnReason, Option<&'a Node>);

impl DecisionContext<'_> {
    pub(super) fn queue_ready_tasks(&mut self) -> Option<WatchdogFinding> {
        let graph = &self.state.graph;
        for (_, Node { task, state, .. }) in graph.iter_nodes(&graph.unqueued) {
            if let Some(member) = task.owner.clone() {
                let front = state.get_resume_reason().is_some();
                self.emit(Event::TaskQueued { task: task.id.clone(), member, front });
            }
        }
        self.report_if_emitted(WatchdogFinding::TasksReady)
    }

    /// Removes the owner of each queued task that continues earlier work, if that owner cannot start
    /// it and another member is eligible. Such tasks are at the front of a queue.
    pub(super) fn release_resumed_tasks(&mut self) -> Option<WatchdogFinding> {
        let (graph, registry) = (&self.state.graph, &self.state.registry);
        for index in (registry.queued & (registry.delayed | registry.get_unavailable())).iter() {
            let is_rate_limited = matches!(registry[index].wait, Some((wait, WaitCause::RateLimit)) if !wait.is_due(self.now));
            if !is_rate_limited && !registry.get_unavailable().contains(index) {
                continue;
            }
            for (_, node) in graph.iter_nodes(registry[index].queue.range(..0).map(|entry| entry.1))
            {
                let eligible = registry.resolve_names(&node.task.eligible_member_ids);
                if node.state.get_resume_reason().is_some()
                    && eligible.iter().any(|peer| peer != index)
                {
                    let patch = TaskPatch {
                        id: node.task.id.clone(),
                        clear: vec![TaskField::Owner],
                        ..TaskPatch::default()
                    };
                    self.emit(Event::TaskUpdated {
                        by: Principal::Watchdog,
                        patch: Box::new(patch),
                    });
                }
            }
        }
        self.report_if_emitted(WatchdogFinding::AuthorUnavailable)
    }

    pub(super) fn start_turn(&mut self, liveness: &RunnerLiveness) -> Option<WatchdogFinding> {
        let (state, registry) = (self.state, &self.state.registry);
        if !state.is_active()
            || state.policy.max_running_turns.is_some_and(|limit| registry.running.len() >= limit)
        {
            return None;
        }
        // Round-robin selection distributes work and prevents starvation under `max_running_turns`.
        let ready_agents = (liveness.waiting & state.get_agents_with_work())
            - registry.running
            - registry.delayed
            - registry.exhausted;
        let agent_index = ready_agents
            .next_after(state.turns.last().map_or(AgentIndex::COORDINATOR, |turn| turn.agent))?;
        if let Some(cause) = state.find_reached_limit(self.now) {
            self.pause_at_limit(cause);
            return Some(WatchdogFinding::LimitReached);
        }
        let (reason, node) = state.select_work(agent_index)?;
        let resume_reason = node.and_then(|node| node.state.get_resume_reason());
        let reason = resume_reason.filter(|_| reason != TurnReason::Reminder).unwrap_or(reason);
        self.emit(Event::TurnStarted {
            turn: TurnId(state.turns.len() as u64 + 1),
            agent: registry[agent_index].id().clone(),
            reason,
            task: node.map(|node| node.task.id.clone()),
            mail: crate::view::select_input_mail(registry[agent_index].unread.values())
                .iter()
                .map(|mail| mail.id)
                .collect(),
            runner: liveness.get_agent(agent_index).runner.clone()?,
        });
        Some(WatchdogFinding::TurnDue)
    }

    pub(super) fn mark_idle(&mut self) -> Option<WatchdogFinding> {
        let (state, registry) = (self.state, &self.state.registry);
        if state.lifecycle == RunLifecycle::Working
            && state.counts().open() == 0
            && (registry.running | registry.with_waking_mail).is_empty()
        {
            self.emit(Event::RunWentIdle {});
            // Reports the failed tasks that the coordinator did not replace.
            for (_, Node { task, .. }) in
                state.graph.iter_nodes(&state.graph.unreplaced_failures).filter(|(_, node)| {
                    matches!(node.state, TaskState::Failed { is_reported: false, .. })
                })
            {
                let owner = task.owner.clone().unwrap_or_default();
                self.report_failure(
                    Principal::User,
                    owner.as_str(),
                    &task.id,
                    &task.reason.clone().unwrap_or_default(),
                );
            }
        }
        self.report_if_emitted(WatchdogFinding::Quiescent)
    }
}

impl State {
    pub(crate) fn find_reached_limit(&self, now: Time) -> Option<PauseCause> {
        let (policy, spending_limit) = (&self.policy, self.find_spending_limit());
        let limits = [
            (
                PauseCause::MaxTurns,
                policy.max_turns.is_some_and(|limit| self.turns.len() as u64 >= limit),
            ),
            (PauseCause::MaxTokens, spending_limit == Some(PauseCause::MaxTokens)),
            (PauseCause::MaxCost, spending_limit == Some(PauseCause::MaxCost)),
            (
                PauseCause::MaxDuration,
                policy.max_duration.is_some_and(|limit| self.get_active_duration(now) >= limit),
            ),
            (PauseCause::MaxFruitlessTurns, self.fruitless_turns >= policy.max_fruitless_turns),
            (
                PauseCause::MaxTaskGenerations,
                self.generations.deepest >= policy.max_task_generations,
            ),
        ];
        limits.into_iter().find_map(|(cause, reached)| reached.then_some(cause))
    }

    /// Selects the agent's next work. A review precedes new work, because other tasks may wait for
    /// it. After a failure, work that the agent has not failed comes first, so one failing task,
    /// review or message cannot exhaust it while other work exists.
    fn select_work(&self, agent_index: AgentIndex) -> Option<Work<'_>> {
        let agent = &self.registry[agent_index];
        let mut reviews =
            self.graph.iter_nodes(agent.reviews.iter().map(|key| &key.1)).map(|(_, node)| node);
        let get_first_review =
            || Some((TurnReason::Review, Some(self.graph.node(agent.reviews.first()?.1)?)));
        if self.get_turn_gate() != TurnGate::Open {
            return get_first_review().or(Some((TurnReason::Mail, None)));
        }
        let head = self.graph.iter_nodes(agent.queue.values()).next().map(|(_, node)| node);
        if let Some(node) = head.filter(|node| node.state.needs_reminder()) {
            return Some((TurnReason::Reminder, Some(node)));
        }
        if let Some(node) =
            head.filter(|node| agent.failures == 0 && node.state.get_resume_reason().is_some())
        {
            return Some((TurnReason::Assigned, Some(node)));
        }
        let is_unfailed = |node: &&Node| {
            node.state
                .as_submitted()
                .is_some_and(|submitted| !submitted.failed_reviewers.contains(agent.id()))
        };
        if let Some(node) = reviews.find(is_unfailed) {
            return Some((TurnReason::Review, Some(node)));
        }
        let has_new_mail =
            agent.waking_mail.last_key_value().is_some_and(|(id, _)| *id > agent.last_failed_mail);
        let find_unfailed_work = || {
            self.find_first_work(agent_index, has_new_mail, |node| {
                !node.task.was_failed_by(agent.id())
            })
        };
        (agent.failures > 0)
            .then(find_unfailed_work)
            .flatten()
            .or_else(|| self.find_first_work(agent_index, true, |_| true))
            .or_else(get_first_review)
    }

    fn find_first_work(
        &self,
        agent_index: AgentIndex,
        include_mail: bool,
        is_acceptable: impl Fn(&Node) -> bool,
    ) -> Option<Work<'_>> {
        let agent = &self.registry[agent_index];
        let get_acceptable_node =
            |task: &TaskIndex| self.graph.node(*task).filter(|node| is_acceptable(node));
        let queued = agent
            .queue
            .iter()
            .find_map(|(sequence, task)| Some((sequence, get_acceptable_node(task)?)));
        match (queued, agent.waking_mail.values().next().filter(|_| include_mail)) {
            (Some((task_sequence, node)), mail_sequence)
                if mail_sequence.is_none_or(|mail_sequence| task_sequence < mail_sequence) =>
            {
                Some((
                    if node.state.needs_reminder() {
                        TurnReason::Reminder
                    } else {
                        TurnReason::Assigned
                    },
                    Some(node),
                ))
            }
            (_, Some(_)) => Some((TurnReason::Mail, None)),
            (_, None) => {
                let pools = self
                    .registry
                    .iter_member_pools(agent_index)
                    .filter_map(|pool| self.graph.pools.get(&pool));
                let (_, task) = pools
                    .filter_map(|pool| {
                        pool.iter().find(|(_, task)| get_acceptable_node(task).is_some())
                    })
                    .min()?;
                Some((TurnReason::Claimed, self.graph.node(*task)))
            }
        }
    }
}
