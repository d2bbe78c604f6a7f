//! The sections of a prompt that describe checks, reviews, questions and saved work.

use std::fmt::{self, Formatter};

use super::quoted::{Quoted, join_lines};
use crate::{Decision, InputTask, ReviewInput, SavedWork, TurnInput, Verdict, limits};

const MAX_LISTED_FILES: usize = 30;

/// Writes what earlier turns and the user have added to `task`.
pub(super) fn write_progress(f: &mut Formatter<'_>, task: &InputTask) -> fmt::Result {
    for question in &task.questions {
        let answer = Quoted(question.answer.as_deref().unwrap_or_default());
        write!(f, "\n## Question from {}\n{}", question.member, Quoted(&question.text))?;
        write!(f, "The user's answer:\n{answer}")?;
    }
    if let Some(review) = &task.review {
        return write_review(f, review, task.saved_work.as_ref());
    }
    if let Some(work) = task.saved_work.as_ref().filter(|work| work.changed_file_count > 0) {
        let files = format_files(work);
        writeln!(
            f,
            "\n## Work so far\nYour checkout has the files of the earlier attempts, which changed {files}. Continue from them instead of starting again."
        )?;
    }
    if let Some(rejection) = &task.rejection {
        write_rejection(f, rejection)?;
    }
    if let Some(text) = &task.steering {
        write!(f, "\n## The user stopped the last turn to say\n{}", Quoted(text))?;
    }
    Ok(())
}

/// Writes what happens to the work of a turn that holds a task.
pub(super) fn write_workflow(f: &mut Formatter<'_>, input: &TurnInput) -> fmt::Result {
    let (Some(task), gates) = (&input.task, input.verification.clone().unwrap_or_default()) else {
        return Ok(());
    };
    let steps = [
        gates.workspace.then(|| "The current directory is a checkout of your own. Leave your changes in its files: the host commits them, except ignored files. Do not commit, push or switch branches.".into()),
        gates.check.map(|check| format!("The work must pass this check, so run it first if you can: {}", join_lines(&check))),
        (!gates.reviewers.is_empty()).then(|| "A reviewer must approve the work.".into()),
        task.approval.is_before_completion().then(|| "The user must approve the work.".into()),
    ];
    let steps: Vec<String> = steps.into_iter().flatten().collect();
    if steps.is_empty() || task.review.is_some() {
        return Ok(());
    }
    writeln!(f, "\n# How your work is accepted\n- {}", steps.join("\n- "))?;
    writeln!(
        f,
        "- Finishing submits the work. If it is rejected, the task returns with the reason."
    )
}

fn write_rejection(f: &mut Formatter<'_>, rejection: &Decision) -> fmt::Result {
    let heading = match rejection.verdict {
        Verdict::Approved | Verdict::Rejected => format!("was rejected by {}", rejection.by),
        Verdict::CheckFailed => "failed the check, whose output ends".into(),
        Verdict::Conflict | Verdict::UnresolvedConflict => "conflicts with the target".into(),
        Verdict::FilesLost => "was lost, and must be done again".into(),
    };
    write!(f, "\n## The last submission {heading}\n{}", Quoted(&rejection.text))?;
    if matches!(rejection.verdict, Verdict::Conflict | Verdict::UnresolvedConflict) {
        writeln!(
            f,
            "The target is merged into your checkout. Resolve each conflict so that both changes are kept, and remove the markers."
        )?;
    }
    Ok(())
}

fn write_review(
    f: &mut Formatter<'_>,
    review: &ReviewInput,
    work: Option<&SavedWork>,
) -> fmt::Result {
    for rejection in &review.earlier_rejections {
        write!(
            f,
            "\n## An earlier submission was rejected by {}\n{}",
            rejection.by,
            Quoted(&rejection.text)
        )?;
    }
    write!(f, "\n## The submission by {}\n{}", review.author, Quoted(&review.output))?;
    match work {
        Some(work) if work.changed_file_count == 0 => writeln!(f, "It changes no file.")?,
        Some(work) => {
            writeln!(f, "It is revision {}, and changes {}.", work.revision, format_files(work))?
        }
        None => {}
    }
    match &review.check {
        Some(check) => write!(f, "\n## The check {}\n{}", check.status, Quoted(&check.output)),
        None => Ok(()),
    }
}

fn format_files(work: &SavedWork) -> String {
    let shown = &work.changed_files[..work.changed_files.len().min(MAX_LISTED_FILES)];
    let files = limits::format_list(shown, MAX_LISTED_FILES);
    match (work.changed_file_count as usize).saturating_sub(shown.len()) {
        0 => files,
        omitted_count => format!("{files} and {omitted_count} more"),
    }
}
