//! Options for importing a plan.

/// Selects the tasks to import from another tool's file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PlanOptions {
    /// The Task Master tag. The default is the project's current tag, then `master`, then the
    /// file's only tag.
    pub tag: Option<String>,
    /// Also imports finished, optional and claimed tasks, for a trial run.
    pub include_all: bool,
}
