//! Steps the state machine, and submits its log entries without waiting for durability.

use orgrun_core::{
    Action, Code, Command, CommandResponse, LogEntry, Machine, Refusal, RequiredTasks, State, Step,
    Time,
};
use orgrun_store::{Append, RunListing, StoreError, record};

use super::barrier::{DurableStatus, Effect};
use super::message::create_reply_effect;
use super::{LoadedRun, Responder};
use crate::{Error, Run, load};

impl LoadedRun {
    pub(super) fn step(
        &mut self,
        mut command: Command,
        responder: Option<Responder<CommandResponse>>,
        now: Time,
    ) {
        // The end of a turn must be recorded even if an older host cannot read this detail of it.
        if matches!(&command, Command::EndTurn(_, end) if !end.denied_permissions.is_empty())
            && self.check_format_version(&command, now).is_err()
            && let Command::EndTurn(_, end) = &mut command
        {
            end.denied_permissions.clear();
        }
        if let Err(refusal) = self.check_format_version(&command, now) {
            let reply = CommandResponse::Reply(refusal.into());
            return self
                .defer_effects(responder.map(|responder| create_reply_effect(responder, reply)));
        }
        let step = self.machine.step(command, now);
        let Step { log_entry, response: reply, actions, findings } = step;
        let mut effects =
            Vec::from_iter(responder.map(|responder| create_reply_effect(responder, reply)));
        let Some(log_entry) = log_entry else { return self.defer_effects(effects) };
        tracing::debug!(run = %self.id, seq = log_entry.seq, events = log_entry.events.len(), ?findings, "commit");

        for action in actions {
            match action {
                Action::StopTurn(turn) => self.runners.end(turn, true, &mut effects),
                Action::ReleaseTurn(turn) => self.runners.end(turn, false, &mut effects),
                Action::StartJob(job) => self.start_job(*job),
                Action::CancelJob(job) => self.jobs.remove(job),
                Action::StartTurn(input) => {
                    let agent = input.agent.clone();
                    self.runners.start(Run::unowned(&self.host, &self.id), input, &mut effects);
                    self.update_waiting_runner(&agent, now);
                }
            }
        }
        if self.machine.state().status().is_final() {
            self.host.detach_agents(&self.id);
            self.runners.reject_waiters(&self.create_final_status_error(), &mut effects);
        }
        self.append(&[log_entry], effects);
    }

    /// Refuses a command whose log entry a live host of a shared log could not read.
    fn check_format_version(&self, command: &Command, now: Time) -> Result<(), Refusal> {
        let readable = self.host.log.leases().map(|leases| leases.get_common_record_version());
        let Some(readable) = readable.filter(|version| *version < record::VERSION) else {
            return Ok(());
        };
        let required = record::find_required_version(&self.machine.preview_events(command, now));
        (required <= readable).ok_or_else(|| {
            Code::RunNotAccepting.with_message(format!(
                "This change needs record format {required}, and a live host reads only format {readable}. Upgrade or stop every older host, then retry."
            ))
        })
    }

    /// Runs `effects` once every log entry that the machine has applied is durable.
    pub(super) fn defer_effects(&self, effects: impl IntoIterator<Item = Effect>) {
        effects
            .into_iter()
            .for_each(|effect| self.barrier.run_when_durable(self.machine.state().seq(), effect));
    }

    /// Submits `log_entries`, which must be the latest ones that the machine applied.
    fn append(&mut self, log_entries: &[LogEntry], effects: Vec<Effect>) {
        let state = self.machine.state();
        let (seq, status) = (state.seq() + 1 - log_entries.len() as u64, DurableStatus::of(state));
        let listing = RunListing::from_state(state);
        let encode_entry = |log_entry| {
            let encoded = record::encode_record(log_entry, self.hash);
            self.hash = encoded.hash;
            encoded.bytes
        };
        let records = log_entries.iter().map(encode_entry).collect();
        #[cfg(feature = "faults")]
        self.host
            .options
            .commit_observer
            .iter()
            .for_each(|commit_observer| commit_observer(self.hash, state));
        let (host, barrier) = (self.host.clone(), self.barrier.clone());
        let done = Box::new(move |outcome: Result<(), StoreError>| {
            let outcome = outcome.map_err(|error| host.handle_append_error(error));
            barrier.complete_append(outcome.clone().map(|()| status));
            effects.into_iter().for_each(|effect| effect(outcome.clone()));
        });
        self.host.log.append(Append { run: self.id.clone(), seq, records, listing, done });
    }

    /// Stores `log_entries` and the result of `command`, which pauses the copy, in one atomic append.
    pub(super) fn adopt(
        &mut self,
        mut log_entries: Vec<LogEntry>,
        command: Command,
        now: Time,
    ) -> Result<(), Error> {
        if self.machine.state().seq() > 0 {
            return Err(Error::run_exists(&self.id));
        }
        let mut state = State::default();
        log_entries
            .iter()
            .try_for_each(|log_entry| state.apply_checked(log_entry))
            .map_err(|violation| Code::InvalidArguments.with_message(violation))?;
        let mut machine = Machine::new(state, now);
        let Step { log_entry, response: answer, .. } = machine.step(command, now);
        if let CommandResponse::Reply(reply) = answer {
            reply.result?;
        }
        log_entries.extend(log_entry);
        if *machine.state().run() != self.id {
            let message = format!("The log entries do not belong to run {}.", self.id);
            return Err(Code::InvalidArguments.with_message(message).into());
        }
        self.machine = machine;
        self.append(&log_entries, Vec::new());
        Ok(())
    }

    /// Reloads the evicted tasks that `required` selects from the log.
    pub(super) async fn load_tasks(&mut self, required: RequiredTasks) -> Result<(), Error> {
        if let Some(missing) = self.machine.state().find_missing_tasks(&required) {
            self.barrier.wait_until_durable(self.machine.state().seq()).await?;
            self.machine.restore_tasks(
                Box::pin(load::rebuild_tasks(&self.host.log, &self.id, missing)).await?,
            );
        }
        Ok(())
    }

    /// Evicts completed tasks and saves snapshots. The intervals grow with the run, so the
    /// amortized cost for each log entry is constant.
    pub(super) fn evict_and_snapshot(&mut self, is_unloading: bool) {
        let (options, state) = (&self.host.options, self.machine.state());
        let (seq, counts) = (state.seq(), state.counts());
        let interval = if is_unloading {
            options.snapshot_after
        } else {
            (16 * options.snapshot_after).max(seq / 2)
        };
        let is_snapshot_due = seq - self.snapshot_seq >= interval && self.recovered;
        if is_snapshot_due
            || counts.completed - self.completed_at_eviction
                >= options.evict_after.max(counts.open())
        {
            self.completed_at_eviction = counts.completed;
            self.machine.evict_completed_tasks();
        }
        if !is_snapshot_due {
            return;
        }
        self.snapshot_seq = seq;
        let snapshot = load::encode_snapshot(self.machine.state(), self.hash);
        let (log, run, barrier) = (self.host.log.clone(), self.id.clone(), self.barrier.clone());
        self.host.tasks.spawn(async move {
            if barrier.wait_until_durable(seq).await.is_ok()
                && let Err(error) = log.save_snapshot(&run, snapshot).await
            {
                tracing::warn!(%run, %error, "failed to save a snapshot; the next load replays more of the log");
            }
        });
    }
}
