//! The adapter for coding agents that implement the Agent Client Protocol.

mod exchange;
mod failure;
mod permissions;
mod presets;
mod session_state;
mod tool_calls;
mod transport;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use agent_client_protocol::v1::schema::{RequestPermissionRequest, RequestPermissionResponse};
use agent_client_protocol::v1::{ConnectionTo, Responder};
use agent_client_protocol::{Agent, Client, ConnectTo, Error, UntypedMessage, on_receive_request};
use async_trait::async_trait;
use futures_util::future::BoxFuture;
use orgrun::transcript::TranscriptEvent;
use orgrun::{TurnEnd, Usage};
use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::sleep;

use self::exchange::Exchange;
use self::failure::Failure;
use self::permissions::PermissionPolicy;
pub(super) use self::presets::ACP_PRESETS;
use self::presets::{AcpPreset, GENERIC_PRESET};
use self::session_state::SessionState;
use self::transport::{InvalidOutput, OutputReader};
use super::EXIT_GRACE_PERIOD;
use super::model_output::UsageBaseline;
use crate::adapter::{AgentAdapter, UsageReporting};
use crate::process::ProcessPipes;
use crate::resources::TurnError;
use crate::turn_context::TurnContext;

/// The timeout of each request before the prompt, unless that exceeds half of `turn_timeout`.
const SETUP_TIMEOUT: Duration = Duration::from_secs(120);
/// The time from `session/cancel` to SIGTERM.
const CANCEL_TIMEOUT: Duration = Duration::from_millis(1500);

pub(super) struct AcpAdapter {
    executable: String,
    arguments: Vec<String>,
    preset: &'static AcpPreset,
}

impl AcpAdapter {
    pub fn from_preset(preset: &'static AcpPreset) -> Self {
        Self { executable: preset.name.into(), arguments: vec![preset.argument.into()], preset }
    }

