//! Records one run's durable entries, and the views and inputs that its callers received.

use std::collections::{BTreeMap, BTreeSet};

use orgrun::store::record::{self, DecodedRecord};
use orgrun::{
    AgentId, Code, Digest, Ending, Event, JobEnding, JobId, JobResult, JobSpec, LogEntry, Outcome,
    RunId, RunView, Runner, Seq, Span, TaskId, TurnId, TurnInput,
};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::{Environment, FAULT_GRACE_PERIOD};
use crate::Rule;
use crate::check::{
    CheckResult, LivenessObligation, ReferenceModel, RepositoryChecker, check_completed_output,
    check_format_version, check_redaction, check_replay, contains_text, ensure,
};
use crate::coverage::Probe;

/// The margin by which a lease or timeout may appear to expire early, because a stalled disk can
/// block a run for this long.
const TIMING_TOLERANCE: Span = Span::seconds(5);

/// One turn's input in this many is kept, to be rebuilt from the log.
const INPUTS_PER_SAMPLE: u64 = 5;

/// Without faults, each task justifies at most this many jobs between two turns or calls.
const MAX_JOBS_PER_TASK: u64 = 20;

pub(crate) struct RunRecorder {
    pub name: RunId,
    /// Selects this run's random streams.
    pub number: u64,
    record: Mutex<RunRecord>,
}

#[derive(Default)]
pub(crate) struct RunRecord {
    pub model: ReferenceModel,
    pub entries: Vec<LogEntry>,
    /// The hash of the last record, which covers the whole hash chain.
    pub hash: Digest,
    pub views: Vec<RunView>,
    /// Whether the host attaches runners to this run's agents.
    pub needs_runners: bool,
    /// The latest incarnation of the host that has attached this run's in-process agents.
    pub attached_incarnation: Option<u64>,
    pub is_deleted: bool,
    /// The agents whose remote workers have been started.
    pub workers: BTreeSet<AgentId>,
    /// Starting more turns than this violates `Rule::Progress`.
    pub max_turn_count: Option<u64>,
    inputs: Vec<(Seq, TurnInput)>,
    running: BTreeMap<TurnId, ObservedTurn>,
    jobs: BTreeMap<JobId, ObservedJob>,
}

/// The latest execution of a running job.
#[derive(Default)]
struct ObservedJob {
    /// The instant at which its check ends.
    deadline: Option<Instant>,
    /// The result, and the instant at which the executor returned it.
    result: Option<(JobResult, Instant)>,
}

/// A running turn as its runner observed it, timed by a monotonic clock.
struct ObservedTurn {
    started_at: Instant,
    last_heartbeat: Instant,
    is_delivered: bool,
    reported_outcome: Option<Outcome>,
}

impl RunRecorder {
    pub(super) fn new(name: RunId, number: u64) -> Self {
        Self { name, number, record: Mutex::default() }
    }

    pub fn lock(&self) -> MutexGuard<'_, RunRecord> {
        self.record.lock()
    }

    /// Checks and stores an entry when it becomes durable, before the engine is notified.
    pub(super) fn record_entry(
        &self,
        environment: &Environment,
        bytes: &[u8],
        decided_at: Option<Instant>,
    ) {
        if environment.first_violation.get().is_some() {
            return;
        }
        let DecodedRecord { log_entry: entry, previous, hash } = match record::decode_record(bytes)
        {
            Ok(decoded) => decoded,
            Err(error) => {
                let violation = Rule::NothingLost.build_violation(error.to_string());
                return environment.first_violation.record(violation);
            }
        };
        environment.lock().coverage.add_entry(&entry);
        let mut record = self.lock();
        let check_result = check_bytes(environment, bytes, &entry)
            .and_then(|()| {
                self.check_against_repository(&mut record, &entry, decided_at, environment)
            })
            .and_then(|()| record.check_entry(&entry, previous, decided_at, environment));
        record.hash = hash;
        record.entries.push(entry);
        environment.record_result(check_result);
    }

    /// The entries that a fork copied are skipped, because they were checked in its original.
    fn check_against_repository(
        &self,
        record: &mut RunRecord,
        entry: &LogEntry,
        decided_at: Option<Instant>,
        environment: &Environment,
    ) -> CheckResult {
        if !record.model.pipeline.verification.has_jobs() || record.model.name != self.name {
            return Ok(());
        }
        let mut finished_result = None;
        for event in &entry.events {
            let Event::JobEnded { job, ending, .. } = event else { continue };
            let Some((result, returned_at)) = record.jobs.remove(job).and_then(|job| job.result)
            else {
                continue;
            };
            if *ending != JobEnding::Cancelled {
                finished_result = Some(result);
            } else if decided_at == Some(returned_at) {
                // The result was in the run's mailbox behind the call that cancelled its job.
                environment.lock().coverage.add_refusal(Code::StaleJob);
            }
        }
        check_completed_output(&record.model, entry)?;
        if environment.scenario.work.uses_check_function {
            return Ok(());
        }
        let (model, repository) = (&record.model, &*environment.repository.lock());
        RepositoryChecker { model, repository, run_number: self.number }
            .check_entry(entry, finished_result.as_ref())
    }
}

