//! The ways in which an exchange with an ACP agent fails, and their error messages.

use std::time::Duration;

use agent_client_protocol::{Error, ErrorCode, is_incoming_transport_closed};
use orgrun::{Span, TurnEnd, limits};

use crate::adapters::model_output::is_rate_limit_message;
use crate::process::{ProcessExit, describe_exit_status};

const QUOTED_OUTPUT_BYTES: usize = 2000;

pub(super) enum Failure {
    /// The agent answered `method` with an error, or closed its output.
    Request {
        method: &'static str,
        error: Error,
    },
    Timeout {
        method: &'static str,
        timeout: Duration,
    },
    /// The program printed text instead of answering `initialize`.
    NotProtocol,
    BrokenMessage,
    UnsupportedVersion(String),
    Refusal,
    Interrupted,
}

impl Failure {
    pub fn is_disconnection(&self) -> bool {
        matches!(self, Self::Request { error, .. } if is_incoming_transport_closed(error))
    }

    pub fn is_resume_failure(&self) -> bool {
        let (Self::Request { method, .. } | Self::Timeout { method, .. }) = self else {
            return false;
        };
        matches!(*method, "session/load" | "session/resume")
    }

    /// `printed_text` means that the program's output had lines that are not protocol messages.
    pub fn into_turn_end(self, program: &str, exit: &ProcessExit, printed_text: bool) -> TurnEnd {
        const PROTOCOL_ADVICE: &str = "Check that the command starts its Agent Client Protocol \
                                       server, which usually needs an argument such as --acp.";
        let quote = |label: &str, text| match limits::truncate_start(text, QUOTED_OUTPUT_BYTES) {
            text if text.is_empty() => String::new(),
            text => format!("\nIts standard {label} ends with:\n{text}"),
        };
        let stdout = if printed_text { quote("output", &exit.stdout) } else { String::new() };
        let output = stdout + &quote("error", &exit.stderr);
        let message = match self {
            Self::Request { method, error } if is_incoming_transport_closed(&error) => {
                let advice = if method == "initialize" { PROTOCOL_ADVICE } else { "" };
                let status = describe_exit_status(exit.status);
                let cause = format!("{program} {status} before it answered `{method}`. {advice}");
                format!("{}{output}", cause.trim_end())
            }
            Self::Request { method, error } => {
                let details = error.data.as_ref().filter(|data| !data.is_null());
                let cause = details
                    .map_or(error.message.clone(), |data| format!("{} {data}", error.message));
                let kind = details.and_then(|data| data["errorKind"].as_str());
                if error.code == ErrorCode::from(429)
                    || kind == Some("rate_limit")
                    || is_rate_limit_message(&cause)
                {
                    return TurnEnd { error: Some(cause.into()), ..TurnEnd::rate_limited(None) };
                } else if error.code == ErrorCode::AUTH_REQUIRED {
                    format!(
                        "{program} is not logged in. Run it in a terminal and log in, or set its \
                         API key in the host's environment. It answered: {cause}"
                    )
                } else {
                    format!("{program} answered `{method}` with an error: {cause}")
                }
            }
            Self::Timeout { method, timeout } => {
                let timeout = Span::from(timeout);
                let advice = if method == "initialize" { PROTOCOL_ADVICE } else { "" };
                let cause = format!(
                    "{program} did not answer `{method}` within {timeout}, so it was stopped. {advice}"
                );
                format!("{}{output}", cause.trim_end())
            }
            Self::NotProtocol => format!(
                "{program} printed text that is not JSON-RPC instead of answering `initialize`, so \
                 it was stopped. {PROTOCOL_ADVICE}{output}"
            ),
            Self::BrokenMessage => format!(
                "{program} printed a message that is not valid JSON or exceeds 8 MiB, so it was \
                 stopped.{output}"
            ),
            Self::UnsupportedVersion(version) => {
                format!(
                    "{program} requires version {version} of the Agent Client Protocol, and orgrun implements version 1."
                )
            }
            Self::Refusal => format!("The model of {program} refused to continue."),
            Self::Interrupted => "The turn was interrupted.".into(),
        };
        TurnEnd::failed(message)
    }
}
