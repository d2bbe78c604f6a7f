//! What changed between two moments.

use std::collections::HashMap;

use orgrun_core::{AgentView, RunView, Seq, Summary, Task, TaskId, Text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{History, Moment};
use crate::Error;

/// What changed between two moments.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Diff {
    /// The sequence number at the first moment.
    pub from: Seq,
    /// The sequence number at the second moment.
    pub to: Seq,
    /// Changes to the run, its policy, its agents and its problems.
    pub run: Vec<FieldChange>,
    /// The tasks that differ.
    pub tasks: Vec<TaskChange>,
}

/// A value that differs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct FieldChange {
    /// The field's path, such as `status` or `members.dev-1.state`.
    pub field: String,
    /// The value at the first moment, or null.
    pub before: Value,
    /// The value at the second moment, or null.
    pub after: Value,
}

/// A task that differs, or exists at only one of the moments.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TaskChange {
    /// The task's id.
    pub id: TaskId,
    /// The task's one-line subject.
    pub subject: Text,
    /// The fields that differ. If it exists at only one moment, that is just its status.
    pub changes: Vec<FieldChange>,
}

impl History {
    /// Compares the run at `from` and `to`. `to` may be the earlier moment.
    pub async fn diff(&self, from: Moment, to: Moment) -> Result<Diff, Error> {
        Ok(Diff::between(&self.view_at(from).await?, &self.view_at(to).await?))
    }
}

impl Diff {
    /// Compares two views of a run.
    pub fn between(before: &RunView, after: &RunView) -> Self {
        let mut old: HashMap<_, _> = before.tasks.iter().map(|task| (&task.id, task)).collect();
        let mut pairs: Vec<_> =
            after.tasks.iter().map(|task| (old.remove(&task.id), Some(task))).collect();
        pairs.extend(
            before
                .tasks
                .iter()
                .filter(|task| old.contains_key(&task.id))
                .map(|task| (Some(task), None)),
        );
        let tasks = pairs.into_iter().filter(|(before, after)| before != after).filter_map(
            |(before, after)| {
                let fields = |task: Option<&Task>| match task {
                    Some(task) if before.is_some() && after.is_some() => get_task_fields(task),
                    task => json!({"status": task.map(|task| task.status)}),
                };
                let (task, changes) =
                    (after.or(before)?, diff_fields(&fields(before), &fields(after)));
                (!changes.is_empty()).then(|| TaskChange {
                    id: task.id.clone(),
                    subject: task.subject.clone(),
                    changes,
                })
            },
        );
        let (from, to) = (before.summary.seq, after.summary.seq);
        Self {
            from,
            to,
            tasks: tasks.collect(),
            run: diff_fields(&get_run_fields(&before.summary), &get_run_fields(&after.summary)),
        }
    }
}

fn get_task_fields(task: &Task) -> Value {
    let mut fields = json!(task);
    (fields["notes"], fields["attempts"], fields["history"]) =
        (task.notes.len().into(), task.attempts.len().into(), Value::Null);
    (fields["submissions"], fields["questions"]) =
        (task.submissions.len().into(), task.questions.len().into());
    fields
}

fn get_run_fields(run: &Summary) -> Value {
    let agent = |agent: &AgentView| {
        let task = agent.turn.as_ref().map(|turn| &turn.task);
        (
            agent.id.to_string(),
            json!({"state": agent.state, "task": task, "failures": agent.failures, "unread_mail": agent.unread_mail}),
        )
    };
    let problems = run.problems.iter().map(|problem| {
        (
            problem.id.to_string(),
            json!({"text": problem.text, "escalated": problem.escalated.then_some(true)}),
        )
    });
    json!({
        "status": run.status,
        "generation": run.generation,
        "turns_started": run.turns_started,
        "usage": run.usage,
        "policy": run.policy,
        "goal": run.goal,
        "target": run.target,
        "members": Value::Object(run.coordinator.iter().chain(&run.members).map(agent).collect()),
        "problems": Value::Object(problems.collect()),
    })
}

fn diff_fields(before: &Value, after: &Value) -> Vec<FieldChange> {
    fn collect_differences(
        field: String,
        before: &Value,
        after: &Value,
        differences: &mut Vec<FieldChange>,
    ) {
        let is_branch = |value: &Value| value.is_object() || value.is_null();
        if before == after {
            return;
        }
        if !is_branch(before) || !is_branch(after) {
            return differences.push(FieldChange {
                field,
                before: before.clone(),
                after: after.clone(),
            });
        }
        let keys = [before, after]
            .into_iter()
            .filter_map(Value::as_object)
            .flat_map(|fields| fields.keys());
        for key in keys.collect::<std::collections::BTreeSet<_>>() {
            let field = if field.is_empty() { key.clone() } else { format!("{field}.{key}") };
            collect_differences(field, &before[key], &after[key], differences);
        }
    }
    let mut differences = Vec::new();
    collect_differences(String::new(), before, after, &mut differences);
    differences
}
