//! The samples are what Claude Code 2.1.358 and Codex 0.177.4 printed when a scripted provider
//! answered them. Claude Code's are reduced to the events and fields that the parser reads.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use jiff::{Timestamp, ZonedDateTime};
use orgrun::transcript::TranscriptEvent;
use orgrun::{Cost, Outcome, Usage};
use serde_json::json;

use super::event_parser::{EventParser, EventProtocol, Invocation, ParserState};
use super::lines::{LineBuffer, MAX_MESSAGE_BYTES};
use super::model_output::UsageBaseline;
use super::*;
use crate::process::ProcessExit;

/// When the samples were taken.
const SAMPLE_TIME: &str = "2027-01-02T16:46:29Z";

fn read_sample(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/src/adapters/samples/{name}.jsonl", env!("CARGO_MANIFEST_DIR")))
        .unwrap()
}

fn create_parser(protocol: &dyn EventProtocol, conversation_usage: Usage) -> EventParser<'_> {
    EventParser::new(protocol, UsageBaseline { conversation_usage, currency: "USD".into() })
}

/// Feeds `output` to the parser in chunks that split its lines.
fn feed_output(parser: &mut EventParser, output: impl AsRef<[u8]>) {
    let mut buffer = LineBuffer::new(MAX_MESSAGE_BYTES);
    output.as_ref().chunks(7).for_each(|chunk| parser.apply_lines(&buffer.push(chunk)));
    parser.apply_lines(&buffer.flush());
}

fn parse_resumed_sample(name: &str, conversation_usage: Usage) -> EventParser<'static> {
    let protocol: &dyn EventProtocol =
        if name.starts_with("claude") { &ClaudeProtocol } else { &CodexProtocol };
    let mut parser = create_parser(protocol, conversation_usage);
    feed_output(&mut parser, read_sample(name));
    parser
}

fn parse_sample(name: &str) -> EventParser<'static> {
    parse_resumed_sample(name, Usage::default())
}

fn build_exit(code: i32) -> ProcessExit {
    ProcessExit { status: ExitStatus::from_raw(code << 8), stdout: "".into(), stderr: "".into() }
}

fn parse_time(time: &str, utc_offset_hours: i8) -> ZonedDateTime {
    time.parse::<Timestamp>()
        .unwrap()
        .to_zoned_datetime(jiff::tz::offset(utc_offset_hours).to_time_zone())
}

fn build_usage(input_tokens: u64, output_tokens: u64, cost: u64) -> Usage {
    Usage { input_tokens, output_tokens, cost: Cost(cost) }
}

#[test]
fn finished_turn_is_ok_and_a_resumed_turn_counts_only_its_own_usage() {
    for (name, first, second) in [
        ("claude", build_usage(300, 21, 1278), build_usage(100, 7, 426)),
        ("codex", build_usage(200, 14, 0), build_usage(100, 7, 0)),
    ] {
        let done = parse_sample(&format!("{name}-done"));
        let resumed = parse_resumed_sample(&format!("{name}-resumed"), first);
        assert!(done.state.conversation_id.is_some());
        assert_eq!(resumed.state.conversation_id, done.state.conversation_id);
        for (parser, usage) in [(done, first), (resumed, second)] {
            let end = parser.into_turn_end(&build_exit(0), false, &parse_time(SAMPLE_TIME, 0));
            assert_eq!((end.outcome, end.usage), (Outcome::Ok, Some(usage)));
        }
    }
}

#[test]
fn terminated_claude_reports_partial_usage() {
    let end = parse_sample("claude-terminated").into_turn_end(
        &build_exit(143),
        false,
        &parse_time(SAMPLE_TIME, 0),
    );
    assert_eq!(end.usage, Some(build_usage(100, 1, 0)));
}

#[test]
fn rate_limit_sets_retry_after_to_its_reset_time() {
    for (name, now, retry_after) in [
        ("claude-usage-limit", parse_time(SAMPLE_TIME, 0), Some("5h")),
        ("claude-usage-limit", parse_time("2027-01-03T00:00:00Z", 0), None),
        ("claude-rate-limit", parse_time(SAMPLE_TIME, 0), None),
        ("claude-overloaded", parse_time(SAMPLE_TIME, 0), None),
        ("codex-usage-limit", parse_time(SAMPLE_TIME, 9), Some("5h 31s")),
        ("codex-weekly-limit", parse_time(SAMPLE_TIME, 0), Some("75h 31s")),
        ("codex-rate-limit", parse_time(SAMPLE_TIME, 0), None),
    ] {
        let end = parse_sample(name).into_turn_end(&build_exit(1), false, &now);
        let retry_after = retry_after.map(|retry_after| retry_after.parse().unwrap());
        assert_eq!((end.outcome, end.retry_after), (Outcome::RateLimited, retry_after), "{name}");
    }
}

#[test]
fn reset_time_printed_before_midnight_refers_to_the_previous_day() {
    let reset = CodexProtocol.get_reset_time(
        &ParserState::default(),
        "Try again at 11:59 PM.",
        &parse_time("2027-01-03T00:00:01Z", 0),
    );
    assert_eq!(reset, "2027-01-03T00:00:00Z".parse().ok());
}

