//! Applies the events that raise, clear and escalate problems.

use std::collections::BTreeSet;

use crate::state::{AgentIndex, AlertSubject, Incident, Problem, TaskIndex};
use crate::{AgentId, ProblemId, ProblemKind, State, TaskId};

impl State {
    pub(super) fn raise_problem(
        &mut self,
        id: ProblemId,
        kind: ProblemKind,
        tasks: &[TaskId],
        agent: Option<&AgentId>,
    ) {
        let tasks: Vec<_> = tasks.iter().filter_map(|id| self.graph.find(id)).collect();
        let agent = agent.and_then(|id| self.registry.find(id.as_str()));
        let problem = Problem {
            kind,
            tasks: tasks.iter().copied().collect(),
            agent,
            since: self.last_entry.at,
            incident: None,
        };
        self.problems.open.insert(id, problem);
        self.problems.unescalated.insert(id);
        self.problems.last_id = id;
        if !kind.is_for_user() {
            self.problems.repairable.insert(id);
            self.problems.notices_sent = 0;
        } else if !kind.is_decision() {
            self.pipeline.problem = Some(id);
        }
        self.set_problem(Some(id), &tasks, agent);
    }

    pub(super) fn clear_problem(&mut self, id: ProblemId, tasks: &[TaskId]) {
        let Some(problem) = self.problems.open.get_mut(&id) else { return };
        let tasks = tasks.iter().filter_map(|id| self.graph.find(id));
        let tasks: Vec<_> = tasks.filter(|index| problem.tasks.remove(index)).collect();
        let (agent, incident_id) = (problem.agent, problem.incident.unwrap_or(id));
        if problem.tasks.is_empty() {
            self.problems.open.remove(&id);
            self.problems.repairable.remove(&id);
            self.pipeline.problem.take_if(|problem| *problem == id);
            self.problems.unescalated.remove(&id);
            let is_resolved =
                self.problems.incidents.get_mut(&incident_id).is_none_or(|incident| {
                    incident.problems.remove(&id);
                    incident.problems.is_empty()
                });
            if is_resolved {
                self.problems.incidents.remove(&incident_id);
                self.alerts.resolve(AlertSubject::Problem(incident_id));
            }
        }
        self.set_problem(None, &tasks, agent);
    }

    /// Marks problem `id` as escalated. Unassignable tasks join the incident of their cause, or
    /// open one, and are added to its alert if that is still pending.
    pub(super) fn escalate_problem(&mut self, id: ProblemId) {
        self.problems.unescalated.remove(&id);
        let Some(problem) = self.problems.open.get(&id) else { return };
        let Some(cause) = self.get_unassignable_cause(problem) else { return };
        let incident_id = self.problems.find_incident(cause).unwrap_or(id);
        if let Some(alert) = self.alerts.find_mut(AlertSubject::Problem(incident_id)) {
            alert.add_tasks(problem.tasks.iter().map(|index| self.graph.id(*index)));
        }
        let incident = self.problems.incidents.entry(incident_id);
        incident.or_insert(Incident { cause, problems: BTreeSet::new() }).problems.insert(id);
        self.problems.open.entry(id).and_modify(|problem| problem.incident = Some(incident_id));
    }

    fn set_problem(
        &mut self,
        problem: Option<ProblemId>,
        tasks: &[TaskIndex],
        agent: Option<AgentIndex>,
    ) {
        for index in tasks {
            if let Some(node) = self.graph.node_mut(*index) {
                node.problem = problem;
            }
            self.update_diagnosis(*index);
        }
        if let Some(agent) = agent {
            self.registry[agent].mail_problem = problem;
            self.registry.mail_problems.set_membership(agent, problem.is_some());
        }
    }
}
