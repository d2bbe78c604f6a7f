//! What an agent has reported during a turn: its text, tool calls, usage and denied permissions.

use agent_client_protocol::v1::schema::{
    ContentBlock, ContentChunk, RequestPermissionOutcome, RequestPermissionRequest, SessionUpdate,
};
use orgrun::transcript::TranscriptEvent;
use orgrun::{Cost, Text, Turn, Usage, limits};
use serde_json::Value;

use super::permissions::{PermissionPolicy, select_outcome};
use super::presets::AcpPreset;
use super::tool_calls::ToolCalls;
use crate::adapters::lines::{LineBuffer, MAX_TEXT_LINE_BYTES};
use crate::adapters::model_output::{UsageBaseline, sum_tokens};

const MAX_DENIALS: usize = 100;

pub(super) struct SessionState {
    turn: Turn,
    preset: &'static AcpPreset,
    policy: PermissionPolicy,
    baseline: UsageBaseline,
    /// Until the first prompt, updates replay the history of a loaded session.
    pub has_prompted: bool,
    text_buffer: LineBuffer,
    tool_calls: ToolCalls,
    /// The text since the last tool call. Its start is dropped if it exceeds twice the size that the
    /// log stores, so the cut is never in the stored part.
    pub last_message: String,
    /// The tokens of the prompts that have been answered.
    finished_tokens: Usage,
    /// The tokens so far of the current prompt.
    streamed_tokens: Usage,
    session_cost: Cost,
    pub denied_permissions: Vec<Text>,
    /// The latest permission request of the current prompt, if it was denied.
    pub latest_denial: Option<String>,
}

impl SessionState {
    pub fn new(
        turn: Turn,
        preset: &'static AcpPreset,
        policy: PermissionPolicy,
        baseline: UsageBaseline,
    ) -> Self {
        Self {
            turn,
            preset,
            policy,
            baseline,
            has_prompted: false,
            text_buffer: LineBuffer::new(MAX_TEXT_LINE_BYTES),
            tool_calls: ToolCalls::default(),
            last_message: String::new(),
            finished_tokens: Usage::default(),
            streamed_tokens: Usage::default(),
            session_cost: Cost::default(),
            denied_permissions: Vec::new(),
            latest_denial: None,
        }
    }

    /// Records that the session is new, so that its cost has no earlier turns.
    pub fn reset_baseline(&mut self) {
        self.baseline.conversation_usage = Usage::default();
    }

    pub fn get_usage(&self) -> Usage {
        let cost =
            Cost(self.session_cost.0.saturating_sub(self.baseline.conversation_usage.cost.0));
        Usage { cost, ..self.finished_tokens + self.streamed_tokens }
    }

    pub fn apply_update(&mut self, update: SessionUpdate) {
        if !self.has_prompted {
            return;
        }
        let call = match update {
            SessionUpdate::AgentMessageChunk(chunk) => return self.apply_message_chunk(chunk),
            SessionUpdate::UsageUpdate(update) => {
                if self.preset.updates_context_per_response {
                    self.streamed_tokens += Usage { input_tokens: update.used, ..Usage::default() };
                }
                if let Some(cost) = update.cost {
                    self.session_cost = self.baseline.convert_cost(cost.amount, &cost.currency);
                }
                return;
            }
            SessionUpdate::ToolCall(call) => {
                self.last_message.clear();
                call.into()
            }
            SessionUpdate::ToolCallUpdate(update) => update,
            _ => return,
        };
        self.flush_text();
        self.tool_calls.apply_update(&call, &self.turn);
    }

    /// Qwen Code attaches each model response's usage to an empty chunk.
    fn apply_message_chunk(&mut self, chunk: ContentChunk) {
        if let Some(usage) = chunk.meta.as_ref().and_then(|meta| meta.get("usage")) {
            self.streamed_tokens += parse_tokens(usage);
        }
        let ContentBlock::Text(block) = chunk.content else { return };
        self.text_buffer.push(block.text.as_bytes()).append_to_transcript(&self.turn);
        self.last_message += &block.text;
        if self.last_message.len() > 4 * limits::TEXT_BYTES {
            let start = self.last_message.len() - 2 * limits::TEXT_BYTES;
            self.last_message.drain(..self.last_message.ceil_char_boundary(start));
        }
    }

    /// Applies the response to `session/prompt`, whose `usage` field is an extension.
    pub fn finish_prompt(&mut self, response: &Value) {
        self.flush_text();
        let streamed_tokens = std::mem::take(&mut self.streamed_tokens);
        let mut tokens = parse_tokens(&response["usage"]);
        if self.preset.accumulates_prompt_usage {
            tokens = tokens.saturating_sub(self.finished_tokens);
        }
        self.finished_tokens += streamed_tokens.merge_report(tokens);
    }

    pub fn flush_text(&mut self) {
        self.text_buffer.flush().append_to_transcript(&self.turn);
    }

    pub fn decide_permission(
        &mut self,
        request: &RequestPermissionRequest,
    ) -> RequestPermissionOutcome {
        if self.turn.is_interrupted() {
            return RequestPermissionOutcome::Cancelled;
        }
        self.flush_text();
        let call = self.tool_calls.apply_request(&request.tool_call, &self.turn);
        let (allowed, action) = (self.policy.allows_call(call), call.describe());
        self.turn
            .append_transcript(TranscriptEvent::Permission { action: (&action).into(), allowed });
        if !allowed && self.denied_permissions.len() < MAX_DENIALS {
            self.denied_permissions.push((&action).into());
        }
        self.latest_denial = (!allowed).then_some(action);
        select_outcome(&request.options, allowed)
    }
}

/// Agents differ in whether `inputTokens` includes cached tokens, and `totalTokens` always does.
fn parse_tokens(usage: &Value) -> Usage {
    let output_tokens = sum_tokens(usage, &["outputTokens"]);
    let other_tokens = sum_tokens(usage, &["totalTokens"]).saturating_sub(output_tokens);
    let input_tokens = other_tokens.max(sum_tokens(usage, &["inputTokens"]));
    Usage { input_tokens, output_tokens, ..Usage::default() }
}
