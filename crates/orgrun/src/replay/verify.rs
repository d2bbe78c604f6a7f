//! Verifies a log's integrity, its invariants and its snapshot.

use std::ops::ControlFlow;

use orgrun_core::{RunId, Seq, State};
use orgrun_store::StoreError;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::History;
use crate::{Error, load};

/// A run that passed every check.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Verified {
    /// The run's name.
    pub run: RunId,
    /// The number of log entries that were checked.
    pub commits: Seq,
    /// The sequence number of the snapshot that was compared with the replay, if the run has a
    /// usable one.
    pub snapshot: Option<Seq>,
}

impl History {
    /// Checks the hash chain, the invariants at every log entry, and the snapshot against a replay.
    pub async fn verify(&self) -> Result<Verified, Error> {
        let snapshot = load::read_snapshot(&self.log, &self.run).await?.map(|(state, _)| state);
        let (mut state, mut violation) = (State::default(), None);
        self.scan(|log_entry| {
            violation = state.apply_checked(&log_entry).err();
            if let Some(snapshot) = snapshot
                .as_ref()
                .filter(|snapshot| violation.is_none() && snapshot.seq() == log_entry.seq)
            {
                state.evict_completed_tasks();
                violation = (state != *snapshot).then(|| {
                    format!("its snapshot differs from a replay up to log entry {}", log_entry.seq)
                });
            }
            if violation.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })
        .await?;
        match violation {
            Some(violation) => {
                Err(StoreError::Damaged(format!("run {} is damaged: {violation}", self.run)).into())
            }
            None => Ok(Verified {
                run: self.run.clone(),
                commits: state.seq(),
                snapshot: snapshot.map(|state| state.seq()),
            }),
        }
    }
}
