//! The environment of a simulated engine: its clock, log, host process and run recorders.

mod faulty_log;
mod first_violation;
mod host;
mod recorder;
mod repository;
mod restore;
mod snapshots;

use std::sync::Arc;
use std::time::Duration;

use orgrun::{Clock, Engine, Error, Refusal, RunId, Span, Text, Time, VirtualClock};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::time::Instant;

pub(crate) use first_violation::FirstViolation;
pub(crate) use host::run_host;
pub(crate) use recorder::RunRecorder;
pub(crate) use repository::{CommitIndex, Repository, SHARED_FILE, Work, WorkIndex};

use crate::check::{CheckResult, SECRET};
use crate::rng::Rng;
use crate::{Coverage, Fault, Rule, Scenario};

/// The initial virtual time: 2030-01-01T00:00:00Z.
const START: Time = Time(1_893_456_000_000);

/// The maximum duration of a fault's effects. It exceeds the interval of the engine's periodic
/// sweep.
pub(crate) const FAULT_GRACE_PERIOD: Span = Span::seconds(70);

/// This many clock reads at one virtual instant indicate a busy loop in the engine.
const MAX_CLOCK_READS: u32 = 1_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    /// Faults are injected, and the user and the Writers make random edits.
    FaultInjection,
    /// No faults are injected. Agents keep their configured behaviour, and the user is inactive.
    FaultFree,
    /// Every agent has `Behaviour::Good` and a runner.
    Repair,
}

/// The release that the host runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Release {
    /// A release that reads only format 1.
    Previous,
    /// Still the previous release, until the host next starts.
    UpgradePending,
    Current,
}

impl Release {
    pub fn get_max_format_version(self) -> u8 {
        match self {
            Self::Previous | Self::UpgradePending => 1,
            Self::Current => orgrun::store::record::VERSION,
        }
    }
}

pub(crate) struct Environment {
    pub scenario: Scenario,
    pub seed: u64,
    pub first_violation: Arc<FirstViolation>,
    pub repository: Mutex<Repository>,
    /// Notified to crash the host.
    pub crash: Notify,
    /// Notified to shut the host down cleanly.
    pub shutdown: Notify,
    /// Notified when a new run or agent may need a runner.
    pub runners_changed: Notify,
    /// Notified when a pending upgrade has been installed.
    pub upgraded: Notify,
    clock: VirtualClock,
    /// A `Notify` because tokio's `watch` wakes its waiters in a nondeterministic order.
    engine_started: Notify,
    runners_attached: Notify,
    shared: Mutex<SharedState>,
}

pub(crate) struct SharedState {
    pub phase: Phase,
    pub coverage: Coverage,
    pub recorders: Vec<Arc<RunRecorder>>,
    pub engine: Option<Engine>,
    pub release: Release,
    /// Whether the host next starts on a store that is restored from an export.
    pub is_restore_pending: bool,
    /// The number of times that the host has restarted.
    pub incarnation: u64,
    /// The end of the latest fault, which may be in the future.
    pub fault_window_end: Instant,
    clock_reads: (Time, u32),
}

pub(crate) async fn sleep(span: Span) {
    tokio::time::sleep(span.into()).await;
}

