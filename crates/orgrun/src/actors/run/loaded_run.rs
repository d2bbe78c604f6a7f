//! The in-memory state of a run, and its message handlers.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use orgrun_core::{
    AgentId, Code, Command, Control, Digest, Machine, Request, RunActivity, RunId, Runner, Seq,
    State, Time,
};
use ractor::ActorRef;
use tokio::time::Instant;

use super::barrier::{DurabilityBarrier, DurableStatus};
use super::deadline_timer::{DeadlineTimer, TimeAnomaly};
use super::jobs::Jobs;
use super::message::{Grant, RunMessage, Waiter, create_reply_effect};
use super::runners::{Runners, create_grant_effect, create_refusal_effect};
use crate::Error;
use crate::actors::NORMAL_EXIT;
use crate::actors::watchdog::WatchdogMessage;
use crate::host::Host;

pub(super) struct LoadedRun {
    pub host: Arc<Host>,
    pub id: RunId,
    pub machine: Machine,
    /// The hash of the last record.
    pub hash: Digest,
    pub barrier: Arc<DurabilityBarrier>,
    pub runners: Runners,
    pub jobs: Jobs,
    pub watchdog: ActorRef<WatchdogMessage>,
    pub deadline_timer: DeadlineTimer,
    /// Whether the previous host's in-process turns have been ended.
    pub recovered: bool,
    pub snapshot_seq: Seq,
    /// The number of completed tasks at the last eviction.
    pub completed_at_eviction: u64,
    pub last_used: Instant,
    /// Whether the watchdog's unload timer is set.
    pub is_unload_scheduled: bool,
}

impl Drop for LoadedRun {
    fn drop(&mut self) {
        self.watchdog.stop(Some(NORMAL_EXIT.into()));
    }
}

impl LoadedRun {
    pub async fn handle(&mut self, message: RunMessage) {
        let now = self.host.options.clock.now();
        self.compensate_time_anomaly(now);
        let Some(message) = self.check_guard(message) else { return };
        let is_creation = matches!(
            message,
            RunMessage::Adopt(..) | RunMessage::Command(Command::Launch { .. }, _)
        );
        if self.machine.state().seq() == 0 && !is_creation {
            return message.refuse(Error::unknown_run(&self.id));
        }
        // Without timers, no lease or timeout of a granted turn would ever expire.
        let requests_turns = matches!(message, RunMessage::AddWaiter(..) | RunMessage::Attach(..));
        if requests_turns && !self.host.options.role.is_host() {
            return message.refuse(Error::NotHosting);
        }
        let writes = matches!(message, RunMessage::Command(..));
        if !self.recovered && (writes || self.host.options.role.is_host()) {
            self.recover(now);
        }
        if !matches!(message, RunMessage::Unload | RunMessage::Deadline | RunMessage::Inspect) {
            self.last_used = self.deadline_timer.last_instant();
        }
        // A terminated member actor's waiter may have replaced that of its successor.
        if matches!(message, RunMessage::Command(Command::Abandon(_), _)) {
            self.start_members(now);
        }
        match message {
            RunMessage::Command(command, responder) => {
                self.cancel_revoked_polls(&command, now);
                self.execute_command(command, responder, now).await;
            }
            RunMessage::Visit(visitor) => {
                let fetched = self.load_tasks((visitor.select_tasks)(self.machine.state())).await;
                let effect = (visitor.visit)(fetched.map(|()| (&mut self.machine, now)));
                self.defer_effects(effect);
            }
            RunMessage::Subscribe(responder) => {
                self.defer_effects([create_reply_effect(responder, self.barrier.subscribe())])
            }
            RunMessage::AddWaiter(agent, waiter) => self.add_waiter(&agent, waiter, now),
            RunMessage::RemoveWaiter(agent, id) => self.remove_waiter(&agent, id, now),
            RunMessage::Attach(agents, responder) => {
                if !self.machine.state().status().is_final() {
                    if let Err(error) = self.host.claim(&self.id).await {
                        return drop(responder.send(Err(error.into())));
                    }
                    let has_executor = agents.executor.is_some();
                    self.host.agents.entry(self.id.clone()).or_default().extend(agents);
                    self.host.track_local_data(&self.id);
                    self.start_members(now);
                    self.step(
                        if has_executor { Command::RefreshJobs } else { Command::Inspect },
                        None,
                        now,
                    );
                    self.resume_jobs();
                }
                self.defer_effects([create_reply_effect(responder, ())]);
            }
            RunMessage::Detach(responder) => {
                let attached = self.host.detach_agents(&self.id);
                attached
                    .by_id
                    .keys()
                    .for_each(|agent| self.remove_waiter(agent, Waiter::MEMBER, now));
                self.defer_effects([create_reply_effect(responder, ())]);
            }
            RunMessage::Adopt(log_entries, command, responder) => {
                match self.adopt(log_entries, command, now) {
                    Ok(()) => self.defer_effects([create_reply_effect(responder, ())]),
                    Err(error) => drop(responder.send(Err(error))),
                }
            }
            RunMessage::Deadline => {
                self.deadline_timer.mark_fired();
                self.step(Command::Inspect, None, now);
            }
            RunMessage::Inspect if self.recovered => self.step(Command::Inspect, None, now),
            RunMessage::Unload => self.is_unload_scheduled = false,
            RunMessage::ShutDown(responder) => {
                self.shut_down(now);
                self.defer_effects([create_reply_effect(responder, ())]);
            }
            RunMessage::Inspect | RunMessage::Guarded(..) => {}
            RunMessage::Delete(responder) => drop(responder.send(Box::pin(self.delete(now)).await)),
            #[cfg(feature = "faults")]
            RunMessage::Fail(victim) => match victim {
                crate::FaultTarget::Run | crate::FaultTarget::Watchdog => self.watchdog.kill(),
                crate::FaultTarget::Member(agent) => {
                    drop(self.watchdog.cast(WatchdogMessage::FailMember(agent)))
                }
            },
        }
        self.evict_and_snapshot(false);
    }

