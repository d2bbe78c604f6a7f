//! Applies events to the state, and keeps its indexes.
//!
//! No function here fails or evaluates a rule, so an old log replays identically after the rules
//! change. An event that is impossible in the current state fails a debug assertion, and is
//! otherwise ignored. `State::apply_checked` rejects such events in every build.

mod agents;
mod depth;
mod indexes;
mod mail;
mod pipeline;
mod plan;
mod problems;
mod run;
mod tasks;
mod turns;

use crate::state::{AlertSubject, EntryStamp, RunLifecycle, Throttle, Wait};
use crate::{Event, LogEntry, State};

impl State {
    /// Applies `entry`, which must be the next entry of the log.
    pub fn apply(&mut self, entry: &LogEntry) {
        self.last_entry = EntryStamp { seq: entry.seq, at: entry.at };
        entry.events.iter().for_each(|event| self.evolve(event));
    }

    /// Applies one event of the log entry that `self.last_entry` describes.
    pub(crate) fn evolve(&mut self, event: &Event) {
        let is_launched = self.registry.len() > 0 || matches!(event, Event::RunLaunched { .. });
        if expect_possible(is_launched.then_some(()), event).is_none() {
            return;
        }
        match event {
            Event::RunLaunched { team, instance } => self.launch(team, instance),
            Event::RunPrepared {} => self.set_lifecycle(RunLifecycle::Idle),
            Event::RunWentIdle {} => self.enter_idle(),
            Event::RunFailed { reason } => {
                self.set_lifecycle(RunLifecycle::Failed { reason: reason.clone() })
            }
            Event::RunActivated { generation } => {
                self.generation = *generation;
                self.set_lifecycle(RunLifecycle::Working);
            }
            Event::RunPaused { cause } => {
                let was_working = self.lifecycle == RunLifecycle::Working;
                self.set_lifecycle(RunLifecycle::Paused {
                    was_working,
                    cause: *cause,
                    since: self.last_entry.at,
                });
            }
            Event::RunResumed {} => self.resume(),
            Event::RunArchived {} => self.archive(),
            Event::RunForked { name, instance } => self.fork(name, instance),
            Event::PolicyChanged { policy, declared } => {
                self.policy = (**policy).clone();
                self.team.policy = declared.as_deref().unwrap_or(&self.team.policy).clone();
            }
            Event::MemberAdded { member } => self.add_member(member),
            Event::FruitlessCountReset {} => {
                (self.fruitless_turns, self.generations) = Default::default();
            }

            Event::TaskCreated { .. } => self.create_task(event),
            Event::TaskUpdated { .. }
            | Event::TaskReassigned { .. }
            | Event::TaskCancelled { .. }
            | Event::TaskReplaced { .. }
            | Event::TaskNoted { .. }
            | Event::TaskQueued { .. }
            | Event::TaskCompleted { .. }
            | Event::TaskFailed { .. }
            | Event::TaskReleased { .. }
            | Event::TaskDelayed { .. }
            | Event::TaskDue { .. }
            | Event::TaskHeld { .. }
            | Event::TaskRetried { .. }
            | Event::TaskSubmitted { .. }
            | Event::TaskStaged { .. }
            | Event::TaskChecked { .. }
            | Event::TaskApproved { .. }
            | Event::TaskRejected { .. }
            | Event::TaskAsked { .. }
            | Event::TaskAnswered { .. }
            | Event::TaskSteered { .. } => self.evolve_task(event),

            Event::VerificationChanged { verification } => {
                self.change_verification(verification.as_deref())
            }
            Event::GoalSet { goal, confirm_plan } => self.set_goal(goal, *confirm_plan),
            Event::PlanTaskEdited { task, fields } => self.set_baseline(task, fields, event),
            Event::PlanTasksClosed { plan, tasks } => self.close_planned_tasks(plan, tasks, event),
            Event::PlanTaskReopened { task, successor } => {
                self.reopen_planned_task(task, successor, event)
            }
            Event::CompletionsAcknowledged { tasks } => self.acknowledge_completions(tasks),
            Event::PlanApproved {} => self.needs_plan_approval = false,
            Event::WorkSaved { agent, .. } => self.finish_save(agent, event),
            Event::JobStarted { job, spec } => self.start_job(*job, spec),
            Event::JobEnded { .. } => self.end_job(event),
            Event::JobsRetried {} => self.retry_jobs(),
            Event::BatchFailed { tasks } => self.record_failed_batch(tasks),
            Event::BaseChecked { outcome } => self.record_base_check(outcome),
            Event::BaseInvalidated { cause } => self.invalidate_base(*cause),
            Event::TargetChanged { branch, revision } => {
                self.pipeline.target =
                    Some(crate::Target { branch: branch.clone(), revision: revision.clone() })
            }

            Event::TurnStarted { .. } => self.start_turn(event),
            Event::TurnEnded { .. } => self.end_turn(event),
            Event::TurnDeferred { turn } => self.update_turn(*turn, |turn| turn.is_deferred = true),
            Event::TurnSlow { turn } => {
                self.alerts.latest_subject = Some(AlertSubject::SlowTurn(*turn));
                self.update_turn(*turn, |turn| turn.slow = true);
            }
            Event::TurnProgressed { .. } => self.record_turn_progress(event),
            Event::TurnBilled { turn, usage } => self.bill_ended_turn(*turn, *usage),
            Event::CallAnswered { receipt } => {
                self.track_unplanned_tasks(receipt);
                self.record_receipt(receipt)
            }

            Event::SessionBound { agent, session } => {
                self.update_agent(agent, event, |state, index| {
                    state.registry[index].session = state.open_session(Some(session.clone()));
                })
            }
            Event::AccessRevoked { agent } => self.update_agent(agent, event, Self::revoke_access),
            Event::AgentCharged { agent, failures, crashes } => {
                self.update_agent(agent, event, |state, index| {
                    (state.registry[index].failures, state.registry[index].crashes) =
                        (*failures, *crashes);
                })
            }
            Event::AgentDelayed { agent, until, cause } => {
                self.update_agent(agent, event, |state, index| {
                    state.registry.set_wait(
                        index,
                        Some((Wait { from: state.last_entry.at, until: *until }, *cause)),
                    );
                })
            }
            Event::AgentDue { agent } => {
                self.update_agent(agent, event, |state, index| state.registry.set_wait(index, None))
            }
            Event::AgentExhausted { agent } => self.update_agent(agent, event, Self::exhaust_agent),
            Event::AgentRecovered { agent } => {
                self.update_agent(agent, event, Self::clear_failures)
            }
            Event::AgentRetried { agent } => self.update_agent(agent, event, Self::retry_agent),
            Event::RunnerMissed { agent } => self.update_agent(agent, event, |state, index| {
                state.registry.absent.set_membership(index, true)
            }),
            Event::RunnerReturned { agent } => self.update_agent(agent, event, |state, index| {
                state.registry.absent.set_membership(index, false)
            }),
            &Event::RateLimitHit { ref agent, streak, since, until } => {
                let throttle = Throttle { since, until, streak, seq: self.last_entry.seq };
                self.update_agent(agent, event, |state, index| {
                    state.set_rate_limit(index, throttle)
                });
            }
            Event::RateLimitLifted { agent } => {
                self.update_agent(agent, event, Self::lift_rate_limit)
            }

            Event::MailSent { mail } => self.deliver_mail(mail),
            Event::MailShown { turn, mail } => {
                self.update_turn(*turn, |turn| turn.shown_mail.extend(mail))
            }
            Event::MailRead { agent, mail } => self.remove_mail(agent, mail),
            Event::NoticeWithdrawn { mail } => {
                self.remove_mail(&crate::AgentId::COORDINATOR, &[*mail])
            }
            Event::UserPaged { through } => self.alerts.acknowledge_through(*through),

            Event::ProblemRaised { problem, kind, task_ids, agent } => {
                self.raise_problem(*problem, *kind, task_ids, agent.as_ref());
            }
            Event::ProblemCleared { problem, task_ids } => self.clear_problem(*problem, task_ids),
            Event::ProblemEscalated { problem } => self.escalate_problem(*problem),
        }
    }
}

/// Returns `precondition`, which is `None` only if `event` is impossible in the current state.
#[track_caller]
fn expect_possible<T>(precondition: Option<T>, event: &Event) -> Option<T> {
    debug_assert!(precondition.is_some(), "impossible in the current state: {event:?}");
    precondition
}
