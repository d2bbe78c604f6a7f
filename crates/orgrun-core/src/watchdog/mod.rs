//! The watchdog: a pure function of the state, the runners' liveness and the time.

mod dispatch;
mod finding;
mod jobs;
mod liveness;
mod overdue;
mod problems;
mod spending;
mod waits;

pub use finding::WatchdogFinding;
pub(crate) use liveness::RunnerLiveness;

use crate::decide::DecisionContext;
use crate::state::RunLifecycle;
use crate::{Event, State, Time};

/// Returns the highest-priority finding and the events that resolve it.
///
/// The caller applies the events and repeats the call until it returns `None`. Each check reads an
/// index that `evolve` maintains, so the cost is proportional to the changes in the log entry.
pub(crate) fn inspect(
    state: &State,
    liveness: &RunnerLiveness,
    now: Time,
) -> Option<(WatchdogFinding, Vec<Event>)> {
    if state.seq() == 0 || state.lifecycle == RunLifecycle::Starting || state.status().is_final() {
        return None;
    }
    let mut context = DecisionContext::new(state, now);
    let finding = (context.end_overdue_turn(liveness))
        .or_else(|| context.stop_spending())
        .or_else(|| context.end_waits())
        .or_else(|| context.cancel_obsolete_jobs())
        .or_else(|| context.stage_submission())
        .or_else(|| context.start_job())
        .or_else(|| context.release_resumed_tasks())
        .or_else(|| context.queue_ready_tasks())
        .or_else(|| context.track_runners(liveness))
        .or_else(|| context.clear_problems())
        .or_else(|| context.raise_problems())
        .or_else(|| context.withdraw_notice())
        .or_else(|| context.escalate_problems())
        .or_else(|| context.notify_coordinator())
        .or_else(|| context.start_turn(liveness))
        .or_else(|| context.mark_idle())?;
    Some((finding, context.into_events()))
}

/// Returns the time of the next inspection, unless a command arrives first.
pub(crate) fn next_deadline(state: &State, liveness: &RunnerLiveness) -> Option<Time> {
    if !state.is_active() {
        return liveness.get_earliest_deadline().filter(|_| !state.registry.running.is_empty());
    }
    let deadlines = [
        liveness.get_earliest_deadline(),
        state.get_next_wait_end(),
        state.get_next_notice_wait().map(|wait| wait.until),
        state.list_escalations().next().map(|(_, wait)| wait.until),
    ];
    deadlines.into_iter().flatten().min()
}
