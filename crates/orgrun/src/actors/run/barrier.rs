//! Defers replies and turn grants until the state that they observed is durable.

use std::collections::VecDeque;
use std::sync::Arc;

use orgrun_core::{RunActivity, Seq, State};
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tokio_util::sync::DropGuard;

use crate::Error;

/// A callback for the outcome of an append. It may run on the log's thread.
pub(crate) type Effect = Box<dyn FnOnce(Result<(), Error>) + Send>;

/// A run's status as of its last durable log entry.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DurableStatus {
    pub seq: Seq,
    pub standing: RunActivity,
    pub has_alerts: bool,
}

impl DurableStatus {
    pub fn of(state: &State) -> Self {
        Self {
            seq: state.seq(),
            standing: state.activity(),
            has_alerts: state.alerts().next().is_some(),
        }
    }
}

/// Shared by the run actor and its pending appends, so it is dropped only after both have finished.
pub(super) struct DurabilityBarrier {
    inner: Mutex<Inner>,
    status: watch::Sender<DurableStatus>,
    stopped_signal: Arc<DropGuard>,
}

struct Inner {
    durable: Result<DurableStatus, Error>,
    pending_effects: VecDeque<(Seq, Effect)>,
}

impl DurabilityBarrier {
    pub fn new(status: DurableStatus, stopped_signal: Arc<DropGuard>) -> Self {
        let inner = Inner { durable: Ok(status), pending_effects: VecDeque::new() };
        Self { inner: Mutex::new(inner), status: watch::Sender::new(status), stopped_signal }
    }

    /// Creates a barrier for the same actor, without this barrier's subscribers.
    pub fn create_successor(&self, status: DurableStatus) -> Self {
        Self::new(status, self.stopped_signal.clone())
    }

    /// Runs `effect` once log entry `seq` is durable, or immediately if it already is.
    pub fn run_when_durable(&self, seq: Seq, effect: Effect) {
        let mut inner = self.inner.lock();
        match inner.durable.clone() {
            Ok(durable) if durable.seq < seq => {
                // A spawned task can register an earlier `seq` than the actor's latest, and
                // `complete_append` requires the effects to be sorted.
                let index = inner.pending_effects.partition_point(|(other, _)| *other <= seq);
                inner.pending_effects.insert(index, (seq, effect));
            }
            outcome => {
                drop(inner);
                effect(outcome.map(drop));
            }
        }
    }

    pub async fn wait_until_durable(&self, seq: Seq) -> Result<(), Error> {
        let (sender, durable) = oneshot::channel();
        self.run_when_durable(seq, Box::new(|outcome| drop(sender.send(outcome))));
        durable.await.unwrap_or(Err(Error::Stopped))
    }

    pub fn is_durable(&self, seq: Seq) -> bool {
        self.inner.lock().durable.as_ref().is_ok_and(|durable| durable.seq >= seq)
    }

    /// Records the outcome of an append, and runs the effects that waited for it. A failure is
    /// permanent.
    pub fn complete_append(&self, outcome: Result<DurableStatus, Error>) {
        let mut inner = self.inner.lock();
        if inner.durable.is_ok() {
            inner.durable = outcome;
        }
        let outcome = inner.durable.clone();
        if let Ok(status) = outcome
            && self.has_subscribers()
        {
            self.status.send_replace(status);
        }
        let durable_seq = outcome.as_ref().map_or(Seq::MAX, |status| status.seq);
        let count = inner.pending_effects.partition_point(|(seq, _)| *seq <= durable_seq);
        let due: Vec<_> = inner.pending_effects.drain(..count).collect();
        drop(inner);
        due.into_iter().for_each(|(_, effect)| effect(outcome.clone().map(drop)));
    }

    pub fn subscribe(&self) -> watch::Receiver<DurableStatus> {
        let inner = self.inner.lock();
        if let Ok(status) = inner.durable {
            self.status.send_replace(status);
        }
        self.status.subscribe()
    }

    pub fn has_subscribers(&self) -> bool {
        self.status.receiver_count() > 0
    }
}
