//! The open problems, and the diagnosis of tasks that cannot proceed without intervention.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{AgentIndex, AgentSet, Node, State, SubmissionStep, TaskIndex};
use crate::{MailId, ProblemId, ProblemKind, TaskStatus, Time};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Problem {
    pub kind: ProblemKind,
    pub tasks: BTreeSet<TaskIndex>,
    pub agent: Option<AgentIndex>,
    pub since: Time,
    /// The incident that it joined when it was escalated, if its tasks are unassignable.
    pub incident: Option<ProblemId>,
}

/// The reason why ready tasks are unassignable: the kind of problem, and the unavailable members
/// that are eligible for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct UnassignableCause {
    pub kind: ProblemKind,
    pub agents: AgentSet,
}

impl UnassignableCause {
    /// Whether an alert about this cause already reports `other`.
    pub fn covers(self, other: Self) -> bool {
        self.kind == other.kind && other.agents.is_subset(self.agents)
    }
}

/// The escalated problems that share one cause, and therefore one alert.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Incident {
    /// A member that becomes available is removed, so that its next outage is reported.
    pub cause: UnassignableCause,
    pub problems: BTreeSet<ProblemId>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Problems {
    pub open: BTreeMap<ProblemId, Problem>,
    pub last_id: ProblemId,
    pub unescalated: BTreeSet<ProblemId>,
    /// The open problems that the coordinator's notices list.
    pub repairable: BTreeSet<ProblemId>,
    /// Keyed by the problem that opened the incident.
    pub incidents: BTreeMap<ProblemId, Incident>,
    /// The tasks whose diagnosis differs from the kind of their recorded problem.
    pub reclassified_tasks: BTreeSet<TaskIndex>,
    /// Notices sent since the last new problem or change of status.
    pub notices_sent: u32,
    pub last_notice_at: Time,
    pub unread_notice: Option<MailId>,
}

impl Problems {
    /// Returns the oldest incident whose alert reports `cause`.
    pub fn find_incident(&self, cause: UnassignableCause) -> Option<ProblemId> {
        self.incidents.iter().find(|(_, incident)| incident.cause.covers(cause)).map(|(id, _)| *id)
    }

    pub fn get_recorded_kind(&self, node: &Node) -> Option<ProblemKind> {
        Some(self.open.get(&node.problem?)?.kind)
    }
}

impl State {
    /// Returns the task's owner if it has one, and otherwise the members that may claim it.
    pub(crate) fn get_eligible_agents(&self, node: &Node) -> AgentSet {
        match &node.task.owner {
            Some(owner) => self.registry.find(owner.as_str()).map_or_default(AgentSet::singleton),
            None => self.registry.resolve_names(&node.task.eligible_member_ids),
        }
    }

    /// Returns `None` unless `problem` is about ready tasks that no member can take.
    pub(crate) fn get_unassignable_cause(&self, problem: &Problem) -> Option<UnassignableCause> {
        match problem.kind {
            ProblemKind::NoEligibleMember
            | ProblemKind::MembersExhausted
            | ProblemKind::NoRunner => {
                let nodes = self.graph.iter_nodes(&problem.tasks);
                let agents = nodes.fold(AgentSet::default(), |set, (_, node)| {
                    set | self.get_eligible_agents(node)
                });
                Some(UnassignableCause { kind: problem.kind, agents })
            }
            ProblemKind::TaskHeld
            | ProblemKind::DependencyFailed
            | ProblemKind::DependencyCancelled
            | ProblemKind::MailUndeliverable
            | ProblemKind::Question
            | ProblemKind::StartApproval
            | ProblemKind::Approval
            | ProblemKind::Review
            | ProblemKind::BaseFailing
            | ProblemKind::JobFailed => None,
        }
    }

    /// Returns the kind of problem that the task currently has, if any.
    pub(crate) fn diagnose_task(&self, node: &Node) -> Option<ProblemKind> {
        let has_dependents = !node.dependents.is_empty();
        match node.task.status {
            TaskStatus::Failed => has_dependents.then_some(ProblemKind::DependencyFailed),
            TaskStatus::Cancelled => has_dependents.then_some(ProblemKind::DependencyCancelled),
            TaskStatus::InProgress | TaskStatus::Completed => None,
            TaskStatus::Submitted => match node.state.as_submitted()?.step {
                SubmissionStep::Approval => Some(ProblemKind::Approval),
                SubmissionStep::Review if node.state.get_review_turn().is_none() => self
                    .get_eligible_reviewers(node)
                    .is_subset(self.registry.get_unavailable())
                    .then_some(ProblemKind::Review),
                SubmissionStep::Unstaged
                | SubmissionStep::Checking
                | SubmissionStep::Review
                | SubmissionStep::Queued => None,
            },
            TaskStatus::Pending if node.state.needs_answer() => Some(ProblemKind::Question),
            TaskStatus::Pending if node.state.needs_start_approval() => {
                Some(ProblemKind::StartApproval)
            }
            TaskStatus::Pending if node.state.is_held() => Some(ProblemKind::TaskHeld),
            TaskStatus::Pending if !node.is_ready() => None,
            TaskStatus::Pending => match self.get_eligible_agents(node) {
                eligible_agents if eligible_agents.is_empty() => {
                    Some(ProblemKind::NoEligibleMember)
                }
                eligible_agents if eligible_agents.is_subset(self.registry.exhausted) => {
                    Some(ProblemKind::MembersExhausted)
                }
                eligible_agents => eligible_agents
                    .is_subset(self.registry.get_unavailable())
                    .then_some(ProblemKind::NoRunner),
            },
        }
    }

    /// Returns the unavailable agents that have waking mail. A notice is excluded, because its
    /// problems are escalated to the user.
    pub(crate) fn find_undeliverable_agents(&self) -> AgentSet {
        let mut agents = self.registry.with_waking_mail & self.registry.get_unavailable();
        if agents.contains(AgentIndex::COORDINATOR)
            && self.registry[AgentIndex::COORDINATOR].has_only_notice()
        {
            agents.set_membership(AgentIndex::COORDINATOR, false);
        }
        agents
    }
}
