//! The results of the tools that write.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::OmittedCounts;
use crate::{AgentId, MailId, Principal, ShownMail, TaskId, TaskStatus, Text};

/// The result of `task_create`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TaskCreateResult {
    /// The id of the new task, which the run generates if the call had none.
    pub id: TaskId,
    /// The subject as stored, after redaction.
    pub subject: Text,
    /// Always `pending`.
    pub status: TaskStatus,
    /// Present if the task has no owner and no eligible member.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// The number of unread messages that the calling turn has not been shown. Absent if zero.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unread_mail: Option<usize>,
}

/// The result of `task_graph_create`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TaskGraphCreateResult {
    /// The ids of the new tasks, in the order of the call.
    pub ids: Vec<TaskId>,
    /// Present if `ids` was truncated to the size limit of an agent's result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub omitted: Option<OmittedCounts>,
    /// Names the tasks that have no owner and no eligible member.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// The number of unread messages that the calling turn has not been shown. Absent if zero.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unread_mail: Option<usize>,
}

/// The result of a tool that edits or ends one task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TaskStatusResult {
    /// The id of the changed task.
    pub id: TaskId,
    /// The status of the task after the call.
    pub status: TaskStatus,
    /// Present if `task_update` left the task with no owner and no eligible member, or if open
    /// tasks depend on the task that `task_cancel` cancelled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// The number of unread messages that the calling turn has not been shown. Absent if zero.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unread_mail: Option<usize>,
}

impl TaskStatusResult {
    pub(crate) fn for_user(id: &TaskId, status: TaskStatus) -> Self {
        Self { id: id.clone(), status, warning: None, unread_mail: None }
    }
}

/// The result of `task_update`.
pub type TaskUpdateResult = TaskStatusResult;

/// The result of `task_cancel`.
pub type TaskCancelResult = TaskStatusResult;

/// The result of `task_complete`.
pub type TaskCompleteResult = TaskStatusResult;

/// The result of `task_fail`.
pub type TaskFailResult = TaskStatusResult;

/// The result of `task_reassign`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TaskReassignResult {
    /// The id of the reassigned task.
    pub id: TaskId,
    /// The new owner.
    pub owner: AgentId,
    /// Always `pending`.
    pub status: TaskStatus,
    /// The number of unread messages that the calling turn has not been shown. Absent if zero.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unread_mail: Option<usize>,
}

/// The result of `task_note`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TaskNoteResult {
    /// The id of the task that received the note.
    pub id: TaskId,
    /// The text of the note, truncated to 120 bytes.
    pub note: Text,
    /// The number of unread messages that the calling turn has not been shown. Absent if zero.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unread_mail: Option<usize>,
}

/// The result of `message_send`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct MessageSendResult {
    /// The id of the new message.
    pub id: MailId,
    /// The recipient. An agent's mail to a coordinator that has no agent goes to `user`.
    pub to: Principal,
    /// The text of the message, truncated to 120 bytes.
    pub text: Text,
    /// The number of unread messages that the calling turn has not been shown. Absent if zero.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unread_mail: Option<usize>,
}

/// The result of `inbox_read`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct InboxReadResult {
    /// One page of the messages that the turn had not been shown, oldest first.
    pub mail: Vec<InboxMessage>,
    /// The number of unread messages that the calling turn has not been shown. Absent if zero.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unread_mail: Option<usize>,
}

/// A message, or one part of a message that exceeds a page.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct InboxMessage {
    /// The message. Its `text` is partial if `part` is present.
    #[serde(flatten)]
    pub mail: ShownMail,
    /// The byte range that `text` covers. Absent if the message is complete.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub part: Option<MailPart>,
}

/// The byte range of a message's text that one `inbox_read` result contains.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct MailPart {
    /// The offset of the first byte.
    pub start: usize,
    /// The offset after the last byte.
    pub end: usize,
    /// The length of the complete text in bytes.
    pub total: usize,
}
