//! The requests of one turn: initialize, open a session, and prompt.

use std::path::PathBuf;
use std::time::Duration;

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::v1::schema::{
    AgentCapabilities, CancelNotification, ContentBlock, EnvVariable, HttpHeader, Implementation,
    InitializeRequest, LoadSessionRequest, McpServer, McpServerHttp, McpServerStdio,
    NewSessionRequest, PromptRequest, ResumeSessionRequest, SessionId, SessionModeState,
    SetSessionModeRequest, TextContent,
};
use agent_client_protocol::{Agent, JsonRpcRequest, UntypedMessage};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::failure::Failure;
use super::presets::AcpPreset;
use super::session_state::SessionState;
use super::transport::InvalidOutput;
use crate::adapters::get_mcp_url;
use crate::turn_context::TurnContext;

/// How long a program that has printed plain text has to answer `initialize`.
const BANNER_TIMEOUT: Duration = Duration::from_secs(15);
/// The number of times in a turn that a prompt which a denied permission has ended is continued.
const MAX_CONTINUATIONS: usize = 10;

pub(super) struct Exchange<'a> {
    pub context: &'a TurnContext<'a>,
    pub preset: &'static AcpPreset,
    pub connection: ConnectionTo<Agent>,
    pub session: &'a Mutex<SessionState>,
    pub invalid_output: watch::Receiver<InvalidOutput>,
    /// The timeout of each request before the prompt.
    pub setup_timeout: Duration,
}

