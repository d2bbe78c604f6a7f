//! Ends turns, and updates the failure counts of their agents and tasks.

use super::DecisionContext;
use super::decision_context::QUOTED_BYTES;
use super::user_input::is_question;
use crate::results::{EndTurnResult, InterruptResult};
use crate::state::{AgentIndex, AgentSet, Node, TaskClaim, Turn};
use crate::{
    Code, Ending, Event, Json, MailKind, Outcome, Principal, Refusal, Reply, Runner, State,
    TaskStatus, Time, TurnEnd, TurnId, TurnReason, TurnRef, Usage, WaitCause, limits,
};

/// From this number of consecutive host crashes, each crash counts as a failure, because the turn
/// itself is the probable cause.
const CRASH_FAILURE_THRESHOLD: u32 = 3;

impl DecisionContext<'_> {
    /// Ends a turn with the outcome that its runner reports. This is idempotent.
    pub(super) fn end_reported_turn(
        &mut self,
        turn: &TurnRef,
        end: TurnEnd,
    ) -> Result<Reply, Refusal> {
        let (state, id) = (self.state, turn.turn);
        let record = state.validate_turn_ref(turn)?;
        let (ending, stale) = match (state.find_running_turn(id), record.ending) {
            (Some((agent, turn)), _) => {
                let (ending, end) = classify_turn_end(state, agent, turn, end);
                if let TaskClaim::Holding(task) | TaskClaim::Reviewing(task) = turn.claim
                    && let Some(text) = end.output.as_ref().filter(|text| !text.trim().is_empty())
                    && end.outcome == Outcome::Ok
                    && find_question(turn, &end).is_none()
                {
                    let from = Principal::Agent(state.registry[agent].id().clone());
                    self.forward_last_message(from, state.graph.id(task), text);
                }
                self.end_turn(agent, turn, ending, end);
                (ending, matches!(turn.claim, TaskClaim::Lost(_)))
            }
            (None, ending) => {
                let ending = ending.unwrap_or(Ending::Interrupted);
                let counted = state.counted_usage.get(&id).copied().unwrap_or_default();
                let usage = end.usage.map(|total| total.saturating_sub(counted));
                let usage = usage.filter(|usage| *usage != Usage::default());
                if let Some(usage) = usage.filter(|_| {
                    ending.is_forced() && !record.is_billed && !state.status().is_final()
                }) {
                    self.emit(Event::TurnBilled { turn: id, usage: usage.clamp_cost() });
                }
                (ending, record.is_stale || ending.is_forced())
            }
        };
        let message = "This turn was stale: it no longer held its task, so its output was dropped.";
        let result = EndTurnResult {
            turn: id,
            ending,
            output_dropped: stale,
            message: stale.then(|| message.into()),
        };
        let replayed = record.ending.is_some_and(|ending| !ending.is_forced());
        Ok(Reply { replayed, result: Ok(Json::from_result(result)) })
    }

    pub(super) fn interrupt_turn(&mut self, id: TurnId) -> Result<InterruptResult, Refusal> {
        let (agent, turn) = self.state.find_running_turn(id).ok_or_else(|| {
            Code::StaleTurn.with_message(format!(
                "{id} is not running. The run's status lists the turns that are."
            ))
        })?;
        self.end_turn(agent, turn, Ending::Interrupted, TurnEnd::ok());
        Ok(InterruptResult { turn: id, ending: Ending::Interrupted })
    }

    pub(super) fn end_in_process_turns(&mut self, ending: Ending) {
        for (agent, turn) in
            self.state.iter_running_turns().filter(|(_, turn)| turn.runner == Runner::InProcess)
        {
            self.end_turn(agent, turn, ending, TurnEnd::ok());
        }
    }

    pub(crate) fn end_turn(
        &mut self,
        agent_index: AgentIndex,
        turn: &Turn,
        ending: Ending,
        end: TurnEnd,
    ) {
        let (state, agent) = (self.state, &self.state.registry[agent_index]);
        let node = turn.claim.task().and_then(|task| state.graph.node(task));
        let by = Principal::Agent(agent.id().clone());
        let get_output =
            || limits::truncate_start(&end.output.clone().unwrap_or_default(), limits::TEXT_BYTES);
        let (mut held_node, mut is_undecided, mut new_status) = (None, false, None);
        match (turn.claim, node) {
            (TaskClaim::Holding(_), Some(node)) if ending == Ending::Completed => {
                new_status = Some(self.finish_task(node, turn.id, get_output()));
            }
            (TaskClaim::Holding(_), Some(node))
                if ending == Ending::Ok && find_question(turn, &end).is_some() =>
            {
                self.emit(Event::TaskAsked {
                    task: node.task.id.clone(),
                    turn: turn.id,
                    question: get_output(),
                });
                new_status = Some(TaskStatus::Pending);
            }
            (TaskClaim::Holding(_), _) => held_node = node,
            (TaskClaim::Reviewing(_), Some(node)) if ending == Ending::Completed => {
                self.emit(Event::TaskApproved {
                    task: node.task.id.clone(),
                    by: by.clone(),
                    comment: get_output(),
                });
                new_status = Some(TaskStatus::Submitted);
            }
            (TaskClaim::Reviewing(_), _) => is_undecided = ending.is_success(),
            (TaskClaim::Settled(_), Some(node)) => {
                new_status = Some(node.task.status).filter(|status| status.is_open())
            }
            (TaskClaim::NoTask | TaskClaim::Settled(_) | TaskClaim::Lost(_), _) => {}
        }
        // Submissions beyond `max_rounds` follow returns that cost no round, which nothing else bounds.
        let is_within_rounds =
            node.is_some_and(|node| node.task.submissions.len() <= state.get_max_rounds() as usize);
        let is_completed = new_status == Some(TaskStatus::Completed);
        let has_progress = is_completed
            || new_status.is_some() && is_within_rounds
            || state.counts().completed > turn.completed_count_at_start;
        self.emit_turn_ended(agent_index, turn, ending, &end, ending.is_success() && !has_progress);
        if is_completed {
            self.notify_if_last_tasks(&by, 1);
        }
        if let Some(node) = held_node {
            self.release_task(agent_index, turn, node, ending, &end);
        }
        if ending.is_success() && !turn.is_deferred {
            let mail: Vec<_> = turn
                .shown_mail
                .iter()
                .copied()
                .filter(|id| agent.unread.contains_key(id))
                .collect();
            if !mail.is_empty() {
                self.emit(Event::MailRead { agent: agent.id().clone(), mail });
            }
        }
        self.update_agent_failures(agent_index, ending, held_node.is_some() || is_undecided);
        self.track_rate_limit(agent_index, turn, ending, end.retry_after);
    }

    pub(super) fn emit_turn_ended(
        &mut self,
        agent: AgentIndex,
        turn: &Turn,
        ending: Ending,
        end: &TurnEnd,
        fruitless: bool,
    ) {
        self.emit(Event::TurnEnded {
            turn: turn.id,
            agent: self.state.registry[agent].id().clone(),
            task: turn.claim.task().map(|task| self.state.graph.id(task).clone()),
            ending,
            error: end
                .error
                .as_ref()
                .map(|error| limits::truncate_start(error, limits::TEXT_BYTES)),
            usage: turn.usage.merge_report(end.usage.unwrap_or_default()),
            fruitless,
            denied_permissions: Some(limits::truncate_names(&end.denied_permissions))
                .filter(|names| !names.is_empty()),
        });
    }

    /// Returns a task to `pending` after a turn that neither completed nor failed it.
    fn release_task(
        &mut self,
        agent_index: AgentIndex,
        turn: &Turn,
        node: &Node,
        ending: Ending,
        end: &TurnEnd,
    ) {
        let (state, task) = (self.state, &node.task.id);
        let Some(retry) = node.state.get_retry() else { return };
        let member = state.registry[agent_index].id();
        let has_peers = !(state.registry.resolve_names(&node.task.eligible_member_ids)
            - AgentSet::singleton(agent_index))
        .is_empty();
        let (keeps_owner, is_queued_first, crashes) = match ending {
            Ending::Completed | Ending::Ok => (true, true, 0),
            Ending::Failed | Ending::Lost | Ending::TimedOut | Ending::RateLimited => {
                (!has_peers, false, 0)
            }
            Ending::Interrupted => (turn.reason != TurnReason::Claimed, true, retry.crash_count),
            Ending::Crashed => (turn.reason != TurnReason::Claimed, true, retry.crash_count + 1),
        };
        let is_counted =
            ending.is_failure() || ending == Ending::Crashed && crashes >= CRASH_FAILURE_THRESHOLD;
        let failures = retry.failure_count + u32::from(is_counted);
        self.emit(Event::TaskReleased {
            task: task.clone(),
            turn: turn.id,
            owner: keeps_owner.then(|| member.clone()),
            reminder: ending.is_success() || is_queued_first && turn.reason == TurnReason::Reminder,
            failures,
            crashes,
        });

        // The first failure adds no backoff, so another eligible member can claim the task
        // immediately.
        if is_counted && failures > 1 {
            self.emit(match state.policy.get_retry_delay(failures - 1) {
                Some(wait) => Event::TaskDelayed { task: task.clone(), until: self.now + wait },
                None => Event::TaskHeld { task: task.clone() },
            });
        } else if keeps_owner && is_queued_first {
            self.emit(Event::TaskQueued {
                task: task.clone(),
                member: member.clone(),
                front: true,
            });
        }
        // The watchdog sends a separate report for a lost turn.
        if ending.is_failure() && ending != Ending::Lost && keeps_owner && !retry.is_reported {
            let error =
                limits::truncate_start(&end.error.clone().unwrap_or_default(), QUOTED_BYTES);
            let text = format!(
                "{member} failed on task {task}, and keeps it because nobody else is eligible. It will try again after a wait, unless the task is reassigned. The error: {error}"
            );
            self.send_system_message(
                self.get_acting_coordinator(),
                MailKind::OwnerFailed,
                Some(task),
                text,
            );
        }
    }

    fn update_agent_failures(
        &mut self,
        agent_index: AgentIndex,
        ending: Ending,
        released_task: bool,
    ) {
        let (state, agent) = (self.state, &self.state.registry[agent_index]);
        let clone_id = || agent.id().clone();
        if ending.is_success() && !released_task {
            if agent.failures > 0
                || agent.crashes > 0
                || state.registry.exhausted.contains(agent_index)
            {
                self.emit(Event::AgentRecovered { agent: clone_id() });
            }
            return;
        }
        let crashes = match ending {
            Ending::Crashed if !released_task => agent.crashes + 1,
            Ending::Crashed | Ending::Interrupted => agent.crashes,
            Ending::Completed
            | Ending::Ok
            | Ending::Failed
            | Ending::RateLimited
            | Ending::Lost
            | Ending::TimedOut => 0,
        };
        let is_counted =
            ending.is_failure() || crashes > agent.crashes && crashes >= CRASH_FAILURE_THRESHOLD;
        let failures = agent.failures + u32::from(is_counted);
        if (failures, crashes) != (agent.failures, agent.crashes) {
            self.emit(Event::AgentCharged { agent: clone_id(), failures, crashes });
        }
        if !is_counted {
            return;
        }
        match state.policy.get_retry_delay(failures) {
            Some(wait) => self.delay_agent(agent_index, self.now + wait, WaitCause::Backoff),
            None => self.emit(Event::AgentExhausted { agent: clone_id() }),
        }
    }

    /// Delays an agent until `until`, unless it is exhausted or already has a later deadline.
    pub(super) fn delay_agent(&mut self, agent_index: AgentIndex, until: Time, cause: WaitCause) {
        let registry = &self.state.registry;
        let has_later_deadline = registry[agent_index]
            .wait
            .is_some_and(|(wait, _)| wait.until >= until && !wait.is_due(self.now));
        if !has_later_deadline && !registry.exhausted.contains(agent_index) {
            self.emit(Event::AgentDelayed {
                agent: registry[agent_index].id().clone(),
                until,
                cause,
            });
        }
    }
}

