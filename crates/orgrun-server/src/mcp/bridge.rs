//! Translates MCP requests into calls of the HTTP API.

use std::sync::Arc;

use http::Method;
use orgrun::{Audience, Code, Reply, RunId, Tool, limits};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, Implementation, JsonObject,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::json;
use tokio::sync::OnceCell;

use super::tools;
use crate::client::{Client, ClientError};
use crate::error::create_error_reply;
use crate::routes::{Identity, RunList, ToolList};

#[derive(Clone)]
pub(super) struct Bridge {
    client: Client,
    /// Resolved once, so a run that is launched later does not make the choice ambiguous.
    run: Arc<OnceCell<RunId>>,
}

impl Bridge {
    pub fn new(client: Client, run: Option<RunId>) -> Self {
        Self { client: client.for_model(), run: Arc::new(OnceCell::new_with(run)) }
    }

    async fn get_tools_path(&self) -> Result<String, ClientError> {
        let run = self.run.get_or_try_init(|| self.find_run()).await?;
        run.check()?;
        Ok(format!("/v1/runs/{run}/tools"))
    }

    async fn find_run(&self) -> Result<RunId, ClientError> {
        if let Some(run) = self.client.get::<Identity>("/v1/whoami").await?.run {
            return Ok(run);
        }
        let message = match self.client.get::<RunList>("/v1/runs").await?.runs.as_slice() {
            [entry] => return Ok(entry.run.clone()),
            [] => "There is no run yet. Launch one with `orgrun run`.".into(),
            runs => format!(
                "There are several runs: {}. Name one, with /mcp?run=NAME or `orgrun mcp --run NAME`.",
                limits::format_list(runs.iter().map(|entry| &entry.run), 10)
            ),
        };
        Err(Code::UnknownRun.with_message(message).into())
    }

    async fn forward_call(
        &self,
        tool: &str,
        mut arguments: JsonObject,
        meta: &JsonObject,
    ) -> Result<Reply, ClientError> {
        let tool = Tool::parse(tool)?;
        tool.request_paging(&mut arguments);
        let key = tools::take_call_key(tool, &mut arguments, meta)?;
        let path = format!("{}/{tool}", self.get_tools_path().await?);
        // A reused id is probed in a fixed order, so a retry finds the receipt of its own request.
        let mut index = 0;
        loop {
            let call_id = key.as_ref().map(|key| key.get_call_id(index));
            let (call_id, body) =
                (call_id.as_ref().map(|id| id.as_str()), arguments.clone().into());
            let reply: Reply = self.client.send(Method::POST, &path, call_id, body).await?;
            let is_conflict =
                reply.result.as_ref().is_err_and(|refusal| refusal.code == Code::CallIdConflict);
            if !(is_conflict && key.as_ref().is_some_and(|key| key.is_reusable)) {
                return Ok(reply);
            }
            index += 1;
        }
    }
}

impl ServerHandler for Bridge {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("orgrun", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tool_list = if self.client.is_deferred_user() {
            // MCP clients list tools once, at startup, when there may be no host or run yet.
            Ok(ToolList { tools: Audience::User.tools() })
        } else {
            async { self.client.get::<ToolList>(&self.get_tools_path().await?).await }.await
        };
        let tool_list = tool_list.map_err(|error| {
            ErrorData::invalid_request(error.to_string(), Some(json!({"code": error.code()})))
        })?;
        Ok(ListToolsResult::with_all_items(
            tool_list.tools.into_iter().map(tools::to_mcp_tool).collect(),
        ))
    }

    /// Returns every error as a tool result, because clients may hide protocol errors from the model.
    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let arguments = request.arguments.unwrap_or_default();
        let result = match self.forward_call(&request.name, arguments, &context.meta).await {
            Ok(reply) if reply.result.is_ok() => CallToolResult::structured(json!(reply)),
            Ok(reply) => CallToolResult::structured_error(json!(reply)),
            Err(error) => CallToolResult::structured_error(create_error_reply(
                error.code(),
                &error.to_string(),
            )),
        };
        Ok(result.into())
    }
}
