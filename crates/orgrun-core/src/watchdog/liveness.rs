//! Tracks the liveness of runners in memory. It is not logged, and each host starts it anew.

use std::collections::BTreeSet;

use crate::state::{AgentIndex, AgentSet, Turn};
use crate::{Ending, Event, Policy, Runner, Span, State, Time};

#[derive(Clone, Debug, Default)]
pub(crate) struct AgentLiveness {
    /// The runner that is waiting for a turn.
    pub runner: Option<Runner>,
    /// The start of the interval that `turn_timeout` limits.
    turn_started_at: Time,
    /// The time of the runner's last poll, heartbeat or call.
    last_contact_at: Time,
    /// The time of the turn's last tool call or output.
    last_progress_at: Time,
    next_deadline_at: Option<Time>,
}

/// The kinds of deadline of a running turn, in order of priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum DeadlineKind {
    TimedOut,
    Lost,
    Slow,
}

impl AgentLiveness {
    pub fn list_deadlines(
        &self,
        turn: &Turn,
        policy: &Policy,
    ) -> impl Iterator<Item = (DeadlineKind, Time)> + use<> {
        let slow = self.last_progress_at + policy.stale_after;
        let (lost, slow) = match turn.runner {
            Runner::InProcess => (None, Some(slow)),
            // A remote turn is slow only if a later heartbeat proves that its worker is alive.
            Runner::Remote { lease, .. } => {
                let lease =
                    lease.map_or(policy.stale_after, |requested| requested.min(policy.stale_after));
                (Some(self.last_contact_at + lease), (self.last_contact_at >= slow).then_some(slow))
            }
        };
        let deadlines = [
            (DeadlineKind::TimedOut, Some(self.turn_started_at + policy.turn_timeout)),
            (DeadlineKind::Lost, lost),
            (DeadlineKind::Slow, slow.filter(|_| !turn.slow)),
        ];
        deadlines.into_iter().filter_map(|(kind, deadline)| Some((kind, deadline?)))
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct RunnerLiveness {
    agents: Vec<AgentLiveness>,
    /// The agents whose runner is waiting for a turn.
    pub waiting: AgentSet,
    /// The agents that have had no runner for `stale_after`.
    pub absent: AgentSet,
    /// The earliest deadline of each agent, ordered by time.
    deadline_queue: BTreeSet<(Time, AgentIndex)>,
}

impl RunnerLiveness {
    pub fn new(state: &State, now: Time) -> Self {
        let mut liveness = Self { absent: state.registry.absent, ..Self::default() };
        liveness.restart_clocks(state, now);
        liveness
    }

    pub fn get_agent(&self, agent: AgentIndex) -> &AgentLiveness {
        &self.agents[agent.index()]
    }

    /// Restarts every lease and timeout at `now`.
    pub fn restart_clocks(&mut self, state: &State, now: Time) {
        self.agents.iter_mut().for_each(|entry| {
            (entry.turn_started_at, entry.last_contact_at, entry.last_progress_at) = (now, now, now)
        });
        self.update_all_deadlines(state, now);
    }

    /// Excludes `span` from the elapsed time of every lease and timeout.
    pub fn extend_clocks(&mut self, state: &State, span: Span, now: Time) {
        for entry in &mut self.agents {
            for time in [
                &mut entry.turn_started_at,
                &mut entry.last_contact_at,
                &mut entry.last_progress_at,
            ] {
                *time = (*time + span).min(now);
            }
        }
        self.update_all_deadlines(state, now);
    }

    /// Records contact with a runner of `agent`. `runner` is `Some` if it is waiting for a turn.
    pub fn update_runner(
        &mut self,
        state: &State,
        agent: AgentIndex,
        runner: Option<Runner>,
        now: Time,
    ) {
        self.waiting.set_membership(agent, runner.is_some());
        self.absent.set_membership(agent, false);
        let entry = &mut self.agents[agent.index()];
        entry.runner = runner;
        // A poll by another worker does not renew the lease of the running turn.
        if !state.registry.running.contains(agent) {
            entry.last_contact_at = now;
        }
        self.update_deadline(state, agent);
    }

    /// Records contact with the runner of the agent's running turn.
    pub fn record_contact(
        &mut self,
        state: &State,
        agent: AgentIndex,
        progressed: bool,
        now: Time,
    ) {
        let entry = &mut self.agents[agent.index()];
        entry.last_contact_at = now;
        if progressed {
            entry.last_progress_at = now;
        }
        self.update_deadline(state, agent);
    }

    /// Updates the timers for an `event` that was just applied to `state`.
    pub fn observe_event(&mut self, state: &State, event: &Event, now: Time) {
        let turn = match event {
            Event::RunLaunched { .. } | Event::MemberAdded { .. } | Event::PolicyChanged { .. } => {
                return self.update_all_deadlines(state, now);
            }
            Event::TurnStarted { turn, .. }
            | Event::TurnEnded { turn, .. }
            | Event::TurnSlow { turn } => *turn,
            Event::RunPrepared { .. }
            | Event::RunFailed { .. }
            | Event::RunActivated { .. }
            | Event::RunWentIdle { .. }
            | Event::RunPaused { .. }
            | Event::RunResumed { .. }
            | Event::RunArchived { .. }
            | Event::RunForked { .. }
            | Event::SessionBound { .. }
            | Event::AccessRevoked { .. }
            | Event::TaskCreated { .. }
            | Event::TaskUpdated { .. }
            | Event::TaskReassigned { .. }
            | Event::TaskCancelled { .. }
            | Event::TaskReplaced { .. }
            | Event::TaskNoted { .. }
            | Event::TaskQueued { .. }
            | Event::TaskCompleted { .. }
            | Event::TaskFailed { .. }
            | Event::TaskReleased { .. }
            | Event::TaskDelayed { .. }
            | Event::TaskDue { .. }
            | Event::TaskHeld { .. }
            | Event::TaskRetried { .. }
            | Event::TurnDeferred { .. }
            | Event::TurnProgressed { .. }
            | Event::TurnBilled { .. }
            | Event::AgentCharged { .. }
            | Event::AgentDelayed { .. }
            | Event::AgentDue { .. }
            | Event::AgentExhausted { .. }
            | Event::AgentRecovered { .. }
            | Event::AgentRetried { .. }
            | Event::RunnerMissed { .. }
            | Event::RunnerReturned { .. }
            | Event::RateLimitHit { .. }
            | Event::RateLimitLifted { .. }
            | Event::MailSent { .. }
            | Event::MailShown { .. }
            | Event::MailRead { .. }
            | Event::NoticeWithdrawn { .. }
            | Event::UserPaged { .. }
            | Event::ProblemRaised { .. }
            | Event::ProblemCleared { .. }
            | Event::ProblemEscalated { .. }
            | Event::FruitlessCountReset { .. }
            | Event::TaskSubmitted { .. }
            | Event::WorkSaved { .. }
            | Event::TaskStaged { .. }
            | Event::TaskChecked { .. }
            | Event::TaskApproved { .. }
            | Event::TaskRejected { .. }
            | Event::TaskAsked { .. }
            | Event::TaskAnswered { .. }
            | Event::TaskSteered { .. }
            | Event::VerificationChanged { .. }
            | Event::GoalSet { .. }
            | Event::PlanApproved { .. }
            | Event::PlanTaskEdited { .. }
            | Event::PlanTasksClosed { .. }
            | Event::PlanTaskReopened { .. }
            | Event::CompletionsAcknowledged { .. }
            | Event::JobStarted { .. }
            | Event::JobEnded { .. }
            | Event::JobsRetried { .. }
            | Event::BatchFailed { .. }
            | Event::BaseChecked { .. }
            | Event::BaseInvalidated { .. }
            | Event::TargetChanged { .. }
            | Event::CallAnswered { .. } => return,
        };
        let Some(agent) = state.find_turn_record(turn).map(|record| record.agent) else { return };
        let entry = &mut self.agents[agent.index()];
        if let Event::TurnStarted { .. } = event {
            *entry = AgentLiveness {
                runner: None,
                turn_started_at: now,
                last_contact_at: now,
                last_progress_at: now,
                next_deadline_at: entry.next_deadline_at,
            };
            self.waiting.set_membership(agent, false);
        } else if matches!(event, Event::TurnEnded { ending, .. } if *ending != Ending::Lost) {
            entry.last_contact_at = now;
        }
        self.update_deadline(state, agent);
    }

    /// Marks the agents that have had no runner for `stale_after` as absent.
    pub fn mark_absent_agents(&mut self, state: &State, now: Time) {
        let absent_agents: Vec<_> = self
            .list_due_agents(now)
            .filter(|agent| !state.registry.running.contains(*agent))
            .collect();
        for agent in absent_agents {
            self.absent.set_membership(agent, true);
            self.update_deadline(state, agent);
        }
    }

    pub fn list_due_agents(&self, now: Time) -> impl Iterator<Item = AgentIndex> {
        self.deadline_queue
            .iter()
            .take_while(move |(deadline, _)| *deadline <= now)
            .map(|(_, agent)| *agent)
    }

    pub fn get_earliest_deadline(&self) -> Option<Time> {
        self.deadline_queue.first().map(|(deadline, _)| *deadline)
    }

    fn update_all_deadlines(&mut self, state: &State, now: Time) {
        self.agents.resize(
            state.registry.len(),
            AgentLiveness {
                turn_started_at: now,
                last_contact_at: now,
                last_progress_at: now,
                ..AgentLiveness::default()
            },
        );
        state.registry.get_all_agents().iter().for_each(|agent| self.update_deadline(state, agent));
    }

    fn update_deadline(&mut self, state: &State, agent: AgentIndex) {
        let entry = &mut self.agents[agent.index()];
        let next_deadline_at = match &state.registry[agent].turn {
            Some(turn) => {
                entry.list_deadlines(turn, &state.policy).map(|(_, deadline)| deadline).min()
            }
            None if (self.waiting | self.absent).contains(agent) => None,
            None => Some(entry.last_contact_at + state.policy.stale_after),
        };
        if next_deadline_at != entry.next_deadline_at {
            if let Some(old) = std::mem::replace(&mut entry.next_deadline_at, next_deadline_at) {
                self.deadline_queue.remove(&(old, agent));
            }
            self.deadline_queue.extend(next_deadline_at.map(|new| (new, agent)));
        }
    }
}
