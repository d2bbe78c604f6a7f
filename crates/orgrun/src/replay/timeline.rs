//! The time intervals of a run's turns and waits, and what the turns left behind.

use std::collections::BTreeMap;

use orgrun_core::{
    AgentId, Ending, Event, LogEntry, SavedWork, Seq, Span, State, TaskId, Text, Time, TurnId,
    Usage, WaitCause,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{History, Moment};
use crate::Error;

/// Every turn and every wait of a run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Timeline {
    /// The turns, in the order that they began.
    pub turns: Vec<TurnSpan>,
    /// The waits, in the order that they began.
    pub stalls: Vec<Stall>,
    /// The turns that had a permission denied, in the order that they ended.
    pub denials: Vec<Denial>,
    /// The files of the latest saved turn of each task that is not completed.
    unmerged_work: BTreeMap<TaskId, (TurnId, SavedWork)>,
    /// The index in `stalls` of the latest stall of each agent, each task, and the run.
    latest: BTreeMap<(Option<AgentId>, Option<TaskId>), usize>,
}

/// The time interval of a turn.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TurnSpan {
    /// The turn's id.
    pub turn: TurnId,
    /// The agent that ran the turn.
    pub agent: AgentId,
    /// The task that it began with.
    pub task: Option<TaskId>,
    /// The sequence number of the log entry that started the turn.
    pub seq: Seq,
    /// The start time.
    pub from: Time,
    /// The end time and outcome, or `None` while the turn is running.
    pub end: Option<(Time, Ending)>,
    /// The turn's tokens and cost.
    pub usage: Usage,
}

/// The tool calls that an agent's program refused to run in one turn.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Denial {
    /// The turn's id.
    pub turn: TurnId,
    /// The agent that ran the turn.
    pub agent: AgentId,
    /// The task that the turn began with.
    pub task: Option<TaskId>,
    /// The refused calls.
    pub permissions: Vec<Text>,
}

/// The cause of a stall.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StallCause {
    /// An agent or a task had failed.
    Backoff,
    /// An agent's provider was rate-limited.
    RateLimit,
    /// An agent was exhausted, or a task was held, until the user or the coordinator intervened.
    Stuck,
    /// The run was paused.
    Paused,
}

/// An interval during which an agent, a task or the whole run was blocked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Stall {
    /// The agent that waited.
    pub agent: Option<AgentId>,
    /// The task that waited.
    pub task: Option<TaskId>,
    /// The reason for the wait.
    pub cause: StallCause,
    /// The start time.
    pub from: Time,
    /// The actual or scheduled end time, if known.
    pub until: Option<Time>,
}

impl TurnSpan {
    /// Returns the turn's duration, measured up to `now` if it is running.
    pub fn duration(&self, now: Time) -> Span {
        self.end.map_or(now, |(at, _)| at) - self.from
    }
}

impl Stall {
    /// Returns the end time, or `now` if the stall has not ended.
    pub fn get_end_time(&self, now: Time) -> Time {
        self.until.map_or(now, |until| until.min(now))
    }
}

impl History {
    /// The state and the timeline at a moment, from one pass over the log.
    pub async fn timeline(&self, moment: Moment) -> Result<(State, Timeline), Error> {
        let (mut state, mut timeline) = (State::default(), Timeline::default());
        self.read_until(moment, |log_entry| {
            state.apply(&log_entry);
            timeline.apply(&log_entry);
        })
        .await?;
        Ok((state, timeline))
    }
}

impl Timeline {
    /// Updates the timeline with the next log entry.
    pub fn apply(&mut self, log_entry: &LogEntry) {
        let at = log_entry.at;
        for event in &log_entry.events {
            self.record_work(event);
            match event {
                Event::TurnStarted { turn, agent, task, .. } => {
                    let (turn, agent, task) = (*turn, agent.clone(), task.clone());
                    self.turns.push(TurnSpan {
                        turn,
                        agent,
                        task,
                        seq: log_entry.seq,
                        from: at,
                        end: None,
                        usage: Usage::default(),
                    });
                }
                Event::TurnEnded { turn, usage, .. } | Event::TurnBilled { turn, usage } => {
                    if let Some(span) = self.turns.get_mut(turn.0.wrapping_sub(1) as usize) {
                        span.usage += *usage;
                        if let Event::TurnEnded { ending, .. } = event {
                            span.end = Some((at, *ending));
                        }
                    }
                }
                Event::AgentDelayed { agent, until, cause } => {
                    let cause = if *cause == WaitCause::Backoff {
                        StallCause::Backoff
                    } else {
                        StallCause::RateLimit
                    };
                    self.begin_stall(Some(agent), None, cause, at, Some(*until));
                }
                Event::AgentExhausted { agent } => {
                    self.begin_stall(Some(agent), None, StallCause::Stuck, at, None)
                }
                Event::TaskDelayed { task, until } => {
                    self.begin_stall(None, Some(task), StallCause::Backoff, at, Some(*until))
                }
                Event::TaskHeld { task } => {
                    self.begin_stall(None, Some(task), StallCause::Stuck, at, None)
                }
                Event::RunPaused { .. } => {
                    self.begin_stall(None, None, StallCause::Paused, at, None)
                }
                Event::AgentDue { agent } | Event::AgentRetried { agent } => {
                    self.end_stall(Some(agent), None, at)
                }
                Event::TaskDue { task }
                | Event::TaskRetried { task }
                | Event::TaskCancelled { task, .. } => self.end_stall(None, Some(task), at),
                Event::RunResumed {} => self.end_stall(None, None, at),
                _ => {}
            }
        }
    }

    /// Returns the files of the latest saved turn of `task`, unless they were merged.
    pub fn get_unmerged_work(&self, task: &TaskId) -> Option<&SavedWork> {
        self.unmerged_work.get(task).map(|(_, work)| work)
    }

    fn record_work(&mut self, event: &Event) {
        match event {
            Event::TurnEnded { turn, agent, task, denied_permissions: Some(names), .. } => {
                let (agent, task, permissions) = (agent.clone(), task.clone(), names.clone());
                self.denials.push(Denial { turn: *turn, agent, task, permissions });
            }
            // A turn that lost its task can end after a later turn of that task.
            Event::WorkSaved { turn, task: Some(task), work: Some(work), .. }
                if self.unmerged_work.get(task).is_none_or(|(latest, _)| latest < turn) =>
            {
                self.unmerged_work.insert(task.clone(), (*turn, work.clone()));
            }
            Event::TaskCompleted { task, .. } => drop(self.unmerged_work.remove(task)),
            _ => {}
        }
    }

    fn begin_stall(
        &mut self,
        agent: Option<&AgentId>,
        task: Option<&TaskId>,
        cause: StallCause,
        from: Time,
        until: Option<Time>,
    ) {
        self.end_stall(agent, task, from);
        let (agent, task) = (agent.cloned(), task.cloned());
        self.latest.insert((agent.clone(), task.clone()), self.stalls.len());
        self.stalls.push(Stall { agent, task, cause, from, until });
    }

    fn end_stall(&mut self, agent: Option<&AgentId>, task: Option<&TaskId>, at: Time) {
        if let Some(index) = self.latest.remove(&(agent.cloned(), task.cloned())) {
            self.stalls[index].until = Some(self.stalls[index].get_end_time(at));
        }
    }
}
