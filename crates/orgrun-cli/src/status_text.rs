//! Renders a run's status as text, for `status`, `replay`, `why` and `run`.

use orgrun::results::TaskRow;
use orgrun::{
    AgentState, AgentView, MailKind, Remedy, RunActivity, Stage, Summary, TaskStatus, Time,
    TurnReason,
};

use crate::arguments::GlobalOptions;
use crate::need_text::{format_needs, list_needs};
use crate::session::Session;
use crate::terminal;

pub const MAX_TASK_ROWS: usize = 20;
const MAX_MESSAGES: usize = 3;

/// Warns that a busy run has no host. The log does not record that its host has exited.
pub fn format_no_host_warning(session: &Session, globals: &GlobalOptions, run: &Summary) -> String {
    let is_stopped = run.standing == RunActivity::Busy
        && !session.is_hosted()
        && globals.file.is_none()
        && globals.store.is_none();
    if !is_stopped {
        return String::new();
    }
    let [run, serve] = ["run TEAM", "serve"].map(|arguments| globals.format_command(arguments));
    format!(
        "\nNo host is running, so the run makes no progress. Continue it with `{run}` or `{serve}`.\n"
    )
}

/// Warns that a paused run starts no turn.
pub fn format_pause_warning(run: &Summary) -> String {
    let pause = run.needs_user.iter().find(|need| matches!(need.remedy, Remedy::Resume { .. }));
    pause.map_or_default(|need| format!("\n{} To continue it:\n    {}\n", need.text, need.command))
}

pub fn format_task_status(status: TaskStatus, stage: Option<Stage>) -> String {
    stage.map_or_else(|| status.to_string(), |stage| format!("{status} ({stage})"))
}

pub fn format_status(
    run: &Summary,
    open_tasks: Vec<TaskRow>,
    now: Time,
    globals: &GlobalOptions,
) -> String {
    let agents = run.coordinator.iter().chain(&run.members).map(|agent| {
        vec![
            agent.id.to_string(),
            format_activity(agent, now),
            agent.turns.to_string(),
            agent.queued.to_string(),
            agent.unread_mail.to_string(),
        ]
    });
    let mut text = format!(
        "{}{}\n{}",
        format_headline(run),
        format_progress(run, now),
        orgrun::replay::format_table(&["AGENT", "DOING", "TURNS", "QUEUED", "UNREAD"], agents)
    );
    text += &format_latest_actions(run);
    if !open_tasks.is_empty() {
        let omitted_count =
            run.counts.open().saturating_sub(open_tasks.len().min(MAX_TASK_ROWS) as u64);
        let rows = open_tasks.into_iter().take(MAX_TASK_ROWS).map(|task| {
            vec![
                task.id.to_string(),
                format_task_status(task.status, task.stage),
                task.owner.map_or_default(|id| id.to_string()),
                terminal::format_excerpt(&task.subject, 60),
            ]
        });
        text += &format!(
            "\n{}",
            orgrun::replay::format_table(&["OPEN TASK", "STATUS", "OWNER", "SUBJECT"], rows)
        );
        if omitted_count > 0 {
            let command = globals.format_run_command("why", run.run.as_str());
            text += &format!("and {omitted_count} more; `{command}` lists them all\n");
        }
    }
    let shown_kinds = [MailKind::Message, MailKind::FlakyCheck, MailKind::SourceRejected];
    let messages: Vec<_> =
        run.user_mail.iter().filter(|mail| shown_kinds.contains(&mail.kind)).collect();
    for mail in &messages[messages.len().saturating_sub(MAX_MESSAGES)..] {
        text += &format!(
            "\n{} wrote at {}:\n{}",
            mail.from,
            terminal::format_local_time(mail.at, "%F %H:%M"),
            terminal::indent_lines(&mail.text)
        );
    }
    for problem in run.problems.iter().filter(|problem| !problem.escalated) {
        text +=
            &format!("\nWith the coordinator: {}\n", terminal::quote_later_lines(&problem.text));
    }
    text + &format_needs(&list_needs(run, globals), run, globals)
}

