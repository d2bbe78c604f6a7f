//! Raises and clears problems, notifies the coordinator, and escalates to the user.

use std::collections::{BTreeMap, BTreeSet};

use super::WatchdogFinding;
use crate::decide::DecisionContext;
use crate::state::{Problem, TaskIndex, Wait};
use crate::{AgentId, Event, Mail, MailKind, Principal, ProblemId, ProblemKind, State, TaskId};

impl DecisionContext<'_> {
    pub(super) fn clear_problems(&mut self) -> Option<WatchdogFinding> {
        let (state, registry) = (self.state, &self.state.registry);
        let mut cleared = BTreeMap::<ProblemId, Vec<TaskId>>::new();
        for (_, node) in state.graph.iter_nodes(&state.problems.reclassified_tasks) {
            if let Some(problem) = node.problem {
                cleared.entry(problem).or_default().push(node.task.id.clone());
            }
        }
        let delivered = (registry.mail_problems - state.find_undeliverable_agents()).iter();
        cleared.extend(
            delivered.filter_map(|index| Some((registry[index].mail_problem?, Vec::new()))),
        );
        if let Some(id) = state.pipeline.problem
            && state.problems.open.get(&id).map(|problem| problem.kind) != state.diagnose_pipeline()
        {
            cleared.insert(id, Vec::new());
        }
        for (problem, task_ids) in cleared {
            self.emit(Event::ProblemCleared { problem, task_ids });
        }
        self.report_if_emitted(WatchdogFinding::ProblemsGone)
    }

    /// Tasks that become blocked for the same reason in one log entry form one problem, except that
    /// each question and each submission needs a decision of its own.
    pub(super) fn raise_problems(&mut self) -> Option<WatchdogFinding> {
        let (state, registry) = (self.state, &self.state.registry);
        let mut found = BTreeMap::<(ProblemKind, Option<TaskIndex>), BTreeSet<TaskIndex>>::new();
        for (index, node) in state.graph.iter_nodes(&state.problems.reclassified_tasks) {
            if let Some(kind) = state.diagnose_task(node) {
                let is_separate = kind.is_decision() && kind != ProblemKind::StartApproval;
                found.entry((kind, is_separate.then_some(index))).or_default().insert(index);
            }
        }
        let task_problems = found.into_iter().map(|((kind, _), tasks)| (kind, tasks, None));
        let mail_problems = (state.find_undeliverable_agents() - registry.mail_problems)
            .iter()
            .map(|agent| (ProblemKind::MailUndeliverable, BTreeSet::new(), Some(agent)));
        let pipeline_problem =
            state.diagnose_pipeline().filter(|_| state.pipeline.problem.is_none());
        let problems = task_problems
            .chain(mail_problems)
            .chain(pipeline_problem.map(|kind| (kind, BTreeSet::new(), None)));
        for (id, (kind, tasks, agent)) in
            (state.problems.last_id.0 + 1..).map(ProblemId).zip(problems)
        {
            self.emit(Event::ProblemRaised {
                problem: id,
                kind,
                task_ids: tasks.iter().map(|index| state.graph.id(*index).clone()).collect(),
                agent: agent.map(|index| registry[index].id().clone()),
            });
            if kind.is_for_user() {
                self.emit(Event::ProblemEscalated { problem: id });
                self.send_escalation(
                    id,
                    &Problem { kind, tasks, agent, since: self.now, incident: None },
                );
            }
        }
        self.report_if_emitted(WatchdogFinding::ProblemsFound)
    }

    fn send_escalation(&mut self, id: ProblemId, problem: &Problem) {
        let text = self.state.describe_problem(problem);
        let mail = self.create_mail(Principal::User, MailKind::Escalation, text);
        self.emit(Event::MailSent { mail: Mail { problem: Some(id), ..mail } });
    }

    pub(super) fn withdraw_notice(&mut self) -> Option<WatchdogFinding> {
        let problems = &self.state.problems;
        let mail = problems.unread_notice.filter(|_| problems.repairable.is_empty())?;
        self.emit(Event::NoticeWithdrawn { mail });
        Some(WatchdogFinding::NoticeObsolete)
    }

    pub(super) fn escalate_problems(&mut self) -> Option<WatchdogFinding> {
        let (state, now) = (self.state, self.now);
        if !state.is_active() || state.problems.unescalated.is_empty() {
            return None;
        }
        let is_due = |(_, wait): &(_, Wait)| wait.is_due(now) || !state.is_coordinator_available();
        // The oldest problems are due first. The newest are due only if the clock moved backwards.
        let due = state
            .list_escalations()
            .take_while(is_due)
            .chain(state.list_escalations().rev().take_while(is_due));
        let mut escalated_ids = BTreeSet::new();
        for id in due.map(|(id, _)| id).collect::<BTreeSet<_>>() {
            if !escalated_ids.insert(id) {
                continue;
            }
            self.emit(Event::ProblemEscalated { problem: id });
            let mut reported = state.problems.open[&id].clone();
            if let Some(cause) = state.get_unassignable_cause(&reported) {
                if state.problems.find_incident(cause).is_some() {
                    continue;
                }
                // One alert lists every task that this cause has blocked so far.
                for other_id in &state.problems.unescalated {
                    let other = &state.problems.open[other_id];
                    if state.get_unassignable_cause(other).is_some_and(|other| cause.covers(other))
                        && escalated_ids.insert(*other_id)
                    {
                        self.emit(Event::ProblemEscalated { problem: *other_id });
                        reported.tasks.extend(&other.tasks);
                    }
                }
            }
            self.send_escalation(id, &reported);
        }
        self.report_if_emitted(WatchdogFinding::UserNeeded)
    }

    pub(super) fn notify_coordinator(&mut self) -> Option<WatchdogFinding> {
        let state = self.state;
        state.get_next_notice_wait().filter(|wait| wait.is_due(self.now))?;
        if let Some(mail) = state.problems.unread_notice {
            self.emit(Event::NoticeWithdrawn { mail });
        }
        self.send_system_message(
            Principal::Agent(AgentId::COORDINATOR),
            MailKind::Notice,
            None,
            state.render_notice(),
        );
        Some(WatchdogFinding::NoticeDue)
    }
}

impl State {
    /// Returns the wait before the coordinator's next notice, or `None` if no notice is needed or
    /// the backoff schedule is used up.
    pub(crate) fn get_next_notice_wait(&self) -> Option<Wait> {
        let (notice_count, from) = (self.problems.notices_sent, self.problems.last_notice_at);
        let is_needed = !self.problems.repairable.is_empty()
            && self.is_active()
            && self.is_coordinator_available();
        (is_needed && (notice_count as usize) < self.policy.backoff.len()).then(|| Wait {
            from,
            until: from + self.policy.get_retry_delay(notice_count).unwrap_or_default(),
        })
    }

    /// Returns the unescalated problems, oldest first, each with the wait until its escalation.
    pub(super) fn list_escalations(&self) -> impl DoubleEndedIterator<Item = (ProblemId, Wait)> {
        self.problems.unescalated.iter().filter_map(|id| {
            let from = self.problems.open.get(id)?.since;
            Some((*id, Wait { from, until: from + self.policy.get_total_backoff() }))
        })
    }
}
