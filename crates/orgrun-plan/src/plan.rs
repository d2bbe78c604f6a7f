//! A validated list of tasks.

use std::path::{Path, PathBuf};

use orgrun_core::{TaskSpec, Text};
use serde::Serialize;

use crate::draft::{PlanDraft, TaskDraft};
use crate::file::{FileError, Source};
use crate::import::backlog;
use crate::input::{Entries, Input, ParsedInput};
use crate::native::read_tasks;
use crate::options::PlanOptions;

/// The tasks of a plan, in file order.
///
/// Every task has an id and passes [`TaskSpec::check`]. Every dependency names a task in the list,
/// and there is no cycle.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Plan {
    /// The tasks to create.
    pub tasks: Vec<TaskSpec>,
    /// One sanitized line for each kind of record that an import excluded or repaired.
    pub warnings: Vec<String>,
    /// What the file says besides its open tasks.
    #[serde(skip)]
    pub statuses: PlanStatuses,
}

/// The closed tasks of a plan. Each has only its id, subject and metadata.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PlanStatuses {
    /// Whether the format has a status for each task. The native format does not.
    pub is_supported: bool,
    /// The tasks that need no work and block nothing.
    pub finished: Vec<TaskSpec>,
    /// The tasks that are cancelled, deferred or blocked, and those that depend on them.
    pub withdrawn: Vec<TaskSpec>,
    /// The Task Master tag that was read.
    pub tag: Option<String>,
    /// Whether the file ends in the middle of a line, in a syntax that stays valid when truncated.
    pub may_be_truncated: bool,
}

impl Plan {
    /// Reads a plan in any format. Every member is eligible for a task that has neither an owner
    /// nor `eligible_member_ids`.
    pub fn read(path: impl AsRef<Path>, options: &PlanOptions) -> Result<Self, FileError> {
        Self::from_input(&Input::read(path.as_ref())?.parse()?, options)
    }

    /// Like [`Plan::read`], but parses `bytes` and reads no file. `name` appears in errors.
    pub fn parse(
        name: impl AsRef<Path>,
        bytes: &[u8],
        options: &PlanOptions,
    ) -> Result<Self, FileError> {
        Self::from_input(&Input::File(Source::decode(name.as_ref(), bytes)?).parse()?, options)
    }

    /// Returns the file or directory that holds all of the plan at `path`, and nothing else.
    pub fn find_root(path: &Path) -> PathBuf {
        backlog::find_base_directory(path).unwrap_or_else(|| path.into())
    }

    /// Lists the files that [`Plan::read`] reads the tasks at `path` from.
    pub fn list_files(path: &Path) -> std::io::Result<Vec<PathBuf>> {
        match backlog::find_base_directory(path) {
            Some(base) => backlog::list_files(&base),
            None => Ok(vec![path.into()]),
        }
    }

    pub(crate) fn from_input(
        input: &ParsedInput,
        options: &PlanOptions,
    ) -> Result<Self, FileError> {
        let mut draft = PlanDraft::default();
        add_plan_file(&mut draft, input, options)?;
        Self::from_draft(draft, &["*".into()])
    }

    /// Checks the graph, and applies `default_eligible` to tasks that name no member.
    pub(crate) fn from_draft(
        mut draft: PlanDraft,
        default_eligible: &[Text],
    ) -> Result<Self, FileError> {
        draft.resolve_dependencies()?;
        let build_spec = |TaskDraft { id, mut spec, .. }| {
            if spec.owner.is_none() && spec.eligible_member_ids.is_empty() {
                spec.eligible_member_ids = default_eligible.into();
            }
            TaskSpec { id: Some(id), ..spec }
        };
        Ok(Self {
            tasks: draft.tasks.into_iter().map(build_spec).collect(),
            warnings: draft.warnings,
            statuses: draft.statuses,
        })
    }
}

/// Appends the tasks of a plan file in any format to `draft`.
pub(crate) fn add_plan_file<'a>(
    draft: &mut PlanDraft<'a>,
    input: &'a ParsedInput<'a>,
    options: &PlanOptions,
) -> Result<(), FileError> {
    let previous_count = draft.tasks.len();
    match input.read_entries(options)? {
        Entries::Native(nodes) => read_tasks(&nodes, &mut draft.tasks)?,
        Entries::Imported(import) => import.add_to(draft)?,
    }
    if draft.tasks.len() == previous_count {
        draft.warnings.push("The plan file has no work to do.".into());
    }
    Ok(())
}
