//! The request bodies of the user's decisions and instructions. Each converts into a [`Control`].

use orgrun::{Control, TaskId, Text, TurnId};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Approve {
    /// The task that waits.
    task: TaskId,
    /// The turn of the submission that the user has seen. Any other submission is refused.
    submission: Option<TurnId>,
    /// A comment, which the log records.
    comment: Option<Text>,
}

impl From<Approve> for Control {
    fn from(Approve { task, submission, comment }: Approve) -> Self {
        Self::Approve { task, submission, comment: comment.unwrap_or_default() }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ApprovePlan {}

impl From<ApprovePlan> for Control {
    fn from(_: ApprovePlan) -> Self {
        Self::ApprovePlan {}
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Reject {
    /// The task that waits.
    task: TaskId,
    /// The turn of the submission that the user has seen. Any other submission is refused.
    submission: Option<TurnId>,
    /// What the author must change.
    feedback: Text,
}

impl From<Reject> for Control {
    fn from(Reject { task, submission, feedback }: Reject) -> Self {
        Self::Reject { task, submission, feedback }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Answer {
    /// The task that asked.
    task: TaskId,
    /// The answer, which every later attempt receives.
    text: Text,
}

impl From<Answer> for Control {
    fn from(Answer { task, text }: Answer) -> Self {
        Self::Answer { task, text }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Steer {
    /// An open task.
    task: TaskId,
    /// The instructions.
    text: Text,
}

impl From<Steer> for Control {
    fn from(Steer { task, text }: Steer) -> Self {
        Self::Steer { task, text }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Cancel {
    /// An open task.
    task: TaskId,
    /// The explanation, which is stored as the task's `reason`.
    reason: Option<Text>,
}

impl From<Cancel> for Control {
    fn from(Cancel { task, reason }: Cancel) -> Self {
        Self::Cancel { task, reason: reason.unwrap_or_default() }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SetGoal {
    /// The text that every input of the coordinator contains.
    goal: Text,
    /// Whether new tasks wait to start until the user approves the plan.
    confirm_plan: Option<bool>,
}

impl From<SetGoal> for Control {
    fn from(SetGoal { goal, confirm_plan }: SetGoal) -> Self {
        Self::SetGoal { goal, confirm_plan: confirm_plan.unwrap_or_default() }
    }
}
