//! The `restore` fault: the host's store is replaced by one that is restored from an export.

use std::sync::Arc;

use orgrun::store::{Log, MemoryLog};
use orgrun::{Engine, EngineRole, Options};

use super::Environment;
use crate::Rule;
use crate::check::CheckResult;
use crate::coverage::Probe;

/// Restores the durable entries of every run into the empty `log`, and returns it.
pub(super) async fn restore_runs(
    environment: &Environment,
    log: MemoryLog,
    options: Options,
) -> CheckResult<MemoryLog> {
    let to_violation =
        |error: orgrun::Error| Rule::NothingLost.build_violation(format!("restore: {error}"));
    let (log, options) = (Arc::new(log), Options { role: EngineRole::Client, ..options });
    let engine = Engine::start(log.clone(), options).await.map_err(to_violation)?;
    for recorder in environment.list_recorders() {
        let (entries, is_deleted, is_merging) = {
            let record = recorder.lock();
            (record.entries.clone(), record.is_deleted, record.model.pipeline.merge.is_some())
        };
        let Some(seq) = entries.last().map(|entry| entry.seq).filter(|_| !is_deleted) else {
            continue;
        };
        engine.adopt(recorder.name.clone(), entries, false).await.map_err(to_violation)?;
        let added = log.read(&recorder.name, seq, usize::MAX).await;
        for bytes in added.map_err(|error| to_violation(error.into()))? {
            recorder.record_entry(environment, &bytes, None);
        }
        if is_merging {
            environment.lock().coverage.add_probe(Probe::RestoreDuringMerge);
        }
    }
    engine.crash();
    Ok(log.crash(0))
}
