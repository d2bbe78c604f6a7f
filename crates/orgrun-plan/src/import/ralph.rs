//! Imports Ralph's `prd.json`, whose stories run one at a time in order of priority.

use orgrun_core::{TaskId, Text, limits};
use serde::Deserialize;

use super::content::{Content, read_sections};
use super::record::{Import, Record, RecordState, Target, parse_priority};
use super::report::Warning;
use super::sequence::add_sequence_dependencies;
use super::status::StatusField;
use crate::file::text::find_keyword;
use crate::file::{Node, OptionalText, Result, Table};
use crate::graph::Graph;
use crate::native::derive_id;
use crate::options::PlanOptions;

/// The keys of the flag that marks a story as finished. Ralph itself uses only the first.
pub(crate) const FINISHED_KEYS: &[&str] = &["passes", "complete", "completed", "done"];
const SECTIONS: &[(&str, &str)] =
    &[("acceptanceCriteria", "Acceptance criteria"), ("steps", "Steps"), ("notes", "Notes")];
const FINISHED: RecordState = RecordState::Resolved(Warning::Finished);
/// The values of `status`, which some files have instead of a flag.
const STATUSES: &[(&str, RecordState)] = &[
    ("open", RecordState::Pending),
    ("pending", RecordState::Pending),
    ("todo", RecordState::Pending),
    ("in-progress", RecordState::Pending),
    ("done", FINISHED),
    ("complete", FINISHED),
    ("completed", FINISHED),
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Story {
    id: OptionalText,
    title: OptionalText,
    name: OptionalText,
    priority: OptionalText,
    depends_on: Vec<Text>,
    dependencies: Vec<Text>,
}

pub(crate) fn read_stories<'a>(nodes: &[Node<'a>], options: &PlanOptions) -> Result<Import<'a>> {
    let status_field = StatusField { keys: FINISHED_KEYS, finished_value: "true" };
    let mut import = Import { status_field, ..Import::default() };
    let mut ranks = Vec::with_capacity(nodes.len());
    for &node in nodes {
        let table = node.to_table()?;
        let story: Story = table.deserialize()?;
        let state = match read_state(&table)? {
            FINISHED if options.include_all => RecordState::Pending,
            state => state,
        };
        let content = read_content(&table, story.title.0.or(story.name.0))?;
        let id = story.id.0.map_or_else(|| derive_id(&content.title), |id| id.as_str().into());
        ranks.push(parse_rank(story.priority.0.as_deref()).unwrap_or_else(|| {
            import.report.add_warning(Warning::UnknownPriority, &id);
            f64::MAX
        }));
        let mut record = Record::new(id, node, state);
        let blocker_ids = story.depends_on.iter().chain(&story.dependencies);
        record.blockers = blocker_ids.map(|id| Target::Id(TaskId::from(id.as_str()))).collect();
        record.content = Some(content);
        import.push_record(record)?;
    }

    let indexes = import.index_by_id();
    let mut prerequisites = Graph::new(nodes.len(), []);
    for (index, record) in import.records.iter().enumerate().filter(|(_, r)| r.is_unfinished()) {
        prerequisites.0[index].extend(record.blockers.iter().filter_map(|target| match target {
            Target::Id(id) => indexes.get(id).copied(),
            Target::Index(index) => Some(*index),
        }));
    }
    let mut order = Vec::from_iter(0..nodes.len());
    order.sort_by(|left, right| ranks[*left].total_cmp(&ranks[*right]));
    add_sequence_dependencies(&mut import.records, order, &prerequisites, |_| None)?;
    Ok(import)
}

fn read_state(story: &Table) -> Result<RecordState> {
    if let Some(key) = FINISHED_KEYS.iter().find(|key| story.contains_any(&[key])) {
        return Ok(if story.deserialize_field(key)? { FINISHED } else { RecordState::Pending });
    }
    let status = story.deserialize_field::<OptionalText>("status")?.0;
    let state = find_keyword(status.as_deref().unwrap_or("open"), STATUSES);
    Ok(state.unwrap_or(RecordState::Excluded(Warning::UnknownStatus)))
}

/// Reads a story's text. A story in the plain list form has no title, so the first line of its
/// description is used.
fn read_content(story: &Table, title: Option<Text>) -> Result<Content> {
    let mut paragraphs = read_sections(story, SECTIONS, "- ")?;
    let title = match title {
        Some(title) => title,
        None => {
            let lines: Vec<String> = story.deserialize_field("description")?;
            let text = lines.join("\n");
            let Some(first_line) = text.trim().lines().next() else {
                let message = "This story has no `title` and no `description`. Give it one.";
                return Err(story.node.make_error(message));
            };
            if first_line == text.trim() {
                paragraphs.remove(0);
            }
            limits::truncate_end(&first_line.into(), limits::TEXT_BYTES)
        }
    };
    Ok(Content { title, description: paragraphs.join("\n\n").into() })
}

/// Parses a story's priority into a sort key. A story without one runs last.
fn parse_rank(priority: Option<&str>) -> Option<f64> {
    let Some(text) = priority else { return Some(f64::MAX) };
    let parse_level = || parse_priority(text).map(|priority| i64::from(priority) as f64);
    text.trim().trim_start_matches(['p', 'P']).parse().ok().or_else(parse_level)
}
