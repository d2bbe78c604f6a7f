//! Models the pending alerts, and the problems that share one.

use std::collections::{BTreeMap, BTreeSet};

use orgrun::{Event, MailId, MailKind, Principal, ProblemId, ProblemKind, Seq, State, TurnId};

use super::{CheckResult, ReferenceModel, ensure};

#[derive(Default)]
pub(crate) struct AlertModel {
    pending: Vec<(MailId, Condition)>,
    incidents: Vec<Incident>,
    /// The condition of the latest `TurnSlow` or `RateLimitHit` event, whose mail follows it.
    latest_condition: Option<Condition>,
    /// The ids of the pending alerts after each entry that changed them.
    history: BTreeMap<Seq, Vec<MailId>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Condition {
    Problem(ProblemId),
    /// Holds the task's index.
    FailedTask(usize),
    SlowTurn(TurnId),
    /// Holds the index of the first agent with the provider's label.
    RateLimit(usize),
    Pause,
}

/// Escalated problems whose tasks are blocked by the same unavailable agents.
struct Incident {
    kind: ProblemKind,
    agents: BTreeSet<usize>,
    /// The first is the problem that the alert named.
    problems: Vec<ProblemId>,
    opened_seq: Seq,
}

impl ReferenceModel {
    /// Adds problem `id` to the oldest incident that reports its cause, and returns the entry that
    /// opened the newest one. Returns `None` if the problem requires an alert of its own.
    pub(super) fn join_incident(&mut self, id: ProblemId) -> Option<Seq> {
        use ProblemKind::{MembersExhausted, NoEligibleMember, NoRunner};
        let (kind, tasks) = (self.problems[&id].kind, &self.problems[&id].tasks);
        if !matches!(kind, NoEligibleMember | MembersExhausted | NoRunner) {
            return None;
        }
        let agents: BTreeSet<_> = tasks
            .iter()
            .flat_map(|index| self.tasks[*index].get_eligible_agents())
            .copied()
            .collect();
        let incidents = &mut self.alerts.incidents;
        let mut covering: Vec<_> = (incidents.iter_mut())
            .filter(|incident| incident.kind == kind && agents.is_subset(&incident.agents))
            .collect();
        let latest_seq = covering.iter().map(|incident| incident.opened_seq).max();
        if let Some(oldest) = covering.iter_mut().min_by_key(|incident| incident.problems[0]) {
            oldest.problems.push(id);
            return latest_seq;
        }
        incidents.push(Incident { kind, agents, problems: vec![id], opened_seq: self.seq });
        None
    }

    /// Updates the pending alerts and the incidents after the model has applied `event`.
    pub(super) fn track_alerts(&mut self, event: &Event) -> CheckResult {
        let mut alerts = std::mem::take(&mut self.alerts);
        let get_rate_limit = |agent| {
            let index = self.find_agent(agent)?;
            let label = &self.agents[index].profile.provider;
            let first = self.agents.iter().position(|other| other.profile.provider == *label);
            Ok(Condition::RateLimit(first.filter(|_| label.is_some()).unwrap_or(index)))
        };
        match event {
            Event::TurnSlow { turn } => alerts.latest_condition = Some(Condition::SlowTurn(*turn)),
            Event::RateLimitHit { agent, .. } => {
                alerts.latest_condition = Some(get_rate_limit(agent)?);
            }
            Event::MailSent { mail } if mail.to == Principal::User => {
                let condition = match (mail.kind, &mail.task) {
                    (MailKind::Escalation, _) => mail.problem.map(Condition::Problem),
                    (MailKind::TaskFailed, Some(task)) => {
                        Some(Condition::FailedTask(self.find_task(task)?))
                    }
                    (MailKind::TurnSlow | MailKind::RateLimit, _) => alerts.latest_condition,
                    (MailKind::LimitReached | MailKind::HostFailure, _) => Some(Condition::Pause),
                    _ => None,
                };
                alerts.pending.extend(condition.map(|condition| (mail.id, condition)));
            }
            Event::RateLimitLifted { agent } | Event::AgentRetried { agent } => {
                let lifted = get_rate_limit(agent)?;
                alerts.pending.retain(|(_, condition)| *condition != lifted);
            }
            Event::RunWentIdle {} => {
                alerts
                    .pending
                    .retain(|(_, condition)| !matches!(condition, Condition::RateLimit(_)));
            }
            Event::UserPaged { through } => alerts.pending.retain(|(id, _)| id > through),
            Event::RunArchived {} | Event::RunForked { .. } => {
                alerts.pending.clear();
                alerts.incidents.clear();
            }
            _ => {}
        }
        alerts.incidents.retain_mut(|incident| {
            incident.agents.retain(|index| !self.agents[*index].is_available());
            incident.problems.iter().any(|id| self.problems.contains_key(id))
        });
        alerts.pending.retain(|(_, condition)| match *condition {
            Condition::Problem(id) => {
                self.problems.contains_key(&id)
                    || alerts.incidents.iter().any(|incident| incident.problems[0] == id)
            }
            Condition::FailedTask(index) => {
                !self.tasks[index].replaced && !self.plan.is_closed(index)
            }
            Condition::SlowTurn(id) => self.get_turn(id).is_some_and(|turn| turn.ending.is_none()),
            Condition::RateLimit(_) => true,
            Condition::Pause => !self.is_active(),
        });
        self.alerts = alerts;
        Ok(())
    }

    /// Records the alerts that must be pending after the current entry.
    pub(super) fn record_pending_alerts(&mut self) {
        let ids: Vec<_> = self.alerts.pending.iter().map(|(id, _)| *id).collect();
        if self.alerts.history.values().next_back() != Some(&ids) {
            self.alerts.history.insert(self.seq, ids);
        }
    }

    /// Compares the alerts of `state` with those recorded for the same entry.
    pub(super) fn check_pending_alerts(&self, state: &State) -> CheckResult {
        let seq = state.seq();
        let actual: Vec<_> = state.alerts().map(|alert| alert.id).collect();
        let expected = self.alerts.history.range(..=seq).next_back().map(|(_, ids)| ids);
        ensure!(
            Alerts,
            expected == Some(&actual),
            "after entry {seq}, {actual:?} are pending instead of {expected:?}"
        );
        Ok(())
    }
}
