//! Formats the log entries that `run` shows while it works.

use std::collections::HashSet;

use orgrun::replay::{abbreviate_revision, describe_check, describe_verdict};
use orgrun::{
    CheckStatus, Ending, Event, JobEnding, JobSpec, LogEntry, Mail, MailKind, Principal, TaskId,
    TurnReason, UserMail, Verdict, Verification, limits,
};

use crate::terminal;

const MAX_EXCERPT_CHARS: usize = 200;
const MAX_CHECK_LINES: usize = 5;
const MAX_LISTED_ITEMS: usize = 10;

/// Turns consecutive log entries into lines.
pub struct EntryFormatter {
    gates: Verification,
    /// The tasks whose current submission has failed the check. A rerun's output is not repeated.
    failed_tasks: HashSet<TaskId>,
    /// Whether a check of the target has started and has no result. A host that attaches restarts it.
    is_checking_target: bool,
    /// The number of formatted turns that had a permission denied.
    pub denied_turn_count: usize,
}

impl EntryFormatter {
    pub fn new(gates: Option<Verification>) -> Self {
        Self {
            gates: gates.unwrap_or_default(),
            failed_tasks: HashSet::new(),
            is_checking_target: false,
            denied_turn_count: 0,
        }
    }

    /// `user_mail` has the alerts of `entry` with their commands.
    pub fn format_entry(&mut self, entry: &LogEntry, user_mail: &[UserMail]) -> String {
        let events = &entry.events;
        let mut lines = Vec::new();
        let is_creation = |event: &Event| matches!(event, Event::TaskCreated { .. });
        let is_approval = |event: &Event| matches!(event, Event::TaskApproved { .. });
        lines.extend(summarize_events(events, is_creation, "created"));
        lines.extend(summarize_events(events, is_approval, "approved"));
        // A decision's own line says that its problem is gone.
        let has_decision = events.iter().any(|event| {
            is_approval(event)
                || matches!(event, Event::TaskAnswered { .. } | Event::TaskRejected { .. })
        });
        for event in events {
            if !(has_decision && matches!(event, Event::ProblemCleared { .. })) {
                lines.extend(
                    self.format_gate_event(event).or_else(|| format_event(event, user_mail)),
                );
                lines.extend(self.format_denials(event));
            }
        }
        let time = terminal::format_local_time(entry.at, "%H:%M:%S");
        lines.iter().map(|line| format!("{time}  {}\n", line.trim_end())).collect()
    }

    /// Returns `None` unless `event` is a step of verification that `run` shows.
    fn format_gate_event(&mut self, event: &Event) -> Option<String> {
        let has_check = self.gates.check.is_some();
        Some(match event {
            Event::TaskSubmitted { task, .. } => {
                self.failed_tasks.remove(task);
                format!("{task} submitted")
            }
            Event::JobStarted { spec: JobSpec::CheckBase { task: None, .. }, .. }
                if std::mem::replace(&mut self.is_checking_target, true) =>
            {
                return None;
            }
            Event::JobEnded { ending, .. } => {
                self.is_checking_target &= *ending == JobEnding::Cancelled;
                return None;
            }
            Event::JobStarted {
                spec: spec @ (JobSpec::CheckWork { .. } | JobSpec::CheckBase { .. }),
                ..
            } if has_check => spec.to_string(),
            Event::BaseChecked { outcome } if has_check => {
                format!("the target {}", describe_check(outcome.status, false))
            }
            Event::BatchFailed { tasks } if tasks.len() > 1 => {
                format!(
                    "{} failed the check together",
                    limits::format_list(tasks, MAX_LISTED_ITEMS)
                )
            }
            Event::TaskChecked { task, outcome, flaky, .. } => {
                let line = format!("{task} {}", describe_check(outcome.status, *flaky));
                match outcome.status {
                    CheckStatus::Passed => line,
                    _ if !self.failed_tasks.insert(task.clone()) => line + " again",
                    _ => format!(
                        "{line}\n{}",
                        terminal::indent_last_lines(&outcome.output, MAX_CHECK_LINES)
                    ),
                }
            }
            Event::TaskRejected { task, by, verdict, feedback, .. } => {
                let feedback = match verdict {
                    Verdict::CheckFailed => String::new(),
                    _ => format!(": {}", terminal::format_excerpt(feedback, MAX_EXCERPT_CHARS)),
                };
                format!("{task} {}{feedback}", describe_verdict(*verdict, by))
            }
            Event::TaskCompleted { task, commit: Some(commit), .. } => {
                format!("{task} completed, merged as {}", abbreviate_revision(commit))
            }
            Event::TaskCompleted { task, commit: None, .. } if self.gates.workspace => {
                format!("{task} completed, and changed no file")
            }
            _ => return None,
        })
    }

