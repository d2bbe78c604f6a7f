//! The numeric keys of the task indexes.

use serde::{Deserialize, Serialize};

/// A task's index in creation order.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(crate) struct TaskIndex(pub u32);

/// The sort key of an item in an agent's queue. The lowest value is taken first.
pub(crate) type QueueSequence = i64;
