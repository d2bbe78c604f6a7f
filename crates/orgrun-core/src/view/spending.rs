//! The usage of a run so far, and its cost as text.

use crate::{AgentId, Cost, State, Summary, TaskId, TurnId, Usage};

impl State {
    /// Returns the usage of the ended turns, plus what the running turns have reported.
    pub fn get_total_usage(&self) -> Usage {
        let mut total = self.usage;
        self.iter_running_turns().for_each(|(_, turn)| total += turn.usage);
        total
    }

    /// Returns the part of `max_cost` that has not been spent, if that limit is set.
    pub fn get_remaining_cost(&self) -> Option<Cost> {
        Some(Cost(self.policy.max_cost?.0.saturating_sub(self.get_total_usage().cost.0)))
    }

    /// Returns the usage of the earlier turns in the conversation that running turn `turn` resumes.
    pub fn get_conversation_usage(&self, turn: TurnId) -> Option<Usage> {
        let (agent, turn) = self.find_running_turn(turn)?;
        Some(self.conversations.get((turn.claim.task(), agent))?.usage)
    }

    /// Returns the agent of running turn `turn`, and the task that the turn started with.
    pub fn get_running_turn_subject(&self, turn: TurnId) -> Option<(&AgentId, Option<&TaskId>)> {
        let (agent, turn) = self.find_running_turn(turn)?;
        Some((self.registry[agent].id(), turn.claim.task().map(|task| self.graph.id(task))))
    }
}

impl Summary {
    /// Whether every agent that has had a turn has reported a cost.
    pub fn is_cost_complete(&self) -> bool {
        let mut agents = self.coordinator.iter().chain(&self.members);
        agents.all(|agent| agent.turns == 0 || agent.usage.cost.is_known())
    }

    /// Returns the run's cost as `0.25 USD`, `at least 0.25 USD` or `unknown`.
    pub fn describe_cost(&self) -> String {
        let is_partial = self.usage.cost.is_known() && !self.is_cost_complete();
        let prefix = if is_partial { "at least " } else { "" };
        format!("{prefix}{}", self.usage.cost.describe(self.policy.get_currency()))
    }
}
