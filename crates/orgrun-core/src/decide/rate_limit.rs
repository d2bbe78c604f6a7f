//! Handles rate limits, which delay every agent of a provider and do not count as failures.

use super::DecisionContext;
use crate::state::{AgentIndex, Turn};
use crate::{Ending, Event, MailKind, Principal, Span, WaitCause, limits};

/// After this duration of consecutive rate limits, the provider's agents become exhausted.
const MAX_RATE_LIMIT_DURATION: Span = Span::hours(24);

/// A turn that starts this long after the previous rate limit expired begins a new streak.
const RATE_LIMIT_RESET_INTERVAL: Span = Span::hours(6);

impl DecisionContext<'_> {
    pub(super) fn track_rate_limit(
        &mut self,
        agent_index: AgentIndex,
        turn: &Turn,
        ending: Ending,
        retry_after: Option<Span>,
    ) {
        let registry = &self.state.registry;
        let throttle = registry[registry[agent_index].provider_representative].throttle;
        match ending {
            Ending::RateLimited => self.record_rate_limit(agent_index, turn, retry_after),
            Ending::Completed | Ending::Ok | Ending::Failed => {
                if throttle.is_some_and(|throttle| turn.started_seq > throttle.seq) {
                    self.emit(Event::RateLimitLifted { agent: registry[agent_index].id().clone() });
                }
            }
            Ending::Lost | Ending::TimedOut | Ending::Interrupted | Ending::Crashed => {}
        }
    }

    fn record_rate_limit(
        &mut self,
        agent_index: AgentIndex,
        turn: &Turn,
        retry_after: Option<Span>,
    ) {
        let (registry, policy, now) = (&self.state.registry, &self.state.policy, self.now);
        let provider = registry[agent_index].provider_representative;
        let previous = registry[provider].throttle.filter(|throttle| {
            throttle.since <= now && turn.started_at - throttle.until < RATE_LIMIT_RESET_INTERVAL
        });
        // Concurrent turns that hit the same rate limit advance the backoff schedule by one step.
        let streak = previous
            .map_or(1, |throttle| throttle.streak + u32::from(turn.started_seq > throttle.seq));
        let get_backoff = |retry: u32| {
            policy.get_retry_delay(retry.min(policy.backoff.len() as u32)).unwrap_or_default()
        };
        let wait = retry_after
            .map_or(get_backoff(streak), |requested| requested.min(Span::MAX).max(get_backoff(1)));
        let since = previous.map_or(now, |throttle| throttle.since);
        let until = previous.map_or(now + wait, |throttle| throttle.until.max(now + wait));
        self.emit(Event::RateLimitHit {
            agent: registry[agent_index].id().clone(),
            streak,
            since,
            until,
        });

        let provider_agents: Vec<_> = registry
            .get_all_agents()
            .iter()
            .filter(|other| registry[*other].provider_representative == provider)
            .collect();
        for (stagger_index, other) in (0..).zip(&provider_agents) {
            if now - since < MAX_RATE_LIMIT_DURATION {
                self.delay_agent(
                    *other,
                    until + Span(get_backoff(1).0 / 10 * stagger_index),
                    WaitCause::RateLimit,
                );
            } else if !registry.exhausted.contains(*other) {
                self.emit(Event::AgentExhausted { agent: registry[*other].id().clone() });
            }
        }
        let exceeds_stale_after = |until| until - since > policy.stale_after;
        if exceeds_stale_after(until)
            && !previous.is_some_and(|throttle| exceeds_stale_after(throttle.until))
        {
            let agent_ids =
                limits::format_list(provider_agents.iter().map(|other| registry[*other].id()), 10);
            let text = format!(
                "A rate limit holds up {agent_ids} until at least {until}. The work will then go on by itself."
            );
            self.send_system_message(Principal::User, MailKind::RateLimit, None, text);
        }
    }
}
