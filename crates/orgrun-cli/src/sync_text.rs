//! The text that describes a sync.

use std::fmt::Display;

use orgrun::limits;
use orgrun::results::{ChangedFields, SyncResult};

const MAX_LISTED_TASKS: usize = 20;

/// Returns one line for each kind of difference in `result`.
pub fn format_sync_result(result: &SyncResult) -> Vec<String> {
    let format_fields =
        |ChangedFields { task, fields }: &ChangedFields| format!("{task} ({})", fields.join(", "));
    let reopened = result.reopened.iter().map(|pair| format!("{} as {}", pair.task, pair.by));
    let lines = [
        format_line("added", &result.added),
        format_line("updated", result.updated.iter().map(format_fields)),
        format_line("reopened", reopened),
        format_line("skipped, because the plan marks them as finished", &result.finished),
        format_line(
            "skipped, because the plan has cancelled, deferred or blocked them",
            &result.withdrawn,
        ),
        format_line("kept as they were changed in the run", result.kept.iter().map(format_fields)),
        format_line(
            "ignored: these tasks differ in the plan, and have already started",
            &result.running,
        ),
        format_line(
            "ignored: these open tasks are not in the plan, and stay in the run",
            &result.unplanned,
        ),
    ];
    let ignored = result.ignored.iter().map(|difference| format!("ignored: {difference}"));
    lines.into_iter().flatten().chain(ignored).collect()
}

fn format_line(heading: &str, tasks: impl IntoIterator<Item = impl Display>) -> Option<String> {
    let tasks = limits::format_list(tasks, MAX_LISTED_TASKS);
    (!tasks.is_empty()).then(|| format!("{heading}: {tasks}"))
}
