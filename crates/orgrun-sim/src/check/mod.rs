//! Validates a run from its log and from the replies, inputs and views that its callers received.
//!
//! The checks use the core's event and value types, but none of its state or decision logic, except
//! to compare a replay with the live run.

mod alerts;
mod budgets;
mod gates;
mod jobs;
mod lifecycle;
mod mail;
mod model;
mod obligations;
mod paging;
mod plan;
mod problems;
mod progress;
mod receipts;
mod records;
mod repository;
mod rule;
mod tasks;
#[cfg(test)]
mod tests;
mod turns;
mod views;

use orgrun::{Event, LogEntry};

pub(crate) use gates::Gate;
pub(crate) use model::{COORDINATOR, CallKey, ReferenceModel};
pub(crate) use obligations::LivenessObligation;
pub(crate) use receipts::MODEL_CALL_PREFIX;
pub(crate) use records::{SECRET, check_format_version, check_redaction, contains_text};
pub(crate) use repository::{DEFECT_MARKER, RepositoryChecker, check_completed_output};
pub(crate) use rule::{CheckResult, ensure};
pub use rule::{Rule, Violation};
pub(crate) use views::check_replay;

impl ReferenceModel {
    /// Validates the next durable entry, and applies it to the model.
    pub fn apply(&mut self, entry: &LogEntry) -> CheckResult {
        ensure!(NothingLost, entry.seq == self.seq + 1, "{} follows {}", entry.seq, self.seq);
        (self.seq, self.now) = (entry.seq, entry.at);
        self.expected = Default::default();
        self.check_receipt(&entry.events)?;
        let before_sync = self.begin_sync(&entry.events);
        self.register_tasks(&entry.events)?;
        self.check_tool_results(&entry.events)?;
        for event in &entry.events {
            self.apply_event(event)?;
            self.track_plan(event)?;
            self.track_alerts(event)?;
            self.track_progress(event)?;
        }
        if let Some(before) = before_sync {
            self.check_sync(&before, &entry.events)?;
        }
        self.record_pending_alerts();
        self.check_expectations_met()?;
        self.check_new_edges()?;
        self.check_spending_stopped()?;
        if self.is_full_scan_due() && (self.is_active() || self.paused_from.is_some()) {
            self.check_jobs()?;
            self.check_open_tasks()?;
            self.check_problems()?;
            self.check_notices()?;
            self.check_quiescence()?;
            self.update_runnable_agents();
        }
        Ok(())
    }

