//! Imports a Markdown checklist: a plain one, or the task list of OpenSpec, Kiro or spec-kit.

mod description;
mod outline;
mod references;
mod title;
mod waves;

use std::collections::{HashMap, HashSet};

use orgrun_core::TaskId;

use super::content::Content;
use super::record::RecordState::{self, Pending, Resolved};
use super::record::{Import, Record, Target, check_implied_count};
use super::report::Warning;
use super::sequence::add_sequence_dependencies;
use crate::file::{Result, Source};
use crate::graph::Graph;
use crate::location::Location;
use crate::native::derive_id;
use crate::options::PlanOptions;
pub(crate) use outline::Outline;
use title::Title;

const FINISHED_MARKERS: [char; 6] = ['x', 'X', '✓', '✔', '✅', '☑'];

/// The items of a file, by their index in file order.
struct Checklist<'a> {
    source: &'a Source,
    outline: &'a Outline<'a>,
    titles: Vec<Title<'a>>,
    parents: Vec<Option<usize>>,
}

pub(crate) fn read_checklist<'a>(
    source: &'a Source,
    outline: &'a Outline<'a>,
    options: &PlanOptions,
) -> Result<Import<'a>> {
    let get_first_line = |item: &outline::Item| {
        let content = strip_optional_mark(&source.text[item.content.clone()]).0;
        content.trim_start().lines().next().unwrap_or_default()
    };
    let titles = title::parse_titles(&Vec::from_iter(outline.items.iter().map(get_first_line)));
    let parents = find_parents(outline, &titles);
    let checklist = Checklist { source, outline, titles, parents };

    let mut import = Import { may_be_truncated: !source.text.ends_with('\n'), ..Import::default() };
    checklist.add_records(&mut import, options.include_all)?;
    checklist.add_dependencies(&mut import)?;
    for line in outline.list_ignored_lines(source) {
        import.report.add_warning(Warning::IgnoredCheckbox, format_args!("line {line}"));
    }
    Ok(import)
}

/// Removes the `*` that follows the checkbox of an optional Kiro task, and tells whether it did.
fn strip_optional_mark(content: &str) -> (&str, bool) {
    let rest = content.trim_prefix('\\').strip_prefix('*');
    let rest = rest.filter(|rest| rest.starts_with(char::is_whitespace));
    (rest.unwrap_or(content), rest.is_some())
}

/// Returns each item's parent: the item that it is nested in, or else the preceding item whose id
/// is a prefix of its own, as `2` is for `2.1`.
fn find_parents(outline: &Outline, titles: &[Title]) -> Vec<Option<usize>> {
    let mut parents = vec![None; titles.len()];
    let mut ancestors = Vec::<(usize, &str)>::new();
    for (index, (item, title)) in outline.items.iter().zip(titles).enumerate() {
        item.children.iter().for_each(|child| parents[*child] = Some(index));
        if let (None, Some(id)) = (parents[index], title.id) {
            let is_parent = |parent_id| {
                id.strip_prefix(parent_id).is_some_and(|rest: &str| rest.starts_with('.'))
            };
            while ancestors.pop_if(|(_, parent_id)| !is_parent(*parent_id)).is_some() {}
            parents[index] = ancestors.last().map(|(parent, _)| *parent);
            ancestors.push((index, id));
        }
    }
    parents
}

impl<'a> Checklist<'a> {
    fn add_records(&self, import: &mut Import<'a>, include_all: bool) -> Result<()> {
        let related_files = description::describe_related_files(self.source);
        let parents: HashSet<_> = self.parents.iter().flatten().copied().collect();
        for (index, id) in self.assign_ids().into_iter().enumerate() {
            let (item, title) = (&self.outline.items[index], &self.titles[index]);
            let parent_state = self.parents[index].map(|parent| import.records[parent].state);
            let state = self.get_state(index, parent_state, include_all);
            let mut content =
                Content { title: title.subject.as_str().into(), ..Content::default() };
            if state == Pending {
                let marker = item.marker.trim();
                if !marker.is_empty() && !marker.starts_with(FINISHED_MARKERS) {
                    import
                        .report
                        .add_warning(Warning::OtherMarker, format_args!("{id} [{marker}]"));
                }
                let text = self.outline.get_own_text(self.source, item);
                let files = related_files.as_deref();
                content.description = description::build_description(
                    self.outline,
                    item,
                    title,
                    &text,
                    parents.contains(&index),
                    files,
                )
                .into();
            }
            let location = Location::Offset(self.source, self.source.get_offset(item.marker));
            import.push_record(Record {
                content: Some(content),
                ..Record::new(id, location, state)
            })?;
        }
        Ok(())
    }

