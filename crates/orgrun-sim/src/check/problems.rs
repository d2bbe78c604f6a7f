//! Checks which work is reported as a problem, and the schedule of notices and escalations.

use orgrun::{AgentId, MailKind, Principal, ProblemId, ProblemKind, TaskId, TaskStatus};

use super::model::{Problem, Task, Wait};
use super::{COORDINATOR, CheckResult, Gate, ReferenceModel, Rule, ensure};

impl ReferenceModel {
    pub(super) fn raise_problem(
        &mut self,
        id: ProblemId,
        kind: ProblemKind,
        tasks: &[TaskId],
        agent: Option<&AgentId>,
    ) -> CheckResult {
        let tasks: Vec<_> =
            tasks.iter().map(|id| self.find_task(id)).collect::<CheckResult<_>>()?;
        for index in &tasks {
            let task = &mut self.tasks[*index];
            ensure!(Problems, task.problem.replace(kind).is_none(), "{} has two problems", task.id);
            let is_repeated = matches!(
                kind,
                ProblemKind::Question | ProblemKind::StartApproval | ProblemKind::Approval
            ) && self.expected.cleared_problems.contains(&(*index, kind));
            ensure!(Notices, !is_repeated, "{} alerts twice for one {kind}", task.id);
        }
        let agent = agent.map(|id| self.find_agent(id)).transpose()?;
        self.problems.insert(id, Problem { kind, tasks, agent, since: self.now, escalated: false });
        if !is_for_user(kind) {
            self.notices.clear();
        }
        Ok(())
    }

    fn get_open_problem(&mut self, id: ProblemId) -> CheckResult<&mut Problem> {
        self.problems
            .get_mut(&id)
            .ok_or_else(|| Rule::Problems.build_violation(format!("{id} is not open")))
    }

    pub(super) fn clear_problem(&mut self, id: ProblemId, tasks: &[TaskId]) -> CheckResult {
        let mut remaining = std::mem::take(&mut self.get_open_problem(id)?.tasks);
        for task in tasks {
            let index = self.find_task(task)?;
            let kind = self.tasks[index].problem.take().filter(|kind| is_for_user(*kind));
            self.expected.cleared_problems.extend(kind.map(|kind| (index, kind)));
        }
        remaining.retain(|index| self.tasks[*index].problem.is_some());
        if remaining.is_empty() {
            self.problems.remove(&id);
        } else {
            self.get_open_problem(id)?.tasks = remaining;
        }
        Ok(())
    }

    fn has_repairable_problem(&self) -> bool {
        self.problems.values().any(|problem| !is_for_user(problem.kind))
    }

    fn is_coordinator_available(&self) -> bool {
        self.has_coordinator && self.agents[COORDINATOR].is_available()
    }

    pub(super) fn get_escalation_wait(&self, problem: &Problem) -> Wait {
        let until = problem.since + self.sum_backoff_schedule();
        let is_repairable = self.is_coordinator_available() && !is_for_user(problem.kind);
        let until = if is_repairable { until } else { problem.since };
        Wait { from: problem.since, until }
    }

    pub(super) fn escalate_problem(&mut self, id: ProblemId) -> CheckResult {
        let was_escalated = std::mem::replace(&mut self.get_open_problem(id)?.escalated, true);
        ensure!(Notices, !was_escalated, "{id} was escalated twice");
        let incident_seq = self.join_incident(id);
        let is_due = self.get_escalation_wait(&self.problems[&id]).is_over(self.now)
            || incident_seq == Some(self.seq);
        ensure!(Notices, is_due, "{id} was escalated before its deadline");
        if incident_seq.is_none() {
            self.expected.reports.push((MailKind::Escalation, Principal::User));
        }
        Ok(())
    }

    /// Returns the wait before the next notice, or `None` if no notice may be sent.
    pub(super) fn get_notice_wait(&self) -> Option<Wait> {
        let (sent_count, backoff) = (self.notices.len(), &self.policy.backoff);
        let is_required =
            self.has_repairable_problem() && self.is_active() && self.is_coordinator_available();
        (is_required && sent_count < backoff.len()).then(|| match self.notices.last() {
            Some(&from) => Wait { from, until: from + backoff[sent_count - 1] },
            None => Wait { from: self.now, until: self.now },
        })
    }

    pub(super) fn count_notice(&mut self) -> CheckResult {
        let is_due = self.get_notice_wait().is_some_and(|wait| wait.is_over(self.now));
        ensure!(Notices, is_due, "notice {} is early or over budget", self.notices.len() + 1);
        ensure!(
            Notices,
            self.find_unread_notice().is_none(),
            "a notice was sent while another was unread"
        );
        self.notices.push(self.now);
        Ok(())
    }

    pub(super) fn check_notices(&self) -> CheckResult {
        let is_obsolete = !self.has_repairable_problem() && self.find_unread_notice().is_some();
        ensure!(Notices, !is_obsolete, "a notice remains unread after its problems were cleared");
        let is_late = self.get_notice_wait().is_some_and(|wait| self.now >= wait.until);
        ensure!(Notices, !is_late, "a notice to the coordinator is overdue");
        for (id, problem) in self.problems.iter().filter(|(_, problem)| !problem.escalated) {
            let is_late = is_for_user(problem.kind)
                || self.is_active() && self.now >= self.get_escalation_wait(problem).until;
            ensure!(Notices, !is_late, "the escalation of {id} is overdue");
        }
        Ok(())
    }

