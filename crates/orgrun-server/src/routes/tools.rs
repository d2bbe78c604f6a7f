//! Listing and calling tools.

use orgrun::{Audience, Json, RequiredTasks, RunId, Tool, ToolDefinition};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::access::Access;
use crate::request::{JsonBody, PathParameters, RequiredKey};
use crate::response::{ApiResult, encode_reply, encode_result};

/// The tools that a caller may use.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ToolList {
    /// The tools' definitions, each with only the parameters that this caller may use.
    pub tools: Vec<ToolDefinition>,
}

pub(super) async fn list_tools(
    access: Access,
    PathParameters(run): PathParameters<RunId>,
) -> ApiResult<ToolList> {
    let (run, caller) = access.authorize_caller(&run).await?;
    let turn_info =
        run.read_state(RequiredTasks::Current, move |state, _| state.turn(caller.turn()?)).await?;
    let audience = turn_info.map_or(Audience::User, |info| info.audience);
    encode_result(&ToolList { tools: audience.tools() })
}

/// The types of the body and of the result depend on `tool`. Read-only tools ignore `key`.
pub(super) async fn call_tool(
    access: Access,
    PathParameters((run, tool)): PathParameters<(RunId, String)>,
    key: RequiredKey,
    body: JsonBody<serde_json::Value>,
) -> ApiResult<Json> {
    let (run, caller) = access.authorize_caller(&run).await?;
    let call = async {
        let is_read_only = Tool::parse(&tool)?.is_read_only();
        let call_id = if is_read_only { None } else { Some(key.into_call_id()?) };
        encode_reply(run.call(caller, call_id, &tool, body.parse()?).await?)
    };
    access.reject_if_revoked(call.await).await
}
