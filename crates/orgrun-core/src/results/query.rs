//! The results of the read-only tools.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::OmittedCounts;
use crate::{
    AgentId, AgentState, Attempt, Change, Counts, Json, Note, Principal, Priority, RunId,
    RunStatus, TaskId, TaskStatus, Text,
};

/// The result of `task_get`: one page of a task.
///
/// The fields from `description` to `history` are paged in that order, and each is absent from the
/// pages that contain no part of it. A task that fits in one page has all fields of a `Task`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TaskGetResult {
    /// The id of the task.
    pub id: TaskId,
    /// The one-line summary of the work.
    pub subject: Text,
    /// The urgency, from 0 (highest) to 4.
    pub priority: Priority,
    /// The member that was assigned the task or claimed it.
    pub owner: Option<AgentId>,
    /// The current status.
    pub status: TaskStatus,
    /// The id of the task that replaced this one.
    pub replaced_by: Option<TaskId>,
    /// This page's part of the description.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<Text>,
    /// This page's part of the output. Null if the task is not completed.
    #[serde(
        default,
        deserialize_with = "deserialize_present",
        skip_serializing_if = "Option::is_none"
    )]
    pub output: Option<Option<Text>>,
    /// This page's part of the reason. Null if the task is neither failed nor cancelled.
    #[serde(
        default,
        deserialize_with = "deserialize_present",
        skip_serializing_if = "Option::is_none"
    )]
    pub reason: Option<Option<Text>>,
    /// The metadata, if it fits in one page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Json>,
    /// This page's part of the JSON text of metadata that exceeds one page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata_json: Option<Text>,
    /// This page's part of the member ids, roles or `*` that may claim the task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eligible_member_ids: Option<Vec<Text>>,
    /// This page's part of the ids of the tasks that must complete first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub depends_on: Option<Vec<TaskId>>,
    /// This page's notes, oldest first. The `text` of a note can span pages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notes: Option<Vec<PageItem<Note>>>,
    /// This page's attempts, oldest first. The `end.error` of an attempt can span pages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempts: Option<Vec<PageItem<Attempt>>>,
    /// This page's changes, oldest first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<Vec<Change>>,
    /// The points at which the task waits for the user's approval.
    #[serde(default)]
    pub approval: crate::Approval,
    /// The gate at which the task is, while it is submitted.
    pub stage: Option<crate::Stage>,
    /// The latest saved files of the task.
    pub revision: Option<Text>,
    /// The task's commit on the target branch.
    pub merge_commit: Option<Text>,
    /// This page's submissions, oldest first. The texts of one that exceeds a page are truncated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub submissions: Option<Vec<crate::Submission>>,
    /// This page's questions, oldest first. The texts of one that exceeds a page are truncated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub questions: Option<Vec<crate::Question>>,
    /// The `cursor` of the next page. Absent from the last page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
    /// The number of unread messages that the calling turn has not been shown. Absent if zero.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unread_mail: Option<usize>,
}

/// Distinguishes a null field, `Some(None)`, from an absent field, `None`.
fn deserialize_present<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Option<Text>>, D::Error> {
    Option::deserialize(deserializer).map(Some)
}

/// A list item whose text can span several pages of `task_get`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}PageItem")]
pub struct PageItem<T> {
    /// The item, with this page's part of its text.
    #[serde(flatten)]
    pub item: T,
    /// Whether the text continues the last item of the previous page. Absent if false.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub continued: bool,
}

/// The result of `task_list`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TaskListResult {
    /// One page of the matching tasks, oldest first.
    pub tasks: Vec<TaskRow>,
    /// The `after` argument of the next page. Null on the last page.
    pub next: Option<TaskId>,
    /// The number of unread messages that the calling turn has not been shown. Absent if zero.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unread_mail: Option<usize>,
}

/// One task in the result of `task_list`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TaskRow {
    /// The id of the task.
    pub id: TaskId,
    /// The one-line summary of the work.
    pub subject: Text,
    /// The current status.
    pub status: TaskStatus,
    /// The member that was assigned the task or claimed it.
    pub owner: Option<AgentId>,
    /// The urgency, from 0 (highest) to 4.
    pub priority: Priority,
    /// The ids of the tasks that must complete first.
    pub depends_on: Vec<TaskId>,
    /// The gate at which the task is. Absent unless it is submitted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<crate::Stage>,
    /// Present if `depends_on` was truncated to fit in one page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub omitted: Option<OmittedCounts>,
}

/// The result of `team_status`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TeamStatusResult {
    /// The name of the run.
    pub run: RunId,
    /// The status of the run.
    pub status: RunStatus,
    /// The caller: `user`, or the id of an agent.
    pub you: Principal,
    /// Whether the caller may change the task graph.
    pub writer: bool,
    /// The task that the calling turn holds.
    pub task: Option<HeldTask>,
    /// The recipients that the caller may pass to `message_send`.
    pub can_message: Vec<Text>,
    /// The members, in the order in which they joined.
    pub members: Vec<MemberStatus>,
    /// The number of tasks with each status.
    pub counts: Counts,
    /// Descriptions of at most 100 open problems, oldest first.
    pub problems: Vec<String>,
    /// Present if `can_message`, `members` or `problems` was truncated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub omitted: Option<OmittedCounts>,
    /// The number of unread messages that the calling turn has not been shown. Absent if zero.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unread_mail: Option<usize>,
}

/// The task that the caller of `team_status` holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HeldTask {
    /// The id of the task.
    pub id: TaskId,
    /// The one-line summary of the work.
    pub subject: Text,
}

/// One member in the result of `team_status`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct MemberStatus {
    /// The id of the member.
    pub id: AgentId,
    /// The role from the team definition.
    pub role: Option<Text>,
    /// Whether the member is idle, in a turn or unavailable.
    pub state: AgentState,
    /// The task with which the member's running turn started.
    pub task: Option<TaskId>,
}
