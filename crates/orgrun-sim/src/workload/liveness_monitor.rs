//! Detects liveness violations: actions that are due and never happen.

use std::sync::Arc;

use orgrun::{Clock, Policy, Span};

use crate::check::LivenessObligation;
use crate::environment::{Environment, FAULT_GRACE_PERIOD, RunRecorder, sleep};
use crate::{Rule, RunnerKind};

/// Reports an obligation that is due at two consecutive checks with no fault between them.
pub(crate) async fn monitor_liveness(environment: Arc<Environment>, recorder: Arc<RunRecorder>) {
    let (mut previous_obligations, mut policy) = (Vec::new(), Policy::default());
    loop {
        let stale_after = recorder.lock().model.policy.stale_after;
        let interval = Span(stale_after.0 + FAULT_GRACE_PERIOD.0);
        sleep(interval).await;
        let (now, time_since_fault) = (environment.now(), environment.get_time_since_fault());
        let record = recorder.lock();
        let mut obligations = record.model.list_obligations(now, time_since_fault);
        obligations.extend(record.list_undelivered_turns());
        obligations.retain(|obligation| is_engine_obligation(&environment, obligation));
        if let Some(obligation) =
            obligations.iter().find(|obligation| previous_obligations.contains(*obligation))
            && time_since_fault > interval
            && policy == record.model.policy
        {
            let detail =
                format!("{obligation:?} has been due for {interval} in run {}", recorder.name);
            return environment.first_violation.record(Rule::Progress.build_violation(detail));
        }
        previous_obligations = obligations;
        policy.clone_from(&record.model.policy);
    }
}

/// Whether the engine alone can meet `obligation`. A remote worker may not be polling, and an agent
/// without a runner can only be reported as absent.
fn is_engine_obligation(environment: &Environment, obligation: &LivenessObligation) -> bool {
    let LivenessObligation::Wake { agent, is_absent, .. } = obligation else { return true };
    match environment.scenario.get_agent_config(agent).runner_kind {
        RunnerKind::InProcess | RunnerKind::Pulled => true,
        RunnerKind::Remote => false,
        RunnerKind::Absent => !is_absent,
    }
}
