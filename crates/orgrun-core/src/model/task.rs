//! Task specifications and patches, and their validation.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AgentId, Approval, Code, Json, Refusal, TaskId, Text, limits};

/// The scheduling priority of a task, from 0 (highest) to 4. The default is 2.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "i64", into = "i64")]
pub struct Priority(#[schemars(range(max = 4))] u8);

impl Default for Priority {
    fn default() -> Self {
        Self(2)
    }
}

impl TryFrom<i64> for Priority {
    type Error = String;

    fn try_from(level: i64) -> Result<Self, String> {
        match u8::try_from(level) {
            Ok(level @ 0..=4) => Ok(Self(level)),
            _ => Err(format!("priority {level} is not between 0 (most urgent) and 4")),
        }
    }
}

impl From<Priority> for i64 {
    fn from(priority: Priority) -> Self {
        priority.0.into()
    }
}

crate::named_enum! {
    /// The lifecycle status of a task.
    pub enum TaskStatus {
        /// Open, and not held by a turn.
        Pending = "pending",
        /// Open, and held by a running turn.
        InProgress = "in_progress",
        /// Ended successfully, with an output.
        Completed = "completed",
        /// Marked as failed by the turn that held it, with a reason.
        Failed = "failed",
        /// Cancelled by a Writer or the user.
        Cancelled = "cancelled",
        /// Open, with work that waits for its check, review, approval or merge.
        Submitted = "submitted",
    }
}

impl TaskStatus {
    /// Whether the status is `pending`, `in_progress` or `submitted`.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Pending | Self::InProgress | Self::Submitted)
    }
}

/// The specification of a task to create.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TaskSpec {
    /// The task's id. The run generates one if it is omitted.
    pub id: Option<TaskId>,
    /// A one-line summary of the work.
    pub subject: Text,
    /// The full instructions for the task.
    pub description: Text,
    /// The scheduling priority, from 0 (highest) to 4.
    pub priority: Priority,
    /// The member that the task is assigned to.
    pub owner: Option<AgentId>,
    /// The member ids, roles or `*` that may claim the task while it has no owner.
    pub eligible_member_ids: Vec<Text>,
    /// The tasks that must complete first.
    pub depends_on: Vec<TaskId>,
    /// A JSON object of caller-defined data.
    pub metadata: Json,
    /// The task that this task replaces.
    pub replaces: Option<TaskId>,
    /// The approval that the task needs, in addition to that of the team and of a replaced task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Approval>,
}

impl TaskSpec {
    /// Creates the specification of a task that any member may claim.
    pub fn new(id: impl Into<TaskId>, subject: impl Into<Text>) -> Self {
        let eligible_member_ids = vec!["*".into()];
        Self {
            id: Some(id.into()),
            subject: subject.into(),
            eligible_member_ids,
            ..Self::default()
        }
    }

    /// Adds `tasks` to the dependencies.
    pub fn after(mut self, tasks: impl IntoIterator<Item = impl Into<TaskId>>) -> Self {
        self.depends_on.extend(tasks.into_iter().map(Into::into));
        self
    }

    /// Assigns the task to `member`, and clears `eligible_member_ids`.
    pub fn owned_by(self, member: impl Into<AgentId>) -> Self {
        Self { owner: Some(member.into()), eligible_member_ids: Vec::new(), ..self }
    }

    /// Validates the fields that do not depend on a run's state.
    pub fn check(&self) -> Result<(), Refusal> {
        self.id.iter().chain(&self.replaces).try_for_each(TaskId::check)?;
        check_subject(&self.subject)?;
        limits::check_text("description", &self.description)?;
        check_eligibility(&self.eligible_member_ids)?;
        check_dependencies(&self.depends_on)?;
        check_metadata(&self.metadata)
    }

    pub(crate) fn check_all(tasks: &[Self]) -> Result<(), Refusal> {
        limits::check("plan", tasks.len(), limits::TASKS_PER_PLAN, "tasks")?;
        tasks.iter().enumerate().try_for_each(|(index, task)| {
            task.check().map_err(|refusal| refusal.with_context(format_args!("tasks[{index}]")))
        })
    }
}

crate::named_enum! {
    /// A field of a task that a patch can clear.
    pub enum TaskField {
        /// Sets the description to the empty string.
        Description = "description",
        /// Resets the priority to its default.
        Priority = "priority",
        /// Removes the owner, so that eligible members may claim the task.
        Owner = "owner",
        /// Empties the eligibility list, so that only the owner may take the task.
        EligibleMemberIds = "eligible_member_ids",
        /// Removes all dependencies.
        DependsOn = "depends_on",
    }
}

