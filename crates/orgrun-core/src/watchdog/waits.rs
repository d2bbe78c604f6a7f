//! Ends expired backoffs and rate limits.

use std::collections::BTreeSet;

use super::WatchdogFinding;
use crate::decide::DecisionContext;
use crate::{Event, State, Time};

impl DecisionContext<'_> {
    /// An agent's wait is ended only if it has work, so an idle run writes no log entries.
    pub(super) fn end_waits(&mut self) -> Option<WatchdogFinding> {
        let (state, registry) = (self.state, &self.state.registry);
        if !state.is_active() {
            return None;
        }
        for index in state.graph.waits.iter_due(self.now).collect::<BTreeSet<_>>() {
            self.emit(Event::TaskDue { task: state.graph.id(index).clone() });
        }
        let delayed_with_work = registry.delayed & state.get_agents_with_work();
        if !delayed_with_work.is_empty() {
            for index in registry
                .waits
                .iter_due(self.now)
                .filter(|index| delayed_with_work.contains(*index))
                .collect::<BTreeSet<_>>()
            {
                self.emit(Event::AgentDue { agent: registry[index].id().clone() });
            }
        }
        self.report_if_emitted(WatchdogFinding::WaitsOver)
    }
}

impl State {
    pub(super) fn get_next_wait_end(&self) -> Option<Time> {
        let delayed_with_work = self.registry.delayed & self.get_agents_with_work();
        let agents = self.registry.waits.iter().take_while(|_| !delayed_with_work.is_empty());
        let agent = agents
            .filter(|(_, index)| delayed_with_work.contains(*index))
            .map(|(until, _)| until)
            .next();
        agent.into_iter().chain(self.graph.waits.iter().next().map(|(until, _)| until)).min()
    }
}
