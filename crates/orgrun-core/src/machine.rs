//! The state machine of one run: each command produces at most one log entry and a response.

use std::sync::Arc;

use crate::decide::decide;
use crate::state::EntryStamp;
use crate::watchdog::{RunnerLiveness, inspect, next_deadline};
use crate::{
    AgentId, CallId, Caller, Code, Command, CommandResponse, Event, Job, JobId, LogEntry, Refusal,
    Runner, State, TaskReload, Time, TurnId, TurnInput, TurnRef, WatchdogFinding,
};

/// The state of a run and the liveness of its runners.
///
/// It performs no I/O. The driver must make each log entry durable before it delivers the response
/// or the turns of that step, or anything read from the state after that step.
#[derive(Clone, Debug)]
pub struct Machine {
    state: State,
    liveness: RunnerLiveness,
}

/// The output of one command.
#[derive(Debug)]
pub struct Step {
    /// The log entry with the command's events, its receipt and the watchdog's resulting events.
    pub log_entry: Option<LogEntry>,
    /// The response for the caller of the command.
    pub response: CommandResponse,
    /// The effects to apply to runners and jobs once the log entry is durable, in order.
    pub actions: Vec<Action>,
    /// The watchdog's findings, in order.
    pub findings: Vec<WatchdogFinding>,
}

/// An effect outside the log that a step requires.
#[derive(Debug)]
pub enum Action {
    /// Give this input to the agent's waiting runner.
    StartTurn(Arc<TurnInput>),
    /// The run has ended this turn, and its runner may still be working. Interrupt the runner.
    StopTurn(TurnId),
    /// The runner has reported the end of this turn. Release the turn's resources.
    ReleaseTurn(TurnId),
    /// Give this job to the run's executor.
    StartJob(Box<Job>),
    /// The job has ended. If its executor is still working, stop it.
    CancelJob(JobId),
}

impl Machine {
    /// Creates the machine for `state`. Leases and timeouts start at `now`.
    pub fn new(state: State, now: Time) -> Self {
        Self { liveness: RunnerLiveness::new(&state, now), state }
    }

    /// The state with all log entries applied, including those that are not yet durable.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// Decides `command`, applies its events, and runs the watchdog until it has no finding.
    ///
    /// The tasks from [`Command::list_required_tasks`] must be in memory.
    pub fn step(&mut self, command: Command, now: Time) -> Step {
        if let Command::Call(call) = &command {
            self.record_progress(call.caller(), now);
        }
        let (mut events, response) = decide(&self.state, command, now);
        let stamp = EntryStamp { seq: self.state.seq() + 1, at: now };
        self.apply_events(&events, stamp);
        let mut findings = Vec::new();
        loop {
            self.liveness.mark_absent_agents(&self.state, now);
            let Some((finding, watchdog_events)) = inspect(&self.state, &self.liveness, now) else {
                break;
            };
            self.apply_events(&watchdog_events, stamp);
            findings.push(finding);
            events.extend(watchdog_events);
        }
        let actions = self.list_actions(&events);
        let log_entry =
            (!events.is_empty()).then_some(LogEntry { seq: stamp.seq, at: now, events });
        Step { log_entry, response, actions, findings }
    }

    /// Turns end before others start, because an agent has at most one turn at a time.
    fn list_actions(&self, events: &[Event]) -> Vec<Action> {
        let (mut ends, mut starts) = (Vec::new(), Vec::new());
        for event in events {
            if let Event::TurnEnded { turn, ending, .. } = event {
                ends.push(match ending.is_forced() {
                    true => Action::StopTurn(*turn),
                    false => Action::ReleaseTurn(*turn),
                });
            } else if let Event::TurnStarted { turn, .. } = event {
                starts.extend(self.state.input(*turn).map(|input| Action::StartTurn(input.into())));
            } else if let Event::JobEnded { job, .. } = event {
                ends.push(Action::CancelJob(*job));
            } else if let Event::JobStarted { job, .. } = event {
                starts.extend(self.state.get_job(*job).map(|job| Action::StartJob(job.into())));
            }
        }
        ends.extend(starts);
        ends
    }

    /// The events that [`step`](Self::step) would decide on for `command`. This changes nothing.
    pub fn preview_events(&self, command: &Command, now: Time) -> Vec<Event> {
        decide(&self.state, command.clone(), now).0
    }

    /// The code with which [`step`](Self::step) would refuse `command`, if any. This changes nothing.
    pub fn preview_refusal(&self, command: &Command, now: Time) -> Option<Code> {
        match decide(&self.state, command.clone(), now).1 {
            CommandResponse::Reply(reply) => reply.result.err().map(|refusal| refusal.code),
            CommandResponse::Receipt(..) => None,
        }
    }

    fn apply_events(&mut self, events: &[Event], stamp: EntryStamp) {
        for event in events {
            self.state.last_entry = stamp;
            self.state.evolve(event);
            self.liveness.observe_event(&self.state, event, stamp.at);
        }
    }

    /// Records that `agent` has a runner. `waiting` is the runner if it is waiting for a turn, in
    /// which case a turn can start in the next step.
    pub fn update_runner(
        &mut self,
        agent: &AgentId,
        waiting: Option<Runner>,
        now: Time,
    ) -> Result<(), Refusal> {
        let agent = self.state.resolve_agent(agent)?;
        self.liveness.update_runner(&self.state, agent, waiting, now);
        Ok(())
    }

    /// Returns the turn granted to the poll with `key`. A fork ignores the keys of its original
    /// run.
    pub fn find_polled_turn(&self, agent: &AgentId, key: &CallId) -> Option<TurnId> {
        let turn = self.state.receipts.find_poll(self.state.registry.find(agent.as_str())?, key)?;
        (turn > self.state.last_inherited_turn).then_some(turn)
    }

    /// Renews the lease of `turn`, records progress if `progressed`, and returns whether the turn
    /// is running.
    pub fn renew_lease(
        &mut self,
        turn: &TurnRef,
        progressed: bool,
        now: Time,
    ) -> Result<bool, Refusal> {
        let record = *self.state.validate_turn_ref(turn)?;
        if record.ending.is_none() {
            self.liveness.record_contact(&self.state, record.agent, progressed, now);
        }
        Ok(record.ending.is_none())
    }

    /// Counts a tool call as progress by its turn.
    pub fn record_progress(&mut self, caller: &Caller, now: Time) {
        if let Caller::Turn(turn) = caller {
            // An invalid turn is ignored here, because the call gets the same refusal.
            self.renew_lease(turn, true, now).ok();
        }
    }

    /// Restarts all leases and timeouts at `now`, after a host suspend or a clock jump.
    pub fn restart_clocks(&mut self, now: Time) {
        self.liveness.restart_clocks(&self.state, now);
    }

    /// Postpones every lease expiry and timeout by `span`, during which the host was stalled.
    pub fn extend_clocks(&mut self, span: crate::Span, now: Time) {
        self.liveness.extend_clocks(&self.state, span, now);
    }

    /// Returns the time of the next [`Command::Inspect`], unless another command arrives first.
    pub fn next_deadline(&self) -> Option<Time> {
        next_deadline(&self.state, &self.liveness)
    }

    /// See [`State::evict_completed_tasks`].
    pub fn evict_completed_tasks(&mut self) {
        self.state.evict_completed_tasks();
    }

    /// See [`State::restore_tasks`].
    pub fn restore_tasks(&mut self, reload: TaskReload) {
        self.state.restore_tasks(reload);
    }
}
