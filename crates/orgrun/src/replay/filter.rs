//! Event filters for a log.

use std::collections::HashSet;

use orgrun_core::{AgentId, Event, LogEntry, TaskId, Time, TurnId};

/// Selects events. A field with its default value matches every event.
///
/// The filter must receive the log from its start, to learn the agent of each turn.
#[derive(Clone, Debug, Default)]
pub struct LogFilter {
    /// Matches events that refer to this task.
    pub task: Option<TaskId>,
    /// Matches events that refer to this agent or belong to one of its turns.
    pub member: Option<AgentId>,
    /// Matches events that refer to this turn or result from one of its calls.
    pub turn: Option<TurnId>,
    /// Matches events whose `type` starts with one of these prefixes.
    pub kinds: Vec<String>,
    /// Matches events at or after this time.
    pub since: Option<Time>,
    /// Matches events at or before this time.
    pub until: Option<Time>,
    /// The turns of `member` that have been seen so far. Initialize it as empty.
    pub member_turns: HashSet<TurnId>,
}

impl LogFilter {
    /// Returns `log_entry` with only its matching events, or `None` if no event matches.
    pub fn apply(&mut self, mut log_entry: LogEntry) -> Option<LogEntry> {
        for event in &log_entry.events {
            if let Event::TurnStarted { turn, agent, .. } = event
                && self.member.as_ref() == Some(agent)
            {
                self.member_turns.insert(*turn);
            }
        }
        if self.since.is_some_and(|since| log_entry.at < since)
            || self.until.is_some_and(|until| log_entry.at > until)
        {
            return None;
        }
        // A call's own events come before its receipt, and the watchdog's after.
        let receipt =
            log_entry.events.iter().position(|event| matches!(event, Event::CallAnswered { .. }));
        let caller = receipt.and_then(|index| log_entry.events[index].turn());
        let mut index = 0..;
        log_entry.events.retain(|event| {
            let turn = event.turn().or(caller.filter(|_| index.start < receipt.unwrap_or(0)));
            index.next();
            let matches_member = |member| {
                event.mentions_agent(member)
                    || turn.is_some_and(|turn| self.member_turns.contains(&turn))
            };
            self.task.as_ref().is_none_or(|task| event.mentions_task(task))
                && self.member.as_ref().is_none_or(matches_member)
                && self.turn.is_none_or(|expected| turn == Some(expected))
                && (self.kinds.is_empty()
                    || self.kinds.iter().any(|kind| event.kind().starts_with(kind)))
        });
        (!log_entry.events.is_empty()).then_some(log_entry)
    }
}