    fn get_state(
        &self,
        index: usize,
        parent: Option<RecordState>,
        include_all: bool,
    ) -> RecordState {
        let item = &self.outline.items[index];
        let (_, is_optional) = strip_optional_mark(&self.source.text[item.content.clone()]);
        let is_finished = item.marker.trim().starts_with(FINISHED_MARKERS);
        if is_finished && !include_all {
            Resolved(Warning::Finished)
        } else if self.titles[index].is_struck_through
            || parent == Some(Resolved(Warning::Cancelled))
        {
            Resolved(Warning::Cancelled)
        } else if !include_all && (is_optional || parent == Some(Resolved(Warning::Optional))) {
            Resolved(Warning::Optional)
        } else {
            Pending
        }
    }

    /// Returns each item's id. An item without one gets an id from its subject, which stays the
    /// same when lines move. Equal subjects are distinguished by the enclosing heading or item.
    fn assign_ids(&self) -> Vec<TaskId> {
        let mut subject_counts = HashMap::new();
        for title in self.titles.iter().filter(|title| title.id.is_none()) {
            *subject_counts.entry(title.subject.as_str()).or_insert(0) += 1;
        }
        let assign_id = |(item, title): (&outline::Item, &Title)| match (title.id, item.scope) {
            (Some(id), _) => id.into(),
            (None, Some(scope)) if subject_counts[title.subject.as_str()] > 1 => {
                derive_id(&format!("{}\n{}", self.outline.scopes[scope].title, title.subject))
            }
            (None, _) => derive_id(&title.subject),
        };
        self.outline.items.iter().zip(&self.titles).map(assign_id).collect()
    }

    fn add_dependencies(&self, import: &mut Import) -> Result<()> {
        let (item_count, indexes) = (self.titles.len(), import.index_by_id());
        let parent_edges = self.parents.iter().enumerate();
        let children = Graph::new(
            item_count,
            parent_edges.filter_map(|(child, parent)| Some(((*parent)?, child))),
        );
        let mut prerequisites = self.add_declared_dependencies(import, &indexes)?;
        children.edges().for_each(|(parent, child)| prerequisites.0[parent].push(child));

        let schedule = (self.outline.waves_block.as_deref()).and_then(|block| {
            waves::build_schedule(block, &indexes, &children, &mut import.report)
        });
        let records = &mut import.records;
        match schedule {
            Some(waves::Schedule { order, waves }) => {
                add_sequence_dependencies(records, order, &prerequisites, |index| waves[index])
            }
            None => add_sequence_dependencies(records, 0..item_count, &prerequisites, |index| {
                let scope = self.outline.items[index].scope.unwrap_or(usize::MAX);
                (self.titles[index].is_parallel && children.0[index].is_empty()).then_some(scope)
            }),
        }
    }

    /// Adds the dependencies that the text of each open item declares, and returns their graph.
    fn add_declared_dependencies(
        &self,
        import: &mut Import,
        indexes: &HashMap<TaskId, usize>,
    ) -> Result<Graph> {
        let mut graph = Graph::new(self.titles.len(), []);
        let mut last_descendants = Vec::from_iter(0..self.titles.len());
        for (child, parent) in self.parents.iter().enumerate().rev() {
            if let Some(parent) = *parent {
                last_descendants[parent] = last_descendants[parent].max(last_descendants[child]);
            }
        }
        let mut edge_count = 0;
        let records = import.records.iter_mut().enumerate();
        for (index, record) in records.filter(|(_, record)| record.is_unfinished()) {
            let text = self.outline.get_own_text(self.source, &self.outline.items[index]);
            for (first, last) in references::find_references(&text) {
                let Some(&start) = indexes.get(first) else {
                    // A number that is no item's id may be a version.
                    if first.starts_with(char::is_alphabetic) {
                        record.blockers.push(Target::Id(first.into()));
                    }
                    continue;
                };
                let end = indexes.get(last).map_or(start, |end| start.max(*end));
                edge_count += end - start + 1;
                check_implied_count(edge_count, record.location)?;
                // An ancestor runs after this item, so it cannot be a prerequisite.
                let is_ancestor = |other: usize| (other..=last_descendants[other]).contains(&index);
                graph.0[index].extend((start..=end).filter(|other| !is_ancestor(*other)));
            }
            record.blockers.extend(graph.0[index].iter().copied().map(Target::Index));
        }
        Ok(graph)
    }
}
