//! Applies the events that start and end turns and record their calls.

use serde::Deserialize;

use super::expect_possible;
use crate::results::MailPart;
use crate::state::{
    AgentIndex, AlertSubject, Calls, Slot, TaskClaim, Turn, TurnRecord, UnsavedTurn,
};
use crate::{
    CommittedCall, Event, Json, MailId, Receipt, Runner, State, TurnId, TurnReason, Usage, limits,
};

/// The maximum size of a committed call's result in a later turn's input.
const RESULT_BYTES: usize = 400;

impl State {
    pub(super) fn start_turn(&mut self, event: &Event) {
        let Event::TurnStarted { turn, agent, reason, task, mail, runner } = event else { return };
        let Some(index) = expect_possible(self.registry.find(agent.as_str()), event) else {
            return;
        };
        self.evolve_task(event);
        if let Runner::Remote { key, .. } = runner {
            self.receipts.add_poll(index, key, *turn);
        }
        self.registry.running.set_membership(index, true);
        let is_review = *reason == TurnReason::Review;
        self.generations.start_turn(index, task.as_ref().and_then(|id| self.graph.find(id)));
        let agent = &mut self.registry[index];
        agent.turns += 1;
        agent.turn = Some(Turn {
            id: *turn,
            reason: *reason,
            runner: runner.clone(),
            claim: task.as_ref().and_then(|id| self.graph.find(id)).map_or(
                TaskClaim::NoTask,
                if is_review { TaskClaim::Reviewing } else { TaskClaim::Holding },
            ),
            started_seq: self.last_entry.seq,
            started_at: self.last_entry.at,
            completed_count_at_start: self.graph.counts.completed,
            shown_mail: mail.iter().copied().collect(),
            mail_offsets: Default::default(),
            is_deferred: false,
            slow: false,
            calls: Calls::default(),
            usage: Usage::default(),
        });
        self.turns.push(TurnRecord {
            agent: index,
            session: agent.session,
            started_seq: self.last_entry.seq,
            ending: None,
            is_stale: false,
            is_billed: false,
            is_review,
        });
    }

    /// Applies `TurnEnded`, which follows the task's `TaskCompleted` and precedes its
    /// `TaskReleased`.
    pub(super) fn end_turn(&mut self, event: &Event) {
        let Event::TurnEnded { turn: id, ending, error, usage, fruitless, .. } = event else {
            return;
        };
        let Some((index, _)) = expect_possible(self.find_running_turn(*id), event) else { return };
        self.evolve_task(event);
        self.add_usage(*id, *usage);
        self.fruitless_turns = self.fruitless_turns.saturating_add((*fruitless).into());
        self.registry.running.set_membership(index, false);
        let agent = &mut self.registry[index];
        let Some(turn) = agent.turn.take() else { return };

        let key = (turn.claim.task(), index);
        // A failure may be caused by the conversation itself, for example by its length.
        if ending.is_failure() || ending.is_success() && key.0.is_none() {
            self.conversations.remove(key);
        }
        self.conversations.add_usage(key, *id, *usage);
        if ending.is_failure() {
            agent.last_failed_mail =
                agent.last_failed_mail.max(turn.shown_mail.last().copied().unwrap_or_default());
            agent.last_error.clone_from(error);
        }
        // A deferred turn's mail is delivered again, so the next turn must also receive its calls.
        if ending.is_success() && !turn.is_deferred {
            agent.earlier_calls = Calls::default();
            if index == AgentIndex::COORDINATOR {
                self.changes.latest.retain(|(seq, _)| *seq > turn.started_seq);
                self.changes.overflow_seq.take_if(|seq| *seq <= turn.started_seq);
            }
        } else {
            agent.earlier_calls.append(&turn.calls);
        }
        if let TaskClaim::Holding(task) = turn.claim
            && let Some(node) = self.graph.node_mut(task)
            && let Some(retry) = node.state.get_retry_mut()
        {
            retry.earlier_calls.append(&turn.calls);
        }
        self.await_save(index, &turn);
        if turn.slow {
            self.alerts.resolve(AlertSubject::SlowTurn(*id));
        }
        if ending.is_forced() {
            self.unbilled_turns.extend(turn.claim.task().map(|task| (*id, task)));
            self.counted_usage.extend((*usage != Usage::default()).then_some((*id, *usage)));
        }
        if let Some(record) = self.find_turn_record_mut(*id) {
            record.is_billed &= !ending.is_forced();
            (record.ending, record.is_stale) =
                (Some(*ending), matches!(turn.claim, TaskClaim::Lost(_)));
        }
    }

