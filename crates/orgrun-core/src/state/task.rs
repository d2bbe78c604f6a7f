//! The public view of a task. It is a fold of the task's own events only, so an evicted task can be
//! rebuilt from its own log entries.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    AgentId, Approval, Ending, Event, Json, Principal, Priority, Question, Seq, Stage, Submission,
    TaskField, TaskId, TaskPatch, TaskSpec, TaskStatus, Text, Time, TurnId, Usage,
};

/// A task, with its notes, attempts and history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Task {
    /// The task's id, unique within its run.
    pub id: TaskId,
    /// A one-line summary of the work.
    pub subject: Text,
    /// The full instructions for the task.
    pub description: Text,
    /// The scheduling priority, from 0 (highest) to 4.
    pub priority: Priority,
    /// The member that was assigned the task or claimed it.
    pub owner: Option<AgentId>,
    /// The member ids, roles or `*` that may claim the task while it has no owner.
    pub eligible_member_ids: Vec<Text>,
    /// The tasks that must complete first.
    pub depends_on: Vec<TaskId>,
    /// A JSON object of caller-defined data.
    pub metadata: Json,
    /// The task's lifecycle status.
    pub status: TaskStatus,
    /// The result, if the task is submitted or completed.
    pub output: Option<Text>,
    /// The reason, if the task failed or was cancelled.
    pub reason: Option<Text>,
    /// The task that replaced this task.
    pub replaced_by: Option<TaskId>,
    /// Notes, oldest first.
    pub notes: Vec<Note>,
    /// The turns that have held the task, oldest first.
    pub attempts: Vec<Attempt>,
    /// Every change to the task, oldest first.
    pub history: Vec<Change>,
    /// The points at which the task waits for the user's approval.
    #[serde(default)]
    pub approval: Approval,
    /// The gate at which the task is, while it is submitted.
    pub stage: Option<Stage>,
    /// The latest saved files of the task, from which its next attempt continues.
    pub revision: Option<Text>,
    /// The task's commit on the target branch. Null for a completed task that changed no file.
    pub merge_commit: Option<Text>,
    /// The submissions of the task's work, oldest first.
    #[serde(default)]
    pub submissions: Vec<Submission>,
    /// The task's questions to the user, oldest first.
    #[serde(default)]
    pub questions: Vec<Question>,
}

/// A note on a task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Note {
    /// The time at which the note was added.
    pub at: Time,
    /// The author of the note.
    pub by: Principal,
    /// The body of the note.
    pub text: Text,
}

/// One turn's work on a task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Attempt {
    /// The turn that held the task.
    pub turn: TurnId,
    /// The member that ran the turn.
    pub member: AgentId,
    /// The time at which the turn started.
    pub started_at: Time,
    /// The result of the attempt, or null while the turn is running.
    pub end: Option<AttemptEnd>,
    /// The files that the turn left, once they are saved, also if it had lost the task.
    pub revision: Option<Text>,
}

/// The result of an attempt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AttemptEnd {
    /// The sequence number of the log entry that ended the attempt.
    pub seq: Seq,
    /// The time at which the attempt ended.
    pub at: Time,
    /// The outcome of the turn.
    pub ending: Ending,
    /// The error message, if any.
    pub error: Option<Text>,
    /// The turn's tokens and cost.
    #[serde(with = "crate::state::as_json")]
    #[schemars(with = "Usage")]
    pub usage: Usage,
    /// The tool calls that the agent's program refused to run.
    #[serde(default)]
    pub denied_permissions: Vec<Text>,
}

/// One change to a task. The log entry at `seq` has the details.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Change {
    /// The sequence number of the log entry that records the change.
    pub seq: Seq,
    /// The time of the change.
    pub at: Time,
    /// The event's `type`.
    pub event: Text,
    /// The principal that made the change.
    pub by: Principal,
}

impl Task {
    /// Whether the user created the task, directly or from a plan.
    pub fn is_from_user(&self) -> bool {
        self.history.first().is_some_and(|created| created.by == Principal::User)
    }

    /// Returns the task that a `TaskCreated` event describes, before the event is applied to it.
    pub(crate) fn from_created_event(event: &Event) -> Option<Self> {
        let Event::TaskCreated {
            task,
            subject,
            description,
            priority,
            owner,
            eligible_member_ids,
            depends_on,
            metadata,
            approval,
            ..
        } = event
        else {
            return None;
        };
        Some(Self {
            id: task.clone(),
            subject: subject.clone(),
            description: description.clone(),
            priority: *priority,
            owner: owner.clone(),
            eligible_member_ids: eligible_member_ids.clone(),
            depends_on: depends_on.clone(),
            metadata: metadata.clone(),
            status: TaskStatus::Pending,
            output: None,
            reason: None,
            replaced_by: None,
            notes: Vec::new(),
            attempts: Vec::new(),
            history: Vec::new(),
            approval: approval.unwrap_or_default(),
            stage: None,
            revision: None,
            merge_commit: None,
            submissions: Vec::new(),
            questions: Vec::new(),
        })
    }

    pub(super) fn apply_patch(&mut self, patch: &TaskPatch) {
        self.depends_on = self.compute_patched_dependencies(patch);
        for field in &patch.clear {
            match field {
                TaskField::Description => self.description = Text::default(),
                TaskField::Priority => self.priority = Priority::default(),
                TaskField::Owner => self.owner = None,
                TaskField::EligibleMemberIds => self.eligible_member_ids.clear(),
                TaskField::DependsOn => {}
            }
        }
        self.subject = patch.subject.as_ref().unwrap_or(&self.subject).clone();
        self.description = patch.description.as_ref().unwrap_or(&self.description).clone();
        self.priority = patch.priority.unwrap_or(self.priority);
        self.owner = patch.owner.clone().or(self.owner.take());
        if !patch.eligible_member_ids.is_empty() {
            self.eligible_member_ids.clone_from(&patch.eligible_member_ids);
        }
        if !patch.metadata.is_empty() {
            self.metadata = self.metadata.with_merge_patch(&patch.metadata);
        }
    }

    pub(crate) fn compute_patched_dependencies(&self, patch: &TaskPatch) -> Vec<TaskId> {
        let cleared = patch.clear.contains(&TaskField::DependsOn);
        let kept =
            self.depends_on.iter().filter(|id| !cleared && !patch.remove_depends_on.contains(id));
        let mut ids: Vec<_> = kept.cloned().collect();
        for id in &patch.add_depends_on {
            if !ids.contains(id) {
                ids.push(id.clone());
            }
        }
        ids
    }

    /// Returns the specification that creates a copy of this task.
    pub(crate) fn to_spec(&self) -> TaskSpec {
        TaskSpec {
            id: Some(self.id.clone()),
            subject: self.subject.clone(),
            description: self.description.clone(),
            priority: self.priority,
            owner: self.owner.clone(),
            eligible_member_ids: self.eligible_member_ids.clone(),
            depends_on: self.depends_on.clone(),
            metadata: self.metadata.clone(),
            replaces: None,
            approval: self.approval.into_option(),
        }
    }

    pub(crate) fn was_failed_by(&self, member: &AgentId) -> bool {
        let has_failed =
            |attempt: &Attempt| attempt.end.as_ref().is_some_and(|end| end.ending.is_failure());
        self.attempts.iter().any(|attempt| attempt.member == *member && has_failed(attempt))
    }
}
