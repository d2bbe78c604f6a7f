//! The typed form of tool calls.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::parameter::FIRST_PAGE_CURSOR;
use super::{Tool, arguments};
use crate::{
    AgentId, Code, Principal, Refusal, TaskId, TaskPatch, TaskSpec, TaskStatus, Text, limits,
};

/// A call to a tool that writes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolCall {
    /// Creates one task.
    TaskCreate(TaskSpec),
    /// Creates several tasks atomically.
    TaskGraphCreate {
        /// The tasks, which may depend on each other in any order.
        tasks: Vec<TaskSpec>,
    },
    /// Patches a pending task.
    TaskUpdate(TaskPatch),
    /// Cancels an open task.
    TaskCancel {
        /// The id of an existing task.
        id: TaskId,
        /// The explanation, stored as the task's `reason`.
        #[serde(default)]
        reason: Text,
    },
    /// Assigns an open task to another member.
    TaskReassign {
        /// The id of an existing task.
        id: TaskId,
        /// The new owner.
        owner: AgentId,
    },
    /// Completes the turn's task.
    TaskComplete {
        /// The id of the task. If present, it must be the task that the turn holds.
        id: Option<TaskId>,
        /// The output, which dependent tasks receive in their input.
        output: Text,
    },
    /// Marks the turn's task as failed, with no automatic retry.
    TaskFail {
        /// The id of the task. If present, it must be the task that the turn holds.
        id: Option<TaskId>,
        /// The explanation, stored as the task's `reason`.
        reason: Text,
    },
    /// Adds a note to a task.
    TaskNote {
        /// The id of the task. The default is the task that the turn holds.
        id: Option<TaskId>,
        /// The text to append to the task's notes.
        text: Text,
    },
    /// Sends mail.
    MessageSend {
        /// `user`, `coordinator` or the id of a member.
        to: Principal,
        /// The body of the message.
        text: Text,
        /// If true, the message is delivered with the recipient's next turn and does not start one.
        #[serde(default)]
        quiet: bool,
    },
    /// Fetches the mail that the turn hasn't been shown.
    InboxRead {},
    /// Suspends the turn's task until the user answers.
    TaskAsk {
        /// The question for the user.
        question: Text,
    },
    /// Approves the submission that the turn reviews.
    TaskApprove {
        /// A comment, which may be empty.
        #[serde(default)]
        comment: Text,
    },
    /// Returns the submission that the turn reviews to its author.
    TaskReject {
        /// The changes that the author must make.
        feedback: Text,
    },
}

/// A call to a tool that only reads.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Query {
    /// Reads one task.
    TaskGet {
        /// The id of an existing task.
        id: TaskId,
        /// `next` from the previous page, or [`Query::FIRST_PAGE`]. Without it, an agent gets the
        /// first page and the user gets the whole task.
        cursor: Option<Text>,
    },
    /// Reads a page of tasks.
    TaskList(TaskFilter),
    /// Reads the caller's identity and the status of the team.
    TeamStatus {},
}

impl Query {
    /// The `cursor` of the first page of `task_get`.
    pub const FIRST_PAGE: &str = FIRST_PAGE_CURSOR;
}

/// The filter and page size of `task_list`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct TaskFilter {
    /// Selects tasks with this status.
    pub status: Option<TaskStatus>,
    /// Selects tasks with this owner.
    pub owner: Option<AgentId>,
    /// Selects tasks created after the task with this id.
    pub after: Option<TaskId>,
    /// The maximum number of tasks in the page. The default is 50, and larger values than 500 are
    /// reduced to 500.
    pub limit: Option<std::num::NonZeroUsize>,
}

/// A parsed call to any tool.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Invocation {
    /// A call that can change the run, and gets a receipt.
    Write(Box<ToolCall>),
    /// A read-only call, which gets no receipt.
    Read(Query),
}