/// Checks `bytes`, the record of `entry`, and counts the probes that it reaches.
fn check_bytes(environment: &Environment, bytes: &[u8], entry: &LogEntry) -> CheckResult {
    let mut shared = environment.lock();
    if record::get_version(bytes) == 2 {
        shared.coverage.add_probe(Probe::Format2Entry);
    }
    if environment.scenario.has_secret() {
        check_redaction(bytes, entry)?;
        if contains_text(bytes, "[masked]") {
            shared.coverage.add_probe(Probe::RedactedEntry);
        }
    }
    check_format_version(bytes, entry, shared.release.get_max_format_version())
}

impl RunRecord {
    fn check_entry(
        &mut self,
        entry: &LogEntry,
        previous: Digest,
        decided_at: Option<Instant>,
        environment: &Environment,
    ) -> CheckResult {
        ensure!(NothingLost, previous == self.hash, "entry {} breaks the hash chain", entry.seq);
        self.model.apply(entry)?;
        let turns = self.model.turns.len() as u64;
        ensure!(
            Progress,
            self.max_turn_count.is_none_or(|max| turns <= max),
            "the run exceeded its turn bound with {turns} turns"
        );
        let job_count = self.model.pipeline.job_count_since_turn;
        let max_job_count = MAX_JOBS_PER_TASK * (self.model.tasks.len() as u64 + 2);
        ensure!(
            Progress,
            self.max_turn_count.is_none() || job_count <= max_job_count,
            "the run started {job_count} jobs and no turn"
        );
        for event in &entry.events {
            match (event, decided_at) {
                (Event::TurnStarted { turn, .. }, Some(started_at)) => {
                    let observed = ObservedTurn {
                        started_at,
                        last_heartbeat: started_at,
                        is_delivered: false,
                        reported_outcome: None,
                    };
                    self.running.insert(*turn, observed);
                }
                (Event::TurnEnded { turn, ending, .. }, _) => {
                    if let Some((observed, now)) = self.running.remove(turn).zip(decided_at) {
                        self.check_ending(*turn, *ending, &observed, now, environment)?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Checks that `ending` matches the runner's report, or follows from a timeout, an expired
    /// lease or a fault.
    fn check_ending(
        &self,
        id: TurnId,
        ending: Ending,
        observed: &ObservedTurn,
        now: Instant,
        environment: &Environment,
    ) -> CheckResult {
        let (policy, Some(turn)) = (&self.model.policy, self.model.get_turn(id)) else {
            return Ok(());
        };
        let has_passed =
            |span: Span, since: Instant| Span::from(now - since).0 + TIMING_TOLERANCE.0 >= span.0;
        let is_justified = match (ending, observed.reported_outcome) {
            (Ending::TimedOut, _) => has_passed(policy.turn_timeout, observed.started_at),
            (Ending::Lost, _) => match turn.runner {
                Runner::Remote { lease: Some(lease), .. } if lease < policy.stale_after => {
                    has_passed(lease, observed.last_heartbeat)
                }
                _ => has_passed(policy.stale_after, observed.last_heartbeat),
            },
            (Ending::Interrupted, _) => true,
            (Ending::Completed | Ending::Ok, Some(Outcome::Completed)) => !turn.has_released_task,
            (Ending::Ok | Ending::Failed, Some(Outcome::Ok))
            | (Ending::Failed, Some(Outcome::Failed))
            | (Ending::RateLimited, Some(Outcome::RateLimited)) => true,
            (Ending::Crashed | Ending::Failed, _) => {
                environment.get_time_since_fault() <= FAULT_GRACE_PERIOD
            }
            (Ending::Completed | Ending::Ok | Ending::RateLimited, _) => false,
        };
        ensure!(
            Release,
            is_justified,
            "{id} ended as {ending}, but its runner reported {:?}",
            observed.reported_outcome
        );
        Ok(())
    }

    /// Records that a runner has received `input`.
    pub fn record_delivery(&mut self, input: &TurnInput) -> CheckResult {
        let (id, seq) = (input.turn, self.model.check_turn_input(input)?);
        if id.0.is_multiple_of(INPUTS_PER_SAMPLE) {
            self.inputs.push((seq, input.clone()));
        }
        if let Some(observed) = self.running.get_mut(&id) {
            ensure!(OneHolder, !observed.is_delivered, "{id} was given to two runners");
            observed.is_delivered = true;
        }
        Ok(())
    }

    /// Records that the heartbeat sent at `sent` was acknowledged.
    pub fn record_heartbeat(&mut self, turn: TurnId, sent: Instant) {
        self.running.entry(turn).and_modify(|observed| observed.last_heartbeat = sent);
    }

    /// Records the `outcome` that the runner of `turn` is about to report.
    pub fn record_outcome(&mut self, turn: TurnId, outcome: Outcome) {
        self.running.entry(turn).and_modify(|observed| observed.reported_outcome = Some(outcome));
    }

    /// Records that the executor has received job `id`.
    pub fn record_job_start(&mut self, id: JobId) -> CheckResult {
        let is_durable = id.0 <= self.model.pipeline.job_count;
        ensure!(CommitFirst, is_durable, "{id} reached the executor before its start was durable");
        self.jobs.insert(id, ObservedJob::default());
        Ok(())
    }

    pub fn record_job_deadline(&mut self, id: JobId, deadline: Instant) {
        self.jobs.entry(id).or_default().deadline = Some(deadline);
    }

    pub fn record_job_result(&mut self, id: JobId, result: JobResult) {
        self.jobs.entry(id).or_default().result = Some((result, Instant::now()));
    }

    /// Returns a task that is being checked or merged, and the instant at which its check ends.
    pub fn find_job_task(&self) -> Option<(TaskId, Option<Instant>)> {
        let checked = self.model.pipeline.jobs.iter().find_map(|(id, spec)| match spec {
            JobSpec::CheckWork { tasks, .. } => {
                Some((tasks.first()?.clone(), self.jobs.get(id).and_then(|job| job.deadline)))
            }
            _ => None,
        });
        match &self.model.pipeline.merge {
            Some(JobSpec::Merge { commits, .. }) => Some((commits.first()?.task.clone(), None)),
            _ => checked,
        }
    }

    pub fn list_undelivered_turns(&self) -> impl Iterator<Item = LivenessObligation> {
        let is_in_process =
            |id| self.model.get_turn(id).is_some_and(|turn| turn.runner == Runner::InProcess);
        let waiting = self
            .running
            .iter()
            .filter(move |(id, observed)| !observed.is_delivered && is_in_process(**id));
        waiting.map(|(id, _)| LivenessObligation::Delivery(*id))
    }

    /// Checks `view`, and stores it for comparison with the replay.
    pub fn record_view(&mut self, view: RunView) -> CheckResult {
        let check_result = self.model.check_view(&view);
        self.views.push(view);
        check_result
    }

    pub fn check_replay(&mut self) -> CheckResult {
        self.views.sort_by_key(|view| view.summary.seq);
        self.inputs.sort_by_key(|(seq, _)| *seq);
        check_replay(&self.model, &self.entries, &self.views, &self.inputs)
    }
}
