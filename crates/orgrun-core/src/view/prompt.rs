//! Renders a turn's input as a prompt for a model.

use std::fmt::{self, Display, Formatter};

use super::quoted::{Quoted, join_lines};
use super::workflow_prompt::{write_progress, write_workflow};
use crate::{Audience, InputTask, TurnInput, TurnReason};

impl TurnInput {
    /// Renders the input as a Markdown prompt.
    pub fn prompt(&self) -> String {
        Prompt(self).to_string()
    }
}

struct Prompt<'a>(&'a TurnInput);

impl Display for Prompt<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let input = self.0;
        let role = input.role.as_ref().map_or_default(|role| format!(" (role: {role})"));
        writeln!(f, "You are {}{role} in the team \"{}\".", input.agent, input.run)?;
        if let Some(members) = &input.members {
            writeln!(f, "You may create and change tasks. The members are: {members}.")?;
        }
        if !input.instructions.is_empty() {
            writeln!(f, "\n{}", input.instructions.trim_end())?;
        }
        if let Some(goal) = &input.goal {
            write!(f, "\n# The user's goal\n{}", Quoted(goal))?;
        }
        if let Some(task) = &input.task {
            write_task(f, task)?;
            write_progress(f, task)?;
            write_workflow(f, input)?;
        }
        if !input.changes.is_empty() {
            writeln!(f, "\n# Tasks that changed since your last turn")?;
        }
        for task in &input.changes {
            let owner = task.owner.as_ref().map_or_default(|owner| format!(", {owner}"));
            writeln!(f, "{} ({}{owner}): {}", task.id, task.status, join_lines(&task.subject))?;
            Quoted(task.result.as_deref().unwrap_or_default()).fmt(f)?;
        }
        if !input.mail.is_empty() {
            writeln!(f, "\n# Mail")?;
        }
        for mail in &input.mail {
            write!(f, "From {} ({}):\n{}", mail.from, mail.id, Quoted(&mail.text))?;
        }
        if !input.earlier_calls.is_empty() {
            writeln!(f, "\n# Already done by an unfinished turn; don't repeat")?;
        }
        for call in &input.earlier_calls {
            writeln!(f, "- {}: {}", call.tool, call.result)?;
        }
        if !input.cut.is_empty() {
            writeln!(f, "\n# Left out")?;
        }
        for cut in &input.cut {
            writeln!(f, "- {cut}")?;
        }
        writeln!(f, "\n# What to do\n{}", get_instruction(input))
    }
}

fn write_task(f: &mut Formatter<'_>, task: &InputTask) -> fmt::Result {
    let title = if task.review.is_some() { "The task to review" } else { "Your task" };
    writeln!(f, "\n# {title}, {}: {}", task.id, join_lines(&task.subject))?;
    if !task.description.is_empty() {
        writeln!(f, "{}", task.description.trim_end())?;
    }
    if !task.metadata.is_empty() {
        writeln!(f, "Metadata: {}", task.metadata)?;
    }
    for dependency in &task.dependencies {
        write!(
            f,
            "\n## Builds on {}: {}\n{}",
            dependency.id,
            join_lines(&dependency.subject),
            Quoted(&dependency.output)
        )?;
    }
    for replaced in &task.replaces {
        let (id, status) = (&replaced.id, replaced.status);
        write!(f, "\n## Replaces {id}, which ended as {status}\n{}", Quoted(&replaced.reason))?;
        if let Some(error) = &replaced.last_error {
            write!(f, "Its last error:\n{}", Quoted(error))?;
        }
    }
    for note in &task.notes {
        write!(f, "\n## Note from {}\n{}", note.by, Quoted(&note.text))?;
    }
    for (attempt, end) in
        task.attempts.iter().filter_map(|attempt| Some((attempt, attempt.end.as_ref()?)))
    {
        let error = Quoted(end.error.as_deref().unwrap_or_default());
        write!(f, "\n## An earlier attempt by {} ended: {}\n{error}", attempt.member, end.ending)?;
    }
    Ok(())
}

fn get_instruction(input: &TurnInput) -> &'static str {
    let review = input.task.as_ref().and_then(|task| task.review.as_ref());
    match (input.reason, input.audience) {
        (TurnReason::Review, _) if review.is_some_and(|review| review.reminder) => {
            "Your last review of this submission ended with no decision. Call task_approve, or task_reject with what must change. Ending again without either counts as a failure."
        }
        (TurnReason::Review, _) => {
            "Review the submission against the task. Don't fix it yourself: your edits are discarded. Call task_approve, or task_reject with what must change, and end your turn."
        }
        (TurnReason::Rework | TurnReason::Answer | TurnReason::Steer, _) => {
            "Continue the task with the information above. If you have this team's tools, call task_complete with the result, or task_fail if it can't be done, and end your turn. If you run without them, your final output is the result."
        }
        (TurnReason::Assigned | TurnReason::Claimed, _) => {
            "Do the task. If you have this team's tools, call task_complete with the result, or task_fail if it can't be done, and end your turn. If you run without them, your final output is the result."
        }
        (TurnReason::Reminder, _) => {
            "Your last turn ended without settling this task. Finish it, then call task_complete with the result, or task_fail if it can't be done, or task_ask if you need the user's answer. Ending again without one of them counts as a failure."
        }
        (TurnReason::Mail, Audience::Coordinator) => {
            "Act on the mail. You plan and repair; members do the work, and know only what their task says. Give each new task an owner or eligible_member_ids. Then end your turn without waiting or polling: you will be woken when something needs you or the last task ends."
        }
        (
            TurnReason::Mail,
            Audience::Writer | Audience::Member | Audience::Reviewer | Audience::User,
        ) => {
            "You hold no task. Act on the mail, answer with message_send only if it needs an answer, and end your turn."
        }
    }
}
