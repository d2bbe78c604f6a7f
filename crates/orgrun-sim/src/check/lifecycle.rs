//! Checks the run's status, generation and limits.

use orgrun::{
    AgentId, MailKind, Member, PauseCause, Principal, RunStatus, TaskStatus, Team, Verification,
};

use super::model::Agent;
use super::{CheckResult, ReferenceModel, ensure};

impl ReferenceModel {
    pub(super) fn launch_run(&mut self, team: &Team) -> CheckResult {
        ensure!(Lifecycle, self.status.is_none(), "the run was launched twice");
        let provider = team.coordinator.as_ref().and_then(|agent| agent.provider.clone());
        let coordinator = Member { writer: true, provider, ..Member::new(AgentId::COORDINATOR) };
        let profiles = [coordinator].into_iter().chain(team.members.iter().cloned());
        self.agents = profiles.map(|profile| Agent { profile, ..Agent::default() }).collect();
        self.has_coordinator = team.coordinator.is_some();
        (self.policy, self.duration_origin) = (team.policy.clone(), self.now);
        (self.name, self.status) = (team.name.clone(), Some(RunStatus::Starting));
        self.set_verification(team.verification.as_ref());
        Ok(())
    }

    pub(super) fn set_verification(&mut self, verification: Option<&Verification>) {
        self.pipeline.verification = verification.cloned().unwrap_or_default();
        self.resolve_member_names();
    }

    fn resolve_member_names(&mut self) {
        self.pipeline.reviewers = self.resolve_members(&self.pipeline.verification.reviewers);
        for index in self.open.clone() {
            self.tasks[index].eligible =
                self.resolve_eligible_members(&self.tasks[index].eligible_names);
        }
    }

    fn change_status(&mut self, from: &[RunStatus], to: RunStatus) -> CheckResult {
        let allowed = self.status.is_some_and(|status| from.contains(&status));
        ensure!(Lifecycle, allowed, "the run went from {:?} to {to}", self.status);
        self.paused_from = self.status.filter(|_| to == RunStatus::Paused);
        self.status = Some(to);
        self.notices.clear();
        Ok(())
    }

    pub(super) fn prepare_run(&mut self, succeeded: bool) -> CheckResult {
        let status = if succeeded { RunStatus::Idle } else { RunStatus::Failed };
        self.change_status(&[RunStatus::Starting], status)
    }

    pub(super) fn activate_run(&mut self, generation: u64) -> CheckResult {
        self.change_status(&[RunStatus::Idle], RunStatus::Working)?;
        self.generation += 1;
        let count = self.generation;
        ensure!(Lifecycle, generation == count, "activation {count} made generation {generation}");
        Ok(())
    }

    fn is_quiescent(&self) -> bool {
        self.open.is_empty()
            && self
                .agents
                .iter()
                .all(|agent| agent.turn.is_none() && agent.list_waking_mail().count() == 0)
    }

    pub(super) fn mark_run_idle(&mut self) -> CheckResult {
        ensure!(
            Lifecycle,
            self.is_quiescent(),
            "the run became idle with an open task, a running turn or waking mail"
        );
        // Each failed task that the coordinator did not replace must be reported to the user.
        for task in self.tasks.iter_mut().filter(|task| task.status == TaskStatus::Failed) {
            if !task.replaced && !std::mem::replace(&mut task.reported, true) {
                self.expected.reports.push((MailKind::TaskFailed, Principal::User));
            }
        }
        self.change_status(&[RunStatus::Working], RunStatus::Idle)
    }

    pub(super) fn check_quiescence(&self) -> CheckResult {
        let is_overdue_idle = self.status == Some(RunStatus::Working) && self.is_quiescent();
        ensure!(Lifecycle, !is_overdue_idle, "the run is quiescent but its status is working");
        Ok(())
    }

    /// Whether the policy limit named by `limit` has been reached.
    pub(super) fn has_reached_limit(&self, limit: PauseCause) -> bool {
        let (policy, usage) = (&self.policy, self.get_total_usage());
        let is_reached = |used: u64, max: Option<u64>| max.is_some_and(|max| used >= max);
        match limit {
            PauseCause::User | PauseCause::Copied | PauseCause::HostFailure => false,
            PauseCause::MaxTurns => is_reached(self.turns.len() as u64, policy.max_turns),
            PauseCause::MaxTokens => {
                is_reached(usage.input_tokens + usage.output_tokens, policy.max_tokens)
            }
            PauseCause::MaxCost => is_reached(usage.cost.0, policy.max_cost.map(|max| max.0)),
            PauseCause::MaxDuration => is_reached(
                (self.now - self.duration_origin).0,
                policy.max_duration.map(|max| max.0),
            ),
            PauseCause::MaxFruitlessTurns => self.fruitless >= policy.max_fruitless_turns,
            PauseCause::MaxTaskGenerations => {
                self.get_deepest_generation() >= policy.max_task_generations
            }
        }
    }

    pub(super) fn pause_run(&mut self, cause: PauseCause) -> CheckResult {
        if cause == PauseCause::HostFailure {
            self.expected.reports.push((MailKind::HostFailure, Principal::User));
        } else if !matches!(cause, PauseCause::User | PauseCause::Copied) {
            ensure!(
                Budgets,
                self.has_reached_limit(cause),
                "the run paused before reaching {cause}"
            );
            self.expected.reports.push((MailKind::LimitReached, Principal::User));
        }
        (self.paused_at, self.pipeline.is_copied) = (self.now, cause == PauseCause::Copied);
        self.change_status(&[RunStatus::Idle, RunStatus::Working], RunStatus::Paused)
    }

    pub(super) fn resume_run(&mut self) -> CheckResult {
        self.pipeline.is_copied = false;
        self.duration_origin = self.duration_origin + (self.now - self.paused_at);
        self.change_status(&[RunStatus::Paused], self.paused_from.unwrap_or(RunStatus::Idle))
    }

    pub(super) fn archive_run(&mut self) -> CheckResult {
        let is_drained = self.open.is_empty()
            && self.list_running_turns().count() == 0
            && self.pipeline.jobs.is_empty();
        ensure!(Lifecycle, is_drained, "the archive left a task open, or a turn or a job running");
        self.expected.reports.retain(|(kind, _)| *kind != MailKind::WorkEnded);
        self.agents.iter_mut().for_each(|agent| agent.unread.clear());
        self.problems.clear();
        self.change_status(RunStatus::ALL, RunStatus::Archived)
    }

    pub(super) fn add_member(&mut self, member: &Member) -> CheckResult {
        let is_new_non_writer = !member.writer && self.find_agent(&member.id).is_err();
        ensure!(Authority, is_new_non_writer, "{} joined twice, or as a Writer", member.id);
        self.agents.push(Agent { profile: member.clone(), ..Agent::default() });
        self.resolve_member_names();
        Ok(())
    }
}
