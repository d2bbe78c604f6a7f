//! The messages and alerts that the state retains for the user.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{MailId, MailKind, Principal, Remedy, RunId, TaskId, Text, Time};

/// The number of tasks that an alert lists.
const MAX_ALERT_TASKS: usize = 1000;

/// A message to the user.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct UserMail {
    /// The message's id.
    pub id: MailId,
    /// The time at which the message was sent.
    pub at: Time,
    /// The sender.
    pub from: Principal,
    /// The category of the message.
    pub kind: MailKind,
    /// The body of the message.
    pub text: Text,
    /// The action that resolves the reported condition, if any.
    #[serde(default, with = "crate::state::as_json")]
    #[schemars(with = "Option<Remedy>")]
    pub remedy: Option<Remedy>,
}

/// A condition that requires the user's action. An alert hook receives it as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Alert {
    /// The run's name.
    pub run: RunId,
    /// The alert's id, which is the same in every delivery of the alert.
    pub id: MailId,
    /// The time at which the alert was raised.
    pub at: Time,
    /// The kind of problem, or `task_failed`, `turn_slow`, `rate_limit` or `limit_reached`.
    pub kind: Text,
    /// The affected tasks, up to 1,000.
    pub task_ids: Vec<TaskId>,
    /// A description of the condition, and the command that resolves it.
    pub text: Text,
    /// The action that resolves the condition, if any.
    #[serde(default, with = "crate::state::as_json")]
    #[schemars(with = "Option<Remedy>")]
    pub remedy: Option<Remedy>,
}

impl Alert {
    /// Appends those of `task_ids` that are not listed yet, up to [`MAX_ALERT_TASKS`] in total.
    pub(crate) fn add_tasks<'a>(&mut self, task_ids: impl Iterator<Item = &'a TaskId>) {
        for id in task_ids {
            if self.task_ids.len() == MAX_ALERT_TASKS {
                break;
            }
            if !self.task_ids.contains(id) {
                self.task_ids.push(id.clone());
            }
        }
    }
}
