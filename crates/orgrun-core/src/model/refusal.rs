//! The error that a run returns for a refused request.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Text;

/// A refused request. The message is written for a model, and states the cause and the next step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
#[serde(deny_unknown_fields)]
pub struct Refusal {
    /// The machine-readable kind of refusal.
    pub code: Code,
    /// The cause and the next step.
    pub message: Text,
}

impl Refusal {
    /// Prefixes the message with `context`, the part of the request that was refused.
    pub(crate) fn with_context(self, context: impl std::fmt::Display) -> Self {
        self.code.with_message(format!("{context}: {}", self.message))
    }
}

crate::named_enum! {
    /// The kinds of refusal.
    pub enum Code {
        /// An argument is missing, unknown or malformed.
        InvalidArguments = "invalid_arguments",
        /// The session, turn or call id is missing, or they do not match each other.
        InvalidContext = "invalid_context",
        /// A size or count exceeds its limit.
        LimitExceeded = "limit_exceeded",
        /// Only a Writer may change the task graph.
        NotWriter = "not_writer",
        /// Only the turn that holds a task may settle it.
        NotTaskHolder = "not_task_holder",
        /// The turn has ended, or no longer holds its task.
        StaleTurn = "stale_turn",
        /// The call id was already used for another request.
        CallIdConflict = "call_id_conflict",
        /// The run's status does not allow the request.
        RunNotAccepting = "run_not_accepting",
        /// No task has that id.
        UnknownTask = "unknown_task",
        /// No member has that name, or the caller may not address it.
        UnknownMember = "unknown_member",
        /// A task already has that id.
        TaskExists = "task_exists",
        /// The task has ended, or was already replaced.
        TaskTerminal = "task_terminal",
        /// A running turn holds the task.
        TaskInProgress = "task_in_progress",
        /// The change would create a dependency cycle.
        DependencyCycle = "dependency_cycle",
        /// A metadata key names a task field.
        ReservedMetadata = "reserved_metadata",
        /// Only the user may make this request.
        NotUser = "not_user",
        /// No tool has that name.
        UnknownTool = "unknown_tool",
        /// No run has that name.
        UnknownRun = "unknown_run",
        /// A different run already has that name.
        RunExists = "run_exists",
        /// The task does not wait for that approval, rejection or answer.
        NotWaiting = "not_waiting",
        /// The user has sent a message that the submitting turn has not been shown.
        UnreadMail = "unread_mail",
        /// The change must wait for the outcome of a merge, which no host is executing.
        MergeInProgress = "merge_in_progress",
        /// The job has ended or was cancelled.
        StaleJob = "stale_job",
    }
}

impl Code {
    /// Creates a refusal with this code and `message`.
    pub fn with_message(self, message: impl Into<Text>) -> Refusal {
        Refusal { code: self, message: message.into() }
    }

    /// Whether the refusal depends on the state of the task graph. Such a refusal gets a receipt,
    /// because a retry must not succeed after the graph has changed.
    pub fn has_receipt(self) -> bool {
        matches!(
            self,
            Self::UnknownTask
                | Self::TaskExists
                | Self::TaskTerminal
                | Self::TaskInProgress
                | Self::DependencyCycle
                | Self::NotWaiting
                | Self::UnreadMail
        )
    }
}