impl Exchange<'_> {
    /// Resumes `conversation_id` if there is one, and otherwise starts a session.
    pub async fn run(self, conversation_id: Option<&str>) -> Result<(), Failure> {
        let turn = self.context.turn;
        let session_id = tokio::select! {
            biased;
            () = turn.interrupted() => return Err(Failure::Interrupted),
            session_id = self.open_session(conversation_id) => session_id?,
        };
        // If this fails, the next turn starts a new session.
        turn.report_conversation(&*session_id.0).await.ok();
        self.session.lock().has_prompted = true;

        let mut prompt = self.context.build_prompt();
        for _ in 0..=MAX_CONTINUATIONS {
            let response = self.send_prompt(&session_id, prompt).await?;
            let denial = {
                let mut session = self.session.lock();
                session.finish_prompt(&response);
                session.latest_denial.take()
            };
            if response["stopReason"] == "refusal" {
                return Err(Failure::Refusal);
            }
            let is_unfinished = self.preset.stops_after_denial && !turn.has_ended();
            let Some(action) = denial.filter(|_| is_unfinished) else { break };
            prompt = format!(
                "The run's policy denied permission for this call, and nobody is present to grant \
                 it: {action}\nContinue your work without it."
            );
        }
        Ok(())
    }

    async fn open_session(&self, conversation_id: Option<&str>) -> Result<SessionId, Failure> {
        let capabilities = self.initialize().await?;
        let servers = vec![self.describe_mcp_server(&capabilities)];
        let directory = self.context.working_directory();
        let can_resume = capabilities.session_capabilities.resume.is_some();
        let (id, modes) = match conversation_id.map(SessionId::new) {
            Some(id) if capabilities.load_session => {
                let request = LoadSessionRequest::new(id.clone(), directory).mcp_servers(servers);
                (id, self.send_setup_request("session/load", request).await?.modes)
            }
            Some(id) if can_resume => {
                let request = ResumeSessionRequest::new(id.clone(), directory).mcp_servers(servers);
                (id, self.send_setup_request("session/resume", request).await?.modes)
            }
            Some(_) | None => {
                self.session.lock().reset_baseline();
                let request = NewSessionRequest::new(directory).mcp_servers(servers);
                let response = self.send_setup_request("session/new", request).await?;
                (response.session_id, response.modes)
            }
        };
        self.leave_automatic_mode(&id, modes).await?;
        Ok(id)
    }

    async fn initialize(&self) -> Result<AgentCapabilities, Failure> {
        let client = Implementation::new("orgrun", env!("CARGO_PKG_VERSION"));
        let request = InitializeRequest::new(ProtocolVersion::V1).client_info(client);
        let mut invalid_output = self.invalid_output.clone();
        let banner_timeout = async {
            invalid_output.wait_for(|kind| *kind != InvalidOutput::None).await.ok();
            sleep(BANNER_TIMEOUT.min(self.setup_timeout / 2)).await;
        };
        let response = tokio::select! {
            biased;
            response = self.send_setup_request("initialize", request) => response?,
            () = banner_timeout => return Err(Failure::NotProtocol),
        };
        if response.protocol_version != ProtocolVersion::V1 {
            return Err(Failure::UnsupportedVersion(response.protocol_version.to_string()));
        }
        Ok(response.agent_capabilities)
    }

    /// Every agent supports MCP over standard input and output, for which `orgrun mcp` is the bridge.
    fn describe_mcp_server(&self, capabilities: &AgentCapabilities) -> McpServer {
        let host = self.context.host;
        let token = (host.issue_token)(self.context.turn.input());
        if capabilities.mcp_capabilities.http {
            let header = HttpHeader::new("Authorization", format!("Bearer {token}"));
            let server = McpServerHttp::new("orgrun", get_mcp_url(self.context));
            return McpServer::Http(server.headers(vec![header]));
        }
        let variables = vec![
            EnvVariable::new("ORGRUN_URL", &host.url),
            EnvVariable::new("ORGRUN_TOKEN", token),
        ];
        let server = McpServerStdio::new("orgrun", find_orgrun_executable());
        McpServer::Stdio(server.args(vec!["mcp".into()]).env(variables))
    }

    /// In the mode `auto`, a model decides the permissions and the policy is never asked.
    async fn leave_automatic_mode(
        &self,
        session_id: &SessionId,
        modes: Option<SessionModeState>,
    ) -> Result<(), Failure> {
        let modes = modes.filter(|modes| &*modes.current_mode_id.0 == "auto");
        let mut available_modes = modes.into_iter().flat_map(|modes| modes.available_modes);
        if let Some(mode) =
            available_modes.find(|mode| matches!(&*mode.id.0, "default" | "read-only"))
        {
            let request = SetSessionModeRequest::new(session_id.clone(), mode.id);
            self.send_setup_request("session/set_mode", request).await?;
        }
        Ok(())
    }

    async fn send_setup_request<R: JsonRpcRequest>(
        &self,
        method: &'static str,
        request: R,
    ) -> Result<R::Response, Failure> {
        let response = self.connection.send_request(request).block_task();
        match timeout(self.setup_timeout, response).await {
            Ok(response) => response.map_err(|error| Failure::Request { method, error }),
            Err(_) => Err(Failure::Timeout { method, timeout: self.setup_timeout }),
        }
    }

    /// The response is untyped, because the schema lacks the `usage` field that agents send.
    async fn send_prompt(&self, session_id: &SessionId, text: String) -> Result<Value, Failure> {
        const METHOD: &str = "session/prompt";
        let create_failure = |error| Failure::Request { method: METHOD, error };
        if self.context.turn.is_interrupted() {
            return Err(Failure::Interrupted);
        }
        let prompt = vec![ContentBlock::Text(TextContent::new(text))];
        let request = UntypedMessage::new(METHOD, PromptRequest::new(session_id.clone(), prompt));
        let response = self.connection.send_request(request.map_err(create_failure)?).block_task();
        let mut response = std::pin::pin!(response);
        tokio::select! {
            response = &mut response => return response.map_err(create_failure),
            () = self.context.turn.interrupted() => {}
        }
        if !self.preset.discards_cancelled_prompt {
            let cancellation = CancelNotification::new(session_id.clone());
            self.connection.send_notification(cancellation).map_err(create_failure)?;
        }
        // An agent that does not answer is terminated, which fails the request.
        response.await.map_err(create_failure)
    }
}

/// The host is the `orgrun` program itself, unless it is an embedding program.
fn find_orgrun_executable() -> PathBuf {
    let is_orgrun = |path: &PathBuf| path.ends_with("orgrun");
    (std::env::current_exe().ok().filter(is_orgrun))
        .or_else(|| which::which("orgrun").ok())
        .unwrap_or_else(|| "orgrun".into())
}
