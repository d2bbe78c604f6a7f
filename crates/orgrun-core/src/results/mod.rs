//! The result type of each tool, control and turn end.
//!
//! A [`Reply`](crate::Reply) holds its result as [`Json`], the form in which a receipt stores it.
//! [`Json::parse`] converts it to one of these types.

mod control;
mod omitted_counts;
mod query;
mod sync;
#[cfg(test)]
mod tests;
mod tool;

use schemars::{Schema, SchemaGenerator};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use control::{
    AddMemberResult, ApproveResult, ArchiveResult, BindSessionResult, EndTurnResult, ImportResult,
    InterruptResult, LaunchResult, PauseResult, PolicyResult, ReconcileResult, ResumeResult,
    RetryResult, RevokeResult, RunStatusResult, SetGoalResult, TaskReplacement,
};
pub use omitted_counts::OmittedCounts;
pub use query::{
    HeldTask, MemberStatus, PageItem, TaskGetResult, TaskListResult, TaskRow, TeamStatusResult,
};
pub use sync::{AcknowledgeCompletionsResult, ChangedFields, SyncResult};
pub use tool::{
    InboxMessage, InboxReadResult, MailPart, MessageSendResult, TaskCancelResult,
    TaskCompleteResult, TaskCreateResult, TaskFailResult, TaskGraphCreateResult, TaskNoteResult,
    TaskReassignResult, TaskStatusResult, TaskUpdateResult,
};

use crate::{Json, Tool};

impl Json {
    /// Deserializes the value as a `T`, such as a type from [`results`](crate::results).
    pub fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.as_str())
    }

    /// Serializes a result in the canonical form, with sorted keys.
    pub(crate) fn from_result(result: impl Serialize) -> Self {
        serde_json::to_value(result).expect("every map in a result has string keys").into()
    }
}

impl Tool {
    /// Returns the JSON Schema of the tool's result, as a reference to a definition in `generator`.
    pub fn result_schema(self, generator: &mut SchemaGenerator) -> Schema {
        match self {
            Self::TaskCreate => generator.subschema_for::<TaskCreateResult>(),
            Self::TaskGraphCreate => generator.subschema_for::<TaskGraphCreateResult>(),
            Self::TaskUpdate => generator.subschema_for::<TaskUpdateResult>(),
            Self::TaskCancel => generator.subschema_for::<TaskCancelResult>(),
            Self::TaskReassign => generator.subschema_for::<TaskReassignResult>(),
            Self::TaskComplete => generator.subschema_for::<TaskCompleteResult>(),
            Self::TaskFail => generator.subschema_for::<TaskFailResult>(),
            Self::TaskAsk | Self::TaskApprove | Self::TaskReject => {
                generator.subschema_for::<TaskStatusResult>()
            }
            Self::TaskNote => generator.subschema_for::<TaskNoteResult>(),
            Self::MessageSend => generator.subschema_for::<MessageSendResult>(),
            Self::InboxRead => generator.subschema_for::<InboxReadResult>(),
            Self::TaskGet => generator.subschema_for::<TaskGetResult>(),
            Self::TaskList => generator.subschema_for::<TaskListResult>(),
            Self::TeamStatus => generator.subschema_for::<TeamStatusResult>(),
        }
    }
}