#[test]
fn failure_quotes_the_programs_error_message() {
    for (name, code, error) in [
        ("claude-no-key", 1, "Not logged in"),
        ("claude-gone", 1, "No conversation found"),
        ("claude-no-tools", 0, "couldn't connect to orgrun's tools"),
        ("codex-quota", 1, "Quota exceeded"),
        ("codex-done", 9, "exited with code 9"),
    ] {
        let end =
            parse_sample(name).into_turn_end(&build_exit(code), false, &parse_time(SAMPLE_TIME, 0));
        assert_eq!(end.outcome, Outcome::Failed, "{name}");
        assert!(end.error.unwrap().contains(error), "{name}");
    }
    assert_eq!(parse_sample("claude-gone").state.conversation_id, None);
}

#[test]
fn codex_overload_is_a_rate_limit_and_a_billing_error_is_not() {
    for (message, outcome) in [
        ("Selected model is at capacity. Please try a different model.", Outcome::RateLimited),
        ("We're currently experiencing high demand, which may cause errors.", Outcome::RateLimited),
        ("stream disconnected before completion: The server is overloaded.", Outcome::RateLimited),
        ("unexpected status 529 <unknown status code>: Busy", Outcome::RateLimited),
        ("Your workspace is out of credits. Add credits to continue.", Outcome::Failed),
        ("unexpected status 401 Unauthorized: No such key", Outcome::Failed),
    ] {
        let mut parser = create_parser(&CodexProtocol, Usage::default());
        let event = json!({"type": "turn.failed", "error": {"message": message}});
        feed_output(&mut parser, event.to_string());
        let end = parser.into_turn_end(&build_exit(1), false, &parse_time(SAMPLE_TIME, 0));
        assert_eq!((end.outcome, end.error), (outcome, Some(message.into())));
    }
}

#[test]
fn claude_message_after_a_result_withdraws_that_result() {
    let mut parser = parse_sample("claude-done");
    assert!(parser.state.final_result.is_some());
    feed_output(&mut parser, b"{\"type\": \"assistant\", \"message\": {\"id\": \"later\"}}\n");
    assert!(parser.state.final_result.is_none());
}

#[test]
fn unknown_preset_error_lists_the_registered_presets() {
    let error = create_preset_adapter("cloud").err().unwrap();
    assert!(error.contains("claude, codex, gemini, opencode, qwen, copilot, kimi"), "{error}");
}

#[test]
fn claude_events_give_the_transcript_the_streamed_usage_the_denials_and_the_last_message() {
    let input = json!({"command": "cargo test"});
    let call = json!({"type": "tool_use", "id": "c1", "name": "Bash", "input": input});
    let result =
        json!({"type": "tool_result", "tool_use_id": "c1", "content": "No", "is_error": true});
    let usage = json!({"input_tokens": 70, "cache_read_input_tokens": 30, "output_tokens": 1});
    let delta = json!({"type": "message_delta", "usage": {"output_tokens": 7}});
    let mut parser = create_parser(&ClaudeProtocol, Usage::default());
    for event in [
        json!({"type": "assistant", "message": {"id": "m1", "usage": usage, "content": [call]}}),
        json!({"type": "stream_event", "api_message_id": "m1", "event": delta}),
        json!({"type": "user", "message": {"content": [result]}}),
    ] {
        feed_output(&mut parser, event.to_string());
    }
    assert_eq!(parser.state.get_turn_usage(), build_usage(100, 7, 0));
    let expected = [
        TranscriptEvent::ToolCall {
            id: "c1".into(),
            name: "Bash".into(),
            input: "cargo test".into(),
        },
        TranscriptEvent::ToolResult { id: "c1".into(), output: "No".into(), is_error: true },
    ];
    assert_eq!(parser.state.pending_events, expected);

    let denials = json!([{"tool_name": "Bash", "tool_input": input}]);
    let result = json!({"type": "result", "result": "May I?", "permission_denials": denials});
    feed_output(&mut parser, result.to_string());
    let end = parser.into_turn_end(&build_exit(0), false, &parse_time(SAMPLE_TIME, 0));
    assert_eq!(end.output.as_deref(), Some("May I?"));
    assert_eq!(end.denied_permissions, ["Bash cargo test"]);
}

#[test]
fn claude_total_that_lacks_a_killed_turn_does_not_reduce_the_next_turns_usage() {
    let mut parser = create_parser(&ClaudeProtocol, build_usage(900, 63, 1278));
    let message = json!({"id": "m9", "usage": {"input_tokens": 100, "output_tokens": 7}});
    feed_output(&mut parser, json!({"type": "assistant", "message": message}).to_string());
    feed_output(&mut parser, read_sample("claude-resumed"));
    assert_eq!(parser.state.get_turn_usage(), build_usage(100, 7, 426));
}

#[test]
fn arguments_allow_any_command_only_in_the_sandbox_and_pass_the_remaining_budget() {
    let build_arguments = |protocol: &dyn EventProtocol, is_sandboxed| {
        let invocation = Invocation {
            mcp_url: "http://127.0.0.1:1/mcp",
            user_arguments: &[],
            conversation_id: None,
            is_sandboxed,
            remaining_usd: Some(Cost(1_250_000)),
        };
        protocol.build_arguments(&invocation).join(" ")
    };
    for is_sandboxed in [false, true] {
        let claude = build_arguments(&ClaudeProtocol, is_sandboxed);
        assert_eq!(claude.contains("Bash"), is_sandboxed);
        assert!(claude.contains("--max-budget-usd 1.25"));
        let codex = build_arguments(&CodexProtocol, is_sandboxed);
        assert_eq!(codex.contains("danger-full-access"), is_sandboxed);
    }
}
