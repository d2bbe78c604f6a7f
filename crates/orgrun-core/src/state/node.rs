//! A task's node in the graph, and the transitions between the task's states.
//!
//! ```text
//!   Pending --- AttemptStarted ---> InProgress --- Submitted ---> Submitted
//!      ^                              |  |  |                       |  |
//!      +-- Released, Asked -----------+  |  +--> Completed <--------+  |
//!      |                                 +-----> Failed                |
//!      +-- Rejected ---------------------------------------------------+
//! ```
//!
//! `Reassigned` returns any open task to `Pending`, and `Cancelled` ends it. The transitions at a
//! task's gates are in `gate_transitions.rs`.
//!
//! `Queued`, `Delayed`, `Due`, `Held` and `Retried` change the [`Schedule`] of a pending task.

use std::collections::BTreeSet;
use std::mem::take;

use serde::{Deserialize, Serialize};

use super::task_state::{PendingState, RetryState};
use super::{AgentIndex, EntryStamp, QueueSequence, Schedule, Task, TaskIndex, TaskState, Wait};
use crate::event::TaskEvent;
use crate::{
    Attempt, AttemptEnd, Change, Event, Note, Principal, ProblemId, Seq, TaskField, TaskStatus,
    Text, TurnId, Usage,
};

/// A task with its scheduling data.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Node {
    /// Its `status` is derived from `state`.
    pub task: Task,
    pub state: TaskState,
    /// The number of its dependencies that are not completed.
    pub unmet_count: u32,
    /// The open tasks that depend on it.
    pub dependents: BTreeSet<TaskIndex>,
    /// The cancelled tasks that depend on it. Their edges still count in cycle detection.
    pub cancelled_dependents: Vec<TaskIndex>,
    /// Greater than the depth of each dependency that is not completed.
    pub depth: u32,
    pub problem: Option<ProblemId>,
    /// The failed or cancelled task that this one replaced. Cleared on completion.
    pub replaces: Option<TaskIndex>,
    /// The log entries that added usage to an attempt after it ended. `task.history` omits them.
    pub billing_seqs: Vec<Seq>,
}

impl Node {
    pub fn new(task: Task) -> Self {
        Self {
            task,
            state: TaskState::Pending(PendingState::default()),
            unmet_count: 0,
            dependents: BTreeSet::new(),
            cancelled_dependents: Vec::new(),
            depth: 0,
            problem: None,
            replaces: None,
            billing_seqs: Vec::new(),
        }
    }

    /// Adds `usage`, which log entry `seq` recorded, to the ended attempt of `turn`.
    pub fn add_late_usage(&mut self, turn: TurnId, usage: Usage, seq: Seq) {
        let attempt = self.task.attempts.iter_mut().rfind(|attempt| attempt.turn == turn);
        if let Some(end) = attempt.and_then(|attempt| attempt.end.as_mut()) {
            end.usage += usage;
            self.billing_seqs.push(seq);
        }
    }

    /// Returns the sequence numbers of the log entries that rebuild this task after eviction, in
    /// order.
    pub fn list_entry_seqs(&self) -> Vec<Seq> {
        let changes = self.task.history.iter().map(|change| change.seq);
        let ends = self.task.attempts.iter().filter_map(|attempt| Some(attempt.end.as_ref()?.seq));
        let mut entry_seqs: Vec<_> =
            changes.chain(ends).chain(self.billing_seqs.iter().copied()).collect();
        entry_seqs.sort_unstable();
        entry_seqs.dedup();
        entry_seqs
    }

    pub fn is_ready(&self) -> bool {
        self.task.status == TaskStatus::Pending && self.unmet_count == 0
    }

    /// Whether it is pending, waits for no action of the user, and has an unmet dependency.
    pub fn is_blocked(&self) -> bool {
        self.task.status == TaskStatus::Pending
            && self.unmet_count > 0
            && !self.state.is_held()
            && !self.state.waits_for_user()
    }

