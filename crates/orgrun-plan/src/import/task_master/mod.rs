//! Imports Task Master's `tasks.json`, which has a list of tasks with subtasks for each tag.

mod tag;

use std::collections::HashMap;

use orgrun_core::{TaskId, Text, limits};
use serde::Deserialize;

use super::record::RecordState::{self, Excluded, Pending, Resolved};
use super::record::{Import, Record, Target};
use super::report::Warning;
use super::status::StatusField;
use crate::file::text::{find_keyword, format_list, is_same_keyword};
use crate::file::{Node, OptionalText, Result, Source};
use crate::options::PlanOptions;
pub(crate) use tag::get_tag;
use tag::{DEFAULT_TAG, Tag};

const SECTIONS: &[(&str, &str)] = &[("details", "Details"), ("testStrategy", "Test strategy")];
const FINISHED: RecordState = Resolved(Warning::Finished);
const STATUSES: &[(&str, RecordState)] = &[
    ("pending", Pending),
    ("open", Pending),
    ("in-progress", Pending),
    ("review", Excluded(Warning::InReview)),
    ("blocked", Excluded(Warning::Blocked)),
    ("deferred", Excluded(Warning::Deferred)),
    ("cancelled", Excluded(Warning::Deferred)),
    ("canceled", Excluded(Warning::Deferred)),
    ("done", FINISHED),
    ("completed", FINISHED),
    ("closed", FINISHED),
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct TaskFields {
    id: OptionalText,
    status: OptionalText,
    dependencies: Vec<Option<Text>>,
}

/// Imports a file that has a single task `list` and no tags.
pub(crate) fn read_untagged<'a>(
    source: &Source,
    list: Node<'a>,
    options: &PlanOptions,
) -> Result<Import<'a>> {
    let tags = [(DEFAULT_TAG.into(), list)];
    read_tag(tag::select_tag(source, &tags, options.tag.as_deref())?, options.include_all)
}

/// Imports the one of `tags` that `options.tag` or else the project's state selects.
pub(crate) fn read_tagged<'a>(
    source: &Source,
    tags: &[Tag<'a>],
    options: &PlanOptions,
) -> Result<Import<'a>> {
    let current_tag = match options.tag {
        Some(_) => None,
        None => tag::read_current_tag(source)?.filter(|name| name != DEFAULT_TAG),
    };
    let selected =
        tag::select_tag(source, tags, options.tag.as_deref().or(current_tag.as_deref()))?;
    let (mut import, name) = (read_tag(selected, options.include_all)?, limits::quote(&selected.0));
    if current_tag.is_some() {
        let message = format!("Imported Task Master's current tag {name}. Pass --tag for another.");
        import.report.messages.push(message);
    }
    if import.pending_count == 0 {
        let open_tags = list_open_tags(tags);
        if !open_tags.is_empty() {
            import.report.messages.push(format!(
                "The tag {name} has no open tasks. Choose one that has with --tag: {}.",
                format_list(open_tags)
            ));
        }
    }
    Ok(import)
}

fn read_tag<'a>((name, list): &Tag<'a>, include_all: bool) -> Result<Import<'a>> {
    let mut import = Import {
        metadata: tag::build_metadata(name),
        sections: SECTIONS,
        status_field: StatusField { keys: &["status"], finished_value: "\"done\"" },
        tag: Some(name.clone()),
        requires_blockers: true,
        ..Import::default()
    };
    read_tasks(&mut import, &list.to_list()?, None, include_all)?;
    Ok(import)
}

/// Reads a tag's tasks, or the subtasks of the record at the index `parent`. Each level lengthens
/// the id, so the limit on id length bounds the recursion.
fn read_tasks<'a>(
    import: &mut Import<'a>,
    nodes: &[Node<'a>],
    parent: Option<usize>,
    include_all: bool,
) -> Result<()> {
    let prefix = parent.map_or_default(|index| format!("{}.", import.records[index].id));
    let mut sibling_indexes = HashMap::new();
    let mut dependency_lists = Vec::new();
    for &node in nodes {
        let table = node.to_table()?;
        let TaskFields { id, status, dependencies } = table.deserialize()?;
        let declared_id = id.0.ok_or_else(|| node.make_error("This task has no id. Give one."))?;
        let local_id = declared_id.trim_prefix(prefix.as_str());
        let id = TaskId::from(format!("{prefix}{local_id}"));
        id.check().map_err(|refusal| node.locate_field("id").locate_refusal(refusal))?;

        let status = status.0.as_deref().unwrap_or("pending").trim();
        let own_state = match find_keyword(status, STATUSES) {
            Some(FINISHED) if include_all => Pending,
            state => state.unwrap_or(Excluded(Warning::UnknownStatus)),
        };
        let mut record = Record::new(id, node, own_state);
        if let Some(index) = parent {
            let parent = &import.records[index];
            if (own_state, parent.state) == (Pending, FINISHED) {
                import.report.add_warning(Warning::FinishedWithParent, &record.id);
            }
            if own_state == Pending || parent.state == FINISHED {
                record.state = parent.state;
            }
            record.priority = parent.priority;
            record.parents.push(Target::Index(index));
        }
        if record.state == Pending && is_same_keyword(status, "in-progress") {
            import.report.add_warning(Warning::Started, &record.id);
        }
        let index = import.add_record(record, &table)?;
        if parent.is_some() {
            sibling_indexes.entry(local_id.to_owned()).or_insert(index);
        }
        dependency_lists.push((index, dependencies));
        read_tasks(import, &table.get_list(&["subtasks"])?, Some(index), include_all)?;
    }
    for (index, ids) in dependency_lists {
        for id in ids.into_iter().flatten() {
            let sibling =
                sibling_indexes.get(id.as_str()).copied().filter(|sibling| *sibling != index);
            let target = sibling.map_or_else(|| Target::Id(id.as_str().into()), Target::Index);
            import.records[index].blockers.push(target);
        }
    }
    Ok(())
}

/// Describes each tag that is valid and has open tasks, with the number of those tasks.
fn list_open_tags(tags: &[Tag]) -> Vec<String> {
    let describe_tag = |tag: &Tag| {
        let open_count = read_tag(tag, false).ok()?.pending_count;
        (open_count > 0).then(|| format!("{} ({open_count} open)", tag.0))
    };
    tags.iter().filter_map(describe_tag).collect()
}
