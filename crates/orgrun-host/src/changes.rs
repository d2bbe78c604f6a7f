//! The differences between a team definition and the existing run that it continues.

use orgrun::results::SyncResult;
use orgrun::{AgentId, Text};
use serde_json::{Map, Value};

/// What a run adopted from a team definition, and what it ignored.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct TeamChanges {
    /// The members that joined the run.
    pub added_members: Vec<AgentId>,
    /// The policy keys that changed, with their new values.
    pub policy: Map<String, Value>,
    /// A description of each difference that the run ignored.
    pub ignored: Vec<String>,
    /// Whether the plan's new tasks were not imported because the run is paused.
    pub import_deferred: bool,
    /// The branch that the run's work is merged into, if it has a workspace.
    pub target_branch: Option<String>,
    /// The changed and untracked paths of the user's checkout, which agents do not see.
    pub uncommitted_paths: Vec<String>,
    /// The revisions that a restored or forked run refers to, and that the repository lacks.
    pub missing_revisions: Vec<Text>,
    /// What the run adopted from the plan, and what it ignored.
    pub plan: SyncResult,
}