    /// Whether it can be queued, and waits for neither the user nor the files of its last turn.
    pub fn can_start(&self) -> bool {
        self.can_be_queued()
            && !self.state.waits_for_user()
            && self.state.get_unfinished_turn().is_none()
    }

    /// Whether it is ready, and neither delayed nor held.
    fn can_be_queued(&self) -> bool {
        match self.state.get_schedule() {
            Some(Schedule::Unqueued | Schedule::Queued(..)) => self.unmet_count == 0,
            Some(Schedule::Delayed(_) | Schedule::Held) | None => false,
        }
    }

    /// Applies an `event` about this task. An event that is impossible in the current state fails a
    /// debug assertion, and is otherwise ignored. `State::apply_checked` rejects every such event.
    pub fn apply_event(&mut self, event: &Event, stamp: EntryStamp) {
        let Some((id, task_event)) = event.as_task_event() else { return };
        let is_possible = self.apply_transition(task_event, stamp).is_some();
        debug_assert!(
            is_possible,
            "{} is impossible for task {id} in {:?}",
            event.kind(),
            self.state
        );
        self.task.status = self.state.get_status();
        if self.task.status != TaskStatus::Submitted
            && self.task.stage.take().is_some()
            && self.task.status != TaskStatus::Completed
        {
            self.task.output = None;
        }
        if is_possible && let Some(by) = task_event.get_author(self.task.owner.as_ref()) {
            let event = Text::new_static(event.kind());
            self.task.history.push(Change { seq: stamp.seq, at: stamp.at, event, by });
        }
    }

