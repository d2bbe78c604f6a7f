//! Adapts tools to MCP: it adds annotations, and a call id, for which the protocol has no field.

use orgrun::{CallId, Code, Refusal, Tool, ToolDefinition, limits};
use rmcp::model::{JsonObject, ToolAnnotations};
use serde_json::{Value, json};

const CALL_ID_ARGUMENT: &str = "call_id";
/// The `_meta` key under which a program passes its own idempotency key.
const EXPLICIT_META_KEY: &str = "orgrun/callId";
/// The `_meta` keys under which Claude Code, Codex and goose identify a tool use. The value is new
/// each time that the model makes a call, also when it retries one.
const CLIENT_META_KEYS: [&str; 3] =
    ["claudecode/toolUseId", "callId", "agent-tool-call-request-id"];

/// The id that makes a write safe to retry.
pub(super) struct CallKey {
    id: CallId,
    /// Whether the model chose `id` and its client numbers the calls too. A conflict then means
    /// that the model has reused the id for another call, which is no reason to refuse that call.
    pub is_reusable: bool,
}

impl CallKey {
    /// The call id for the request that is the `index`th to use this key with other arguments.
    pub fn get_call_id(&self, index: usize) -> CallId {
        let id = self.id.as_str();
        match index {
            0 => self.id.clone(),
            _ => format!("{}#{}", &id[..id.floor_char_boundary(limits::ID_BYTES - 24)], index + 1)
                .into(),
        }
    }
}

pub(super) fn to_mcp_tool(definition: ToolDefinition) -> rmcp::model::Tool {
    let ToolDefinition { name, description, input_schema: mut schema } = definition;
    // Without these hints Codex requests approval, and cancels the call if it is not interactive.
    let annotations = ToolAnnotations::new().open_world(false);
    let annotations = if name.is_read_only() {
        annotations.read_only(true)
    } else {
        annotations.destructive(false)
    };
    if !name.is_read_only() {
        if let Some(Value::Object(properties)) = schema.get_mut("properties") {
            let description_text = "Unique to this call; repeat it only to retry.";
            properties.insert(
                CALL_ID_ARGUMENT.into(),
                json!({"type": "string", "description": description_text}),
            );
        }
        if let Some(Value::Array(required)) = schema.get_mut("required") {
            required.push(CALL_ID_ARGUMENT.into());
        }
    }
    let schema: JsonObject = serde_json::from_value(schema).unwrap_or_default();
    rmcp::model::Tool::new(name.as_str(), description, schema).with_annotations(annotations)
}

/// Removes the call id and client-specific keys from `arguments`. It never generates an id, because
/// a retry would get a different one.
pub(super) fn take_call_key(
    tool: Tool,
    arguments: &mut JsonObject,
    meta: &JsonObject,
) -> Result<Option<CallKey>, Refusal> {
    // Gemini CLI adds this to every call.
    arguments.remove("wait_for_previous");
    let argument = arguments.remove(CALL_ID_ARGUMENT);
    if tool.is_read_only() {
        return Ok(None);
    }
    let explicit = meta.get(EXPLICIT_META_KEY).and_then(parse_call_id);
    let from_client = CLIENT_META_KEYS.iter().find_map(|key| parse_call_id(meta.get(*key)?));
    let from_model = argument.as_ref().and_then(parse_call_id);
    let from_model = from_model.filter(|id| from_client.is_none() || id.check().is_ok());
    let is_reusable = explicit.is_none() && from_model.is_some() && from_client.is_some();
    let id = explicit.or(from_model).or(from_client).ok_or_else(|| {
        Code::InvalidContext.with_message(
            "This call has no id, so nothing was done. Call again with `call_id`: any text that is unique to this call.",
        )
    })?;
    id.check()?;
    Ok(Some(CallKey { id, is_reusable }))
}

fn parse_call_id(value: &Value) -> Option<CallId> {
    match value {
        Value::String(id) if !id.trim().is_empty() => Some(id.trim().into()),
        Value::Number(id) => Some(id.to_string().into()),
        _ => None,
    }
}
