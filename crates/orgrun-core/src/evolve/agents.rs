//! Applies the events that change agents' failure counts, delays and rate limits.

use super::expect_possible;
use crate::state::{AgentIndex, AlertSubject, Throttle};
use crate::{AgentId, Event, State, TurnId};

impl State {
    /// Applies `change` to agent `id`, which `event` names, and then updates the problems that
    /// depend on the agent's availability.
    pub(super) fn update_agent(
        &mut self,
        id: &AgentId,
        event: &Event,
        change: impl FnOnce(&mut Self, AgentIndex),
    ) {
        let Some(index) = expect_possible(self.registry.find(id.as_str()), event) else { return };
        let old_availability = (self.registry.exhausted, self.registry.absent);
        change(self, index);
        if old_availability != (self.registry.exhausted, self.registry.absent) {
            self.update_agent_diagnoses(index);
            for incident in self.problems.incidents.values_mut() {
                incident.cause.agents = incident.cause.agents & self.registry.get_unavailable();
            }
        }
    }

    pub(super) fn revoke_access(&mut self, index: AgentIndex) {
        self.registry[index].revocations += 1;
        self.registry[index].revoked_through = TurnId(self.turns.len() as u64);
    }

    pub(super) fn exhaust_agent(&mut self, index: AgentIndex) {
        self.registry.set_wait(index, None);
        self.registry.exhausted.set_membership(index, true);
    }

    pub(super) fn clear_failures(&mut self, index: AgentIndex) {
        let agent = &mut self.registry[index];
        (agent.failures, agent.crashes, agent.last_error) = (0, 0, None);
        self.registry.exhausted.set_membership(index, false);
    }

    pub(super) fn retry_agent(&mut self, index: AgentIndex) {
        self.clear_failures(index);
        self.registry.set_wait(index, None);
        self.lift_rate_limit(index);
    }

    pub(super) fn set_rate_limit(&mut self, index: AgentIndex, throttle: Throttle) {
        let provider = self.registry[index].provider_representative;
        self.registry[provider].throttle = Some(throttle);
        self.alerts.latest_subject = Some(AlertSubject::RateLimit(provider));
    }

    pub(super) fn lift_rate_limit(&mut self, index: AgentIndex) {
        let provider = self.registry[index].provider_representative;
        self.registry[provider].throttle = None;
        self.alerts.resolve(AlertSubject::RateLimit(provider));
    }
}
