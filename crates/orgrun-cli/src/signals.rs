//! Signal handling. SIGINT, SIGTERM and SIGHUP stop a host.

use std::sync::LazyLock;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::error::CommandError;

/// Stays true after the first signal, so that every later stage of the shutdown observes it.
static SIGNAL_RECEIVED: LazyLock<watch::Sender<bool>> = LazyLock::new(watch::Sender::default);

/// Replaces the default action of SIGINT, SIGTERM and SIGHUP until the process exits.
pub fn install_handlers() -> Result<(), CommandError> {
    let hangup = (!is_sighup_ignored()).then(SignalKind::hangup);
    for kind in [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup) {
        let mut receiver = signal(kind).map_err(|error| {
            CommandError::Other(format!("cannot handle signal {}: {error}", kind.as_raw_value()))
        })?;
        tokio::spawn(async move {
            receiver.recv().await;
            SIGNAL_RECEIVED.send_replace(true);
        });
    }
    Ok(())
}

/// Makes a write beyond the file size limit fail with an error instead of killing the process.
pub fn handle_file_size_signal() {
    // The handler stays installed after the receiver is dropped.
    signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw())).ok();
}

pub fn has_received_signal() -> bool {
    *SIGNAL_RECEIVED.borrow()
}

/// Returns once a signal has been received. Without [`install_handlers`], it never returns.
pub async fn wait_for_signal() {
    // The sender is static, so the channel never closes.
    SIGNAL_RECEIVED.subscribe().wait_for(|is_received| *is_received).await.ok();
}

/// Whether the process inherited an ignored SIGHUP, as under `nohup`. A handler would override that.
fn is_sighup_ignored() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.is_some_and(|mask| u64::from_str_radix(mask.trim(), 16).is_ok_and(|mask| mask & 1 == 1))
}
