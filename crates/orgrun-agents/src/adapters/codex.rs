//! The Codex CLI, run as `codex exec`.

use std::path::PathBuf;

use jiff::civil::{DateTime, Time};
use jiff::{SignedDuration, Timestamp, ZonedDateTime};
use orgrun::transcript::TranscriptEvent;
use orgrun::{Text, Usage};
use serde_json::Value;

use super::event_parser::{EventProtocol, FinalResult, Invocation, ParserState};
use super::model_output::{
    format_content, format_tool_input, is_rate_limit_message, iterate_array, sum_tokens,
};
use super::session_file::SessionFile;
use crate::turn_context::TurnContext;

pub(super) struct CodexProtocol;

impl EventProtocol for CodexProtocol {
    fn executable(&self) -> &str {
        "codex"
    }

    fn build_arguments(&self, invocation: &Invocation) -> Vec<String> {
        let &Invocation { mcp_url, user_arguments, conversation_id, .. } = invocation;
        let url_setting = format!("mcp_servers.orgrun.url={}", Value::from(mcp_url));
        // Inside orgrun's sandbox, Codex's own would block the network and the build caches.
        let sandbox_setting = match invocation.is_sandboxed {
            true => r#"sandbox_mode="danger-full-access""#,
            false => r#"sandbox_mode="workspace-write""#,
        };
        let settings = [
            &url_setting,
            r#"mcp_servers.orgrun.bearer_token_env_var="ORGRUN_TOKEN""#,
            "mcp_servers.orgrun.required=true",
            r#"mcp_servers.orgrun.default_tools_approval_mode="approve""#,
            // Without this, the model has to search for the tools.
            r#"mcp_servers.orgrun.omit_tools_from=["deferred","code_mode"]"#,
            // These are settings rather than flags, so that `user_arguments` can override them.
            sandbox_setting,
            r#"approval_policy="never""#,
        ];
        let mut arguments = vec!["exec", "--json", "--skip-git-repo-check"];
        arguments.extend(settings.into_iter().flat_map(|setting| ["-c", setting]));
        arguments.extend(user_arguments.iter().map(String::as_str));
        arguments.extend(conversation_id.into_iter().flat_map(|id| ["resume", id]));
        arguments.push("-");
        arguments.into_iter().map(String::from).collect()
    }

    fn apply_event(&self, event: &Value, state: &mut ParserState) {
        match event["type"].as_str() {
            Some("thread.started") => {
                state.conversation_id = event["thread_id"].as_str().map(String::from);
            }
            Some("turn.completed") => {
                update_usage(&event["usage"], state);
                state.final_result = Some(FinalResult::Finished);
            }
            Some("item.started") => apply_item(&event["item"], false, state),
            Some("item.completed") => apply_item(&event["item"], true, state),
            // These two come from the session file.
            Some("token_usage_record") => {
                update_usage(&event["payload"]["thread_token_usage"], state)
            }
            Some("event_msg") => {
                update_usage(&event["payload"]["info"]["total_token_usage"], state)
            }
            Some("turn.failed") => {
                let message = event["error"]["message"].as_str().unwrap_or_default();
                state.final_result = Some(classify_failure(message));
            }
            _ => {}
        }
    }

    fn create_session_file(&self, context: &TurnContext) -> Option<SessionFile> {
        let get_path = |name| context.environment.get_variable(name).map(PathBuf::from);
        let state_directory =
            get_path("CODEX_HOME").or_else(|| Some(get_path("HOME")?.join(".codex")))?;
        let directory = context.working_directory().join(state_directory).join("sessions");
        Some(SessionFile::new(context.resolve_state_path(&directory)))
    }

    /// Parses the local time in "try again at 6:46 AM." or "Try again at Jan 5th, 2027 7:46 PM."
    fn get_reset_time(
        &self,
        _state: &ParserState,
        message: &str,
        now: &ZonedDateTime,
    ) -> Option<Timestamp> {
        const MINUTE: SignedDuration = SignedDuration::from_mins(1);
        let (_, time_text) = message.split_once("again at ")?;
        let time_text = time_text.split('.').next()?;
        let reset_time = match time_text.split_once(", ") {
            Some((day, year_and_time)) => {
                let day = day.trim_end_matches(char::is_alphabetic);
                DateTime::strptime("%b %d %Y %I:%M %p", format!("{day} {year_and_time}")).ok()?
            }
            // The date is that of a minute ago, in case the message was printed before midnight.
            None => {
                let date = now.checked_sub(MINUTE).ok()?.date();
                date.to_datetime(Time::strptime("%I:%M %p", time_text).ok()?)
            }
        };
        // The message omits the seconds, so the limit may last until the end of that minute.
        now.time_zone().to_timestamp(reset_time).ok()?.checked_add(MINUTE).ok()
    }
}

/// Codex reports the cause of a failure only as text.
fn classify_failure(message: &str) -> FinalResult {
    if is_rate_limit_message(message) {
        FinalResult::RateLimited(message.into())
    } else {
        FinalResult::Failed(message.into())
    }
}

fn update_usage(total: &Value, state: &mut ParserState) {
    let usage = Usage {
        input_tokens: sum_tokens(total, &["input_tokens"]),
        output_tokens: sum_tokens(total, &["output_tokens"]),
        ..Usage::default()
    };
    state.conversation_usage =
        Some(state.conversation_usage.unwrap_or_default().merge_report(usage));
}

/// Commands and MCP calls are printed when they start and when they complete. Other items may be
/// printed only when they complete.
fn apply_item(item: &Value, is_completed: bool, state: &mut ParserState) {
    let get_text = |field: &str| item[field].as_str().unwrap_or_default();
    let (name, input, output, announces_start) = match get_text("type") {
        "agent_message" if is_completed => return state.add_message(get_text("text")),
        "command_execution" => {
            ("shell", get_text("command").into(), get_text("aggregated_output").into(), true)
        }
        "mcp_tool_call" => {
            let output = format_content(&item["result"]["content"])
                + item["error"]["message"].as_str().unwrap_or_default();
            (get_text("tool"), format_tool_input(&item["arguments"]), output, true)
        }
        "file_change" => {
            let paths =
                iterate_array(&item["changes"]).filter_map(|change| change["path"].as_str());
            ("edit", Vec::from_iter(paths).join(" "), String::new(), false)
        }
        "web_search" => ("web_search", get_text("query").into(), String::new(), false),
        _ => return,
    };
    let id = Text::from(get_text("id"));
    if is_completed != announces_start {
        let (id, name, input) = (id.clone(), name.into(), input.into());
        state.pending_events.push(TranscriptEvent::ToolCall { id, name, input });
    }
    if is_completed {
        let is_error = matches!(get_text("status"), "failed" | "declined");
        state.pending_events.push(TranscriptEvent::ToolResult {
            id,
            output: output.into(),
            is_error,
        });
    }
}
