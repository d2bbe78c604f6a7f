//! Converts records to tasks, and reports each record that does not become one.

use std::collections::HashMap;

use orgrun_core::{TaskId, TaskSpec, limits};

use super::content::{build_spec, build_subject};
use super::dependencies::{DeclaredEdges, Resolution, resolve_dependencies};
use super::record::{Import, Record, RecordState, Target};
use super::report::Warning;
use crate::draft::{PlanDraft, TaskDraft};
use crate::file::Result;
use crate::graph::Edge;

impl<'a> Import<'a> {
    /// Appends the imported tasks to `plan`. They may depend on the tasks that it already has.
    pub fn add_to(mut self, plan: &mut PlanDraft<'a>) -> Result<()> {
        let mut indexes = self.index_by_id();
        self.rename_duplicates(&indexes);
        for TaskDraft { id, location, .. } in &plan.tasks {
            indexes.entry(id.clone()).or_insert_with(|| {
                self.records.push(Record::new(id.clone(), *location, RecordState::TeamTask));
                self.records.len() - 1
            });
        }
        if self.requires_blockers {
            self.mark_missing_blockers(&indexes);
        }
        let edges = DeclaredEdges {
            blockers: self.collect_edges(&indexes, |record| &record.blockers),
            parents: self.collect_edges(&indexes, |record| &record.parents),
        };
        let Resolution { graph, exclusions, is_withdrawn } =
            resolve_dependencies(&self.records, edges, &mut self.report)?;

        for (index, (record, dependencies)) in self.records.iter().zip(&graph.0).enumerate() {
            let (warning, ids) = match (record.state, exclusions[index]) {
                (RecordState::TeamTask, _) => continue,
                (RecordState::Pending, None) => {
                    check_limits(record, dependencies.len())?;
                    let mut spec = build_spec(record, self.sections, &mut self.report)?;
                    spec.metadata = self.metadata.clone();
                    spec.depends_on =
                        dependencies.iter().map(|index| self.records[*index].id.clone()).collect();
                    plan.tasks.push(TaskDraft {
                        id: record.id.clone(),
                        spec,
                        location: record.location,
                    });
                    continue;
                }
                (RecordState::Pending, Some(reason)) | (RecordState::Excluded(reason), _) => {
                    (reason, &mut plan.excluded_ids)
                }
                (RecordState::Resolved(reason), _) => (reason, &mut plan.finished_ids),
                (RecordState::Deleted, _) => (Warning::Deleted, &mut plan.excluded_ids),
            };
            self.report.add_warning(warning, &record.id);
            ids.insert(record.id.clone());
            let closed_tasks = match record.is_unfinished() {
                false => &mut plan.statuses.finished,
                true if is_withdrawn[index] => &mut plan.statuses.withdrawn,
                true => continue,
            };
            // No run has a task whose id is invalid.
            if record.id.check().is_ok() {
                closed_tasks.push(TaskSpec {
                    id: Some(record.id.clone()),
                    subject: build_subject(record),
                    metadata: self.metadata.clone(),
                    ..TaskSpec::default()
                });
            }
        }
        plan.statuses.is_supported = true;
        plan.statuses.tag = self.tag;
        plan.statuses.may_be_truncated = self.may_be_truncated;
        plan.warnings.extend(self.report.into_lines());
        Ok(())
    }

    /// Appends an unused suffix to the id of each record that `indexes` does not point to.
    pub(super) fn rename_duplicates(&mut self, indexes: &HashMap<TaskId, usize>) {
        let mut last_suffixes = HashMap::new();
        for (index, record) in self.records.iter_mut().enumerate() {
            let first_index = indexes[&record.id];
            if first_index == index {
                continue;
            }
            let (id, suffix) = (record.id.clone(), last_suffixes.entry(first_index).or_insert(1));
            while indexes.contains_key(&record.id) {
                *suffix += 1;
                record.id = format!("{id}~{suffix}").into();
            }
            self.report.add_warning(Warning::DuplicateId, &record.id);
        }
    }

    /// Replaces each blocker whose id is not in `indexes` with an unsatisfiable one.
    fn mark_missing_blockers(&mut self, indexes: &HashMap<TaskId, usize>) {
        let is_missing =
            |target: &mut Target| matches!(target, Target::Id(id) if !indexes.contains_key(id));
        for record in self.records.iter_mut().filter(|record| record.is_unfinished()) {
            if record.blockers.extract_if(.., is_missing).count() > 0 {
                record.unsatisfiable_blocker = Some(Warning::MissingDependency);
            }
        }
    }

    /// Returns one kind of edge between unfinished records, in file order.
    fn collect_edges(
        &mut self,
        indexes: &HashMap<TaskId, usize>,
        get_targets: impl for<'r> Fn(&'r Record<'a>) -> &'r Vec<Target>,
    ) -> Vec<Edge> {
        let mut edges = Vec::new();
        for (from, record) in
            self.records.iter().enumerate().filter(|(_, record)| record.is_unfinished())
        {
            for target in get_targets(record) {
                let (to, id) = match target {
                    Target::Id(id) => (indexes.get(id).copied(), id),
                    Target::Index(to) => (Some(*to), &self.records[*to].id),
                };
                match to {
                    Some(to) if self.records[to].is_unfinished() => edges.push((from, to)),
                    Some(to) if self.records[to].state != RecordState::Deleted => {}
                    _ => self
                        .report
                        .add_warning(Warning::DanglingEdge, format_args!("{} -> {id}", record.id)),
                }
            }
        }
        edges
    }
}

/// Rejects a record that cannot fit the limits without changing the meaning of the plan.
fn check_limits(record: &Record, dependency_count: usize) -> Result<()> {
    record
        .id
        .check()
        .map_err(|refusal| record.location.locate_field("id").locate_refusal(refusal))?;
    let unit = "dependencies, counting its children and its parents' blockers";
    limits::check(&format!("task {}", record.id), dependency_count, limits::DEPENDENCIES, unit)
        .map_err(|refusal| record.location.locate_refusal(refusal))
}
