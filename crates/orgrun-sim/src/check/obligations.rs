//! Liveness obligations. A log cannot show that an action never happens, so a monitor polls them.

use orgrun::{AgentId, ProblemId, RunStatus, Seq, Span, TaskId, Time, TurnId};

use super::{CheckResult, ReferenceModel, ensure};

/// An action that is due. If it remains due outside a fault window, the run has stalled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum LivenessObligation {
    /// A turn for an agent that has had work since entry `since`.
    Wake {
        agent: AgentId,
        since: Seq,
        is_absent: bool,
    },
    /// The delivery of a started turn to its in-process runner.
    Delivery(TurnId),
    EndOfWait(TaskId, Time),
    Timeout(TurnId),
    Notice(Time),
    Escalation(ProblemId),
}

impl ReferenceModel {
    pub(super) fn update_runnable_agents(&mut self) {
        let may_start = self.is_active() && self.has_turn_capacity();
        for agent in &mut self.agents {
            let is_required =
                may_start && agent.has_work && agent.turn.is_none() && !agent.exhausted;
            agent.runnable_since = is_required.then_some(agent.runnable_since.unwrap_or(self.seq));
        }
    }

    /// Returns the obligations due at `now`, given that no fault has occurred for
    /// `time_since_fault`.
    pub fn list_obligations(&self, now: Time, time_since_fault: Span) -> Vec<LivenessObligation> {
        let get_age =
            |turn| self.get_turn(turn).map(|turn| (now - turn.started_at).min(time_since_fault));
        let overdue = self
            .list_running_turns()
            .filter(|turn| get_age(*turn) >= Some(self.policy.turn_timeout));
        let mut obligations: Vec<_> = overdue.map(LivenessObligation::Timeout).collect();
        if !self.is_active() || !self.is_full_scan_due() {
            return obligations;
        }
        for agent in
            self.agents.iter().filter(|agent| agent.wait.is_none_or(|wait| wait.is_over(now)))
        {
            let (id, is_absent) = (&agent.profile.id, agent.absent);
            obligations.extend(agent.runnable_since.map(|since| LivenessObligation::Wake {
                agent: id.clone(),
                since,
                is_absent,
            }));
        }
        // The wait of a task that no member can take may remain pending.
        for task in self.list_open_tasks().filter(|task| task.problem.is_none()) {
            let over = task.wait.filter(|wait| wait.is_over(now));
            obligations.extend(
                over.map(|wait| LivenessObligation::EndOfWait(task.id.clone(), wait.until)),
            );
        }
        let notice = self.get_notice_wait().filter(|wait| wait.is_over(now));
        obligations.extend(notice.map(|wait| LivenessObligation::Notice(wait.until)));
        for (id, problem) in &self.problems {
            if !problem.escalated && self.get_escalation_wait(problem).is_over(now) {
                obligations.push(LivenessObligation::Escalation(*id));
            }
        }
        obligations
    }

    /// Checks that a settled run has escalated all of its remaining work to the user.
    pub fn check_settled(&self) -> CheckResult {
        ensure!(
            Progress,
            self.list_running_turns().count() == 0,
            "the run settled with a turn running"
        );
        ensure!(Progress, self.pipeline.jobs.is_empty(), "the run settled with a job running");
        if self.is_final() || self.status == Some(RunStatus::Paused) {
            return Ok(());
        }
        for (id, problem) in &self.problems {
            ensure!(Progress, problem.escalated, "the run settled without escalating {id}");
        }
        if self.diagnose_pipeline().is_some() {
            return Ok(());
        }
        for task in self.list_submitted_tasks() {
            let id = &task.id;
            ensure!(Progress, task.problem.is_some(), "the run settled with {id} submitted");
        }
        // The graph has no cycle, so every blocked task depends on a task that is checked here.
        let is_serialized = self.is_base_usable() && !self.allows_task_turns();
        for task in self.list_open_tasks().filter(|task| !is_serialized && self.is_ready(task)) {
            ensure!(Progress, task.problem.is_some(), "the run settled with {} ready", task.id);
        }
        for agent in self.agents.iter().filter(|agent| agent.is_available()) {
            let id = &agent.profile.id;
            ensure!(Progress, agent.list_waking_mail().count() == 0, "{id}'s mail was left unread");
        }
        Ok(())
    }
}