    /// Keeps time during which this host did not run from counting against leases and timeouts.
    fn compensate_time_anomaly(&mut self, now: Time) {
        match self.deadline_timer.detect_anomaly(now) {
            Some(TimeAnomaly::Discontinuity) => {
                tracing::warn!(run = %self.id, "the host was suspended or its clock jumped: leases and timeouts restart, and a backoff that starts in the future counts as due");
                self.machine.restart_clocks(now);
            }
            Some(TimeAnomaly::Stall(duration)) => {
                tracing::warn!(run = %self.id, %duration, "the host stalled: leases and timeouts are extended by this duration");
                self.machine.extend_clocks(duration, now);
            }
            None => {}
        }
    }

    fn check_guard(&self, message: RunMessage) -> Option<RunMessage> {
        let RunMessage::Guarded(allows, message) = message else { return Some(message) };
        let state = self.machine.state();
        if state.seq() > 0 && allows(state) {
            return Some(*message);
        }
        let refuse =
            |durable: Result<(), _>| message.refuse(durable.err().unwrap_or(Error::Denied));
        self.barrier.run_when_durable(state.seq(), Box::new(refuse));
        None
    }

    /// Ends the waiting polls of a revoked agent, which would otherwise receive one more turn.
    fn cancel_revoked_polls(&mut self, command: &Command, now: Time) {
        if let Command::Call(call) = command
            && let Request::Control(Control::Revoke { agent }) = call.request()
        {
            self.runners
                .get_poll_ids(agent)
                .into_iter()
                .for_each(|id| self.remove_waiter(agent, id, now));
        }
    }

    /// Updates the watchdog's timers, and returns whether the run has a deadline.
    pub fn schedule_deadline(&mut self) -> bool {
        let deadline = self
            .machine
            .next_deadline()
            .filter(|_| self.host.options.role.is_host() && !self.is_inactive());
        if let Some(wait) = deadline.and_then(|deadline| self.deadline_timer.schedule(deadline)) {
            self.watchdog.cast(WatchdogMessage::Deadline(wait)).ok();
        }
        if !self.is_unload_scheduled && self.is_inactive() {
            self.is_unload_scheduled = true;
            self.watchdog.cast(WatchdogMessage::Idle(self.get_idle_timeout())).ok();
        }
        deadline.is_some()
    }

    pub fn can_unload(&self) -> bool {
        let seq = self.machine.state().seq();
        seq == 0
            || self.is_inactive()
                && self.last_used.elapsed() >= self.get_idle_timeout()
                && self.barrier.is_durable(seq)
                && !self.barrier.has_subscribers()
                && !self.runners.are_active()
    }

