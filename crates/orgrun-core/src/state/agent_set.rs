//! Bit sets of agents, so that no decision iterates over the whole registry.

use std::ops::{BitAnd, BitOr, Sub};

use serde::{Deserialize, Serialize};

use crate::limits;

/// An agent's index in the registry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct AgentIndex(pub u16);

impl AgentIndex {
    pub const COORDINATOR: Self = Self(0);

    pub fn index(self) -> usize {
        self.0.into()
    }
}

const WORD_COUNT: usize = (limits::MEMBERS + 1).div_ceil(64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct AgentSet([u64; WORD_COUNT]);

impl AgentSet {
    /// The number of agents that a set can hold, the coordinator included.
    pub const CAPACITY: usize = WORD_COUNT * 64;

    pub fn singleton(agent: AgentIndex) -> Self {
        let mut set = Self::default();
        set.set_membership(agent, true);
        set
    }

    pub fn set_membership(&mut self, agent: AgentIndex, is_member: bool) {
        let (word, bit) = (&mut self.0[agent.index() / 64], 1 << (agent.0 % 64));
        *word = if is_member { *word | bit } else { *word & !bit };
    }

    pub fn contains(self, agent: AgentIndex) -> bool {
        self.0[agent.index() / 64] & (1 << (agent.0 % 64)) != 0
    }

    pub fn is_empty(self) -> bool {
        self == Self::default()
    }

    pub fn len(self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }

    pub fn is_subset(self, other: Self) -> bool {
        (self - other).is_empty()
    }

    pub fn first(self) -> Option<AgentIndex> {
        self.find_first_from(0)
    }

    /// Returns the first agent after `previous`, wrapping around at the end.
    pub fn next_after(self, previous: AgentIndex) -> Option<AgentIndex> {
        self.find_first_from(previous.index() + 1).or_else(|| self.first())
    }

    pub fn iter(self) -> impl Iterator<Item = AgentIndex> {
        std::iter::successors(self.first(), move |agent| self.find_first_from(agent.index() + 1))
    }

    fn find_first_from(self, start: usize) -> Option<AgentIndex> {
        (start / 64..WORD_COUNT).find_map(|word| {
            let skipped = if word == start / 64 { start % 64 } else { 0 };
            let bits = self.0[word] & (u64::MAX << skipped);
            (bits != 0).then(|| AgentIndex((word * 64) as u16 + bits.trailing_zeros() as u16))
        })
    }

    fn zip_words(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self(std::array::from_fn(|word| combine(self.0[word], other.0[word])))
    }
}

impl BitOr for AgentSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        self.zip_words(other, |a, b| a | b)
    }
}

impl BitAnd for AgentSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        self.zip_words(other, |a, b| a & b)
    }
}

impl Sub for AgentSet {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.zip_words(other, |a, b| a & !b)
    }
}
