//! Descriptions of problems, for the coordinator and the user.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::gate_status::{describe_approval, describe_question};
use crate::state::{AgentSet, Problem};
use crate::{
    AgentId, Alert, Mail, ProblemId, ProblemKind, Remedy, State, TaskId, Text, Time, limits,
};

/// The number of tasks or agents that a description names.
const MAX_LISTED_ITEMS: usize = 10;
const ERROR_BYTES: usize = 300;

/// Work that cannot proceed without intervention.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ProblemView {
    /// The problem's id.
    pub id: ProblemId,
    /// The cause of the problem.
    pub kind: ProblemKind,
    /// The affected tasks. Failed or cancelled dependencies are followed by their dependents.
    pub task_ids: Vec<TaskId>,
    /// The recipient, if `kind` is `mail_undeliverable`.
    pub agent: Option<AgentId>,
    /// The time at which the problem was raised.
    pub since: Time,
    /// Whether the problem has been escalated to the user.
    pub escalated: bool,
    /// A description of the problem.
    pub text: String,
    /// The action with which the user can resolve the problem.
    pub remedy: Remedy,
    /// The remedy as a shell command. The core leaves it empty, and the engine renders it.
    pub command: String,
}

impl State {
    /// Returns the open problems, oldest first.
    pub fn problems(&self) -> impl Iterator<Item = ProblemView> {
        self.problems.open.iter().map(|(id, problem)| {
            let remedy = self.get_problem_remedy(problem);
            ProblemView {
                id: *id,
                kind: problem.kind,
                task_ids: self.iter_affected_tasks(problem).cloned().collect(),
                agent: problem.agent.map(|index| self.registry[index].id().clone()),
                since: problem.since,
                escalated: !self.problems.unescalated.contains(id),
                text: self.describe_problem(problem),
                command: String::new(),
                remedy,
            }
        })
    }

    pub(crate) fn build_alert(&self, mail: &Mail, remedy: Option<Remedy>) -> Alert {
        let problem = mail.problem.and_then(|id| self.problems.open.get(&id));
        let incident = problem.and_then(|problem| self.problems.incidents.get(&problem.incident?));
        let problem_ids = incident
            .map_or(Vec::from_iter(&mail.problem), |incident| incident.problems.iter().collect());
        let mut alert = Alert {
            run: self.run().clone(),
            id: mail.id,
            at: self.last_entry.at,
            kind: Text::new_static(
                problem.map_or(mail.kind.as_str(), |problem| problem.kind.as_str()),
            ),
            task_ids: Vec::from_iter(mail.task.clone()),
            text: mail.text.clone(),
            remedy,
        };
        let problems = problem_ids.into_iter().filter_map(|id| self.problems.open.get(id));
        alert.add_tasks(problems.flat_map(|problem| self.iter_affected_tasks(problem)));
        alert
    }

    pub(crate) fn render_notice(&self) -> String {
        let mut text =
            String::from("This work is stuck. Repair what you can; the rest will go to the user.");
        for problem in self
            .problems
            .repairable
            .iter()
            .map(|id| &self.problems.open[id])
            .take(2 * MAX_LISTED_ITEMS)
        {
            let advice = match problem.kind {
                ProblemKind::NoEligibleMember => {
                    "Set an owner or eligible_member_ids with task_update."
                }
                ProblemKind::MembersExhausted | ProblemKind::NoRunner => {
                    "Use task_reassign if another member can do it."
                }
                ProblemKind::TaskHeld => {
                    "Use task_create with replaces and a changed approach, or task_cancel."
                }
                ProblemKind::DependencyFailed | ProblemKind::DependencyCancelled => {
                    "Use task_create with replaces, or update or cancel the tasks that wait."
                }
                ProblemKind::Question
                | ProblemKind::StartApproval
                | ProblemKind::Approval
                | ProblemKind::Review
                | ProblemKind::BaseFailing
                | ProblemKind::JobFailed
                | ProblemKind::MailUndeliverable => "Only the user can mend this.",
            };
            text += &format!("\n- {} {advice}", self.describe_problem(problem));
        }
        if let omitted_count @ 1.. =
            self.problems.repairable.len().saturating_sub(2 * MAX_LISTED_ITEMS)
        {
            text += &format!("\n- {omitted_count} more problems: see team_status.");
        }
        text
    }

    fn iter_affected_tasks<'a>(&'a self, problem: &'a Problem) -> impl Iterator<Item = &'a TaskId> {
        let ended =
            self.graph.iter_nodes(&problem.tasks).filter(|(_, node)| !node.task.status.is_open());
        let dependents: std::collections::BTreeSet<_> =
            ended.flat_map(|(_, node)| &node.dependents).collect();
        problem.tasks.iter().chain(dependents).map(|index| self.graph.id(*index))
    }

