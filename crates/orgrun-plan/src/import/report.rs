//! The warnings of an import: one line for each kind of exclusion or repair.

use std::collections::BTreeMap;
use std::fmt::Display;

use crate::file::text::truncate_middle;

/// The variants are in printing order: routine ones first, so that the important ones print last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Warning {
    Deleted,
    NonWork,
    Finished,
    Cancelled,
    FinishedWithParent,
    NonBlockingEdge,
    Optional,
    IgnoredCheckbox,
    OtherMarker,
    Started,
    UnknownPriority,
    MissingId,
    DuplicateId,
    MissingTitle,
    LongTitle,
    LongDescription,
    DanglingEdge,
    ForeignEdge,
    CyclicEdge,
    Deferred,
    DeferredParent,
    Claimed,
    InProgress,
    InReview,
    Blocked,
    UnknownStatus,
    ConditionalBlocker,
    ExternalBlocker,
    UnlistedDependency,
    OpenLink,
    MissingDependency,
    ConflictingDuplicate,
    OnCycle,
    ExcludedDependency,
}

impl Warning {
    fn get_heading(self) -> &'static str {
        match self {
            Self::Deleted => "Skipped deleted records",
            Self::NonWork => "Skipped records that are not work",
            Self::Finished => "Skipped finished tasks",
            Self::FinishedWithParent => "Treated open subtasks of finished tasks as finished",
            Self::NonBlockingEdge => "Ignored links of non-blocking types",
            Self::Cancelled => "Skipped items that are struck through",
            Self::Optional => "Skipped optional tasks",
            Self::IgnoredCheckbox => "Ignored checkboxes that do not start a checklist item",
            Self::OtherMarker => "Imported items with a marker other than [ ] and [x] as pending",
            Self::InProgress => "Excluded tasks that have left the board's first column",
            Self::OpenLink => "Excluded issues whose open blocker or sub-issue is not in the list",
            Self::Started => "Imported started tasks as pending",
            Self::UnknownPriority => "Ignored unknown priorities",
            Self::MissingId => "Skipped records without an id",
            Self::DuplicateId => "Renamed duplicate ids; dependencies refer to the first",
            Self::MissingTitle => "Used the id as the subject of tasks without a title",
            Self::LongTitle => "Truncated long titles, and copied them to the description",
            Self::LongDescription => "Truncated descriptions that were over the size limit",
            Self::DanglingEdge => "Ignored links to missing or deleted records",
            Self::ForeignEdge => "Ignored links whose issue_id is not their record's id",
            Self::CyclicEdge => {
                "Omitted dependencies of parents on children that would form a cycle"
            }
            Self::Deferred => "Excluded deferred and cancelled tasks",
            Self::DeferredParent => "Excluded tasks whose parent has a future defer_until",
            Self::Claimed => "Excluded tasks that are already claimed",
            Self::InReview => "Excluded tasks that are in review",
            Self::Blocked => "Excluded tasks that are marked as blocked",
            Self::UnknownStatus => "Excluded tasks with an unknown status",
            Self::ConditionalBlocker => "Excluded tasks that run only if an unfinished task fails",
            Self::ExternalBlocker => "Excluded tasks that depend on another project",
            Self::UnlistedDependency => "Excluded tasks whose blocker or parent is not in the list",
            Self::MissingDependency => "Excluded tasks that depend on a missing task",
            Self::ConflictingDuplicate => {
                "Excluded records that have the same id but conflicting states"
            }
            Self::OnCycle => "Excluded tasks on a dependency cycle",
            Self::ExcludedDependency => "Excluded tasks that depend on an excluded record",
        }
    }

    fn get_hint(self) -> &'static str {
        match self {
            Self::Optional => " Remove the * after a checkbox to include that task.",
            Self::Finished | Self::InProgress => " Pass --all to include them.",
            Self::Claimed => " Set their status to open to include them.",
            Self::UnlistedDependency => " Import the output of `bd export`, which has every issue.",
            _ => "",
        }
    }

    fn get_max_examples(self) -> usize {
        if self <= Self::NonBlockingEdge { 3 } else { 10 }
    }
}

#[derive(Default)]
pub(super) struct Report {
    /// The number of occurrences of each warning, and the first few of them.
    groups: BTreeMap<Warning, (usize, Vec<String>)>,
    /// Complete sentences, which are printed after `groups`.
    pub messages: Vec<String>,
}

impl Report {
    pub fn add_warning(&mut self, warning: Warning, example: impl Display) {
        let (count, examples) = self.groups.entry(warning).or_default();
        *count += 1;
        if examples.len() < warning.get_max_examples() {
            examples.push(truncate_middle(&example.to_string(), 100));
        }
    }

    pub fn into_lines(self) -> impl Iterator<Item = String> {
        let format_line = |(warning, (count, examples)): (Warning, (usize, Vec<String>))| {
            let rest = match count - examples.len() {
                0 => String::new(),
                omitted_count => format!(" and {omitted_count} more"),
            };
            let (heading, hint) = (warning.get_heading(), warning.get_hint());
            format!("{heading} ({count}): {}{rest}.{hint}", examples.join(", "))
        };
        self.groups.into_iter().map(format_line).chain(self.messages)
    }
}
