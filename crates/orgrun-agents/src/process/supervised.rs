//! Supervises one process of a turn from its start until none of its descendants is left.

use std::future::pending;
use std::io;
use std::process::ExitStatus;
use std::time::Duration;

use orgrun::Turn;
use rustix::process::Signal;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::exit::ProcessExit;
use super::group::ProcessGroup;
use super::pipes::{OutputCapture, OutputSignals, PipeRelay, ProcessPipes};
use crate::output::OutputFile;
use crate::output_redactor::OutputRedactor;
use crate::resources::TurnError;
use crate::sandbox::find_start_failure;
use crate::turn_directory::TurnDirectory;

/// The time from the program's exit to SIGTERM, in which a filter such as `tee` can flush.
pub(crate) const FLUSH_TIMEOUT: Duration = Duration::from_millis(200);
/// The time from SIGTERM to SIGKILL for the background processes of an exited program.
pub(crate) const BACKGROUND_GRACE_PERIOD: Duration = Duration::from_millis(500);
/// The time from SIGTERM to SIGKILL for a running program. With `DRAIN_TIMEOUT`, it is less than
/// the five seconds after which the engine drops an interrupted turn.
pub(crate) const TERMINATION_GRACE_PERIOD: Duration = Duration::from_secs(3);
/// How long to keep reading after SIGKILL, if an escaped descendant holds the pipes open.
pub(crate) const DRAIN_TIMEOUT: Duration = Duration::from_millis(1500);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

/// A running process of a turn. Dropping it kills its process group.
pub(crate) struct SupervisedProcess<'a> {
    group: ProcessGroup,
    relay: PipeRelay,
    stop_request: CancellationToken,
    stop_method: StopMethod,
    turn: &'a Turn,
    directory: &'a TurnDirectory,
    output_file: &'a OutputFile<'a>,
    redactor: &'a OutputRedactor,
}

/// How a running program is asked to exit.
#[derive(Clone, Copy)]
struct StopMethod {
    /// The time from the turn's interruption to the signal.
    interrupt_delay: Duration,
    signal: Signal,
}

impl<'a> SupervisedProcess<'a> {
    pub fn new(
        mut group: ProcessGroup,
        turn: &'a Turn,
        directory: &'a TurnDirectory,
        output_file: &'a OutputFile<'a>,
        redactor: &'a OutputRedactor,
    ) -> Result<(Self, ProcessPipes), TurnError> {
        directory.set_may_have_orphans(true);
        let process_pipes = (group.take_pipes())
            .ok_or_else(|| TurnError::Program("The process was spawned without pipes.".into()))?;
        let (relay, pipes) = PipeRelay::new(process_pipes);
        let stop_request = pipes.stop_request.clone();
        let stop_method = StopMethod { interrupt_delay: Duration::ZERO, signal: Signal::TERM };
        Ok((
            Self {
                group,
                relay,
                stop_request,
                stop_method,
                turn,
                directory,
                output_file,
                redactor,
            },
            pipes,
        ))
    }

    /// Gives the adapter up to `delay` after an interruption to stop the program by its protocol.
    /// The time is deducted from the grace period between SIGTERM and SIGKILL.
    pub fn defer_interrupt(self, delay: Duration) -> Self {
        Self { stop_method: StopMethod { interrupt_delay: delay, ..self.stop_method }, ..self }
    }

    /// Stops the running program with `signal` instead of SIGTERM.
    pub fn stop_with(self, signal: Signal) -> Self {
        Self { stop_method: StopMethod { signal, ..self.stop_method }, ..self }
    }

    /// Relays the process's streams until it exits, the turn is interrupted or the adapter requests
    /// a stop, and then kills whatever remains of it.
    pub async fn supervise(self) -> Result<ProcessExit, TurnError> {
        let Self {
            group,
            relay,
            stop_request,
            stop_method,
            turn,
            directory,
            output_file,
            redactor,
        } = self;
        let is_sandbox = group.is_sandbox();
        let mut capture = OutputCapture {
            file: output_file,
            stdout_tail: redactor.create_tail(),
            stderr_tail: redactor.create_tail(),
        };
        let signals = OutputSignals::default();
        let relay_streams = async {
            relay.relay_streams(&mut capture, &signals).await;
            pending().await
        };
        let report_progress = async {
            loop {
                signals.received.notified().await;
                // This fails only if the engine is stopping, which interrupts the turn.
                turn.progress().await.ok();
                sleep(PROGRESS_INTERVAL).await;
            }
        };
        let status = tokio::select! {
            biased;
            status = wait_and_clean_up(group, turn, directory, stop_method, &stop_request, &signals.closed) => status,
            never = report_progress => never,
            never = relay_streams => never,
        };
        let exit = ProcessExit {
            status: status.map_err(|error| {
                TurnError::Program(format!("Waiting for the process failed: {error}."))
            })?,
            stdout: redactor.redact(&capture.stdout_tail.into_bytes()),
            stderr: redactor.redact(&capture.stderr_tail.into_bytes()),
        };
        let start_failure = is_sandbox.then(|| {
            find_start_failure(directory.get_result_directory(), exit.status, &exit.stderr)
        });
        start_failure.flatten().map_or(Ok(exit), |cause| Err(TurnError::Host(cause)))
    }
}

async fn wait_and_clean_up(
    mut group: ProcessGroup,
    turn: &Turn,
    directory: &TurnDirectory,
    StopMethod { interrupt_delay, signal }: StopMethod,
    stop_request: &CancellationToken,
    output_closed: &CancellationToken,
) -> io::Result<ExitStatus> {
    let (signal, grace_period) = tokio::select! {
        _ = group.wait() => {
            timeout(FLUSH_TIMEOUT, output_closed.cancelled()).await.ok();
            (Signal::TERM, BACKGROUND_GRACE_PERIOD)
        }
        () = turn.interrupted() => {
            let interrupted_at = Instant::now();
            if !interrupt_delay.is_zero() {
                timeout(interrupt_delay, stop_request.run_until_cancelled(group.wait())).await.ok();
            }
            (signal, TERMINATION_GRACE_PERIOD.saturating_sub(interrupted_at.elapsed()))
        }
        () = stop_request.cancelled() => (signal, TERMINATION_GRACE_PERIOD),
    };
    group.terminate(signal);
    let exit = async { tokio::join!(group.wait(), output_closed.cancelled()) };
    let all_exited = timeout(grace_period, exit).await.is_ok() && !group.has_detached_group();
    let status = group.kill().await?;

    // Scanning `/proc` is expensive, so it is skipped after exit code 0. The task will not run
    // again, and a process that detached itself, such as a build server, is meant to stay.
    if all_exited && status.success() && !turn.is_interrupted() && !stop_request.is_cancelled() {
        directory.set_may_have_orphans(false);
    } else {
        directory.kill_orphans().await;
    }
    timeout(DRAIN_TIMEOUT, output_closed.cancelled()).await.ok();
    Ok(status)
}
