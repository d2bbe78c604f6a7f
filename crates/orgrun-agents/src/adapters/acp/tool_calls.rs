//! Joins the updates of each tool call, because no single message describes a call completely.

use std::collections::VecDeque;
use std::path::PathBuf;

use agent_client_protocol::v1::schema::{
    ContentBlock, ToolCallContent, ToolCallStatus, ToolCallUpdate, ToolKind,
};
use orgrun::transcript::TranscriptEvent;
use orgrun::{Text, Turn, limits};
use serde_json::Value;

use crate::adapters::model_output::format_tool_input;

const MAX_OPEN_CALLS: usize = 256;
const MAX_IDENTIFIERS: usize = 8;

#[derive(Default)]
pub(super) struct TrackedCall {
    id: Text,
    /// Every name and title under which the agent has reported the call.
    pub identifiers: Vec<String>,
    name: Text,
    input: Text,
    pub kind: ToolKind,
    pub paths: Vec<PathBuf>,
    pub has_command: bool,
    is_in_transcript: bool,
}

/// The calls that have not finished, oldest first.
#[derive(Default)]
pub(super) struct ToolCalls(VecDeque<TrackedCall>);

impl ToolCalls {
    /// Applies a `tool_call` or `tool_call_update`, and appends what it adds to the transcript.
    pub fn apply_update(&mut self, update: &ToolCallUpdate, turn: &Turn) {
        let status = update.fields.status;
        let mut call = self.take_call(update);
        // Some agents announce a call before the model has generated its arguments.
        if !call.input.is_empty() || status.is_some_and(|status| status != ToolCallStatus::Pending)
        {
            call.append_to_transcript(turn);
        }
        if let Some(ToolCallStatus::Completed | ToolCallStatus::Failed) = status {
            let (output, is_error) =
                (format_output(update), status == Some(ToolCallStatus::Failed));
            turn.append_transcript(TranscriptEvent::ToolResult { id: call.id, output, is_error });
        } else {
            self.insert_call(call);
        }
    }

    /// Applies the description in a permission request, and returns the joined call.
    pub fn apply_request(&mut self, update: &ToolCallUpdate, turn: &Turn) -> &TrackedCall {
        let mut call = self.take_call(update);
        call.append_to_transcript(turn);
        self.insert_call(call)
    }

    fn take_call(&mut self, update: &ToolCallUpdate) -> TrackedCall {
        let id = &*update.tool_call_id.0;
        let index = self.0.iter().position(|call| call.id == id);
        let known = index.and_then(|index| self.0.remove(index));
        let mut call = known.unwrap_or_else(|| TrackedCall { id: id.into(), ..Default::default() });
        call.merge_update(update);
        call
    }

    fn insert_call(&mut self, call: TrackedCall) -> &TrackedCall {
        if self.0.len() == MAX_OPEN_CALLS {
            self.0.pop_front();
        }
        self.0.push_back(call);
        &self.0[self.0.len() - 1]
    }
}

impl TrackedCall {
    fn merge_update(&mut self, ToolCallUpdate { fields, meta, .. }: &ToolCallUpdate) {
        let meta = meta.clone().map_or_default(Value::Object);
        let server = &meta["gemini-cli"]["mcp"];
        let mcp_name = (server["server_name"].as_str().zip(server["tool_name"].as_str()))
            .map(|(server, tool)| format!("{server}/{tool}"));
        let name = fields.name.as_deref().or(meta["toolName"].as_str());
        for identifier in [name, fields.title.as_deref(), mcp_name.as_deref()].into_iter().flatten()
        {
            if self.name.is_empty() {
                self.name = limit_size(identifier);
            }
            if identifier.len() <= limits::ID_BYTES
                && self.identifiers.len() < MAX_IDENTIFIERS
                && !self.identifiers.iter().any(|known| known == identifier)
            {
                self.identifiers.push(identifier.into());
            }
        }
        self.kind = fields.kind.unwrap_or(self.kind);
        if let Some(input) = fields.raw_input.as_ref().filter(|input| has_arguments(input)) {
            self.has_command |= input.get("command").is_some();
            self.input = limit_size(&format_tool_input(input));
        }
        let diff_paths = fields.content.iter().flatten().filter_map(|content| match content {
            ToolCallContent::Diff(diff) => Some(&diff.path),
            _ => None,
        });
        let locations = fields.locations.iter().flatten().map(|location| &location.path);
        let paths: Vec<_> = locations.chain(diff_paths).cloned().collect();
        if !paths.is_empty() {
            self.paths = paths;
        }
    }

    /// Returns the tool's name with its file or, if it has none, with its input.
    pub fn describe(&self) -> String {
        let path = self.paths.first().filter(|_| !self.has_command);
        let subject = path.map_or(self.input.to_string(), |path| path.display().to_string());
        let is_redundant = self.name.contains(&subject);
        if is_redundant { self.name.to_string() } else { format!("{} {subject}", self.name) }
    }

    fn append_to_transcript(&mut self, turn: &Turn) {
        if !std::mem::replace(&mut self.is_in_transcript, true) {
            let (id, name, input) = (self.id.clone(), self.name.clone(), self.input.clone());
            turn.append_transcript(TranscriptEvent::ToolCall { id, name, input });
        }
    }
}

/// OpenCode fills in `cwd` before the model's arguments have arrived.
fn has_arguments(input: &Value) -> bool {
    input.as_object().map_or(!input.is_null(), |fields| fields.keys().any(|key| key != "cwd"))
}

/// Replaces a long text as a whole, because it has not been redacted and a cut could split a secret.
fn limit_size(text: &str) -> Text {
    if text.len() <= limits::TEXT_BYTES {
        text.into()
    } else {
        format!("[{} bytes]", text.len()).into()
    }
}

fn format_output(ToolCallUpdate { fields, .. }: &ToolCallUpdate) -> Text {
    let describe = |content: &ToolCallContent| match content {
        ToolCallContent::Content(content) => match &content.content {
            ContentBlock::Text(block) => Some(block.text.clone()),
            _ => None,
        },
        ToolCallContent::Diff(diff) => Some(format!("edit of {}", diff.path.display())),
        _ => None,
    };
    let texts: Vec<_> = fields.content.iter().flatten().filter_map(describe).collect();
    match &fields.raw_output {
        Some(Value::String(output)) if texts.is_empty() => output.into(),
        Some(output) if texts.is_empty() => output.to_string().into(),
        Some(_) | None => texts.join("\n").into(),
    }
}
