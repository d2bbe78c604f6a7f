//! Selects the remedy for a problem or a pause.

use crate::state::Node;
use crate::{Cost, PauseCause, ProblemKind, Remedy, Span, State, Time};

impl State {
    pub(crate) fn get_task_remedy(&self, kind: ProblemKind, node: &Node) -> Remedy {
        let (registry, task) = (&self.registry, node.task.id.clone());
        let get_agent_id = |index| registry[index].id().clone();
        // A member that has never started a turn may have no runner either.
        let has_known_runner =
            |index: &_| kind != ProblemKind::NoRunner || registry[*index].turns > 0;
        let available =
            (registry.members - registry.get_unavailable()).iter().find(has_known_runner);
        match (kind, available) {
            (ProblemKind::NoEligibleMember | ProblemKind::NoRunner, Some(member)) => {
                Remedy::Reassign { task, owner: get_agent_id(member) }
            }
            (ProblemKind::NoEligibleMember, None) => match registry.members.first() {
                Some(member) => Remedy::Reassign { task, owner: get_agent_id(member) },
                None => Remedy::Cancel { task },
            },
            (ProblemKind::NoRunner, None) => {
                match (self.get_eligible_agents(node) - registry.exhausted).first() {
                    Some(member) => Remedy::StartWorker { agent: get_agent_id(member) },
                    None => Remedy::Retry { task: Some(task) },
                }
            }
            (ProblemKind::Question, _) => Remedy::Answer { task },
            (ProblemKind::StartApproval, _) if self.needs_plan_approval => {
                Remedy::Approve { task: None }
            }
            (ProblemKind::StartApproval | ProblemKind::Approval | ProblemKind::Review, _) => {
                Remedy::Approve { task: Some(task) }
            }
            (
                ProblemKind::MembersExhausted
                | ProblemKind::MailUndeliverable
                | ProblemKind::BaseFailing
                | ProblemKind::JobFailed,
                _,
            ) => Remedy::Retry { task: None },
            (
                ProblemKind::TaskHeld
                | ProblemKind::DependencyFailed
                | ProblemKind::DependencyCancelled,
                _,
            ) => Remedy::Retry { task: Some(task) },
        }
    }

    pub(crate) fn describe_pause(&self, cause: PauseCause) -> String {
        match cause {
            PauseCause::User => "The run is paused.".into(),
            PauseCause::Copied => "The run is a copy, and paused until you resume it.".into(),
            PauseCause::HostFailure => {
                "The run paused itself because the host could not prepare a turn.".into()
            }
            PauseCause::MaxFruitlessTurns => {
                format!(
                    "The run paused itself: {} turns in a row completed no task.",
                    self.policy.max_fruitless_turns
                )
            }
            PauseCause::MaxTaskGenerations => format!(
                "The run paused itself: agents created tasks {} generations deep with no action of yours.",
                self.policy.max_task_generations
            ),
            PauseCause::MaxTurns
            | PauseCause::MaxTokens
            | PauseCause::MaxCost
            | PauseCause::MaxDuration => {
                format!("The run paused itself at its {cause} limit.")
            }
        }
    }

    /// Returns a `Resume` that sets each reached limit to twice its usage. Otherwise the run would
    /// pause again immediately.
    pub(crate) fn get_pause_remedy(&self, now: Time) -> Remedy {
        let mut policy = self.policy.clone();
        let raise_limit = |used: u64, limit: u64| {
            if used >= limit { used.max(1).saturating_mul(2) } else { limit }
        };
        policy.max_turns =
            policy.max_turns.map(|limit| raise_limit(self.turns.len() as u64, limit));
        policy.max_tokens = policy.max_tokens.map(|limit| raise_limit(self.usage.tokens(), limit));
        policy.max_cost =
            policy.max_cost.map(|limit| Cost(raise_limit(self.usage.cost.0, limit.0)));
        let active_duration = self.get_active_duration(now);
        let round_up_to_minutes =
            |span: u64| Span(span.next_multiple_of(Span::minutes(1).0)).min(Span::MAX);
        policy.max_duration = policy.max_duration.map(|limit| {
            if active_duration >= limit {
                round_up_to_minutes(raise_limit(active_duration.0, 0))
            } else {
                limit
            }
        });
        Remedy::Resume { policy: policy.diff_from(&self.policy) }
    }
}