    /// A program that has a preset's name gets that preset's settings.
    pub fn from_command(command: &[String]) -> Result<Self, &'static str> {
        let (executable, arguments) =
            command.split_first().ok_or("`acp` is empty. Name a program.")?;
        let preset = ACP_PRESETS.iter().find(|preset| Path::new(executable).ends_with(preset.name));
        let preset = preset.unwrap_or(&GENERIC_PRESET);
        Ok(Self { executable: executable.clone(), arguments: arguments.to_vec(), preset })
    }

    /// Returns `None` if the program could not resume `conversation_id`.
    async fn run_process(
        &self,
        context: &TurnContext<'_>,
        conversation_id: Option<&str>,
    ) -> Result<Option<TurnEnd>, TurnError> {
        let (turn, preset) = (context.turn, self.preset);
        let baseline = UsageBaseline::read(turn, conversation_id.is_some()).await;
        let session = SessionState::new(turn.clone(), preset, create_policy(context), baseline);
        let session = Arc::new(Mutex::new(session));

        let arguments = [&self.arguments[..], &context.environment.program.args].concat();
        let extra_variables =
            if context.is_sandboxed() { &[] } else { preset.unsandboxed_variables };
        let variables = [preset.variables, extra_variables].concat();
        let (process, ProcessPipes { stdin, stdout, stderr, stop_request }) =
            context.spawn_with_variables(&self.executable, &arguments, &variables).await?;
        drop(stderr);
        let invalid_output = watch::Sender::default();
        let (reader, transport) = OutputReader::connect(stdin, turn, &session, &invalid_output);

        let run_exchange = async {
            let mut receiver = invalid_output.subscribe();
            let client =
                self.run_client(context, transport, &session, receiver.clone(), conversation_id);
            let wait_for_broken_message = async {
                receiver.wait_for(|kind| *kind == InvalidOutput::BrokenMessage).await.is_ok()
            };
            let result = tokio::select! {
                result = client => result,
                _ = wait_for_broken_message => Err(Failure::BrokenMessage),
            };
            // The transport has been dropped, and an agent exits at the end of its input.
            if result.as_ref().err().is_none_or(Failure::is_disconnection) {
                stop_request.run_until_cancelled(sleep(EXIT_GRACE_PERIOD)).await;
            }
            stop_request.cancel();
            result
        };
        let supervise = async {
            let process = match preset.discards_cancelled_prompt {
                true => process.stop_with(Signal::KILL),
                false => process.defer_interrupt(CANCEL_TIMEOUT),
            };
            let exit = process.supervise().await;
            stop_request.cancel();
            exit
        };
        let (result, reported_usage, exit) =
            tokio::join!(run_exchange, reader.read_messages(stdout), supervise);
        let (exit, mut session) = (exit?, session.lock());

        if result.as_ref().is_err_and(Failure::is_resume_failure) && !turn.has_ended() {
            return Ok(None);
        }
        session.flush_text();
        let usage = session.get_usage();
        if usage != reported_usage {
            turn.append_transcript(TranscriptEvent::Usage { usage });
        }
        let end = match result {
            Ok(()) => {
                let last_message =
                    Some(session.last_message.trim()).filter(|text| !text.is_empty());
                TurnEnd { output: last_message.map(Into::into), ..TurnEnd::ok() }
            }
            Err(failure) => {
                let printed_text = *invalid_output.borrow() != InvalidOutput::None;
                failure.into_turn_end(&self.executable, &exit, printed_text)
            }
        };
        Ok(Some(TurnEnd {
            usage: Some(usage).filter(|usage| *usage != Usage::default()),
            denied_permissions: std::mem::take(&mut session.denied_permissions),
            ..end
        }))
    }

    /// The future is boxed, because the client's type is very large.
    fn run_client<'a>(
        &'a self,
        context: &'a TurnContext<'a>,
        transport: impl ConnectTo<Client> + 'static,
        session: &'a Arc<Mutex<SessionState>>,
        invalid_output: watch::Receiver<InvalidOutput>,
        conversation_id: Option<&'a str>,
    ) -> BoxFuture<'a, Result<(), Failure>> {
        let (preset, handler_session) = (self.preset, session.clone());
        let client = Client
            .v1()
            .on_receive_request(
                async move |request: RequestPermissionRequest,
                            responder: Responder<RequestPermissionResponse>,
                            _: ConnectionTo<Agent>| {
                    let outcome = handler_session.lock().decide_permission(&request);
                    responder.respond(RequestPermissionResponse::new(outcome))
                },
                on_receive_request!(),
            )
            // Some agents call methods whose capability the client has not advertised.
            .on_receive_request(
                async |_: UntypedMessage, responder: Responder<Value>, _: ConnectionTo<Agent>| {
                    responder.respond_with_error(Error::method_not_found())
                },
                on_receive_request!(),
            );
        Box::pin(async move {
            let turn_timeout = context.turn.get_timeout().await.unwrap_or(SETUP_TIMEOUT);
            let setup_timeout = SETUP_TIMEOUT.min(turn_timeout / 2);
            let (sender, receiver) = tokio::sync::oneshot::channel();
            let connection =
                client.connect_with(transport, async move |connection: ConnectionTo<Agent>| {
                    let exchange = Exchange {
                        context,
                        preset,
                        connection,
                        session,
                        invalid_output,
                        setup_timeout,
                    };
                    sender.send(exchange.run(conversation_id).await).ok();
                    // The connection would otherwise wait for the agent to read every queued message.
                    std::future::pending::<Result<(), Error>>().await
                });
            tokio::select! {
                biased;
                Ok(result) = receiver => result,
                result = connection => {
                    result.map_err(|error| Failure::Request { method: "session/prompt", error })
                }
            }
        })
    }
}

#[async_trait]
impl AgentAdapter for AcpAdapter {
    fn executable(&self) -> &str {
        &self.executable
    }

    fn get_usage_reporting(&self) -> UsageReporting {
        self.preset.usage_reporting
    }

    async fn run_turn(&self, context: &TurnContext<'_>) -> Result<TurnEnd, TurnError> {
        let mut conversation_id = context.turn.input().conversation.as_deref();
        loop {
            if let Some(end) = self.run_process(context, conversation_id.take()).await? {
                return Ok(end);
            }
        }
    }
}

fn create_policy(context: &TurnContext) -> PermissionPolicy {
    if context.is_sandboxed() {
        return PermissionPolicy::AllowAll;
    }
    PermissionPolicy::Confined {
        working_directory: context.working_directory().to_owned(),
        data_directory: context.host.data_directory.clone(),
        audience: context.turn.input().audience,
    }
}
