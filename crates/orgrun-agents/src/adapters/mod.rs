//! The adapters, and the registry of presets by name.

mod acp;
mod claude;
mod codex;
mod command;
mod event_parser;
mod event_stream;
mod lines;
mod model_output;
mod session_file;
#[cfg(test)]
mod tests;

use std::time::Duration;

use orgrun_plan::{Executable, Program};

use crate::adapter::{AgentAdapter, UsageReporting};
use crate::turn_context::TurnContext;
use acp::{ACP_PRESETS, AcpAdapter};
use claude::ClaudeProtocol;
use codex::CodexProtocol;
use command::CommandAdapter;
use event_stream::EventStreamAdapter;

/// The time from a program's final result to its termination, in which it can save its state.
const EXIT_GRACE_PERIOD: Duration = Duration::from_secs(5);

/// The names of all presets, in order of preference. Each is also the name of its program.
pub fn list_presets() -> Vec<&'static str> {
    ["claude", "codex"].into_iter().chain(ACP_PRESETS.iter().map(|preset| preset.name)).collect()
}

/// The names of the presets whose programs are on the `PATH`.
pub fn list_installed_presets() -> Vec<&'static str> {
    list_presets().into_iter().filter(|name| which::which(name).is_ok()).collect()
}

/// Creates the adapter for `program`. The error names the cause and the correction.
pub(crate) fn create_adapter(program: &Program) -> Result<Box<dyn AgentAdapter>, String> {
    match &program.executable {
        Executable::Command(command) => Ok(Box::new(CommandAdapter::new(command)?)),
        Executable::Acp(command) => Ok(Box::new(AcpAdapter::from_command(command)?)),
        Executable::Preset(name) => create_preset_adapter(name),
    }
}

fn create_preset_adapter(name: &str) -> Result<Box<dyn AgentAdapter>, String> {
    Ok(match (name, ACP_PRESETS.iter().find(|preset| preset.name == name)) {
        ("claude", _) => Box::new(EventStreamAdapter {
            protocol: ClaudeProtocol,
            usage_reporting: UsageReporting::TokensAndUsd,
        }),
        ("codex", _) => Box::new(EventStreamAdapter {
            protocol: CodexProtocol,
            usage_reporting: UsageReporting::Tokens,
        }),
        (_, Some(preset)) => Box::new(AcpAdapter::from_preset(preset)),
        (_, None) => {
            let names = list_presets().join(", ");
            return Err(format!(
                "Unknown preset {name:?}. Use one of {names}, or give a `command`."
            ));
        }
    })
}

fn get_mcp_url(context: &TurnContext) -> String {
    format!("{}/mcp", context.host.url.trim_end_matches('/'))
}
