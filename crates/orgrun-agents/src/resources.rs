//! Handles the host's own resource shortages, which must not count as failures of an agent.

use std::io;
use std::sync::Once;
use std::time::Duration;

use orgrun::Turn;
use rustix::io::Errno;
use rustix::process::{Resource, Signal, getrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::sleep;

const INITIAL_RETRY_DELAY: Duration = Duration::from_millis(20);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(1);
/// File descriptors that turns leave to the store, the listener and other clients.
const RESERVED_DESCRIPTORS: u64 = 64;
/// Four pipes, two process handles, the output file, and three connections from the agent.
const DESCRIPTORS_PER_TURN: u64 = 10;

/// Why an adapter produced no outcome for a turn.
#[derive(Debug)]
pub(crate) enum TurnError {
    /// The program is at fault, so the turn fails with this message.
    Program(String),
    /// The host cannot run the turn until the user resolves this cause. It spends no retry.
    Host(String),
    /// The turn ended while it waited for the host, or the wait timed out. It spends no retry.
    Abandoned,
}

/// Whether `error` reports that descriptors, memory, processes or disk space are exhausted.
pub(crate) fn is_resource_shortage(error: &io::Error) -> bool {
    const SHORTAGES: [Errno; 7] = [
        Errno::MFILE,
        Errno::NFILE,
        Errno::NOMEM,
        Errno::AGAIN,
        Errno::NOSPC,
        Errno::DQUOT,
        Errno::FBIG,
    ];
    Errno::from_io_error(error).is_some_and(|errno| SHORTAGES.contains(&errno))
}

/// Awaits `resource` for at most a quarter of the turn timeout, because reaching that timeout would
/// count as the agent's failure.
pub(crate) async fn wait_for_resource<T>(
    turn: &Turn,
    resource: impl Future<Output = T>,
) -> Result<T, TurnError> {
    let timeout = async {
        sleep(turn.get_timeout().await.map_or(MAX_RETRY_DELAY, |timeout| timeout / 4)).await;
    };
    tokio::select! {
        biased;
        resource = resource => Ok(resource),
        () = turn.interrupted() => Err(TurnError::Abandoned),
        () = timeout => Err(TurnError::Abandoned),
    }
}

/// Repeats `operation` with exponential backoff until it succeeds. `description` completes the
/// warning "the host cannot ...".
pub(crate) async fn retry_host_operation<T>(
    turn: &Turn,
    description: &str,
    mut operation: impl FnMut() -> io::Result<T>,
) -> Result<T, TurnError> {
    let retry = async {
        let mut delay = INITIAL_RETRY_DELAY;
        loop {
            match operation() {
                Ok(value) => return value,
                Err(error) if delay == INITIAL_RETRY_DELAY => tracing::warn!(
                    %error,
                    "the host cannot {description}; the turn waits and spends no retry"
                ),
                Err(_) => {}
            }
            sleep(delay).await;
            delay = MAX_RETRY_DELAY.min(delay * 2);
        }
    };
    wait_for_resource(turn, retry).await
}

/// Limits the number of concurrent turn processes, so that the store and the server do not run out
/// of file descriptors.
pub(crate) struct ProcessLimit {
    semaphore: Semaphore,
    capacity: usize,
    warning: Once,
}

impl ProcessLimit {
    pub fn from_open_file_limit() -> Self {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let capacity = descriptors.saturating_sub(RESERVED_DESCRIPTORS) / DESCRIPTORS_PER_TURN;
        let capacity = capacity.clamp(1, Semaphore::MAX_PERMITS as u64) as usize;
        Self { semaphore: Semaphore::new(capacity), capacity, warning: Once::new() }
    }

    pub async fn acquire(&self) -> SemaphorePermit<'_> {
        if self.semaphore.available_permits() == 0 {
            self.warning.call_once(|| {
                tracing::warn!(
                    "the open file limit allows {} agent processes at once, so further turns \
                     wait; raise `ulimit -n` to run more",
                    self.capacity
                );
            });
        }
        self.semaphore.acquire().await.expect("the semaphore is never closed")
    }
}

/// Installs a permanent handler for SIGXFSZ. Unlike an ignored signal, a handler is reset by `exec`,
/// so agents keep the default action.
pub(crate) fn ignore_file_size_signal() -> io::Result<()> {
    signal(SignalKind::from_raw(Signal::XFSZ.as_raw())).map(drop)
}
