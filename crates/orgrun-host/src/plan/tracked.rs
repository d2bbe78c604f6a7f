//! Marks each task as finished in its own commit, for a plan that git tracks.

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::FutureExt;
use orgrun::{RequiredTasks, Run, State, TaskId};
use orgrun_git::{PlanEdit, TrackedPlan};
use orgrun_plan::StatusEditor;

use super::source::PlanSource;

pub(crate) fn create_tracked_plan(run: &Run, source: &PlanSource) -> TrackedPlan {
    let (path, run, source) = (get_tracked_path(source), run.clone(), source.clone());
    let prepare_edit = move |task| prepare_edit(run.clone(), source.clone(), task).boxed();
    TrackedPlan { path, prepare_edit: Arc::new(prepare_edit) }
}

/// Returns the path under which agents' changes are discarded. A directory of tasks can be directly
/// in the project's root, whose other files are not part of the plan.
pub(crate) fn get_tracked_path(source: &PlanSource) -> PathBuf {
    let is_backlog = ["backlog", ".backlog"].iter().any(|name| source.path.ends_with(name));
    if source.path.is_dir() && !is_backlog {
        source.path.join("tasks")
    } else {
        source.path.clone()
    }
}

async fn prepare_edit(
    run: Run,
    source: PlanSource,
    task: TaskId,
) -> Result<Option<PlanEdit>, String> {
    let find_plan_id = move |state: &State, _| state.find_plan_id(&task).cloned();
    let plan_id = run.read_state(RequiredTasks::Current, find_plan_id).await;
    let Some(plan_id) = plan_id.map_err(|error| error.to_string())? else { return Ok(None) };
    let list_editors = move || {
        StatusEditor::list_for_tasks(&source.path, source.options.tag.as_deref(), [plan_id].into())
    };
    let editors =
        tokio::task::spawn_blocking(list_editors).await.map_err(|error| error.to_string())?;
    let editor = editors.map_err(|error| error.to_string())?.pop();
    Ok(editor.map(|editor| PlanEdit {
        path: editor.path().into(),
        rewrite: Box::new(move |bytes| {
            editor.mark_finished(bytes).unwrap_or_else(|cause| {
                tracing::warn!(%cause, "the plan on the target branch could not be updated");
                None
            })
        }),
    }))
}
