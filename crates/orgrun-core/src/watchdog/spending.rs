//! Enforces `max_tokens` and `max_cost` on running turns.

use super::WatchdogFinding;
use crate::decide::DecisionContext;
use crate::{Ending, Event, MailKind, PauseCause, Principal, State, TurnEnd};

impl DecisionContext<'_> {
    /// Interrupts one running turn if a spending limit is reached, and pauses the run if tasks
    /// remain. Otherwise the run pauses only when another turn could start.
    pub(super) fn stop_spending(&mut self) -> Option<WatchdogFinding> {
        let state = self.state;
        let cause = state.find_spending_limit()?;
        let (agent, turn) = state.iter_running_turns().next()?;
        if state.is_active() && state.counts().open() > 0 {
            self.pause_at_limit(cause);
        } else {
            self.end_turn(agent, turn, Ending::Interrupted, TurnEnd::ok());
        }
        Some(WatchdogFinding::BudgetSpent)
    }

    pub(super) fn pause_at_limit(&mut self, cause: PauseCause) {
        self.emit(Event::RunPaused { cause });
        let text = self.state.describe_pause(cause);
        self.send_system_message(Principal::User, MailKind::LimitReached, None, text);
    }
}

impl State {
    pub(crate) fn find_spending_limit(&self) -> Option<PauseCause> {
        let policy = &self.policy;
        if policy.max_tokens.is_some_and(|limit| self.get_total_usage().tokens() >= limit) {
            return Some(PauseCause::MaxTokens);
        }
        let is_reached = policy.max_cost.is_some_and(|limit| self.get_total_usage().cost >= limit);
        is_reached.then_some(PauseCause::MaxCost)
    }
}
