//! Claude Code, run as `claude -p`.

use jiff::{Timestamp, ZonedDateTime};
use orgrun::transcript::TranscriptEvent;
use orgrun::{Cost, Text, Usage};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::event_parser::{BUDGET_OPTION, EventProtocol, FinalResult, Invocation, ParserState};
use super::model_output::{format_content, format_tool_input, iterate_array, sum_tokens};

const MCP_CONNECTION_ERROR: &str = "Claude Code couldn't connect to orgrun's tools, so it was \
                                    stopped. Check that its settings allow an MCP server named \
                                    orgrun.";

/// `bypassPermissions` is refused for root and by some managed settings, so the tools are listed.
const SANDBOX_TOOLS: &str = "mcp__orgrun,Bash,Read,Edit,Write,NotebookEdit,WebFetch,WebSearch";

pub(super) struct ClaudeProtocol;

impl EventProtocol for ClaudeProtocol {
    fn executable(&self) -> &str {
        "claude"
    }

    fn build_arguments(&self, invocation: &Invocation) -> Vec<String> {
        let mcp_config = json!({"mcpServers": {"orgrun": {
            "type": "http",
            "url": invocation.mcp_url,
            // Claude Code expands the variable.
            "headers": {"Authorization": "Bearer ${ORGRUN_TOKEN}"},
            // Without this, the model needs an extra request to search for the tools.
            "alwaysLoad": true,
        }}})
        .to_string();

        let mut arguments = vec!["-p", "--output-format", "stream-json", "--verbose"];
        arguments.extend(["--mcp-config", &mcp_config, "--strict-mcp-config"]);
        let tools = if invocation.is_sandboxed { SANDBOX_TOOLS } else { "mcp__orgrun" };
        arguments.extend(["--allowedTools", tools, "--permission-mode", "acceptEdits"]);
        arguments.push("--include-partial-messages");
        // The option must be positive, and applies to this process alone.
        let budget = invocation.remaining_usd.map(|cost| cost.max(Cost(1)).to_string());
        arguments.extend(budget.iter().flat_map(|budget| [BUDGET_OPTION, budget.as_str()]));
        arguments.extend(invocation.conversation_id.into_iter().flat_map(|id| ["--resume", id]));
        arguments.extend(invocation.user_arguments.iter().map(String::as_str));
        arguments.into_iter().map(String::from).collect()
    }

    fn apply_event(&self, event: &Value, state: &mut ParserState) {
        match event["type"].as_str() {
            Some("system") if event["subtype"] == "init" => {
                state.conversation_id = event["session_id"].as_str().map(String::from);
                let is_connected = iterate_array(&event["mcp_servers"]).any(|server| {
                    server["name"] == "orgrun"
                        && matches!(server["status"].as_str(), Some("connected" | "pending"))
                });
                if !is_connected {
                    state.final_result = Some(FinalResult::Fatal(MCP_CONNECTION_ERROR));
                }
            }
            Some("system") if event["subtype"] == "permission_denied" => {
                let action = event["tool_name"].as_str().unwrap_or_default().into();
                state.pending_events.push(TranscriptEvent::Permission { action, allowed: false });
            }
            // Only these partial events have the final count of a response's output tokens.
            Some("stream_event") if event["event"]["type"] == "message_delta" => {
                let usage = parse_message_usage(&event["event"]["usage"]);
                state.update_response(event["api_message_id"].as_str(), usage);
            }
            // A message is repeated, with the same usage, for each of its content blocks.
            Some("assistant") => {
                let message = &event["message"];
                let usage = parse_message_usage(&message["usage"]);
                if state.update_response(message["id"].as_str(), usage) {
                    // A new message after a successful result means that the model is working again.
                    state.final_result.take_if(|result| matches!(result, FinalResult::Finished));
                }
                iterate_array(&message["content"]).for_each(|block| apply_block(block, state));
            }
            Some("user") => {
                let blocks = iterate_array(&event["message"]["content"]);
                let results = blocks.filter(|block| block["type"] == "tool_result");
                results.for_each(|block| apply_block(block, state));
            }
            Some("rate_limit_event") => {
                let limit = &event["rate_limit_info"];
                state.rate_limit_reset = (limit["resetsAt"].as_i64())
                    .filter(|_| limit["status"] == "rejected")
                    .and_then(|second| Timestamp::from_second(second).ok());
            }
            Some("result") => {
                let amount = event["total_cost_usd"].as_f64().unwrap_or_default();
                let cost = state.baseline.convert_cost(amount, "USD");
                state.conversation_usage = Some(Usage { cost, ..parse_total_tokens(event) });
                state.denied_permissions =
                    iterate_array(&event["permission_denials"]).map(describe_denial).collect();
                if let Some(text) = event["result"].as_str() {
                    state.last_message = Some(text.to_owned()).filter(|text| !text.is_empty());
                }
                state.final_result = Some(parse_final_result(event));
            }
            _ => {}
        }
    }

    fn get_reset_time(
        &self,
        state: &ParserState,
        _message: &str,
        _now: &ZonedDateTime,
    ) -> Option<Timestamp> {
        state.rate_limit_reset
    }

    /// After SIGTERM, it exits without printing its cost.
    fn get_stop_signal(&self) -> Signal {
        Signal::INT
    }
}

fn parse_final_result(event: &Value) -> FinalResult {
    if event["is_error"] != true {
        return FinalResult::Finished;
    }
    let messages = [&event["result"]].into_iter().chain(iterate_array(&event["errors"]));
    let message = messages.filter_map(Value::as_str).collect::<Vec<_>>().join("\n");
    match event["api_error_status"].as_u64() {
        // Status 529 means that the provider is overloaded, which is not the member's failure.
        Some(429 | 529) => FinalResult::RateLimited(message),
        _ if event["subtype"] == "error_max_budget_usd" => FinalResult::BudgetSpent(message),
        _ => FinalResult::Failed(message),
    }
}

fn parse_message_usage(usage: &Value) -> Usage {
    let input_fields = ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
    Usage {
        input_tokens: sum_tokens(usage, &input_fields),
        output_tokens: sum_tokens(usage, &["output_tokens"]),
        ..Usage::default()
    }
}

fn parse_total_tokens(event: &Value) -> Usage {
    let sum_over_models = |fields: &[&str]| {
        let models = event["modelUsage"].as_object().into_iter().flat_map(|map| map.values());
        models.map(|model| sum_tokens(model, fields)).fold(0, u64::saturating_add)
    };
    let input_fields = ["inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"];
    Usage {
        input_tokens: sum_over_models(&input_fields),
        output_tokens: sum_over_models(&["outputTokens"]),
        ..Usage::default()
    }
}

fn apply_block(block: &Value, state: &mut ParserState) {
    let get_text = |field: &str| block[field].as_str().unwrap_or_default();
    match get_text("type") {
        "text" => state.add_message(get_text("text")),
        "tool_use" => state.pending_events.push(TranscriptEvent::ToolCall {
            id: get_text("id").into(),
            name: get_text("name").into(),
            input: format_tool_input(&block["input"]).into(),
        }),
        "tool_result" => state.pending_events.push(TranscriptEvent::ToolResult {
            id: get_text("tool_use_id").into(),
            output: format_content(&block["content"]).into(),
            is_error: block["is_error"] == true,
        }),
        _ => {}
    }
}

fn describe_denial(denial: &Value) -> Text {
    let (name, input) = (denial["tool_name"].as_str().unwrap_or_default(), &denial["tool_input"]);
    let subject = input["file_path"].as_str().map_or_else(|| format_tool_input(input), Into::into);
    format!("{name} {subject}").trim_end().into()
}