impl Environment {
    pub fn new(scenario: Scenario, seed: u64, first_violation: Arc<FirstViolation>) -> Self {
        let has_upgrade = scenario.faults.contains(&Fault::Upgrade);
        let shared = SharedState {
            phase: Phase::FaultInjection,
            coverage: Coverage::default(),
            recorders: Vec::new(),
            engine: None,
            release: if has_upgrade { Release::Previous } else { Release::Current },
            is_restore_pending: false,
            incarnation: 0,
            fault_window_end: Instant::now(),
            clock_reads: (START, 0),
        };
        Self {
            repository: Repository::new(scenario.work.is_base_broken).into(),
            scenario,
            seed,
            first_violation,
            crash: Notify::new(),
            shutdown: Notify::new(),
            runners_changed: Notify::new(),
            upgraded: Notify::new(),
            clock: VirtualClock::new(START),
            engine_started: Notify::new(),
            runners_attached: Notify::new(),
            shared: Mutex::new(shared),
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, SharedState> {
        self.shared.lock()
    }

    pub fn get_phase(&self) -> Phase {
        self.lock().phase
    }

    pub fn record_result(&self, check_result: CheckResult) {
        check_result.unwrap_or_else(|violation| self.first_violation.record(violation));
    }

    /// Returns the recorder of run `name`, creating it on first use.
    pub fn get_recorder(&self, name: &RunId) -> Arc<RunRecorder> {
        let recorders = &mut self.lock().recorders;
        recorders.iter().find(|recorder| recorder.name == *name).cloned().unwrap_or_else(|| {
            let recorder = Arc::new(RunRecorder::new(name.clone(), recorders.len() as u64));
            recorders.push(recorder.clone());
            recorder
        })
    }

    pub fn list_recorders(&self) -> Vec<Arc<RunRecorder>> {
        self.lock().recorders.clone()
    }

    pub fn is_fault_enabled(&self, fault: Fault) -> bool {
        self.scenario.faults.contains(&fault) && self.get_phase() == Phase::FaultInjection
    }

    /// Returns true with probability 1/`period` while `fault` is enabled, and counts the injection.
    pub fn should_inject(&self, fault: Fault, period: u64, rng: &mut Rng) -> bool {
        let should_inject = self.is_fault_enabled(fault) && rng.sample_one_in(period);
        if should_inject {
            self.lock().coverage.add_fault(fault);
        }
        should_inject
    }

    /// Makes the checkers tolerate delays and errors for `duration` from now.
    pub fn extend_fault_window(&self, duration: Span) {
        let mut shared = self.lock();
        shared.fault_window_end =
            shared.fault_window_end.max(Instant::now() + Duration::from(duration));
    }

    /// Returns the time since the end of the latest fault window.
    pub fn get_time_since_fault(&self) -> Span {
        self.lock().fault_window_end.elapsed().into()
    }

    pub fn jump_clock(&self, milliseconds: i64) {
        self.extend_fault_window(Span(0));
        self.clock.jump(milliseconds);
    }

    /// Returns the engine, waiting while its host is down.
    pub async fn wait_for_engine(&self) -> Engine {
        loop {
            if let Some(engine) = self.lock().engine.clone() {
                return engine;
            }
            self.engine_started.notified().await;
        }
    }

    /// Returns `text`, followed by the secret if the scenario has one.
    pub fn quote_secret(&self, text: &str) -> Text {
        if self.scenario.has_secret() { format!("{text} key={SECRET}").into() } else { text.into() }
    }

    /// Waits until the current incarnation of the host has registered the scenario's secret, if it
    /// has one, with the run of `recorder`. Until then, the engine would log the secret.
    pub async fn wait_for_secret_registration(&self, recorder: &RunRecorder) {
        while self.scenario.has_secret() && !self.is_attached(recorder) {
            self.runners_attached.notified().await;
        }
    }

    pub fn is_attached(&self, recorder: &RunRecorder) -> bool {
        let incarnation = self.lock().incarnation;
        recorder.lock().attached_incarnation == Some(incarnation)
    }

    /// Retries `attempt` until the engine returns a result or a refusal. An error outside a fault
    /// window is a violation.
    pub async fn retry_until_reply<T, Attempt: Future<Output = Result<T, Error>>>(
        &self,
        attempt: impl Fn(Engine) -> Attempt,
    ) -> Result<T, Refusal> {
        loop {
            match attempt(self.wait_for_engine().await).await {
                Ok(reply) => return Ok(reply),
                Err(Error::Refused(refusal)) => {
                    self.lock().coverage.add_refusal(refusal.code);
                    return Err(refusal);
                }
                Err(error) => self.handle_transient_error(&error).await,
            }
        }
    }

    pub async fn handle_transient_error(&self, error: &Error) {
        if self.get_time_since_fault() > FAULT_GRACE_PERIOD {
            self.first_violation
                .record(Rule::NoPanic.build_violation(format!("a call failed: {error}")));
        }
        sleep(Span(20)).await;
    }
}

impl Clock for Environment {
    fn now(&self) -> Time {
        let now = self.clock.now();
        let clock_reads = &mut self.lock().clock_reads;
        *clock_reads = (now, if clock_reads.0 == now { clock_reads.1 + 1 } else { 0 });
        if clock_reads.1 == MAX_CLOCK_READS {
            self.first_violation
                .record(Rule::Progress.build_violation(
                    "the engine is in a busy loop: virtual time does not advance",
                ));
        }
        now
    }
}