/// A partial update of a pending task. Omitted fields are unchanged.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TaskPatch {
    /// The task to edit.
    pub id: TaskId,
    /// A new subject.
    pub subject: Option<Text>,
    /// A new description.
    pub description: Option<Text>,
    /// A new priority.
    pub priority: Option<Priority>,
    /// A new owner.
    pub owner: Option<AgentId>,
    /// A new eligibility list. An empty list leaves the field unchanged.
    pub eligible_member_ids: Vec<Text>,
    /// Dependencies to add.
    pub add_depends_on: Vec<TaskId>,
    /// Dependencies to remove.
    pub remove_depends_on: Vec<TaskId>,
    /// An RFC 7396 merge patch for the metadata.
    pub metadata: Json,
    /// Fields to clear.
    pub clear: Vec<TaskField>,
}

impl TaskPatch {
    pub(crate) fn check(&self) -> Result<(), Refusal> {
        let create_refusal = |message: String| Err(Code::InvalidArguments.with_message(message));
        self.id.check()?;
        if *self == (Self { id: self.id.clone(), ..Self::default() }) {
            return create_refusal(
                "Nothing to change. Give a field to set, or name one in `clear`.".into(),
            );
        }
        if let Some(field) = self.clear.iter().find(|field| self.sets_field(**field)) {
            return create_refusal(format!(
                "`{field}` is both set and cleared. Do one or the other."
            ));
        }
        self.subject.as_deref().map_or(Ok(()), check_subject)?;
        limits::check_text("description", self.description.as_deref().unwrap_or_default())?;
        check_eligibility(&self.eligible_member_ids)?;
        check_dependencies(&self.add_depends_on)?;
        check_dependencies(&self.remove_depends_on)?;
        if let Some(id) = self.add_depends_on.iter().find(|id| self.remove_depends_on.contains(id))
        {
            return create_refusal(format!(
                "Dependency {id} is both added and removed. Do one only."
            ));
        }
        check_metadata(&self.metadata)
    }

    fn sets_field(&self, field: TaskField) -> bool {
        match field {
            TaskField::Description => self.description.is_some(),
            TaskField::Priority => self.priority.is_some(),
            TaskField::Owner => self.owner.is_some(),
            TaskField::EligibleMemberIds => !self.eligible_member_ids.is_empty(),
            // A patch replaces the whole list by clearing it and adding to it.
            TaskField::DependsOn => false,
        }
    }
}

fn check_subject(subject: &str) -> Result<(), Refusal> {
    if subject.trim().is_empty() {
        return Err(
            Code::InvalidArguments.with_message("`subject` is missing. Say what is to be done.")
        );
    }
    limits::check("subject", subject.chars().count(), limits::SUBJECT_CHARS, "characters")
}

fn check_eligibility(names: &[Text]) -> Result<(), Refusal> {
    limits::check("eligibility list", names.len(), limits::MEMBERS, "entries")
}

fn check_dependencies(ids: &[TaskId]) -> Result<(), Refusal> {
    limits::check("dependency list", ids.len(), limits::DEPENDENCIES, "entries")?;
    ids.iter().try_for_each(TaskId::check)
}

/// The reserved metadata keys. A value under one could be mistaken for the task field of that name.
const TASK_FIELDS: [&str; 15] = [
    "id",
    "subject",
    "description",
    "priority",
    "owner",
    "eligible_member_ids",
    "depends_on",
    "metadata",
    "status",
    "output",
    "reason",
    "notes",
    "history",
    "replaces",
    "replaced_by",
];

fn check_metadata(metadata: &Json) -> Result<(), Refusal> {
    if metadata.is_empty() {
        return Ok(());
    }
    limits::check_text("metadata", metadata.as_str())?;
    let value = metadata.value();
    limits::check_depth("metadata", &value)?;
    let Some(fields) = value.as_object() else {
        return Err(Code::InvalidArguments.with_message("`metadata` must be a JSON object."));
    };
    match fields.keys().find(|key| TASK_FIELDS.contains(&key.to_lowercase().as_str())) {
        None => Ok(()),
        Some(key) => Err(Code::ReservedMetadata.with_message(format!(
            "The metadata key {key:?} names a task field. Set the field itself, or rename the key."
        ))),
    }
}