    async fn delete(&mut self, now: Time) -> Result<(), Error> {
        let state = self.machine.state();
        state.check_deletable()?;
        self.barrier.wait_until_durable(state.seq()).await?;
        // If this fails or the process dies, the run still exists and the caller can retry.
        self.host.remove_local_data(&self.id).await?;
        self.host.log.delete(&self.id).await?;
        // A launch of the same name may already be in the mailbox.
        self.machine = Machine::new(State::default(), now);
        self.barrier =
            Arc::new(self.barrier.create_successor(DurableStatus::of(self.machine.state())));
        (self.hash, self.snapshot_seq, self.completed_at_eviction) = Default::default();
        Ok(())
    }

    fn is_inactive(&self) -> bool {
        self.machine.state().activity() != RunActivity::Busy
    }

    /// The timeout grows with the log, because a reload costs more. It is short for a final run,
    /// which is rarely used again.
    fn get_idle_timeout(&self) -> Duration {
        let state = self.machine.state();
        Duration::from_millis(if state.status().is_final() { 100 } else { 5000 } + state.seq() / 10)
    }

    fn recover(&mut self, now: Time) {
        self.recovered = true;
        self.start_members(now);
        self.step(Command::Recover, None, now);
        self.resume_jobs();
    }

    fn start_members(&mut self, now: Time) {
        let attached = self
            .host
            .agents
            .get(&self.id)
            .map(|agents| Vec::from_iter(agents.by_id.keys().cloned()));
        if let Some(agents) = attached {
            agents.iter().for_each(|agent| self.update_waiting_runner(agent, now));
            self.watchdog.cast(WatchdogMessage::Attach(agents)).ok();
        }
    }

    fn add_waiter(&mut self, agent: &AgentId, waiter: Waiter, now: Time) {
        let state = self.machine.state();
        if let Runner::Remote { key, .. } = &waiter.runner
            && let Some(turn_facts) =
                self.machine.find_polled_turn(agent, key).and_then(|turn| state.turn(turn))
        {
            let (turn, input) =
                (turn_facts.turn.turn, self.runners.get_remote_input(turn_facts.turn.turn));
            self.machine.renew_lease(&turn_facts.turn, false, now).ok();
            return self.defer_effects([create_grant_effect(waiter, move || {
                input.map_or(Grant::Replayed(turn, turn_facts.started_seq), Grant::Remote)
            })]);
        }
        let is_attached = || {
            self.host.agents.get(&self.id).is_some_and(|agents| agents.by_id.contains_key(agent))
        };
        let refusal = match state.get_revocation_count(agent) {
            Err(refusal) => Some(refusal.into()),
            Ok(_) if self.host.closing.load(Ordering::Relaxed) => Some(Error::Stopped),
            Ok(_) if state.status().is_final() => Some(self.create_final_status_error()),
            Ok(_) if waiter.runner != Runner::InProcess && is_attached() => {
                let message = format!("{agent} runs in the host, so no worker can take its turns.");
                Some(Code::UnknownMember.with_message(message).into())
            }
            Ok(_) => (waiter.id == Waiter::MEMBER && !is_attached()).then_some(Error::Stopped),
        };
        if let Some(error) = refusal {
            return self.defer_effects([create_refusal_effect(waiter, error)]);
        }
        self.runners.add(agent, waiter);
        self.update_waiting_runner(agent, now);
        self.step(Command::Inspect, None, now);
    }

    fn remove_waiter(&mut self, agent: &AgentId, id: u64, now: Time) {
        if let Some(waiter) = self.runners.remove(agent, id) {
            self.update_waiting_runner(agent, now);
            (waiter.deliver)(Ok(Grant::NoTurn));
        }
    }

    fn shut_down(&mut self, now: Time) {
        self.jobs.begin_shutdown();
        let mut effects = Vec::new();
        self.runners
            .reject_waiters(&Error::Stopped, &mut effects)
            .iter()
            .for_each(|agent| self.update_waiting_runner(agent, now));
        self.defer_effects(effects);
        if self.recovered {
            self.step(Command::ShutDown, None, now);
        }
        self.evict_and_snapshot(true);
    }

    /// Reports the next waiting runner of `agent`, if any, to the machine.
    pub fn update_waiting_runner(&mut self, agent: &AgentId, now: Time) {
        // `agent` was validated when it was attached or when its runner began to wait.
        self.machine.update_runner(agent, self.runners.get_next_runner(agent), now).ok();
    }

    pub fn create_final_status_error(&self) -> Error {
        let status = self.machine.state().status();
        Code::RunNotAccepting
            .with_message(format!(
                "Run {} is {status}, and has no more turns. Stop asking.",
                self.id
            ))
            .into()
    }
}
