//! The gates that a task's work passes before the task is completed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Code, Member, Refusal, Text, limits};

/// The gates that apply to every task of a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Verification {
    /// Whether turns work in checkouts, and a task completes by being merged into a target branch.
    pub workspace: bool,
    /// The name of the check in prompts and reports, usually its command line. Null if the run has
    /// no check.
    pub check: Option<Text>,
    /// Whether turns wait until the target passes the check. If false, tasks run one at a time
    /// until one passes.
    pub require_passing_base: bool,
    /// The member ids and roles that review submissions. Empty if the run has no review.
    pub reviewers: Vec<Text>,
    /// The approval that every new task needs from the user.
    pub approval: Approval,
    /// The number of rejected submissions after which a task is held.
    pub max_rounds: u32,
}

impl Default for Verification {
    fn default() -> Self {
        Self {
            workspace: false,
            check: None,
            require_passing_base: true,
            reviewers: Vec::new(),
            approval: Approval::None,
            max_rounds: 3,
        }
    }
}

impl Verification {
    /// Whether the run starts jobs, and so needs a job executor.
    pub fn has_jobs(&self) -> bool {
        self.workspace || self.check.is_some()
    }

    pub(crate) fn check_against(&self, members: &[Member]) -> Result<(), Refusal> {
        limits::check_text("check", self.check.as_deref().unwrap_or_default())?;
        limits::check("list of reviewers", self.reviewers.len(), limits::MEMBERS, "entries")?;
        if self.max_rounds == 0 {
            return Err(Code::InvalidArguments
                .with_message("`max_rounds` is 0, so no task could be submitted. Raise it."));
        }
        let is_unknown = |name: &&Text| !members.iter().any(|member| member.matches_name(name));
        self.reviewers.iter().find(is_unknown).map_or(Ok(()), |name| {
            Err(Code::UnknownMember.with_message(format!(
                "The reviewer {} is no member's id or role. Correct `reviewers`.",
                limits::quote(name)
            )))
        })
    }
}

crate::named_enum! {
    /// The points at which a task waits for the user's approval.
    #[derive(Default)]
    pub enum Approval {
        /// The task needs no approval.
        #[default]
        None = "none",
        /// The task's first turn waits for an approval.
        BeforeStart = "before_start",
        /// Each submission waits for an approval, after its check and review.
        BeforeCompletion = "before_completion",
        /// Both `before_start` and `before_completion` apply.
        Both = "both",
    }
}

impl Approval {
    /// Whether the task's first turn waits for an approval.
    pub fn is_before_start(self) -> bool {
        matches!(self, Self::BeforeStart | Self::Both)
    }

    /// Whether each submission waits for an approval.
    pub fn is_before_completion(self) -> bool {
        matches!(self, Self::BeforeCompletion | Self::Both)
    }

    /// Returns the approval that has the gates of both `self` and `other`.
    pub fn union(self, other: Self) -> Self {
        match (self, other) {
            (Self::None, gates) | (gates, Self::None) => gates,
            _ if self == other => self,
            _ => Self::Both,
        }
    }

    /// Returns `None` for [`Approval::None`], which events and specifications omit.
    pub fn into_option(self) -> Option<Self> {
        (self != Self::None).then_some(self)
    }
}

crate::named_enum! {
    /// The gate at which a submitted task is.
    pub enum Stage {
        /// Its files are being saved, or it has not passed the check yet.
        Checking = "checking",
        /// It waits for a reviewer's decision.
        Review = "review",
        /// It waits for the user's approval.
        Approval = "approval",
        /// It is in the merge queue.
        Merging = "merging",
    }
}

crate::named_enum! {
    /// A decision about a submission. Every verdict except `approved` returns the task to its author.
    pub enum Verdict {
        /// A reviewer or the user approved it.
        Approved = "approved",
        /// A reviewer or the user rejected it.
        Rejected = "rejected",
        /// It failed the check.
        CheckFailed = "check_failed",
        /// It conflicts with the target. This costs no round.
        Conflict = "conflict",
        /// Its files still contain the markers of a conflict.
        UnresolvedConflict = "unresolved_conflict",
        /// Its checkout was gone before its files were saved. This costs no round.
        FilesLost = "files_lost",
    }
}

crate::named_enum! {
    /// The reason for checking the target branch again.
    pub enum RecheckCause {
        /// A host attached, or the user retried. New commits of the source branch are included.
        Refresh = "refresh",
        /// The new commits of the source branch were left out, so the target is checked alone.
        SourceRejected = "source_rejected",
        /// The base of a failing submission failed too. No cached pass is used.
        BaseFailed = "base_failed",
    }
}
