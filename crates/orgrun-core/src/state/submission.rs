//! The public records of a task's submissions and questions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{AgentId, CheckStatus, JobId, Principal, Text, Time, TurnId, Verdict};

/// One version of a task's work, with the results of its gates.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Submission {
    /// The turn that submitted the work.
    pub turn: TurnId,
    /// The member that ran the turn.
    pub member: AgentId,
    /// The time of the submission.
    pub at: Time,
    /// The revision that holds the files, once they are saved. Null without a checkout.
    pub revision: Option<Text>,
    /// The first paths that the work changes.
    pub changed_files: Vec<Text>,
    /// The number of paths that the work changes.
    pub changed_file_count: u32,
    /// The changes that need the user's approval.
    pub approval_reasons: Vec<Text>,
    /// The latest check of this submission.
    pub check: Option<CheckRecord>,
    /// The decisions about this submission, oldest first.
    pub decisions: Vec<Decision>,
}

/// The result of a check of one submission.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct CheckRecord {
    /// The job that ran the check.
    pub job: JobId,
    /// Whether the check passed.
    pub status: CheckStatus,
    /// The end of the check's output.
    pub output: Text,
    /// Whether the check has both failed and passed on the same files.
    pub flaky: bool,
}

/// An approval or a rejection of a submission.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Decision {
    /// The time of the decision.
    pub at: Time,
    /// The reviewer or the user, or the watchdog for a check or a conflict.
    pub by: Principal,
    /// The kind of decision.
    pub verdict: Verdict,
    /// The comment or the feedback. For `check_failed`, the submission's `check` has the output.
    pub text: Text,
}

/// A question from a task's turn to the user.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Question {
    /// The time at which the question was asked.
    pub at: Time,
    /// The member that asked.
    pub member: AgentId,
    /// The text of the question.
    pub text: Text,
    /// The user's answer, or null while the task waits for it.
    pub answer: Option<Text>,
}

impl Submission {
    pub(super) fn new(turn: TurnId, member: AgentId, at: Time) -> Self {
        Self {
            turn,
            member,
            at,
            revision: None,
            changed_files: Vec::new(),
            changed_file_count: 0,
            approval_reasons: Vec::new(),
            check: None,
            decisions: Vec::new(),
        }
    }

    /// Returns the decision that rejected this submission, if any. The text of a `check_failed`
    /// decision is the check's output.
    pub fn get_rejection(&self) -> Option<Decision> {
        let decision = self.decisions.last().filter(|last| last.verdict != Verdict::Approved)?;
        let check = self.check.as_ref().filter(|_| decision.verdict == Verdict::CheckFailed);
        let text = check.map_or(&decision.text, |check| &check.output).clone();
        Some(Decision { text, ..decision.clone() })
    }

    /// Whether the latest check of this submission passed.
    pub fn has_passed_check(&self) -> bool {
        self.check.as_ref().is_some_and(|check| check.status == CheckStatus::Passed)
    }

    pub(crate) fn iter_approvers(&self) -> impl Iterator<Item = &Principal> {
        let approvals = self.decisions.iter().filter(|entry| entry.verdict == Verdict::Approved);
        approvals.map(|decision| &decision.by)
    }
}
