//! Reports the truncation of lists in a result.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The number of items removed from the end of each list of a result to keep it within the size
/// limit. A field is absent if its list is complete.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct OmittedCounts {
    /// Items removed from `ids` of `task_graph_create`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ids: Option<usize>,
    /// Items removed from `depends_on` in a row of `task_list`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub depends_on: Option<usize>,
    /// Items removed from `can_message` of `team_status`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub can_message: Option<usize>,
    /// Items removed from `members` of `team_status`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub members: Option<usize>,
    /// Items removed from `problems` of `team_status`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problems: Option<usize>,
}

impl OmittedCounts {
    /// Returns `None` if no list was truncated.
    pub(crate) fn into_option(self) -> Option<Self> {
        (self != Self::default()).then_some(self)
    }
}
