//! Durable delays, stored as UTC timestamps so that they survive restarts and clock changes.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Wait {
    pub from: Time,
    pub until: Time,
}

impl Wait {
    /// Whether the delay has ended at `now`. A `from` in the future means that the clock was set
    /// back, and counts as due so that the delay cannot be extended by the size of the jump.
    pub fn is_due(self, now: Time) -> bool {
        now >= self.until || now < self.from
    }
}

/// Delays indexed by start and by end, so that finding the due ones visits no others.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Waits<K: Ord> {
    by_end: BTreeSet<(Time, K)>,
    by_start: BTreeSet<(Time, K)>,
}

impl<K: Ord + Copy> Waits<K> {
    pub fn set_membership(&mut self, key: K, wait: Wait, is_member: bool) {
        set_membership(&mut self.by_end, (wait.until, key), is_member);
        set_membership(&mut self.by_start, (wait.from, key), is_member);
    }

    /// Returns each delay's end and key, earliest first.
    pub fn iter(&self) -> impl Iterator<Item = (Time, K)> {
        self.by_end.iter().copied()
    }

    pub fn iter_due(&self, now: Time) -> impl Iterator<Item = K> {
        let expired = self.by_end.iter().take_while(move |(until, _)| *until <= now);
        let not_started = self.by_start.iter().rev().take_while(move |(from, _)| *from > now);
        expired.chain(not_started).map(|(_, key)| *key)
    }
}

/// Inserts `item` if `is_member` is true and otherwise removes it, so that one function can both
/// index and unindex a task.
pub(crate) fn set_membership<T: Ord>(set: &mut BTreeSet<T>, item: T, is_member: bool) {
    if is_member {
        set.insert(item);
    } else {
        set.remove(&item);
    }
}
