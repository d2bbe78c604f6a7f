//! Imports Beads issues, so that no task starts while `bd ready` would hide it.

mod issue;
mod link;

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use orgrun_core::TaskId;

use super::record::{Import, Record, RecordState, Target, check_implied_count};
use super::report::Warning;
use super::status::StatusField;
use crate::file::{Node, Result, Table};
use crate::native::NATIVE_ONLY_KEYS;
use crate::options::PlanOptions;
use issue::Issue;
use link::{Link, LinkKind};

const SECTIONS: &[(&str, &str)] =
    &[("design", "Design"), ("acceptance_criteria", "Acceptance criteria"), ("notes", "Notes")];

/// Which of a project's issues the file has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    /// All of them, so a missing issue does not exist and blocks nothing.
    Export,
    /// Those that matched a query, so a missing issue may be open.
    Listing,
}

/// Collects records and links. Links are applied last, because they can point to later issues.
struct IssueReader<'a> {
    import: Import<'a>,
    scope: Scope,
    include_all: bool,
    now: Timestamp,
    /// The blocking and parent links of unfinished records: source index, kind and target.
    links: Vec<(usize, LinkKind, TaskId)>,
    unfinished_children: HashMap<TaskId, Vec<usize>>,
    parents_with_closed_child: HashSet<TaskId>,
    /// The issues whose `defer_until` is in the future.
    deferred_ids: HashSet<TaskId>,
}

pub(crate) fn read_issues<'a>(
    nodes: impl IntoIterator<Item = Node<'a>>,
    scope: Scope,
    options: &PlanOptions,
) -> Result<Import<'a>> {
    let mut reader = IssueReader {
        import: Import {
            sections: SECTIONS,
            status_field: StatusField { keys: &["status"], finished_value: "\"closed\"" },
            ..Import::default()
        },
        scope,
        include_all: options.include_all,
        now: Timestamp::now(),
        links: Vec::new(),
        unfinished_children: HashMap::new(),
        parents_with_closed_child: HashSet::new(),
        deferred_ids: HashSet::new(),
    };
    for (index, node) in nodes.into_iter().enumerate() {
        reader.read_issue(index + 1, &node.to_table()?)?;
    }
    reader.apply_links()
}

impl<'a> IssueReader<'a> {
    fn read_issue(&mut self, record_number: usize, table: &Table<'a>) -> Result<()> {
        if let Some(entry) =
            table.find_entries(NATIVE_ONLY_KEYS).chain(table.find_entries(&["tasks"])).next()
        {
            return Err(entry.make_error(format!(
                "This looks like a Beads record, but those have no `{}`. For orgrun's own format, \
                 write {{\"tasks\": [...]}} with no other key.",
                entry.key
            )));
        }
        let issue: Issue = table.deserialize()?;
        let Some(id) = issue.id.0.as_deref().map(TaskId::from) else {
            self.import
                .report
                .add_warning(Warning::MissingId, format_args!("record {record_number}"));
            return Ok(());
        };
        let defer_until = issue.parse_defer_until(table.node)?;
        if defer_until.is_some_and(|time| time > self.now) {
            self.deferred_ids.insert(id.clone());
        }
        let state = issue.get_state(defer_until, self.now, self.include_all);
        let mut record = Record::new(id, table.node, state);
        record.is_marked_blocked = issue.is_blocked;
        let links = table.get_list(&["dependencies"])?;
        if self.scope == Scope::Listing && links.is_empty() && issue.dependency_count > 0 {
            record.unsatisfiable_blocker = Some(Warning::UnlistedDependency);
        }
        let index = self.import.add_record(record, table)?;
        if state != RecordState::Deleted {
            for node in links.into_iter().filter(|node| !node.is_null()) {
                self.add_link(index, issue.is_closed(), Link::parse(node)?);
            }
        }
        Ok(())
    }

    fn add_link(&mut self, index: usize, is_closed: bool, link: Link) {
        let Link { issue_id, target, type_name, kind } = link;
        let (record, report) = (&self.import.records[index], &mut self.import.report);
        let id = &record.id;
        if !record.is_unfinished() {
            if is_closed && kind == LinkKind::ParentChild {
                self.parents_with_closed_child.insert(target);
            }
        } else if let Some(other_id) = issue_id.filter(|issue_id| issue_id != id.as_str()) {
            report
                .add_warning(Warning::ForeignEdge, format_args!("{other_id} -> {target} in {id}"));
        } else if kind == LinkKind::NonBlocking {
            let type_name = type_name.to_lowercase();
            report.add_warning(
                Warning::NonBlockingEdge,
                format_args!("{id} -> {target} ({type_name})"),
            );
        } else {
            if kind == LinkKind::ParentChild {
                self.unfinished_children.entry(target.clone()).or_default().push(index);
            }
            self.links.push((index, kind, target));
        }
    }

    fn apply_links(mut self) -> Result<Import<'a>> {
        let indexes = self.import.index_by_id();
        exclude_conflicting_duplicates(&mut self.import.records, &indexes);
        let mut implied_count = 0;
        for (index, kind, target) in self.links {
            let target_record = indexes.get(&target).map(|index| &self.import.records[*index]);
            let is_missing = target_record.is_none();
            let is_unfinished = target_record.is_some_and(Record::is_unfinished);
            let record = &mut self.import.records[index];
            let is_external = is_missing && target.as_str().starts_with("external:");
            match kind {
                _ if is_external && kind != LinkKind::ParentChild => {
                    record.unsatisfiable_blocker = Some(Warning::ExternalBlocker);
                }
                _ if is_missing && !is_external && self.scope == Scope::Listing => {
                    record.unsatisfiable_blocker = Some(Warning::UnlistedDependency);
                }
                // A dependency would run the issue when the target succeeds, not when it fails.
                LinkKind::ConditionalBlocks if is_unfinished => {
                    record.unsatisfiable_blocker = Some(Warning::ConditionalBlocker);
                }
                LinkKind::Blocks | LinkKind::ConditionalBlocks => {
                    record.blockers.push(Target::Id(target))
                }
                LinkKind::ParentChild => {
                    if record.state == RecordState::Pending && self.deferred_ids.contains(&target) {
                        record.state = RecordState::Excluded(Warning::DeferredParent);
                    }
                    record.parents.push(Target::Id(target));
                }
                LinkKind::WaitsFor { any_child, also_blocks } => {
                    // A task cannot depend on "any one of these", so it waits for all of them.
                    if !(any_child && self.parents_with_closed_child.contains(&target))
                        && let Some(children) = self.unfinished_children.get(&target)
                    {
                        implied_count += children.len();
                        check_implied_count(implied_count, record.location)?;
                        record.blockers.extend(children.iter().copied().map(Target::Index));
                    }
                    if also_blocks || is_missing {
                        record.blockers.push(Target::Id(target));
                    }
                }
                LinkKind::NonBlocking => {}
            }
        }
        Ok(self.import)
    }
}

/// Excludes all records of an id if they disagree on its state. A merge of two exports leaves both
/// versions of an issue, and the open one may be stale.
fn exclude_conflicting_duplicates(records: &mut [Record], indexes: &HashMap<TaskId, usize>) {
    let conflicts =
        records.iter().filter(|record| record.state != records[indexes[&record.id]].state);
    let conflicting_ids: HashSet<_> = conflicts.map(|record| record.id.clone()).collect();
    for record in records.iter_mut().filter(|record| conflicting_ids.contains(&record.id)) {
        record.state = RecordState::Excluded(Warning::ConflictingDuplicate);
    }
}