/// Returns the last message of a reminder turn that stopped without finishing, if it is a question.
fn find_question<'a>(turn: &Turn, end: &'a TurnEnd) -> Option<&'a str> {
    let is_second_stop = end.outcome == Outcome::Ok && turn.reason == TurnReason::Reminder;
    end.output.as_deref().filter(|text| is_second_stop && is_question(text))
}

fn classify_turn_end(
    state: &State,
    agent: AgentIndex,
    turn: &Turn,
    end: TurnEnd,
) -> (Ending, TurnEnd) {
    let holds_task = matches!(turn.claim, TaskClaim::Holding(_));
    let has_completed = matches!(turn.claim, TaskClaim::Settled(task)
        if matches!(state.graph.status(task), TaskStatus::Completed | TaskStatus::Submitted));
    let reviewed =
        if let TaskClaim::Reviewing(task) = turn.claim { state.graph.node(task) } else { None };
    let reviewed = reviewed.and_then(|node| node.state.as_submitted());
    match end.outcome {
        Outcome::Ok if find_question(turn, &end).is_some() => (Ending::Ok, end),
        Outcome::Ok
            if reviewed.is_some_and(|review| {
                review.reminded_reviewers.contains(state.registry[agent].id())
            }) =>
        {
            let error = "It ended its review twice without approving or rejecting the work.";
            (Ending::Failed, TurnEnd { error: Some(error.into()), ..end })
        }
        // A deferred turn was instructed to end without completing its task, because of a pause.
        Outcome::Ok if holds_task && turn.reason == TurnReason::Reminder && !turn.is_deferred => {
            let error = "It ended twice without completing or failing its task.";
            (Ending::Failed, TurnEnd { error: Some(error.into()), ..end })
        }
        Outcome::Completed if holds_task || has_completed || reviewed.is_some() => {
            (Ending::Completed, end)
        }
        Outcome::Completed | Outcome::Ok => (Ending::Ok, end),
        Outcome::Failed => (Ending::Failed, end),
        Outcome::RateLimited => (Ending::RateLimited, end),
    }
}