/// Describes the goal, the target branch, the running jobs and the merge queue.
fn format_progress(run: &Summary, now: Time) -> String {
    let mut lines = Vec::new();
    lines.extend(
        run.goal.iter().map(|goal| format!("Goal: {}", terminal::format_excerpt(goal, 200))),
    );
    lines.extend(run.target.iter().map(|target| {
        let revision = orgrun::replay::abbreviate_revision(&target.revision);
        format!("Target: {} at {revision}", target.branch)
    }));
    lines.extend(format_jobs(run, now));
    if !run.merge_queue.is_empty() {
        lines.push(format!("Merge queue: {}", orgrun::limits::format_list(&run.merge_queue, 10)));
    }
    lines.into_iter().map(|line| line + "\n").collect()
}

/// Describes each running job.
pub fn format_jobs(run: &Summary, now: Time) -> impl Iterator<Item = String> {
    run.jobs.iter().map(move |job| {
        let age = orgrun::Span((now - job.started_at).0 / 1000 * 1000);
        format!("{}: {} for {age}", job.id, job.spec)
    })
}

fn format_latest_actions(run: &Summary) -> String {
    let create_row = |agent: &AgentView| {
        let action = agent.turn.as_ref()?.latest_action.as_ref()?;
        Some(vec![agent.id.to_string(), terminal::format_excerpt(action, 80)])
    };
    let rows: Vec<_> = run.coordinator.iter().chain(&run.members).filter_map(create_row).collect();
    if rows.is_empty() {
        return String::new();
    }
    format!("\n{}", orgrun::replay::format_table(&["AGENT", "LATEST ACTION"], rows))
}

pub fn format_headline(run: &Summary) -> String {
    let counts = run.counts;
    let other_counts = [
        (counts.in_progress, "in progress"),
        (counts.submitted, "submitted"),
        (counts.pending, "pending"),
        (counts.failed, "failed"),
        (counts.cancelled, "cancelled"),
    ];
    let other_counts: String = other_counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, label)| format!(", {count} {label}"))
        .collect();
    let usage = (run.usage != Default::default())
        .then(|| format!(", {} tokens, cost {}", run.usage.tokens(), run.describe_cost()));
    let failure = run.failure.as_ref().map(|reason| format!("It failed to start: {reason}\n"));
    format!(
        "{} is {}: {} of {} tasks completed{other_counts}; {} turns{}.\n{}",
        run.run,
        run.status,
        counts.completed,
        counts.total(),
        run.turns_started,
        usage.unwrap_or_default(),
        failure.unwrap_or_default()
    )
}

/// Describes an agent's current turn, or why it has none.
pub fn format_activity(agent: &AgentView, now: Time) -> String {
    let until = agent
        .waiting_until
        .filter(|until| *until > now)
        .map(|until| terminal::format_local_time(until, "%H:%M:%S"));
    match (&agent.turn, agent.state, until) {
        (Some(turn), ..) => {
            let input = match (&turn.task, turn.reason) {
                (None, _) => "reading mail".into(),
                (Some(task), TurnReason::Review) => format!("reviewing {task}"),
                (Some(task), TurnReason::Rework) => format!("reworking {task}"),
                (Some(task), _) => format!("on {task}"),
            };
            let age = orgrun::Span((now - turn.started_at).0 / 1000 * 1000);
            format!("{input} for {age} ({}{})", turn.id, if turn.slow { ", slow" } else { "" })
        }
        (None, AgentState::Backoff, Some(until)) => format!("failed; tries again at {until}"),
        (None, AgentState::RateLimited, Some(until)) => format!("rate-limited until {until}"),
        (None, AgentState::Exhausted, _) => "exhausted".into(),
        (None, AgentState::Absent, _) => "has no worker".into(),
        (None, ..) => "idle".into(),
    }
}