    fn format_denials(&mut self, event: &Event) -> Option<String> {
        let Event::TurnEnded { agent, turn, denied_permissions: Some(names), .. } = event else {
            return None;
        };
        self.denied_turn_count += 1;
        let names = limits::format_list(names, MAX_LISTED_ITEMS);
        Some(format!("{agent} was denied permission in {turn}: {names}"))
    }
}

/// Describes the one event that `is_selected` accepts, or counts several.
fn summarize_events(
    events: &[Event],
    is_selected: impl Fn(&Event) -> bool,
    verb: &str,
) -> Option<String> {
    let mut selected = events.iter().filter(|event| is_selected(event));
    selected.next().map(|first| match selected.count() {
        0 => first.to_string(),
        other_count => format!("{} tasks {verb}", other_count + 1),
    })
}

/// Returns `None` for an event that `run` does not show.
fn format_event(event: &Event, user_mail: &[UserMail]) -> Option<String> {
    Some(match event {
        Event::TurnStarted { agent, task: Some(task), reason, .. } => {
            let action = match reason {
                TurnReason::Reminder => "is reminded of",
                TurnReason::Review => "is reviewing",
                TurnReason::Rework => "is reworking",
                TurnReason::Answer | TurnReason::Steer => "continues",
                TurnReason::Assigned | TurnReason::Claimed | TurnReason::Mail => "started",
            };
            format!("{agent} {action} {task}")
        }
        Event::TurnStarted { agent, task: None, .. } => format!("{agent} is reading mail"),
        Event::TaskCompleted { task, .. } => format!("{task} completed"),
        Event::TurnEnded { ending: Ending::Completed | Ending::Ok, .. } => return None,
        Event::TurnEnded { agent, task, ending, error, turn, .. } => {
            let task = task.as_ref().map_or_default(|task| format!(" on {task}"));
            let last_line = error.as_ref().and_then(|error| error.trim().lines().next_back());
            let error = last_line.map_or_default(|line| {
                format!(": {}", terminal::format_excerpt(line, MAX_EXCERPT_CHARS))
            });
            format!("{agent}{task}: {turn} {}{error}", ending.as_str().replace('_', " "))
        }
        Event::AgentDelayed { agent, until, .. } => {
            format!("{agent} waits until {}", terminal::format_local_time(*until, "%H:%M:%S"))
        }
        Event::TaskDelayed { task, until } => {
            format!("{task} waits until {}", terminal::format_local_time(*until, "%H:%M:%S"))
        }
        // Another event of the same entry already reports this failure or this flaky check.
        Event::MailSent { mail }
            if matches!(mail.kind, MailKind::OwnerFailed | MailKind::FlakyCheck) =>
        {
            return None;
        }
        Event::MailSent { mail } if mail.to == Principal::User => format_mail(mail, user_mail),
        // The escalation of the same entry describes it.
        Event::ProblemRaised { kind, .. } if kind.is_for_user() => return None,
        Event::TaskFailed { .. }
        | Event::TaskCancelled { .. }
        | Event::TaskReassigned { .. }
        | Event::TaskReplaced { .. }
        | Event::TaskHeld { .. }
        | Event::TaskAnswered { .. }
        | Event::TaskSteered { .. }
        | Event::AgentExhausted { .. }
        | Event::AgentRecovered { .. }
        | Event::ProblemRaised { .. }
        | Event::ProblemCleared { .. }
        | Event::RunPaused { .. }
        | Event::RunResumed {}
        | Event::RunArchived {} => event.to_string(),
        _ => return None,
    })
}

fn format_mail(mail: &Mail, user_mail: &[UserMail]) -> String {
    let (heading, text) = match (mail.kind, &mail.task) {
        (MailKind::Message, None) => (format!("{} writes", mail.from), mail.text.to_string()),
        (MailKind::Message, Some(task)) => (
            format!("{} stopped without finishing {task}, and wrote", mail.from),
            mail.text.to_string(),
        ),
        _ => {
            // The rendered text is the logged one, which may quote an agent, followed by a command.
            let rendered = user_mail.iter().find(|rendered| rendered.id == mail.id);
            let command =
                rendered.and_then(|rendered| rendered.text.strip_prefix(mail.text.as_str()));
            (
                "for you".into(),
                terminal::quote_later_lines(&mail.text) + command.unwrap_or_default(),
            )
        }
    };
    format!("{heading}:\n{}", terminal::indent_lines(&text))
}
