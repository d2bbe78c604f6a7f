//! A checklist that the simulated user edits at random and synchronizes with the run.

use orgrun::{Control, PlanSync, Priority, SyncScope, TaskId, TaskSpec};

use super::SimulatedClient;

const ITEM_COUNT: usize = 4;

/// Sends a new version of the checklist, and then acknowledges its completed items.
pub(super) async fn sync_random_plan(client: &mut SimulatedClient) {
    let rng = &mut client.rng;
    let scope =
        rng.pick_from([SyncScope::All, SyncScope::All, SyncScope::Closed { unstarted_turn: None }]);
    let mut sync = PlanSync { plan: "tasks.md".into(), scope, ..PlanSync::default() };
    let mut ids: Vec<TaskId> =
        (0..ITEM_COUNT).map(|index| format!("item-{index}").into()).collect();
    if rng.sample_one_in(4) {
        ids.reverse();
    }
    for id in &ids {
        if rng.sample_one_in(4) {
            sync.finished.push(id.clone());
        } else if rng.sample_one_in(8) {
            sync.withdrawn.push(id.clone());
        } else {
            let priority = Priority::try_from(rng.pick_from([1, 2, 2])).unwrap_or_default();
            let previous_id = sync.tasks.last().and_then(|task| task.id.clone());
            sync.tasks.push(TaskSpec { priority, ..TaskSpec::new(id, "Item") }.after(previous_id));
        }
    }
    client.recorder.lock().model.plan.request = Some(sync.clone());
    client.call_and_discard(Control::SyncPlan(Box::new(sync))).await;
    client.call_and_discard(Control::AcknowledgeCompletions { tasks: ids }).await;
}
