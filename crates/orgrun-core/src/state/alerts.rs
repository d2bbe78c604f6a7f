//! The alerts that are neither acknowledged nor resolved.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{AgentIndex, TaskIndex};
use crate::{Alert, MailId, ProblemId, TurnId};

/// The condition that an alert reports. The alert is dropped when the condition ends, so the number
/// of pending alerts is bounded by the number of unresolved conditions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum AlertSubject {
    /// Ends when this problem, and every other problem of the incident that it opened, is cleared.
    Problem(ProblemId),
    /// Ends when the task is replaced.
    FailedTask(TaskIndex),
    /// Ends with the turn.
    SlowTurn(TurnId),
    /// Ends when the limit of this agent's provider is lifted, or the run goes idle.
    RateLimit(AgentIndex),
    /// Ends when the run is resumed.
    Pause,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Alerts {
    pending: BTreeMap<MailId, (AlertSubject, Alert)>,
    by_subject: BTreeSet<(AlertSubject, MailId)>,
    /// The subject of the latest `TurnSlow` or `RateLimitHit` event. The mail that follows such an
    /// event does not name the turn or the provider.
    pub latest_subject: Option<AlertSubject>,
}

impl Alerts {
    /// Returns the pending alerts, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &Alert> {
        self.pending.values().map(|(_, alert)| alert)
    }

    pub fn insert(&mut self, subject: AlertSubject, alert: Alert) {
        self.by_subject.insert((subject, alert.id));
        self.pending.insert(alert.id, (subject, alert));
    }

    /// Returns the oldest pending alert about `subject`.
    pub fn find_mut(&mut self, subject: AlertSubject) -> Option<&mut Alert> {
        let (_, id) = self.by_subject.range(get_key_range(subject)).next()?;
        self.pending.get_mut(id).map(|(_, alert)| alert)
    }

    /// Drops the alerts about `subject`.
    pub fn resolve(&mut self, subject: AlertSubject) {
        for (_, id) in self.by_subject.extract_if(get_key_range(subject), |_| true) {
            self.pending.remove(&id);
        }
    }

    /// Drops the alerts whose id is at most `last_id`.
    pub fn acknowledge_through(&mut self, last_id: MailId) {
        for (id, (subject, _)) in self.pending.extract_if(..=last_id, |_, _| true) {
            self.by_subject.remove(&(subject, id));
        }
    }
}

fn get_key_range(subject: AlertSubject) -> std::ops::RangeInclusive<(AlertSubject, MailId)> {
    (subject, MailId(0))..=(subject, MailId(u64::MAX))
}
