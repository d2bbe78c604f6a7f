//! The part of a report that links a task to its commit, its changed files and its check.

use orgrun_core::{CheckStatus, Decision, JobId, Summary, Task, TaskStatus, Text, Verdict, limits};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Timeline;
use crate::CommandContext;

const MAX_DECISION_BYTES: usize = 300;
const MAX_LISTED_FILES: usize = 10;
const SHORT_REVISION_CHARS: usize = 12;

/// The files of a task, and the results of its gates.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct WorkReport {
    /// Where the task's files are. Null if it has none to report.
    pub outcome: Option<WorkOutcome>,
    /// The task's commit on the target branch, or the revision of its unmerged work.
    pub revision: Option<Text>,
    /// The first paths that the work changes.
    pub changed_files: Vec<Text>,
    /// The number of paths that the work changes.
    pub changed_file_count: u32,
    /// The shell command that prints the changes, if there are any.
    pub diff_command: Option<String>,
    /// The check of the task's latest submission.
    pub check: Option<CheckLink>,
    /// The decisions about all submissions, oldest first, with the start of each text.
    pub decisions: Vec<Decision>,
}

/// Where the files of a task are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WorkOutcome {
    /// They are a commit of the target branch.
    Merged,
    /// The task completed, and changed no file.
    Unchanged,
    /// They are saved, and are not on the target branch.
    Unmerged,
}

/// The result of a task's latest check, and the way to its output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct CheckLink {
    /// The job that ran the check.
    pub job: JobId,
    /// Whether the check passed.
    pub status: CheckStatus,
    /// Whether a check of this task has both failed and passed on the same files.
    pub flaky: bool,
    /// The shell command that prints the check's output.
    pub output_command: String,
}

impl WorkReport {
    /// Returns `None` if `task` has no files, no check and no decision to report.
    pub fn new(
        task: &Task,
        run: &Summary,
        timeline: &Timeline,
        context: &CommandContext,
    ) -> Option<Self> {
        let has_workspace = run.verification.as_ref().is_some_and(|gates| gates.workspace);
        let (outcome, revision, changed_files, changed_file_count) =
            match (task.status, task.submissions.last(), timeline.get_unmerged_work(&task.id)) {
                (_, Some(last), _) if task.merge_commit.is_some() => (
                    Some(WorkOutcome::Merged),
                    task.merge_commit.clone(),
                    last.changed_files.clone(),
                    last.changed_file_count,
                ),
                (TaskStatus::Completed, last, _) => {
                    let is_unchanged = has_workspace && last.is_some();
                    (is_unchanged.then_some(WorkOutcome::Unchanged), None, Vec::new(), 0)
                }
                (_, _, Some(work)) if work.changed_file_count > 0 => (
                    Some(WorkOutcome::Unmerged),
                    Some(work.revision.clone()),
                    work.changed_files.clone(),
                    work.changed_file_count,
                ),
                _ => (None, None, Vec::new(), 0),
            };
        let format_command = |name| context.format_task_command(name, &run.run, &task.id, "");
        let mut checks = task.submissions.iter().filter_map(|submission| submission.check.as_ref());
        let check =
            task.submissions.last().and_then(|last| last.check.as_ref()).map(|check| CheckLink {
                job: check.job,
                status: check.status,
                flaky: checks.any(|check| check.flaky),
                output_command: format_command("task show --check-output"),
            });
        let mut decisions: Vec<_> =
            task.submissions.iter().flat_map(|submission| submission.decisions.clone()).collect();
        for decision in &mut decisions {
            decision.text = limits::truncate_end(&decision.text, MAX_DECISION_BYTES);
        }
        (outcome.is_some() || check.is_some() || !decisions.is_empty()).then(|| Self {
            diff_command: revision.as_ref().map(|_| format_command("task diff")),
            outcome,
            revision,
            changed_files,
            changed_file_count,
            check,
            decisions,
        })
    }

    /// Describes the files in one sentence, or returns `None` without an `outcome`.
    pub fn describe_files(&self) -> Option<String> {
        let revision = abbreviate_revision(self.revision.as_deref().unwrap_or_default());
        let files = match self.changed_file_count {
            0 => String::new(),
            count => format!(": {}", format_changed_files(&self.changed_files, count)),
        };
        Some(match self.outcome? {
            WorkOutcome::Merged => format!("Merged as {revision}{files}."),
            WorkOutcome::Unchanged => "Changed no file, so it has no commit.".into(),
            WorkOutcome::Unmerged => format!("Unmerged work is saved as {revision}{files}."),
        })
    }
}

/// Returns the prefix of `revision` that text output shows.
pub fn abbreviate_revision(revision: &str) -> &str {
    &revision[..revision.floor_char_boundary(SHORT_REVISION_CHARS)]
}

/// Lists the first of `paths`, which are the first of `path_count` changed paths.
pub fn format_changed_files(paths: &[Text], path_count: u32) -> String {
    let listed = &paths[..paths.len().min(MAX_LISTED_FILES)];
    let list = limits::format_list(listed, MAX_LISTED_FILES);
    match (path_count as usize).saturating_sub(listed.len()) {
        0 => list,
        omitted_count => format!("{list} and {omitted_count} more"),
    }
}

/// Describes a check's result as a predicate, such as `passed the check`.
pub fn describe_check(status: CheckStatus, is_flaky: bool) -> String {
    let result = if status == CheckStatus::Passed { "passed" } else { "failed" };
    format!("{result} the check{}", if is_flaky { ", which is flaky" } else { "" })
}

/// Describes a decision as a predicate, such as `approved by user`.
pub fn describe_verdict(verdict: Verdict, by: &orgrun_core::Principal) -> String {
    match verdict {
        Verdict::Approved => format!("approved by {by}"),
        Verdict::Rejected => format!("rejected by {by}"),
        Verdict::CheckFailed => "returned for a failed check".into(),
        Verdict::Conflict => "returned for a conflict".into(),
        Verdict::UnresolvedConflict => "returned for an unresolved conflict".into(),
        Verdict::FilesLost => "returned because its files were lost".into(),
    }
}
