//! The sequence that the user's decisions and task edits share: apply, confirm, and say what follows.

use orgrun::{Remedy, Summary};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::arguments::GlobalOptions;
use crate::error::CommandResult;
use crate::need_text::format_need;
use crate::output::Stream;
use crate::run_session::{RunSession, generate_call_id, parse_result, print_result};
use crate::session::AccessMode;
use crate::status_text::{format_no_host_warning, format_pause_warning};
use crate::terminal;

/// Posts `body` exactly once, and prints the result as JSON or as text from `render`. If the work
/// cannot continue by itself, standard error says how to continue it.
pub async fn apply_change<T: DeserializeOwned>(
    globals: &GlobalOptions,
    path_suffix: &str,
    body: Value,
    render: impl FnOnce(T) -> String,
) -> CommandResult {
    let key = generate_call_id()?;
    let (result, next_step) =
        RunSession::with_retried_session(globals, None, AccessMode::Write, async |run| {
            let result = run.post(path_suffix, Some(&key), body.clone()).await?;
            // The change is durable, so it is reported even if this token cannot read the summary.
            let next_step = run.get::<Summary>("/summary").await.map_or_default(|summary| {
                format_remaining_need(&summary, body["task"].as_str(), globals)
                    + &format_pause_warning(&summary)
                    + &format_no_host_warning(&run.session, globals, &summary)
            });
            Ok((result, next_step))
        })
        .await?;
    let text = render(parse_result(&result)?);
    let exit = print_result(globals, result, text)?;
    if !next_step.is_empty() {
        // The two streams are written independently, and the confirmation must come first.
        Stream::Stdout.flush().await;
        terminal::print_stderr(next_step.trim());
    }
    Ok(exit)
}

/// Describes what `task` still needs from the user, as a steered task may still need its answer.
fn format_remaining_need(run: &Summary, task: Option<&str>, globals: &GlobalOptions) -> String {
    let need = run.needs_user.iter().find(|need| match &need.remedy {
        Remedy::Answer { task: id } | Remedy::Approve { task: Some(id) } => {
            task == Some(id.as_str())
        }
        _ => false,
    });
    need.map_or_default(|need| format_need("Still needs you", need, run, globals))
}