impl Invocation {
    /// Parses a call, and coerces the argument types that models commonly get wrong.
    pub fn parse(tool: &str, arguments: Value) -> Result<Self, Refusal> {
        let tool = Tool::parse(tool)?;
        let arguments = arguments::normalize_arguments(&tool.list_parameters(), arguments)?;
        let call = Value::Object(Map::from_iter([(tool.as_str().into(), arguments)]));
        let parsed = if tool.is_read_only() {
            serde_path_to_error::deserialize(call).map(Self::Read)
        } else {
            serde_path_to_error::deserialize(call).map(Self::Write)
        };
        parsed.map_err(|error| {
            Code::InvalidArguments
                .with_message(limits::truncate_end(&format!("{error}.").into(), 500))
        })
    }
}

impl ToolCall {
    /// The tool that this calls.
    pub fn tool(&self) -> Tool {
        match self {
            Self::TaskCreate(_) => Tool::TaskCreate,
            Self::TaskGraphCreate { .. } => Tool::TaskGraphCreate,
            Self::TaskUpdate(_) => Tool::TaskUpdate,
            Self::TaskCancel { .. } => Tool::TaskCancel,
            Self::TaskReassign { .. } => Tool::TaskReassign,
            Self::TaskComplete { .. } => Tool::TaskComplete,
            Self::TaskFail { .. } => Tool::TaskFail,
            Self::TaskNote { .. } => Tool::TaskNote,
            Self::MessageSend { .. } => Tool::MessageSend,
            Self::InboxRead {} => Tool::InboxRead,
            Self::TaskAsk { .. } => Tool::TaskAsk,
            Self::TaskApprove { .. } => Tool::TaskApprove,
            Self::TaskReject { .. } => Tool::TaskReject,
        }
    }

    /// Replaces `from` with `to` in the call's free text and metadata. Ids and names are unchanged.
    pub(crate) fn replace_text(&mut self, from: &str, to: &str) {
        let replace = |text: &mut Text| {
            if text.contains(from) {
                *text = text.replace(from, to).into();
            }
        };
        let replace_in_task = |task: &mut TaskSpec| {
            [&mut task.subject, &mut task.description].into_iter().for_each(replace);
            task.metadata.replace_text(from, to);
        };
        match self {
            Self::TaskCreate(task) => replace_in_task(task),
            Self::TaskGraphCreate { tasks } => tasks.iter_mut().for_each(replace_in_task),
            Self::TaskUpdate(patch) => {
                patch.subject.iter_mut().chain(&mut patch.description).for_each(replace);
                patch.metadata.replace_text(from, to);
            }
            Self::TaskCancel { reason: text, .. }
            | Self::TaskComplete { output: text, .. }
            | Self::TaskFail { reason: text, .. }
            | Self::TaskNote { text, .. }
            | Self::TaskAsk { question: text }
            | Self::TaskApprove { comment: text }
            | Self::TaskReject { feedback: text }
            | Self::MessageSend { text, .. } => replace(text),
            Self::TaskReassign { .. } | Self::InboxRead {} => {}
        }
    }

    /// Performs the validation that does not depend on the run's state.
    pub(crate) fn check(&self) -> Result<(), Refusal> {
        let check = |id: Option<&TaskId>, field_name, text: &str| {
            id.map_or(Ok(()), TaskId::check)?;
            limits::check_text(field_name, text)
        };
        match self {
            Self::TaskCreate(task) => task.check(),
            Self::TaskGraphCreate { tasks } => TaskSpec::check_all(tasks),
            Self::TaskUpdate(patch) => patch.check(),
            Self::TaskCancel { id, reason } => check(Some(id), "reason", reason),
            Self::TaskReassign { id, .. } => id.check(),
            Self::TaskComplete { id, output } => check(id.as_ref(), "output", output),
            Self::TaskFail { id, reason } => check(id.as_ref(), "reason", reason),
            Self::TaskNote { id, text } => check(id.as_ref(), "note", text),
            Self::MessageSend { text, .. } => check(None, "message", text),
            Self::TaskAsk { question } => check(None, "question", question),
            Self::TaskApprove { comment } => check(None, "comment", comment),
            Self::TaskReject { feedback } => check(None, "feedback", feedback),
            Self::InboxRead {} => Ok(()),
        }
    }
}
