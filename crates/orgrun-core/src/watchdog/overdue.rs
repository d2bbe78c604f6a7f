//! Handles turn timeouts, expired leases, slow turns and absent runners.

use super::liveness::DeadlineKind;
use super::{RunnerLiveness, WatchdogFinding};
use crate::decide::DecisionContext;
use crate::state::TaskClaim;
use crate::{Ending, Event, MailKind, TurnEnd};

impl DecisionContext<'_> {
    pub(super) fn end_overdue_turn(
        &mut self,
        liveness: &RunnerLiveness,
    ) -> Option<WatchdogFinding> {
        let (state, now) = (self.state, self.now);
        let (agent_index, turn, deadline_kind) =
            liveness.list_due_agents(now).find_map(|agent_index| {
                let turn = state.registry[agent_index].turn.as_ref()?;
                let (deadline_kind, _) = liveness
                    .get_agent(agent_index)
                    .list_deadlines(turn, &state.policy)
                    .find(|(_, deadline)| *deadline <= now)?;
                Some((agent_index, turn, deadline_kind))
            })?;
        let (agent, id) = (state.registry[agent_index].id(), turn.id);
        let task = if let TaskClaim::Holding(task) = turn.claim {
            Some(state.graph.id(task))
        } else {
            None
        };
        let to = self.get_report_recipient(agent);
        Some(match deadline_kind {
            DeadlineKind::TimedOut => {
                let error =
                    format!("It was stopped at the turn_timeout of {}.", state.policy.turn_timeout);
                self.end_turn(agent_index, turn, Ending::TimedOut, TurnEnd::failed(error));
                WatchdogFinding::TurnTimedOut
            }
            DeadlineKind::Lost => {
                self.end_turn(
                    agent_index,
                    turn,
                    Ending::Lost,
                    TurnEnd::failed("Its worker went silent for a whole lease."),
                );
                let released = task.map(|task| {
                    format!(" Task {task} was already released, and will be tried again.")
                });
                let text = format!(
                    "{agent}'s worker went silent, so {id} is lost.{}",
                    released.unwrap_or_default()
                );
                self.send_system_message(to, MailKind::TurnLost, task, text);
                WatchdogFinding::TurnLost
            }
            DeadlineKind::Slow => {
                self.emit(Event::TurnSlow { turn: id });
                let task_suffix = task.map_or_default(|task| format!(" on task {task}"));
                let text = format!(
                    "{agent} is alive but has shown no progress{task_suffix} for {}. It is left to run, and will be stopped after {} in all.",
                    state.policy.stale_after, state.policy.turn_timeout
                );
                self.send_system_message(to, MailKind::TurnSlow, task, text);
                WatchdogFinding::TurnSlow
            }
        })
    }

    /// An absence is logged only if the agent has work, so an idle run writes no log entries.
    pub(super) fn track_runners(&mut self, liveness: &RunnerLiveness) -> Option<WatchdogFinding> {
        let (state, registry) = (self.state, &self.state.registry);
        if !state.is_active() {
            return None;
        }
        for agent in registry.iter_ids(registry.absent - liveness.absent).cloned() {
            self.emit(Event::RunnerReturned { agent });
        }
        for agent in registry
            .iter_ids((liveness.absent & state.get_agents_with_work()) - registry.get_unavailable())
            .cloned()
        {
            self.emit(Event::RunnerMissed { agent });
        }
        self.report_if_emitted(WatchdogFinding::RunnersChanged)
    }
}
