//! The actions that a run requires from the user.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::state::RunLifecycle;
use crate::{ProblemId, Remedy, State, limits};

/// The number of failed tasks that are listed individually.
const MAX_LISTED_FAILURES: usize = 10;
const REASON_BYTES: usize = 300;

/// A condition that only the user can resolve.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Need {
    /// A description of the condition.
    pub text: String,
    /// The action that resolves the condition.
    pub remedy: Remedy,
    /// The remedy as a shell command. The core leaves it empty, and the engine renders it.
    pub command: String,
    /// The id of the underlying problem, if any.
    #[serde(default)]
    pub problem: Option<ProblemId>,
}

impl State {
    /// Lists the pause, the escalated problems, and the failed tasks that the coordinator will not
    /// replace.
    pub(super) fn list_needs(&self) -> Vec<Need> {
        let build_need =
            |text, remedy: Remedy| Need { text, remedy, command: String::new(), problem: None };
        let mut needs = Vec::new();
        if let RunLifecycle::Paused { cause, .. } = self.lifecycle {
            needs.push(build_need(
                self.describe_pause(cause),
                self.get_pause_remedy(self.last_entry.at),
            ));
        }
        let escalated = self.problems().filter(|problem| problem.escalated);
        needs.extend(escalated.map(|problem| Need {
            problem: Some(problem.id),
            ..build_need(problem.text, problem.remedy)
        }));

        let can_coordinator_retry =
            self.is_coordinator_available() && self.lifecycle != RunLifecycle::Idle;
        if !can_coordinator_retry && !self.status().is_final() {
            let mut failed = self
                .graph
                .iter_nodes(&self.graph.unreplaced_failures)
                .filter(|(_, node)| node.problem.is_none());
            for (_, node) in failed.by_ref().take(MAX_LISTED_FAILURES) {
                let (task, reason) =
                    (node.task.id.clone(), node.task.reason.clone().unwrap_or_default());
                let text = format!(
                    "{task} failed: {:?}.",
                    limits::truncate_end(&reason, REASON_BYTES).trim_end_matches('.')
                );
                needs.push(build_need(text, Remedy::Retry { task: Some(task) }));
            }
            if let omitted_count @ 1.. = failed.count() {
                needs.push(build_need(
                    format!("{omitted_count} more tasks failed."),
                    Remedy::Retry { task: None },
                ));
            }
        }
        needs
    }
}
