//! The fields of a task that a plan defines, and their three-way merge.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{AgentId, Json, Priority, TaskField, TaskId, TaskPatch, TaskSpec, Text};

/// The fields of a task that a plan defines and that a patch can change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(!deny_unknown_fields)]
pub struct TaskFields {
    /// A one-line summary of the work.
    pub subject: Text,
    /// The full instructions for the task.
    pub description: Text,
    /// The scheduling priority, from 0 (highest) to 4.
    pub priority: Priority,
    /// The member that the task is assigned to, if any.
    pub owner: Option<AgentId>,
    /// The member ids, roles or `*` that may claim the task while it has no owner.
    pub eligible_member_ids: Vec<Text>,
    /// The ids, in the run, of the tasks that must complete first.
    pub depends_on: Vec<TaskId>,
    /// A JSON object of caller-defined data.
    pub metadata: Json,
}

/// The result of merging every field except the dependencies.
#[derive(Debug, Default)]
pub(crate) struct FieldMerge {
    /// The patch for the run's task, without its id.
    pub patch: TaskPatch,
    /// The fields that `patch` changes.
    pub updated: Vec<Text>,
    /// The fields that changed in the run and not in the plan.
    pub kept: Vec<Text>,
}

impl From<&TaskSpec> for TaskFields {
    fn from(spec: &TaskSpec) -> Self {
        Self {
            subject: spec.subject.clone(),
            description: spec.description.clone(),
            priority: spec.priority,
            owner: spec.owner.clone(),
            eligible_member_ids: spec.eligible_member_ids.clone(),
            depends_on: spec.depends_on.clone(),
            metadata: spec.metadata.clone(),
        }
    }
}

impl FieldMerge {
    /// Applies to `stored` each field of `planned` that differs from `baseline`, which is the plan
    /// as it was last imported. Metadata is merged key by key.
    pub fn compute(baseline: &TaskFields, planned: &TaskFields, stored: &TaskFields) -> Self {
        let (mut merge, versions) = (Self::default(), [baseline, planned, stored]);
        merge.patch.subject = merge.merge_field("subject", versions.map(|task| &task.subject));
        merge.patch.description =
            merge.merge_field("description", versions.map(|task| &task.description));
        merge.patch.priority = merge.merge_field("priority", versions.map(|task| &task.priority));
        match merge.merge_field("owner", versions.map(|task| &task.owner)) {
            Some(None) => merge.patch.clear.push(TaskField::Owner),
            owner => merge.patch.owner = owner.flatten(),
        }
        let eligible_lists = versions.map(|task| &task.eligible_member_ids);
        match merge.merge_field("eligible_member_ids", eligible_lists) {
            Some(names) if names.is_empty() => merge.patch.clear.push(TaskField::EligibleMemberIds),
            names => merge.patch.eligible_member_ids = names.unwrap_or_default(),
        }
        if merge.merge_field("metadata", versions.map(|task| &task.metadata)).is_some() {
            let patch = compute_merge_patch(&baseline.metadata.value(), &planned.metadata.value());
            merge.patch.metadata = patch.into();
        }
        merge
    }

    /// Returns the field's new value, if the plan changes it.
    fn merge_field<T: Clone + PartialEq>(
        &mut self,
        name: &'static str,
        [baseline, planned, stored]: [&T; 3],
    ) -> Option<T> {
        if planned == stored {
            return None;
        }
        let is_updated = planned != baseline;
        let names = if is_updated { &mut self.updated } else { &mut self.kept };
        names.push(Text::new_static(name));
        is_updated.then(|| planned.clone())
    }
}

/// Returns the RFC 7396 merge patch that turns `old` into `new`.
fn compute_merge_patch(old: &Value, new: &Value) -> Value {
    let (Value::Object(old), Value::Object(new)) = (old, new) else { return new.clone() };
    let removed = old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key, Value::Null));
    let changed = new.iter().filter(|(key, value)| old.get(*key) != Some(value));
    let changed = changed.map(|(key, value)| {
        (key, compute_merge_patch(old.get(key).unwrap_or(&Value::Null), value))
    });
    removed.chain(changed).map(|(key, value)| (key.clone(), value)).collect()
}