    pub(crate) fn get_problem_remedy(&self, problem: &Problem) -> Remedy {
        match (self.graph.iter_nodes(&problem.tasks).next(), problem.agent) {
            _ if problem.kind == ProblemKind::StartApproval
                && (problem.tasks.len() > 1 || self.needs_plan_approval) =>
            {
                Remedy::Approve { task: None }
            }
            (Some((_, node)), _) => self.get_task_remedy(problem.kind, node),
            (None, Some(index)) if !self.registry.exhausted.contains(index) => {
                Remedy::StartWorker { agent: self.registry[index].id().clone() }
            }
            (None, _) => Remedy::Retry { task: None },
        }
    }

    pub(crate) fn describe_problem(&self, problem: &Problem) -> String {
        let iter_nodes = || self.graph.iter_nodes(&problem.tasks).map(|(_, node)| node);
        let tasks = limits::format_list(
            problem.tasks.iter().map(|index| self.graph.id(*index)),
            MAX_LISTED_ITEMS,
        );
        let agents = iter_nodes()
            .take(MAX_LISTED_ITEMS)
            .fold(problem.agent.map_or_default(AgentSet::singleton), |set, node| {
                set | self.get_eligible_agents(node)
            });
        let format_agents =
            |agents| limits::format_list(self.registry.iter_ids(agents), MAX_LISTED_ITEMS);
        let format_detail = |label: &str, text: Option<&Text>| match text
            .map(|text| limits::truncate_start(&text.trim().into(), ERROR_BYTES))
        {
            Some(text) if !text.is_empty() => {
                format!(" {label}: {:?}.", text.trim_end_matches('.'))
            }
            _ => String::new(),
        };
        let format_agent_error = || {
            format_detail(
                "Last error",
                agents.iter().find_map(|index| self.registry[index].last_error.as_ref()),
            )
        };
        match problem.kind {
            ProblemKind::NoEligibleMember => {
                format!("Nobody may take {tasks}: there is no owner and no eligible member.")
            }
            ProblemKind::MembersExhausted => {
                format!(
                    "Nobody is left to take {tasks}: {} used up all retries.{}",
                    format_agents(agents),
                    format_agent_error()
                )
            }
            ProblemKind::NoRunner => {
                format!(
                    "Nobody is there to take {tasks}: no worker has come for {}.",
                    format_agents(agents - self.registry.exhausted)
                )
            }
            ProblemKind::TaskHeld
                if let Some(text) = iter_nodes().find_map(|node| self.describe_rounds(node)) =>
            {
                format!("{tasks} {text}")
            }
            ProblemKind::Question => {
                format!("{tasks} {}", iter_nodes().next().map_or_default(describe_question))
            }
            ProblemKind::StartApproval => {
                format!("Your approval is needed before {tasks} can start.")
            }
            ProblemKind::Approval => {
                format!("{tasks} {}", iter_nodes().next().map_or_default(describe_approval))
            }
            ProblemKind::Review => format!(
                "{tasks} needs your review, because no reviewer other than its authors is available."
            ),
            ProblemKind::BaseFailing => self.describe_failing_base(),
            ProblemKind::JobFailed => format!(
                "Checks and merges have stopped. {}",
                self.pipeline.job_error.as_deref().unwrap_or_default().trim_end()
            ),
            ProblemKind::TaskHeld => {
                let error = iter_nodes()
                    .find_map(|node| node.task.attempts.last()?.end.as_ref()?.error.as_ref());
                format!(
                    "{tasks} failed every attempt, and is held.{}",
                    format_detail("Last error", error)
                )
            }
            ProblemKind::DependencyFailed | ProblemKind::DependencyCancelled => {
                let dependents = limits::format_list(
                    self.iter_affected_tasks(problem).skip(problem.tasks.len()),
                    MAX_LISTED_ITEMS,
                );
                let outcome = if problem.kind == ProblemKind::DependencyFailed {
                    "failed"
                } else {
                    "was cancelled"
                };
                let reason = format_detail(
                    "Reason",
                    iter_nodes().find_map(|node| node.task.reason.as_ref()),
                );
                format!("{tasks} {outcome}, so {dependents} can't start.{reason}")
            }
            ProblemKind::MailUndeliverable if agents.is_subset(self.registry.exhausted) => {
                format!(
                    "Mail waits for {}, who used up all retries.{}",
                    format_agents(agents),
                    format_agent_error()
                )
            }
            ProblemKind::MailUndeliverable => {
                format!("Mail waits for {}, for whom no worker has come.", format_agents(agents))
            }
        }
    }
}
