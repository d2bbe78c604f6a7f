//! Monitors a hosted run until it settles, for `run` and `demo`.

use orgrun::{MailKind, Run, RunActivity, RunStatus, Seq, Summary};
use orgrun_host::{Host, interrupt_local_turns};

use crate::arguments::GlobalOptions;
use crate::error::{CommandError, CommandResult, ExitStatus};
use crate::merge_command::add_repository_option;
use crate::need_text::{format_needs, list_needs};
use crate::plan_prompt::{PlanPrompt, format_plan, is_plan_waiting};
use crate::progress::Progress;
use crate::status_text::format_headline;
use crate::{signals, terminal};

/// Prints the log entries after `after_seq` until the run settles or a signal arrives, and then
/// prints a summary. With a `plan_prompt`, a plan that waits for approval is put to the user.
pub async fn monitor_run(
    host: &mut Host,
    run: &Run,
    after_seq: Seq,
    mut plan_prompt: Option<PlanPrompt>,
    globals: &GlobalOptions,
) -> CommandResult {
    let mut progress = Progress::start(run, after_seq, globals).await?;
    let final_activity = tokio::select! {
        biased;
        error = host.wait_for_failure() => return Err(error.into()),
        () = signals::wait_for_signal() => None,
        activity = follow_run(run, &mut progress, plan_prompt.as_mut()) => Some(activity?),
    };
    match final_activity {
        Some(_) => flush_hooks(host).await,
        None => interrupt_local_turns(run).await?,
    }
    let summary = run.summary().await?;
    progress.finish(summary.seq).await?;
    let exit = match final_activity {
        None => ExitStatus::Interrupted,
        Some(_) if summary.status.is_final() => ExitStatus::Error,
        Some(RunActivity::Done) => ExitStatus::Done,
        Some(RunActivity::NeedsUser | RunActivity::Busy) => ExitStatus::NeedsUser,
    };
    if globals.json {
        terminal::print_json(&run.view().await?)?;
    } else {
        if exit == ExitStatus::NeedsUser && plan_prompt.is_none() && is_plan_waiting(&summary) {
            terminal::print(&format_plan(run, &summary).await?)?;
        }
        terminal::print(&format_summary(&summary, progress.count_denied_turns(), globals).await)?;
    }
    match exit {
        ExitStatus::Interrupted => terminal::print_stderr(
            "Interrupted. Nothing is lost: the same command continues the run.",
        ),
        ExitStatus::NeedsUser => {
            terminal::print_stderr("After that, the same command continues the run.")
        }
        ExitStatus::Error if summary.status == RunStatus::Archived => {
            terminal::print_stderr(&format!("Run {} is archived and cannot continue.", summary.run))
        }
        ExitStatus::Done | ExitStatus::Error | ExitStatus::Usage => {}
    }
    Ok(exit)
}

/// Prints log entries until the run settles with no plan to put to the user.
async fn follow_run(
    run: &Run,
    progress: &mut Progress,
    mut plan_prompt: Option<&mut PlanPrompt>,
) -> Result<RunActivity, CommandError> {
    loop {
        let activity = tokio::select! {
            biased;
            activity = run.settled() => activity?,
            error = progress.follow_log() => return Err(error),
        };
        let Some(prompt) = &mut plan_prompt else { return Ok(activity) };
        let summary = run.summary().await?;
        if !is_plan_waiting(&summary) || summary.pause_cause.is_some() {
            return Ok(activity);
        }
        progress.finish(summary.seq).await?;
        if !prompt.ask_user(run, &summary).await? {
            return Ok(activity);
        }
        progress.restart();
    }
}

async fn format_summary(
    run: &Summary,
    denied_turn_count: usize,
    globals: &GlobalOptions,
) -> String {
    let mut text = format!("\n{}", format_headline(run));
    let report_command = globals.format_run_command("report", run.run.as_str());
    if denied_turn_count > 0 {
        text += &format!(
            "Permissions were denied in {denied_turn_count} of the turns; `{report_command}` lists them.\n"
        );
    }
    if run.user_mail.iter().any(|mail| mail.kind == MailKind::FlakyCheck) {
        text += &format!("The check is flaky; `{report_command}` names the tasks.\n");
    }
    if let (Some(target), Some(command)) = (&run.target, orgrun::format_merge_command(run)) {
        let command = add_repository_option(command, &run.run, globals).await;
        text += &format!(
            "The completed work is on the branch {}. To bring it into your own branch:\n    {command}\n",
            target.branch
        );
    }
    text + &format_needs(&list_needs(run, globals), run, globals)
}

/// Delivers the outstanding alerts and completions, unless a signal or an engine failure comes first.
async fn flush_hooks(host: &mut Host) {
    let engine_failure = host.wait_for_failure();
    tokio::select! {
        (result, errors) = async { (host.flush_alerts().await, host.flush_completions().await) } => {
            for error in result.err().into_iter().chain(errors) {
                terminal::print_stderr(&format!("warning: {error}"));
            }
        }
        _ = engine_failure => {}
        () = signals::wait_for_signal() => {}
    }
}