    fn apply_event(&mut self, event: &Event) -> CheckResult {
        let is_late_usage = matches!(event, Event::TurnBilled { .. });
        let is_bookkeeping = matches!(
            event,
            Event::CallAnswered { .. } | Event::UserPaged { .. } | Event::FruitlessCountReset {}
        );
        ensure!(
            Lifecycle,
            !self.is_final() || is_late_usage || is_bookkeeping,
            "{event:?} follows the run's final status"
        );
        match event {
            Event::RunLaunched { team, .. } => self.launch_run(team)?,
            Event::RunPrepared {} => self.prepare_run(true)?,
            Event::RunFailed { .. } => self.prepare_run(false)?,
            Event::RunActivated { generation } => self.activate_run(*generation)?,
            Event::RunWentIdle {} => self.mark_run_idle()?,
            Event::RunPaused { cause } => self.pause_run(*cause)?,
            Event::RunResumed {} => self.resume_run()?,
            Event::RunArchived {} => self.archive_run()?,
            Event::PolicyChanged { policy, .. } => self.policy = (**policy).clone(),
            Event::MemberAdded { member } => self.add_member(member)?,
            Event::FruitlessCountReset {} => self.fruitless = 0,

            Event::TaskCreated { task, by, depends_on, approval, .. } => {
                self.create_task(task, by, depends_on)?;
                self.set_approval(task, approval.unwrap_or_default())?;
            }
            Event::TaskUpdated { by, patch } => self.update_task(by, patch)?,
            Event::TaskReassigned { task, by, owner } => self.reassign_task(task, by, owner)?,
            Event::TaskCancelled { task, by, reason } => self.cancel_task(task, by, reason)?,
            Event::TaskReplaced { task, by, replacement } => {
                self.replace_task(task, by, replacement)?
            }
            Event::TaskNoted { task, by, text } => self.add_note(task, by, text)?,
            Event::TaskQueued { task, member, front } => self.enqueue_task(task, member, *front)?,
            Event::TaskCompleted { task, turn, output, commit } => {
                self.complete_task(task, *turn, output, commit.as_ref())?
            }
            Event::TaskFailed { task, turn, reason } => self.fail_task(task, *turn, reason)?,
            Event::TaskDue { task } => self.end_task_wait(task)?,
            Event::TaskRetried { task } => self.retry_task(task)?,

            Event::VerificationChanged { verification } => {
                self.set_verification(verification.as_deref())
            }
            Event::GoalSet { goal, confirm_plan } => {
                self.pipeline.goal = Some(goal.clone());
                self.pipeline.needs_plan_approval |= confirm_plan;
            }
            Event::PlanApproved {} => self.pipeline.needs_plan_approval = false,
            Event::TaskSubmitted { task, turn, output } => self.submit_task(task, *turn, output)?,
            Event::TaskStaged { task, stage, in_merge_queue } => {
                self.stage_task(task, *stage, *in_merge_queue)?
            }
            Event::TaskApproved { task, by, .. } => self.approve_task(task, by)?,
            Event::TaskRejected { task, by, verdict, feedback, rounds } => {
                self.reject_task(task, by, *verdict, feedback, *rounds)?
            }
            Event::TaskAsked { task, turn, .. } => self.ask_question(task, *turn)?,
            Event::TaskAnswered { task, answer } => self.answer_question(task, answer)?,
            Event::TaskSteered { task, text } => self.steer_task(task, text)?,

            Event::JobStarted { job, spec } => self.start_job(*job, spec)?,
            Event::JobEnded { job, ending, .. } => self.end_job(*job, *ending)?,
            Event::JobsRetried {} => self.retry_jobs(),
            Event::WorkSaved { turn, agent, work, stale, .. } => {
                self.save_work(*turn, agent, work.as_ref(), *stale)?
            }
            Event::TaskChecked { task, base, outcome, flaky, .. } => {
                self.record_check(task, base, outcome, *flaky)?
            }
            Event::BatchFailed { tasks } => self.mark_suspects(tasks)?,
            Event::BaseChecked { outcome } => self.pipeline.base_status = Some(outcome.status),
            Event::BaseInvalidated { cause } => self.invalidate_base(*cause),
            Event::RunForked { name, .. } => {
                self.name = name.clone();
                (self.pipeline.merge, self.pipeline.base_status) = (None, None);
            }

            Event::TurnStarted { turn, agent, reason, task, mail, runner } => {
                self.start_turn(*turn, agent, *reason, task.as_ref(), mail, runner)?;
            }
            Event::TurnEnded { turn, ending, usage, fruitless, .. } => {
                self.usage += *usage;
                self.get_running_turn(*turn)?.usage = *usage;
                self.end_turn(*turn, *ending, *fruitless)?;
            }
            Event::TurnDeferred { turn } => self.get_running_turn(*turn)?.deferred = true,
            Event::TurnSlow { turn } => self.record_slow_turn(*turn)?,
            Event::TurnBilled { turn, usage } => self.add_late_usage(*turn, *usage)?,

            // The model computed these events independently when the turn ended.
            Event::TaskReleased { .. }
            | Event::TaskDelayed { .. }
            | Event::TaskHeld { .. }
            | Event::AgentCharged { .. }
            | Event::AgentExhausted { .. }
            | Event::AgentRecovered { .. }
            | Event::MailRead { .. } => self.match_expected_event(event)?,

            Event::AgentDelayed { agent, until, cause } => {
                self.delay_agent(agent, *until, *cause)?
            }
            Event::AgentDue { agent } => self.end_agent_wait(agent)?,
            Event::AgentRetried { agent } => self.retry_agent(agent)?,
            Event::RunnerMissed { agent } => self.track_runner(agent, true)?,
            Event::RunnerReturned { agent } => self.track_runner(agent, false)?,
            Event::RateLimitHit { agent, since, until, .. } => {
                self.hit_rate_limit(agent, *since, *until)?;
            }

            Event::MailSent { mail } => self.send_mail(mail)?,
            Event::MailShown { turn, mail } => self.show_mail(*turn, mail)?,
            Event::NoticeWithdrawn { mail } => self.withdraw_notice(*mail)?,
            Event::ProblemRaised { problem, kind, task_ids, agent } => {
                self.raise_problem(*problem, *kind, task_ids, agent.as_ref())?;
            }
            Event::ProblemCleared { problem, task_ids } => {
                self.clear_problem(*problem, task_ids)?
            }
            Event::ProblemEscalated { problem } => self.escalate_problem(*problem)?,

            Event::TargetChanged { .. }
            | Event::TurnProgressed { .. }
            | Event::SessionBound { .. }
            | Event::AccessRevoked { .. }
            | Event::RateLimitLifted { .. }
            | Event::PlanTaskEdited { .. }
            | Event::PlanTasksClosed { .. }
            | Event::PlanTaskReopened { .. }
            | Event::CompletionsAcknowledged { .. }
            | Event::UserPaged { .. }
            | Event::CallAnswered { .. } => {}
        }
        Ok(())
    }

    /// Requires that `event` appears later in the current entry.
    fn expect_event(&mut self, rule: Rule, event: Event) {
        self.expected.events.push((rule, event));
    }

    fn match_expected_event(&mut self, event: &Event) -> CheckResult {
        let expected = &mut self.expected.events;
        if let Some(index) = expected.iter().position(|(_, expected)| expected == event) {
            expected.swap_remove(index);
            return Ok(());
        }
        Err(match expected.iter().find(|(_, expected)| expected.kind() == event.kind()) {
            Some((rule, expected)) => {
                rule.build_violation(format!("expected {expected:?}, but found {event:?}"))
            }
            None => Rule::Budgets.build_violation(format!("unexpected event {event:?}")),
        })
    }

    fn check_expectations_met(&mut self) -> CheckResult {
        if let Some((rule, event)) = self.expected.events.pop() {
            return Err(rule.build_violation(format!("the entry lacks {event:?}")));
        }
        if let Some((kind, to)) = self.expected.reports.pop() {
            return Err(Rule::Mail.build_violation(format!("{to} was sent no {kind} mail")));
        }
        let mut running_turns = self.list_running_turns();
        if let Some(turn) = running_turns.find(|turn| self.expected.ended_turns.contains(turn)) {
            return Err(Rule::Release.build_violation(format!("the entry does not end {turn}")));
        }
        drop(running_turns);
        while let Some((index, until)) = self.expected.waits.pop() {
            let agent = &self.agents[index];
            let waits = agent.exhausted || agent.wait.is_some_and(|wait| wait.until >= until);
            ensure!(Budgets, waits, "{} should wait until {until}", agent.profile.id);
        }
        Ok(())
    }
}
