//! Tracks the runners that are waiting for a turn or running one.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use orgrun_core::{AgentId, Runner, TurnId, TurnInput};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::barrier::Effect;
use super::{Grant, Waiter};
use crate::turn::OfferedTurn;
use crate::{Error, Run, Turn};

#[derive(Default)]
pub(super) struct Runners {
    waiting: BTreeMap<AgentId, VecDeque<Waiter>>,
    running: BTreeMap<TurnId, Running>,
    /// Cloned into every in-process turn, so its reference count shows whether any is alive.
    in_use: Arc<()>,
}

enum Running {
    /// Dropping a guard cancels the `Turn` token of that name, also when the run's actor dies.
    InProcess { stop: DropGuard, ended: DropGuard },
    /// The input is kept so that a repeated poll can return it.
    Remote(Arc<TurnInput>),
}

impl Runners {
    pub fn add(&mut self, agent: &AgentId, waiter: Waiter) {
        let waiters = self.waiting.entry(agent.clone()).or_default();
        // A restarted member actor replaces the waiter of its predecessor.
        waiters.retain(|other| other.id != waiter.id);
        waiters.push_back(waiter);
    }

    pub fn remove(&mut self, agent: &AgentId, id: u64) -> Option<Waiter> {
        let waiters = self.waiting.get_mut(agent)?;
        waiters.remove(waiters.iter().position(|waiter| waiter.id == id)?)
    }

    /// The runner that will get an agent's next turn.
    pub fn get_next_runner(&self, agent: &AgentId) -> Option<Runner> {
        Some(self.waiting.get(agent)?.front()?.runner.clone())
    }

    /// The ids of an agent's remote waiters.
    pub fn get_poll_ids(&self, agent: &AgentId) -> Vec<u64> {
        let waiters = self.waiting.get(agent).into_iter().flatten();
        waiters
            .filter(|waiter| waiter.runner != Runner::InProcess)
            .map(|waiter| waiter.id)
            .collect()
    }

    pub fn get_remote_input(&self, turn: TurnId) -> Option<Arc<TurnInput>> {
        match self.running.get(&turn)? {
            Running::Remote(input) => Some(input.clone()),
            Running::InProcess { .. } => None,
        }
    }

    /// Grants a turn to the first waiter, and to every waiting poll with the same key.
    pub fn start(&mut self, run: Run, input: Arc<TurnInput>, effects: &mut Vec<Effect>) {
        let Some(waiters) = self.waiting.get_mut(&input.agent) else { return };
        let Some(first) = waiters.pop_front() else { return };
        let Runner::Remote { key, .. } = first.runner.clone() else {
            let (stop, ended) = (CancellationToken::new(), CancellationToken::new());
            let running = Running::InProcess {
                stop: stop.clone().drop_guard(),
                ended: ended.clone().drop_guard(),
            };
            self.running.insert(input.turn, running);
            let turn = Turn { run, input, stop, ended, _in_use: self.in_use.clone() };
            return effects
                .push(create_grant_effect(first, || Grant::InProcess(OfferedTurn::new(turn))));
        };
        let has_same_key = |waiter: &Waiter| matches!(&waiter.runner, Runner::Remote { key: other, .. } if *other == key);
        let (repeats, others) = waiters.drain(..).partition(has_same_key);
        *waiters = others;
        for waiter in [first].into_iter().chain::<VecDeque<_>>(repeats) {
            let input = input.clone();
            effects.push(create_grant_effect(waiter, || Grant::Remote(input)));
        }
        self.running.insert(input.turn, Running::Remote(input));
    }

    /// Removes `turn`. If `imposed` is set, its agent is interrupted once the end is durable.
    pub fn end(&mut self, turn: TurnId, imposed: bool, effects: &mut Vec<Effect>) {
        match self.running.remove(&turn) {
            Some(Running::InProcess { stop, ended }) if imposed => {
                effects.push(Box::new(|_| drop((stop, ended))));
            }
            Some(Running::InProcess { stop, ended }) => {
                stop.disarm();
                effects.push(Box::new(|_| drop(ended)));
            }
            Some(Running::Remote(_)) | None => {}
        }
    }

    /// Rejects every waiter with `error`, and returns the ids of their agents.
    pub fn reject_waiters(&mut self, error: &Error, effects: &mut Vec<Effect>) -> Vec<AgentId> {
        let waiting = std::mem::take(&mut self.waiting);
        let agents = waiting.keys().cloned().collect();
        for waiter in waiting.into_values().flatten() {
            effects.push(create_refusal_effect(waiter, error.clone()));
        }
        agents
    }

    /// Whether a turn or a waiter needs the run in memory. Member actors do not, because a load
    /// restarts them.
    pub fn are_active(&self) -> bool {
        Arc::strong_count(&self.in_use) > 1
            || self.waiting.values().flatten().any(|waiter| waiter.id != Waiter::MEMBER)
    }
}

pub(super) fn create_grant_effect(
    waiter: Waiter,
    grant: impl FnOnce() -> Grant + Send + 'static,
) -> Effect {
    Box::new(|durable| (waiter.deliver)(durable.map(|()| grant())))
}

pub(super) fn create_refusal_effect(waiter: Waiter, error: Error) -> Effect {
    Box::new(|durable| (waiter.deliver)(durable.and(Err(error))))
}