    /// Checks that each open task belongs to exactly the kind of problem that its state implies.
    pub(super) fn check_open_tasks(&mut self) -> CheckResult {
        self.agents
            .iter_mut()
            .for_each(|agent| agent.has_work = agent.list_waking_mail().count() > 0);
        let allows_task_turns = self.allows_task_turns();
        for task in self.open.iter().map(|index| &self.tasks[*index]) {
            let reviewers = match task.waits_for_review() {
                true => self.list_eligible_reviewers(task).collect(),
                false => Vec::new(),
            };
            let (id, mut is_ready) = (&task.id, task.status == TaskStatus::Pending);
            for dependency in task.dependencies.iter().map(|index| &self.tasks[*index]) {
                is_ready &= dependency.status == TaskStatus::Completed;
                ensure!(
                    Order,
                    !dependency.replaced,
                    "{id} depends on {}, which was replaced",
                    dependency.id
                );
                if let Some(kind) = get_dependency_problem(dependency) {
                    ensure!(
                        Problems,
                        dependency.problem == Some(kind),
                        "{id} is blocked by {}, which is not part of a problem",
                        dependency.id
                    );
                }
            }
            let get_eligible_agents =
                || task.get_eligible_agents().iter().map(|index| &self.agents[*index]);
            let expected_kind = match task.get_eligible_agents() {
                _ if task.get_gate() == Some(Gate::Approval) => Some(ProblemKind::Approval),
                _ if task.waits_for_review() => {
                    let has_reviewer =
                        reviewers.iter().any(|index| self.agents[*index].is_available());
                    (!has_reviewer).then_some(ProblemKind::Review)
                }
                _ if task.gates.needs_answer => Some(ProblemKind::Question),
                _ if task.gates.needs_start_approval => Some(ProblemKind::StartApproval),
                _ if task.held => Some(ProblemKind::TaskHeld),
                _ if !is_ready || get_eligible_agents().any(|agent| agent.is_available()) => None,
                [] => Some(ProblemKind::NoEligibleMember),
                _ if get_eligible_agents().all(|agent| agent.exhausted) => {
                    Some(ProblemKind::MembersExhausted)
                }
                _ => Some(ProblemKind::NoRunner),
            };
            ensure!(
                Problems,
                task.problem == expected_kind,
                "{id} has problem {:?} instead of {expected_kind:?}",
                task.problem
            );
            reviewers.into_iter().for_each(|index| self.agents[index].has_work = true);
            if is_ready && task.may_start_when_ready() {
                let is_queued = task.owner.is_none() || task.queue_position.is_some();
                ensure!(Order, is_queued, "{id} is ready, and not in its owner's queue");
                self.check_owner_retention(task)?;
                task.get_eligible_agents()
                    .iter()
                    .for_each(|index| self.agents[*index].has_work |= allows_task_turns);
            }
        }
        for index in 0..self.agents.len() {
            self.agents[index].has_work &= self.is_base_usable() && !self.waits_for_job(index);
        }
        Ok(())
    }

    /// A task that continues earlier work does not wait for an owner who cannot start it.
    fn check_owner_retention(&self, task: &Task) -> CheckResult {
        let Some(index) = task.owner.filter(|_| task.gates.resume_reason.is_some()) else {
            return Ok(());
        };
        let owner = &self.agents[index];
        let is_stranded = (!owner.is_available() || owner.is_rate_limited(self.now))
            && task.eligible.iter().any(|peer| *peer != index);
        ensure!(Release, !is_stranded, "{} waits for {}, but has peers", task.id, owner.profile.id);
        Ok(())
    }

    /// Checks the problems about terminal tasks, undeliverable mail, the target and jobs.
    pub(super) fn check_problems(&self) -> CheckResult {
        let kinds = self.problems.values().map(|problem| problem.kind);
        let actual =
            kinds.filter(|kind| matches!(kind, ProblemKind::BaseFailing | ProblemKind::JobFailed));
        let expected = self.diagnose_pipeline();
        ensure!(Problems, actual.eq(expected), "the problem of the jobs must be {expected:?}");
        for &index in self.problems.values().flat_map(|problem| &problem.tasks) {
            let task = &self.tasks[index];
            let is_current = self.open.contains(&index)
                || get_dependency_problem(task) == task.problem
                    && self.list_open_tasks().any(|other| other.dependencies.contains(&index));
            ensure!(
                Problems,
                is_current,
                "{} blocks no open task but is still part of a problem",
                task.id
            );
        }
        for (index, agent) in self.agents.iter().enumerate() {
            let is_undeliverable = !agent.is_available()
                && agent.list_waking_mail().any(|unread_mail| unread_mail.kind != MailKind::Notice);
            let problem_count =
                self.problems.values().filter(|problem| problem.agent == Some(index)).count();
            let id = &agent.profile.id;
            ensure!(
                Problems,
                problem_count == usize::from(is_undeliverable),
                "{id}'s mail has {problem_count} problems"
            );
        }
        Ok(())
    }
}

fn get_dependency_problem(task: &Task) -> Option<ProblemKind> {
    match task.status {
        TaskStatus::Failed => Some(ProblemKind::DependencyFailed),
        TaskStatus::Cancelled => Some(ProblemKind::DependencyCancelled),
        TaskStatus::Submitted
        | TaskStatus::Pending
        | TaskStatus::InProgress
        | TaskStatus::Completed => None,
    }
}

/// Whether a problem of `kind` goes to the user at once, with no notice to the coordinator.
pub(super) fn is_for_user(kind: ProblemKind) -> bool {
    use ProblemKind::{Approval, BaseFailing, JobFailed, Question, Review, StartApproval};
    matches!(kind, Question | StartApproval | Approval | Review | BaseFailing | JobFailed)
}
