//! The `upgrade` fault: a restart after which format 2 entries follow a format 1 log.

use orgrun::{CallId, Control, Request};
use serde_json::json;

use super::SimulatedClient;
use crate::Fault;
use crate::coverage::Probe;
use crate::environment::{Release, sleep};

/// The maximum number of tasks that may be created after the user has set `max_tasks`.
const MAX_ADDITIONAL_TASKS: u64 = 4;

/// Upgrades the host once, if the scenario has `Fault::Upgrade`. The user then sets `max_tasks`,
/// and retries `earlier_call`, whose receipt is in format 1.
pub(crate) async fn inject_upgrade(mut client: SimulatedClient, earlier_call: (CallId, Request)) {
    let environment = client.environment.clone();
    if !environment.is_fault_enabled(Fault::Upgrade) {
        return;
    }
    sleep(client.rng.sample_fraction(environment.scenario.get_fault_duration(), 10, 70)).await;
    environment.lock().coverage.add_fault(Fault::Upgrade);
    environment.lock().release = Release::UpgradePending;
    client.rng.pick_from([&environment.crash, &environment.shutdown]).notify_one();
    environment.upgraded.notified().await;

    let task_count = client.recorder.lock().model.tasks.len() as u64;
    let changes =
        json!({"max_tasks": task_count + client.rng.sample_range(0, MAX_ADDITIONAL_TASKS)});
    client.call_and_discard(Control::Policy { changes: changes.into() }).await;
    // The client reports a violation unless the reply is a replay of the stored receipt.
    let (call_id, request) = earlier_call;
    if client.call_with_id(call_id, request).await.is_ok() {
        environment.lock().coverage.add_probe(Probe::ReplayAfterUpgrade);
    }
}
