//! The snapshots that a host finds after an upgrade.

use orgrun::store::{Log, MemoryLog, record};
use orgrun::{Event, State};

use super::{Environment, RunRecorder};
use crate::Rule;
use crate::check::CheckResult;

/// The snapshot layout that release 0.1 writes.
const PREVIOUS_LAYOUT: u32 = 2;

/// Replaces the snapshot of every run in `log` with one that has `PREVIOUS_LAYOUT`.
pub(super) async fn save_outdated_snapshots(
    environment: &Environment,
    log: &MemoryLog,
) -> CheckResult {
    for recorder in environment.list_recorders() {
        let result = log.save_snapshot(&recorder.name, encode_outdated_snapshot(&recorder)).await;
        result.map_err(|error| Rule::NoPanic.build_violation(error.to_string()))?;
    }
    Ok(())
}

/// Encodes a snapshot that only its layout number invalidates. It decodes and matches the last
/// record's hash, but its task subjects are wrong, so an engine that loads it fails `Rule::Replay`.
fn encode_outdated_snapshot(recorder: &RunRecorder) -> Vec<u8> {
    let (run_record, mut state) = (recorder.lock(), State::default());
    for mut entry in run_record.entries.iter().cloned() {
        for event in &mut entry.events {
            if let Event::TaskCreated { subject, .. } = event {
                *subject = "Decoded with the wrong layout".into();
            }
        }
        state.apply(&entry);
    }
    let header = (PREVIOUS_LAYOUT, env!("CARGO_PKG_VERSION"), run_record.hash);
    record::encode_snapshot(&(header, state))
}
