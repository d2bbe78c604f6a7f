//! The view model: a frame with the indexes, sort order and time formatting that the views share.

use std::collections::HashMap;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use orgrun::{AgentView, CommandContext, Span, Summary, Task, TaskId, TaskPhase, Time, Why};

use crate::frame::Frame;

/// Each task adds a row and a panel, all of which a browser parses before the report is usable.
const MAX_REPORT_TASKS: usize = 10_000;

/// The context in which a model is rendered, which determines the controls that are enabled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RenderMode {
    /// The live page at the latest log entry.
    Live,
    /// The live page at the latest log entry, on a host that runs no agents.
    WithoutAgents,
    /// The live page at a log entry that the slider selects.
    Historical,
    /// A self-contained file without controls.
    Report,
}

/// The input of every view. A task's index is its position in `tasks`.
pub(crate) struct PageModel<'a> {
    pub frame: &'a Frame,
    pub mode: RenderMode,
    pub summary: Summary,
    /// The time up to which running turns and waits are measured.
    pub now: Time,
    /// Every task with its phase at `now`, oldest first.
    pub tasks: Vec<(&'a Task, TaskPhase)>,
    /// The total duration of each task's turns, by task index.
    pub work_durations: Vec<Span>,
    pub task_indexes: HashMap<&'a TaskId, usize>,
    /// The indexes of each task's dependents, by task index.
    pub dependents: Vec<Vec<usize>>,
    pub command_context: &'a CommandContext,
    time_zone: TimeZone,
}

impl<'a> PageModel<'a> {
    /// Creates the model of `frame`. `now` defaults to the time of the frame's last log entry.
    pub fn new(
        frame: &'a Frame,
        mode: RenderMode,
        now: Option<Time>,
        time_zone: TimeZone,
        command_context: &'a CommandContext,
    ) -> Self {
        let state = &frame.state;
        let now = now.map_or(state.updated_at(), |now| now.max(state.updated_at()));
        let mut summary = state.summary();
        command_context.render_summary(&mut summary);
        let get_phase = |task: &Task| {
            state.get_task_phase(&task.id, now).expect("the task belongs to this state")
        };
        let tasks: Vec<_> = state.tasks().map(|task| (task, get_phase(task))).collect();
        let task_indexes: HashMap<_, usize> =
            tasks.iter().enumerate().map(|(index, &(task, _))| (&task.id, index)).collect();
        let mut dependents = vec![Vec::new(); tasks.len()];
        for (index, (task, _)) in tasks.iter().enumerate() {
            for &dependency in task.depends_on.iter().filter_map(|id| task_indexes.get(id)) {
                dependents[dependency].push(index);
            }
        }
        let mut work_durations = vec![Span(0); tasks.len()];
        for turn in &frame.timeline.turns {
            if let Some(&index) = turn.task.as_ref().and_then(|id| task_indexes.get(id)) {
                work_durations[index].0 += turn.duration(now).0;
            }
        }
        Self {
            frame,
            mode,
            summary,
            now,
            tasks,
            work_durations,
            task_indexes,
            dependents,
            command_context,
            time_zone,
        }
    }

    /// Returns why `task` is not completed, or why each open task is not if `task` is `None`.
    pub fn list_reasons(&self, task: Option<&TaskId>) -> Vec<Why> {
        let mut reasons = self.frame.state.why(task, self.now).unwrap_or_default();
        self.command_context.render_reasons(&self.summary.run, &mut reasons);
        reasons
    }

    pub fn format_title(&self) -> String {
        let Summary { run, status, needs_user, .. } = &self.summary;
        match needs_user.len() {
            0 => format!("{run}: {status}"),
            count => format!("({count}) {run} needs you"),
        }
    }

    pub fn find_task(&self, id: &TaskId) -> Option<(&'a Task, TaskPhase)> {
        self.task_indexes.get(id).map(|index| self.tasks[*index])
    }

    /// Returns the indexes of the dependencies of the task at `index`.
    pub fn list_dependencies(&self, index: usize) -> impl Iterator<Item = usize> {
        self.tasks[index].0.depends_on.iter().filter_map(|id| self.task_indexes.get(id).copied())
    }

    /// Returns the sort key of the task at `index`, which is least for the most urgent task. Within
    /// a phase, open tasks sort by priority, and ended tasks sort latest first.
    pub fn get_sort_key(&self, index: usize) -> (TaskPhase, i64, usize) {
        let (task, phase) = self.tasks[index];
        // A failed task that has a replacement requires no action.
        let phase = if task.replaced_by.is_some() { TaskPhase::Cancelled } else { phase };
        let rank = match task.history.last() {
            Some(change) if !task.status.is_open() => -change.at.0,
            _ => task.priority.into(),
        };
        (phase, rank, index)
    }

    /// Returns the task indexes that satisfy `is_match`, most urgent first. In a report, it returns
    /// at most [`MAX_REPORT_TASKS`].
    pub fn list_tasks(&self, is_match: impl Fn(&usize) -> bool) -> Vec<usize> {
        let mut indexes: Vec<_> = (0..self.tasks.len()).filter(is_match).collect();
        indexes.sort_by_cached_key(|index| self.get_sort_key(*index));
        if self.mode == RenderMode::Report {
            indexes.truncate(MAX_REPORT_TASKS);
        }
        indexes
    }

    pub fn count_tasks(&self, phase: TaskPhase) -> u64 {
        self.tasks.iter().filter(|(_, task_phase)| *task_phase == phase).count() as u64
    }

    pub fn list_agents(&self) -> impl Iterator<Item = &AgentView> {
        self.summary.coordinator.iter().chain(&self.summary.members)
    }

    /// Formats `time` in the client's time zone, with its date unless that is the date of `now`.
    pub fn format_time(&self, time: Time) -> String {
        let is_same_day =
            self.format_time_with(time, "%F") == self.format_time_with(self.now, "%F");
        self.format_time_with(time, if is_same_day { "%T" } else { "%b %-d, %T" })
    }

    /// Formats `time` in the client's time zone with a `strftime` pattern.
    pub fn format_time_with(&self, time: Time, pattern: &str) -> String {
        let timestamp = Timestamp::from_millisecond(time.0).unwrap_or_default();
        timestamp.to_zoned_datetime(self.time_zone.clone()).strftime(pattern).to_string()
    }

    /// Replaces `time` in `text`, a message from the core, with its [`Self::format_time`] form.
    pub fn localize_time(&self, text: String, time: Option<Time>) -> String {
        match time {
            Some(time) => text.replace(&time.to_string(), &self.format_time(time)),
            None => text,
        }
    }
}