    /// Makes the agent and the task of an ended `turn` wait for its files, if it had a checkout.
    fn await_save(&mut self, agent: AgentIndex, turn: &Turn) {
        let task = turn.claim.task();
        if self.has_workspace()
            && turn.runner == Runner::InProcess
            && turn.reason != TurnReason::Review
        {
            self.registry[agent].unsaved_turn = Some(UnsavedTurn { turn: turn.id, task });
            self.registry.saving.set_membership(agent, true);
        } else if let Some(task) = task
            && self
                .graph
                .node(task)
                .is_some_and(|node| node.state.get_unfinished_turn() == Some(turn.id))
        {
            self.update_task(task, |node| {
                node.state
                    .get_retry_mut()
                    .into_iter()
                    .for_each(|retry| retry.unfinished_turn = None)
            });
        }
    }

    pub(super) fn update_turn(&mut self, turn: TurnId, change: impl FnOnce(&mut Turn)) {
        if let Some((agent, _)) = self.find_running_turn(turn)
            && let Some(turn) = &mut self.registry[agent].turn
        {
            change(turn);
        }
    }

    pub(super) fn record_turn_progress(&mut self, event: &Event) {
        let Event::TurnProgressed { turn: id, usage, conversation } = event else { return };
        let Some((agent, turn)) = expect_possible(self.find_running_turn(*id), event) else {
            return;
        };
        if let Some(conversation) = conversation {
            let key = (turn.claim.task(), agent);
            self.conversations.start(key, conversation.clone(), *id);
        }
        self.update_turn(*id, |turn| turn.usage = usage.unwrap_or(turn.usage));
    }

    /// Adds `usage`, which was reported after `turn` ended, to the totals and to its attempt.
    pub(super) fn bill_ended_turn(&mut self, turn: TurnId, usage: Usage) {
        self.add_usage(turn, usage);
        self.counted_usage.remove(&turn);
        let task = self.unbilled_turns.remove(&turn);
        if let Some(agent) = self.find_turn_record(turn).map(|record| record.agent) {
            self.conversations.add_usage((task, agent), turn, usage);
        }
        let Some(task) = task else { return };
        match &mut self.graph.slots[task.0 as usize] {
            Slot::Loaded(node) => node.add_late_usage(turn, usage, self.last_entry.seq),
            Slot::Evicted(entry_seqs) => entry_seqs.push(self.last_entry.seq),
        }
    }

    fn add_usage(&mut self, turn: TurnId, usage: Usage) {
        let Some(record) = self.find_turn_record_mut(turn) else { return };
        record.is_billed |= usage != Usage::default();
        let agent = record.agent;
        self.registry[agent].usage += usage;
        self.usage += usage;
    }

    pub(super) fn record_receipt(&mut self, receipt: &Receipt) {
        self.receipts.add_call(receipt.turn, &receipt.call_id, self.last_entry.seq);
        let (Some(id), Some(result)) = (receipt.turn, &receipt.result) else { return };
        if receipt.tool == crate::Tool::InboxRead.as_str() {
            self.update_turn(id, |turn| turn.mail_offsets.extend(parse_mail_offsets(result)));
        } else {
            let result = limits::truncate_end(result.as_text(), RESULT_BYTES);
            let (call_id, tool) = (receipt.call_id.clone(), receipt.tool.clone());
            self.update_turn(id, |turn| {
                turn.calls.push(CommittedCall { turn: id, call_id, tool, result })
            });
        }
    }

    fn find_turn_record_mut(&mut self, turn: TurnId) -> Option<&mut TurnRecord> {
        self.turns.get_mut(usize::try_from(turn.0.checked_sub(1)?).ok()?)
    }
}

/// Returns the end offset of each partial message in an `inbox_read` result.
fn parse_mail_offsets(result: &Json) -> impl Iterator<Item = (MailId, usize)> {
    #[derive(Deserialize)]
    struct InboxPage {
        mail: Vec<Entry>,
    }

    #[derive(Deserialize)]
    struct Entry {
        id: MailId,
        part: Option<MailPart>,
    }

    let entries = serde_json::from_str(result.as_str()).map_or_default(|page: InboxPage| page.mail);
    entries.into_iter().filter_map(|entry| Some((entry.id, entry.part?.end)))
}