    /// Returns `None`, and changes nothing, if `event` is impossible in the current state.
    fn apply_transition(
        &mut self,
        event: TaskEvent,
        stamp @ EntryStamp { seq, at }: EntryStamp,
    ) -> Option<()> {
        let Self { task, state, .. } = self;
        match event {
            TaskEvent::Gate(event) => self.apply_gate_transition(event, stamp)?,
            TaskEvent::Created { .. } => {
                task.history.is_empty().then_some(())?;
                state.get_retry_mut()?.needs_start_approval |= task.approval.is_before_start();
            }
            TaskEvent::Updated { by, patch } => {
                let pending = state.as_pending_mut()?;
                pending.retry.needs_start_approval |=
                    task.approval.is_before_start() && matches!(by, Principal::Agent(_));
                if patch.owner.is_some() || patch.clear.contains(&TaskField::Owner) {
                    pending.needs_reminder &= patch.owner == task.owner;
                    pending.retry.is_claimed = false;
                }
                task.apply_patch(patch);
            }
            TaskEvent::Reassigned { owner, .. } => {
                let mut retry = RetryState { is_claimed: false, ..take(state.get_retry_mut()?) };
                // A turn that is still running becomes stale, so its files are not waited for.
                retry
                    .unfinished_turn
                    .take_if(|_| task.attempts.last().is_some_and(|attempt| attempt.end.is_none()));
                let schedule = state.get_schedule().unwrap_or_default();
                *state =
                    TaskState::Pending(PendingState { schedule, needs_reminder: false, retry });
                task.owner = Some(owner.clone());
            }
            TaskEvent::Cancelled { reason, .. } => {
                *state = TaskState::Cancelled { is_claimed: state.get_retry()?.is_claimed };
                task.reason = Some(reason.clone());
            }
            TaskEvent::Replaced { replacement, .. } => match state {
                TaskState::Failed { .. } | TaskState::Cancelled { .. } => {
                    task.replaced_by = Some(replacement.clone());
                }
                TaskState::Pending(_)
                | TaskState::InProgress { .. }
                | TaskState::Submitted(_)
                | TaskState::Completed => {
                    return None;
                }
            },
            TaskEvent::Noted { by, text } => {
                task.notes.push(Note { at, by: by.clone(), text: text.clone() });
            }

            // The caller allocates the queue sequence, and passes it to `Node::enqueue`.
            TaskEvent::Queued { .. } => state.get_schedule().map(drop)?,
            TaskEvent::Delayed { until } => {
                state.as_pending_mut()?.schedule = Schedule::Delayed(Wait { from: at, until });
            }
            TaskEvent::Due => {
                let schedule = &mut state.as_pending_mut()?.schedule;
                if let Schedule::Delayed(_) = schedule {
                    *schedule = Schedule::Unqueued;
                }
            }
            TaskEvent::Held => state.as_pending_mut()?.schedule = Schedule::Held,
            TaskEvent::Retried => {
                let retry = state.get_retry_mut()?;
                (retry.failure_count, retry.crash_count, retry.is_reported) = (0, 0, false);
                retry.round_count = 0;
                if let Some(pending) = state.as_pending_mut()
                    && let Schedule::Delayed(_) | Schedule::Held = pending.schedule
                {
                    pending.schedule = Schedule::Unqueued;
                }
            }

            TaskEvent::AttemptStarted { turn, agent } => {
                let mut retry = take(&mut state.as_pending_mut()?.retry);
                retry.is_claimed |= task.owner.is_none();
                retry.unfinished_turn = Some(turn);
                *state = TaskState::InProgress { turn, retry };
                task.owner = Some(agent.clone());
                // Most tasks take one attempt, and a first push would allocate four.
                task.attempts.reserve_exact(1);
                task.attempts.push(Attempt {
                    turn,
                    member: agent.clone(),
                    started_at: at,
                    end: None,
                    revision: None,
                });
            }
            TaskEvent::Completed { turn, output, commit } => {
                let submitting_turn = state.as_submitted().map(|submitted| submitted.turn);
                (state.get_holder().or(submitting_turn) == Some(turn)).then_some(())?;
                task.merge_commit = commit.cloned();
                *state = TaskState::Completed;
                task.output = Some(output.clone());
            }
            TaskEvent::Failed { turn, reason } => {
                let is_claimed = state.get_retry_if_held_by(turn)?.is_claimed;
                *state = TaskState::Failed { is_claimed, is_reported: false };
                task.reason = Some(reason.clone());
            }
            TaskEvent::Released { turn, owner, reminder, failures, crashes } => {
                let mut retry = take(state.get_retry_if_held_by(turn)?);
                retry.is_claimed &= owner.is_some();
                (retry.failure_count, retry.crash_count) = (failures, crashes);
                let schedule = Schedule::Unqueued;
                *state =
                    TaskState::Pending(PendingState { schedule, needs_reminder: reminder, retry });
                task.owner = owner.cloned();
            }
            // A turn can end after losing its task, so this event is possible in every state.
            TaskEvent::AttemptEnded { turn, ending, error, usage, agent, denied_permissions } => {
                if let Some(attempt) =
                    task.attempts.iter_mut().rfind(|attempt| attempt.turn == turn)
                {
                    attempt.end = Some(AttemptEnd {
                        seq,
                        at,
                        ending,
                        error: error.cloned(),
                        usage: *usage,
                        denied_permissions: denied_permissions.to_vec(),
                    });
                }
                self.release_review(turn, agent, ending);
            }
        }
        Some(())
    }

    /// Puts the task in the queue of `owner`, if it can be queued.
    pub fn enqueue(&mut self, owner: AgentIndex, sequence: QueueSequence) {
        if self.can_be_queued()
            && let Some(pending) = self.state.as_pending_mut()
        {
            pending.schedule = Schedule::Queued(owner, sequence);
        }
    }

    /// Removes the task from its queue if it has gained an unmet dependency, or if `is_owner` is
    /// false for the queue's agent.
    pub fn dequeue_if_stale(&mut self, is_owner: impl FnOnce(AgentIndex, &Task) -> bool) {
        if let Some(pending) = self.state.as_pending_mut()
            && let Schedule::Queued(agent, _) = pending.schedule
            && (self.unmet_count > 0 || !is_owner(agent, &self.task))
        {
            pending.schedule = Schedule::Unqueued;
        }
    }
}
