//! A task's files, submissions and questions, and the run's jobs and target branch.

use maud::{Html, html};
use orgrun::replay::{
    WorkReport, abbreviate_revision, describe_check, describe_verdict, format_changed_files,
};
use orgrun::{Question, Submission, Task, TaskPhase};

use super::widgets::{render_badge, render_turn_link};
use crate::format::format_duration;
use crate::model::PageModel;

/// Renders the badge of a task. That of a submitted task names its stage.
pub fn render_task_badge(task: &Task, phase: TaskPhase) -> Html {
    render_badge(phase, get_phase_label(task, phase))
}

pub fn get_phase_label(task: &Task, phase: TaskPhase) -> &'static str {
    match (phase, task.stage) {
        (TaskPhase::Submitted, Some(stage)) => stage.as_str(),
        _ => format_phase(phase),
    }
}

pub fn format_phase(phase: TaskPhase) -> &'static str {
    if phase == TaskPhase::NeedsUser { "needs you" } else { phase.as_str() }
}

/// Renders where the files of `task` are, with the commands that show them and their check.
pub fn render_work(model: &PageModel, task: &Task) -> Html {
    let work = WorkReport::new(task, &model.summary, &model.frame.timeline, model.command_context);
    html! {
        @if let Some(work) = work.filter(|work| work.outcome.is_some() || work.check.is_some()) {
            section id="work" {
                h3 { "Work" }
                @if let Some(text) = work.describe_files() { p.text { (text) } }
                @if let Some(command) = &work.diff_command { p { code { (command) } } }
                @if let Some(check) = &work.check {
                    p { "It " (describe_check(check.status, check.flaky)) "." }
                    p { code { (check.output_command) } }
                }
            }
        }
    }
}

pub fn render_submission(model: &PageModel, submission: &Submission) -> Html {
    html! {
        p.meta {
            (render_turn_link(submission.turn))
            b { (submission.member) }
            time { (model.format_time(submission.at)) }
            @if let Some(revision) = &submission.revision {
                code { (abbreviate_revision(revision)) }
            }
        }
        @if submission.changed_file_count > 0 {
            p.text {
                (format_changed_files(&submission.changed_files, submission.changed_file_count))
            }
        }
        @for reason in &submission.approval_reasons {
            p.text { "It needs approval because it " (reason) "." }
        }
        @if let Some(check) = &submission.check {
            details {
                summary { "It " (describe_check(check.status, check.flaky)) }
                pre { (check.output) }
            }
        }
        @for decision in &submission.decisions {
            p.meta {
                b { (describe_verdict(decision.verdict, &decision.by)) }
                time { (model.format_time(decision.at)) }
            }
            @if !decision.text.is_empty() { p.text { (decision.text) } }
        }
    }
}

pub fn render_question(model: &PageModel, question: &Question) -> Html {
    html! {
        p.meta { b { (question.member) } time { (model.format_time(question.at)) } }
        p.text { (question.text) }
        @if let Some(answer) = &question.answer {
            p.meta { b { "Answer" } }
            p.text { (answer) }
        }
    }
}

/// Renders the running jobs, and the command that merges the target branch.
pub fn render_target(model: &PageModel) -> Html {
    let summary = &model.summary;
    let merge_command = orgrun::format_merge_command(summary);
    html! {
        @if merge_command.is_some() || !summary.jobs.is_empty() {
            section.card id="target" {
                header { h2 { "Checks and merges" } }
                @for job in &summary.jobs {
                    p.empty {
                        (job.id) " is " (job.spec) ", for "
                        (format_duration(model.now - job.started_at)) "."
                    }
                }
                @if let (Some(target), Some(command)) = (&summary.target, merge_command) {
                    p.empty {
                        "The completed work is on the branch " (target.branch)
                        ". To bring it into your own branch: " code { (command) }
                    }
                }
            }
        }
    }
}
