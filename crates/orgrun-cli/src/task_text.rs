//! Renders a task as text, for `task show`.

use orgrun::replay::{abbreviate_revision, describe_check, describe_verdict, format_changed_files};
use orgrun::{Approval, Attempt, Remedy, RunId, Submission, Task, Text, Why, limits};

use crate::arguments::GlobalOptions;
use crate::need_text::format_reject_command;
use crate::status_text::format_task_status;
use crate::terminal::{self, indent_lines};

const MAX_CHECK_LINES: usize = 15;

/// `reason` is what the task waits for.
pub fn format_task(
    task: &Task,
    reason: Option<&Why>,
    run: &RunId,
    globals: &GlobalOptions,
) -> String {
    let subject = terminal::format_excerpt(&task.subject, limits::SUBJECT_CHARS);
    let mut text = format!("{}: {subject}\n", task.id);
    for (name, value) in list_fields(task) {
        text += &format!("  {:13}{}\n", format!("{name}:"), value.replace('\n', " "));
    }
    text += &format_section("Description", &task.description);
    text.extend(task.output.iter().map(|output| format_section("Output", output)));
    text.extend(task.reason.iter().map(|reason| format_section("Reason", reason)));
    for note in &task.notes {
        text += &format_section(&format!("Note from {}", note.by), &note.text);
    }
    for question in &task.questions {
        text += &format_section(&format!("Question from {}", question.member), &question.text);
        text.extend(question.answer.iter().map(|answer| format_section("Answer", answer)));
    }
    if !task.attempts.is_empty() {
        text += "\nAttempts:\n";
        text.extend(task.attempts.iter().map(format_attempt));
    }
    text.extend(task.submissions.iter().map(format_submission));
    if let Some(why) = reason.filter(|why| task.status.is_open() || why.remedy.is_some()) {
        text += &format!("\n{} {}\n", task.id, terminal::quote_later_lines(&why.text));
    }
    let commands = list_commands(task, reason, run, globals);
    if !commands.is_empty() {
        text += "\n";
        text.extend(commands.iter().map(|command| format!("    {command}\n")));
    }
    text
}

fn list_fields(task: &Task) -> Vec<(&'static str, String)> {
    let format_list = |names: Vec<String>| (!names.is_empty()).then(|| names.join(", "));
    let fields = [
        ("Status", Some(format_task_status(task.status, task.stage))),
        ("Owner", task.owner.as_ref().map(ToString::to_string)),
        ("Eligible", format_list(task.eligible_member_ids.iter().map(Text::to_string).collect())),
        ("Priority", Some(i64::from(task.priority).to_string())),
        ("Depends on", format_list(task.depends_on.iter().map(ToString::to_string).collect())),
        ("Approval", (task.approval != Approval::None).then(|| task.approval.to_string())),
        ("Replaced by", task.replaced_by.as_ref().map(ToString::to_string)),
        ("Commit", task.merge_commit.as_ref().map(Text::to_string)),
        ("Metadata", (!task.metadata.is_empty()).then(|| task.metadata.to_string())),
    ];
    fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// The decisions name the submission that was shown, so that they cannot apply to a later one.
fn list_commands(
    task: &Task,
    reason: Option<&Why>,
    run: &RunId,
    globals: &GlobalOptions,
) -> Vec<String> {
    let context = globals.create_command_context();
    let format_command = |name: &str| context.format_task_command(name, run, &task.id, "");
    let has_files = task.attempts.iter().any(|attempt| attempt.revision.is_some());
    let has_check = task.submissions.iter().any(|submission| submission.check.is_some());
    let mut commands = Vec::from_iter(has_files.then(|| format_command("task diff")));
    commands.extend(has_check.then(|| format_command("task show --check-output")));
    match reason {
        Some(Why { remedy: Some(Remedy::Approve { .. }), root: None, .. }) => {
            let submission = task.submissions.last().filter(|_| task.stage.is_some());
            let option = submission.map_or_default(|last| format!(" --submission {}", last.turn));
            commands.push(format_command(&format!("approve{option}")));
            commands.push(format_reject_command(&context, run, &task.id, &option));
        }
        Some(why) => commands.extend(why.command.clone()),
        None => {}
    }
    commands
}

fn format_section(heading: &str, text: &str) -> String {
    if text.trim().is_empty() {
        String::new()
    } else {
        format!("\n{heading}:\n{}", indent_lines(text))
    }
}

fn format_attempt(attempt: &Attempt) -> String {
    let started_at = terminal::format_local_time(attempt.started_at, "%F %H:%M:%S");
    let ending =
        attempt.end.as_ref().map_or("running", |end| end.ending.as_str()).replace('_', " ");
    let files = attempt
        .revision
        .as_ref()
        .map_or_default(|revision| format!(", saved as {}", abbreviate_revision(revision)));
    let mut text =
        format!("  {} by {} at {started_at}: {ending}{files}\n", attempt.turn, attempt.member);
    if let Some(end) = &attempt.end {
        text.extend(
            end.error.iter().map(|error| terminal::indent_last_lines(error, MAX_CHECK_LINES)),
        );
        text.extend(
            end.denied_permissions.iter().map(|name| indent_lines(&format!("denied: {name}"))),
        );
    }
    text
}

fn format_submission(submission: &Submission) -> String {
    let mut text = String::new();
    match (&submission.revision, submission.changed_file_count) {
        (None, _) => {}
        (Some(_), 0) => text += "  It changes no file.\n",
        (Some(_), count) => {
            text += &format!(
                "  It changes {}.\n",
                format_changed_files(&submission.changed_files, count)
            );
        }
    }
    for reason in &submission.approval_reasons {
        text += &format!("  It needs approval because it {reason}.\n");
    }
    if let Some(check) = &submission.check {
        text += &format!("  It {}.\n", describe_check(check.status, check.flaky));
        text += &terminal::indent_last_lines(&check.output, MAX_CHECK_LINES);
    }
    for decision in &submission.decisions {
        text += &format!("  It was {}.\n", describe_verdict(decision.verdict, &decision.by));
        text += &indent_lines(&decision.text);
    }
    if !text.is_empty() {
        text.insert_str(
            0,
            &format!("\nSubmission of {} by {}:\n", submission.turn, submission.member),
        );
    }
    text
}
