//! The index from each call id to the log entry that holds its receipt.

use foldhash::HashMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::ByteBuf;
use sha2::{Digest as _, Sha256};

use super::AgentIndex;
use crate::{CallId, Seq, TurnId};

/// A run can have millions of receipts, so memory holds only a 128-bit hash of each key and a
/// 64-bit value. A retry reads the receipt from the log.
#[derive(Clone, Debug, Default)]
pub(crate) struct Receipts {
    /// A snapshot's sorted entries. Lookups use binary search, so loading builds no map.
    packed: Vec<u8>,
    added: HashMap<Key, u64>,
}

type Key = [u8; 16];

/// A key followed by its little-endian value.
type Entry = [u8; 24];

const CALL: u8 = 0;
const POLL: u8 = 1;

impl Receipts {
    pub fn add_call(&mut self, turn: Option<TurnId>, call: &CallId, seq: Seq) {
        self.added.insert(hash_key(CALL, turn.unwrap_or_default().0, call), seq);
    }

    pub fn find_call(&self, turn: Option<TurnId>, call: &CallId) -> Option<Seq> {
        self.get(&hash_key(CALL, turn.unwrap_or_default().0, call))
    }

    pub fn add_poll(&mut self, agent: AgentIndex, poll: &CallId, turn: TurnId) {
        self.added.insert(hash_key(POLL, agent.0.into(), poll), turn.0);
    }

    pub fn find_poll(&self, agent: AgentIndex, poll: &CallId) -> Option<TurnId> {
        self.get(&hash_key(POLL, agent.0.into(), poll)).map(TurnId)
    }

    fn get(&self, key: &Key) -> Option<u64> {
        self.added.get(key).copied().or_else(|| {
            let packed: &[Entry] = self.packed.as_chunks().0;
            let index =
                packed.binary_search_by_key(&u128::from_be_bytes(*key), get_sort_key).ok()?;
            packed[index].last_chunk().copied().map(u64::from_le_bytes)
        })
    }

    /// Returns all entries, sorted by key.
    fn list_entries(&self) -> Vec<Entry> {
        let added = self.added.iter().map(|(key, value)| {
            let mut entry = Entry::default();
            entry[..key.len()].copy_from_slice(key);
            entry[key.len()..].copy_from_slice(&value.to_le_bytes());
            entry
        });
        let mut entries: Vec<_> = added.chain(self.packed.as_chunks().0.iter().copied()).collect();
        // The sort is stable, so an added entry takes precedence over a packed entry with the same
        // key.
        entries.sort_by_key(get_sort_key);
        entries.dedup_by_key(|entry| get_sort_key(entry));
        entries
    }
}

fn hash_key(kind: u8, caller: u64, call: &CallId) -> Key {
    let hash = Sha256::new().chain_update([kind]).chain_update(caller.to_le_bytes());
    let hash = hash.chain_update(call.as_str()).finalize();
    std::array::from_fn(|byte| hash[byte])
}

fn get_sort_key(entry: &Entry) -> u128 {
    u128::from_be_bytes(std::array::from_fn(|byte| entry[byte]))
}

impl PartialEq for Receipts {
    fn eq(&self, other: &Self) -> bool {
        self.list_entries() == other.list_entries()
    }
}

impl Eq for Receipts {}

impl Serialize for Receipts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.list_entries().as_flattened())
    }
}

impl<'de> Deserialize<'de> for Receipts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self {
            packed: ByteBuf::deserialize(deserializer)?.into_vec(),
            added: HashMap::default(),
        })
    }
}
