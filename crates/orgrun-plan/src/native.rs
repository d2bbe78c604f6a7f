//! Tasks in orgrun's native format.

use std::collections::HashMap;
use std::sync::LazyLock;

use orgrun_core::{Approval, Digest, Priority, TaskId, TaskSpec, Text, limits};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::draft::{TaskDraft, check_task_count};
use crate::file::{Node, OptionalText, Result, Table, list_keys};
use crate::format::KNOWN_FORMATS;
use crate::team::parse_approval;

/// The spellings of the key that holds a file's tasks.
pub(crate) const TASK_LIST_KEYS: &[&str] = &["task", "tasks"];
/// Task keys that neither Beads nor Task Master has. Importing a task that has one would drop it.
pub(crate) const NATIVE_ONLY_KEYS: &[&str] = &["subject", "depends_on", "eligible_member_ids"];
static TASK_KEYS: LazyLock<Vec<String>> = LazyLock::new(list_keys::<TaskConfig>);

/// A task to create.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Task", extend("required" = ["subject"]))]
pub(crate) struct TaskConfig {
    /// The task's id. By default it is derived from the subject.
    #[schemars(extend("type" = ["string", "integer"]))]
    id: OptionalText,
    /// A one-line summary of the work.
    #[schemars(extend("maxLength" = limits::SUBJECT_CHARS))]
    subject: OptionalText,
    /// The full instructions for the member that runs the task.
    description: OptionalText,
    priority: Priority,
    /// The id of the member that must run the task.
    owner: OptionalText,
    /// The member ids and roles that may claim the task, or `*` for every member.
    eligible_member_ids: Vec<Text>,
    /// The ids of the tasks that must complete first.
    #[schemars(extend("items" = {"type": ["string", "integer"]}))]
    depends_on: Vec<Text>,
    /// When the task waits for the user's approval, in addition to the team's `approval`.
    #[schemars(with = "Option<Approval>")]
    approval: OptionalText,
    /// Free-form data.
    #[schemars(
        with = "serde_json::Map<String, serde_json::Value>",
        skip_serializing_if = "Option::is_none"
    )]
    metadata: Option<IgnoredAny>,
}

/// Returns the tasks of a plan file whose top-level value is the table `root`.
pub(crate) fn get_task_nodes<'a>(root: &Table<'a>) -> Result<Vec<Node<'a>>> {
    let tasks = root.get_list(TASK_LIST_KEYS)?;
    if !root.contains_any(TASK_LIST_KEYS) {
        reject_unknown_format(root, &["warnings"])?;
    }
    let is_empty_task_master_file = tasks.is_empty()
        && root.contains_any(TASK_LIST_KEYS)
        && root.contains_any(&["meta", "metadata"]);
    if !is_empty_task_master_file {
        // `orgrun plan --json` prints `warnings`, and its output must be readable as a plan.
        root.check_keys("a plan", &[TASK_LIST_KEYS, &["warnings"]].concat())?;
    }
    Ok(tasks)
}

/// Rejects a `table` that has keys, none of which is in `known_keys`.
fn reject_unknown_format<K: AsRef<str>>(table: &Table, known_keys: &[K]) -> Result<()> {
    match table.entries.first() {
        Some(entry) if table.find_entries(known_keys).next().is_none() => {
            Err(entry.make_error(format!(
                "Unknown key {}, so the file is in no known format. {KNOWN_FORMATS}",
                limits::quote(&entry.key)
            )))
        }
        _ => Ok(()),
    }
}

/// Rejects a bare list whose `first` item has no key of a native task.
pub(crate) fn check_list_format(first: &Table) -> Result<()> {
    reject_unknown_format(first, &TASK_KEYS)
}

/// Parses `nodes` and appends the tasks to `drafts`.
pub(crate) fn read_tasks<'a>(nodes: &[Node<'a>], drafts: &mut Vec<TaskDraft<'a>>) -> Result<()> {
    if let Some(first_excess) = nodes.get(limits::TASKS_PER_PLAN) {
        check_task_count(nodes.len(), (*first_excess).into())?;
    }
    let mut derived_id_counts = HashMap::new();
    for &node in nodes {
        let mut spec = read_task(node)?;
        let id = spec.id.take().unwrap_or_else(|| {
            let id = derive_id(&spec.subject);
            match *derived_id_counts.entry(id.clone()).and_modify(|count| *count += 1).or_insert(1)
            {
                1 => id,
                count => format!("{id}~{count}").into(),
            }
        });
        drafts.push(TaskDraft { id, spec, location: node.into() });
    }
    Ok(())
}

/// Derives the id of a task that has none from its `subject`. An id derived from the index would
/// shift on insertion, and finished work would rerun.
pub(crate) fn derive_id(subject: &str) -> TaskId {
    format!("task-{:.12}", Digest::compute(subject.as_bytes()).to_string()).into()
}

fn read_task(node: Node) -> Result<TaskSpec> {
    let mut table = node.to_table()?;
    // `orgrun plan --json` prints this key, always as null.
    table.entries.retain(|entry| !(entry.key == "replaces" && entry.value.is_null()));
    table.check_keys("a task", &TASK_KEYS)?;
    let config: TaskConfig = table.deserialize()?;
    let metadata = config.metadata.map(|_| node.locate_field("metadata").to_json()).transpose()?;
    let spec = TaskSpec {
        id: config.id.0.as_deref().map(Into::into),
        subject: config.subject.0.unwrap_or_default(),
        description: config.description.0.unwrap_or_default(),
        priority: config.priority,
        owner: config.owner.0.as_deref().map(Into::into),
        eligible_member_ids: config.eligible_member_ids,
        depends_on: config.depends_on.iter().map(|id| id.as_str().into()).collect(),
        metadata: metadata.map_or_default(Into::into),
        replaces: None,
        approval: parse_approval(&config.approval, node)?.into_option(),
    };
    spec.check()
        .map_err(|refusal| node.locate_field(find_invalid_key(&spec)).locate_refusal(refusal))?;
    Ok(spec)
}

/// Finds the key that makes `spec` invalid, by copying one field at a time into a valid task.
fn find_invalid_key(spec: &TaskSpec) -> &'static str {
    let (spec, make_valid) = (spec.clone(), || TaskSpec::new("id", "subject"));
    let probes = [
        ("id", TaskSpec { id: spec.id, ..make_valid() }),
        ("subject", TaskSpec { subject: spec.subject, ..make_valid() }),
        ("description", TaskSpec { description: spec.description, ..make_valid() }),
        (
            "eligible_member_ids",
            TaskSpec { eligible_member_ids: spec.eligible_member_ids, ..make_valid() },
        ),
        ("depends_on", TaskSpec { depends_on: spec.depends_on, ..make_valid() }),
    ];
    probes.iter().find(|(_, probe)| probe.check().is_err()).map_or("metadata", |(key, _)| key)
}
