//! Implements the lifecycle transitions of a run: launch, pause, resume, archive and adoption.

use super::DecisionContext;
use crate::results::{ArchiveResult, LaunchResult, PauseResult, ResumeResult};
use crate::state::RunLifecycle;
use crate::{
    Code, Ending, Event, MailKind, PauseCause, Principal, Refusal, RunId, RunStatus, Team, Text,
    TurnEnd, TurnId, limits,
};

const MAX_HOST_FAILURE_BYTES: usize = 2000;

impl DecisionContext<'_> {
    pub(super) fn launch_run(
        &mut self,
        team: Box<Team>,
        instance: Text,
    ) -> Result<LaunchResult, Refusal> {
        let (state, is_new) = (self.state, self.state.seq() == 0);
        team.check()?;
        if is_new {
            self.emit(Event::RunLaunched { team, instance });
        } else if *team != state.team {
            let message = format!(
                "Run {} exists, with a different team. Pick another name, or carry on with that run.",
                state.run()
            );
            return Err(Code::RunExists.with_message(message));
        }
        Ok(LaunchResult { created: is_new })
    }

    pub(super) fn record_preparation(&mut self, outcome: Result<(), Text>) {
        if self.state.lifecycle == RunLifecycle::Starting {
            self.emit(match outcome {
                Ok(()) => Event::RunPrepared {},
                Err(reason) => {
                    Event::RunFailed { reason: limits::truncate_end(&reason, limits::TEXT_BYTES) }
                }
            });
        }
    }

    pub(super) fn pause_run(&mut self, interrupt_turns: bool) -> Result<PauseResult, Refusal> {
        match self.state.lifecycle {
            RunLifecycle::Idle | RunLifecycle::Working => {
                self.emit(Event::RunPaused { cause: PauseCause::User })
            }
            RunLifecycle::Paused { .. } => {}
            RunLifecycle::Starting | RunLifecycle::Archived | RunLifecycle::Failed { .. } => {
                return Err(self.state.create_lifecycle_refusal());
            }
        }
        if interrupt_turns {
            self.interrupt_all_turns();
        }
        Ok(PauseResult { status: RunStatus::Paused })
    }

    /// The pause keeps the interrupted turn's work from starting, and failing, again at once.
    pub(super) fn pause_for_host_failure(
        &mut self,
        turn: TurnId,
        cause: &Text,
    ) -> Result<(), Refusal> {
        self.interrupt_turn(turn)?;
        if self.state.is_active() {
            self.emit(Event::RunPaused { cause: PauseCause::HostFailure });
            let cause = limits::truncate_end(cause, MAX_HOST_FAILURE_BYTES);
            let text = format!("The run paused itself. {cause}");
            self.send_system_message(Principal::User, MailKind::HostFailure, None, text);
        }
        Ok(())
    }

    pub(super) fn resume_run(&mut self) -> Result<ResumeResult, Refusal> {
        let status = match self.state.lifecycle {
            RunLifecycle::Idle | RunLifecycle::Working => self.state.status(),
            RunLifecycle::Paused { was_working, .. } => {
                self.emit(Event::RunResumed {});
                if was_working { RunStatus::Working } else { RunStatus::Idle }
            }
            RunLifecycle::Starting | RunLifecycle::Archived | RunLifecycle::Failed { .. } => {
                return Err(self.state.create_lifecycle_refusal());
            }
        };
        let limit = self.state.find_reached_limit(self.now).filter(|limit| {
            !matches!(limit, PauseCause::MaxFruitlessTurns | PauseCause::MaxTaskGenerations)
        });
        Ok(ResumeResult {
            status,
            warning: limit.map(|limit| {
                format!("It is still at its {limit} limit, so it pauses again before any turn.")
            }),
            remedy: limit.map(|_| self.state.get_pause_remedy(self.now)),
        })
    }

    pub(super) fn archive_run(&mut self) -> Result<ArchiveResult, Refusal> {
        let state = self.state;
        if state.find_running_merge().is_some() {
            return Err(super::submission::create_merge_refusal(format_args!(
                "Run {}",
                state.run()
            )));
        }
        if state.lifecycle != RunLifecycle::Archived {
            self.cancel_all_jobs();
            for (_, node) in state.graph.iter_nodes(&state.graph.open) {
                // A merge that no job executes may never finish, so it does not prevent an archive.
                let reason = Text::new_static(match state.is_merging(node) {
                    true => {
                        "The run was archived before the outcome of this task's merge was known, so the target may contain its commit."
                    }
                    false => "The run was archived.",
                });
                let task = node.task.id.clone();
                self.emit(Event::TaskCancelled { task, by: Principal::User, reason });
            }
            for (agent, turn) in state.iter_running_turns() {
                self.emit_turn_ended(agent, turn, Ending::Interrupted, &TurnEnd::ok(), false);
            }
            self.emit(Event::RunArchived {});
        }
        Ok(ArchiveResult { status: RunStatus::Archived })
    }

    /// Pauses a copied run and interrupts its turns, because the original may still be running.
    /// `fork` is the new name and instance id of a fork.
    pub(super) fn adopt_run(&mut self, fork: Option<(RunId, Text)>) -> Result<(), Refusal> {
        let state = self.state;
        let has_work = state.lifecycle == RunLifecycle::Working
            || !(state.registry.running | state.get_agents_with_work()).is_empty();
        let has_work = has_work || state.has_unfinished_work() || !state.registry.saving.is_empty();
        // A run that is paused for another cause still starts jobs.
        let can_start_jobs = state.verification().is_some_and(|gates| gates.has_jobs())
            && matches!(state.lifecycle, RunLifecycle::Paused { cause, .. } if cause != PauseCause::Copied);
        if can_start_jobs {
            self.emit(Event::RunResumed {});
        }
        if can_start_jobs || state.is_active() && (has_work || fork.is_some()) {
            self.emit(Event::RunPaused { cause: PauseCause::Copied });
        }
        self.cancel_all_jobs();
        self.interrupt_all_turns();
        if let Some((name, instance)) = fork {
            name.check()?;
            if state.status().is_final() {
                return Err(Code::RunNotAccepting.with_message(format!(
                    "The run was {} at that moment. Fork from an earlier one.",
                    state.status()
                )));
            }
            if state.lifecycle == RunLifecycle::Starting {
                self.emit(Event::RunPrepared {});
                self.emit(Event::RunPaused { cause: PauseCause::Copied });
            }
            self.emit(Event::RunForked { name, instance });
        }
        Ok(())
    }

    fn cancel_all_jobs(&mut self) {
        for job in self.state.iter_job_ids() {
            self.emit(Event::JobEnded { job, ending: crate::JobEnding::Cancelled, error: None });
        }
    }

    fn interrupt_all_turns(&mut self) {
        for (agent, turn) in self.state.iter_running_turns() {
            self.end_turn(agent, turn, Ending::Interrupted, TurnEnd::ok());
        }
    }
}
