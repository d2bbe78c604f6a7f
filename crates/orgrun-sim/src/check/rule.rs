//! The rules that the checkers enforce.

use std::fmt;

use serde::Serialize;

/// A guarantee that the simulator checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "`Display` states each rule")]
pub enum Rule {
    NothingLost,
    CommitFirst,
    OneEffect,
    OneHolder,
    Order,
    NoCycle,
    Lifecycle,
    Authority,
    RealInput,
    Budgets,
    Release,
    Mail,
    Problems,
    Notices,
    PlanSync,
    Replay,
    Progress,
    NoPanic,
    Expectation,
    Alerts,
    ResultSize,
    Format,
    MaxTasks,
    Redaction,
    Gates,
    PassingTarget,
    MergedOnce,
    SavedWork,
    Blame,
    Jobs,
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::NothingLost => "nothing acknowledged is lost",
            Self::CommitFirst => "no effect precedes the durability of its log entry",
            Self::OneEffect => "a call has one effect, in the entry of its receipt",
            Self::OneHolder => "a task has one holder and one result",
            Self::Order => "work starts in dependency and queue order",
            Self::NoCycle => "the graph has no cycle and no unknown task",
            Self::Lifecycle => "status and generation change only as the lifecycle allows",
            Self::Authority => "callers perform only authorized actions",
            Self::RealInput => "no turn starts without input",
            Self::Budgets => "waits, budgets and limits are enforced",
            Self::Release => "an unsettled task is released to the correct owner",
            Self::Mail => {
                "mail is sent once, shown in order and marked as read only after it was shown"
            }
            Self::Problems => {
                "the open problems are exactly the work that cannot progress without intervention"
            }
            Self::Notices => "notices and escalations follow their schedule",
            Self::Alerts => "an alert is pending until it is acknowledged or its condition ends",
            Self::ResultSize => "tool results are below 32 KiB, and paging loses nothing",
            Self::Format => "each log entry uses the lowest format version that represents it",
            Self::MaxTasks => "a call is refused exactly if it would exceed `max_tasks`",
            Self::Redaction => "a registered secret is never written to the log",
            Self::Gates => "a task completes only with a submission that has passed all its gates",
            Self::PassingTarget => "the target moves only to commits that have passed the check",
            Self::MergedOnce => "exactly the completed tasks are merged, each once",
            Self::SavedWork => "each attempt continues from the latest files that were not stale",
            Self::Blame => "a submission is returned only for a failure of its own",
            Self::Jobs => "a job starts only when it is due, and ends with its executor's result",
            Self::PlanSync => "a sync applies what changed in the plan, and nothing else",
            Self::Replay => "the replayed run equals the live one",
            Self::Progress => "every task finishes or is escalated to the user",
            Self::NoPanic => "nothing panics or fails unless a fault was injected",
            Self::Expectation => "the run meets the scenario's expectations",
        })
    }
}

/// A violation of a rule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("{rule}: {detail}")]
pub struct Violation {
    /// The violated rule.
    pub rule: Rule,
    /// The observed values that violate it.
    pub detail: String,
}

pub(crate) type CheckResult<T = ()> = Result<T, Violation>;

impl Rule {
    pub(crate) fn build_violation(self, detail: impl Into<String>) -> Violation {
        Violation { rule: self, detail: detail.into() }
    }
}

/// Returns a violation of the rule unless the condition holds.
macro_rules! ensure {
    ($rule:ident, $holds:expr, $($detail:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err($crate::Rule::$rule.build_violation(format!($($detail)+)));
        }
    };
}
pub(crate) use ensure;
