//! Runs programs as orgrun's agents, one process for each turn, and delivers alerts to the
//! `on_escalation` command.
//!
//! A host checks a team file with [`prepare_programs`], opens one [`ProcessAgentRuntime`] on its data
//! directory, and attaches an [agent](ProcessAgentRuntime::agent) for each program.
//! [`ProcessAgentRuntime::for_team`] adds the team's sandbox, in which a [`CommandRunner`] also runs
//! setup commands and checks.

mod active_turns;
mod adapter;
mod adapters;
mod agent;
mod alert_dispatcher;
mod checkout;
mod command_runner;
mod environment;
mod executable;
mod hook;
mod host_context;
mod limit_coverage;
mod orphan_processes;
mod output;
mod output_redactor;
mod preflight;
mod process;
mod resources;
mod runtime;
mod sandbox;
mod scratch_directory;
mod shared_checkouts;
#[cfg(test)]
mod tests;
mod turn_context;
mod turn_directory;

pub use adapters::{list_installed_presets, list_presets};
pub use alert_dispatcher::{AlertDeliveryError, AlertDispatcher};
pub use checkout::{Checkout, CheckoutProvider};
pub use command_runner::{CommandKind, CommandOutcome, CommandRunner, CommandSpec};
pub use hook::Hook;
pub use limit_coverage::describe_unenforced_limits;
pub use output::{get_output_path, remove_outputs};
pub use preflight::{ProgramError, check_programs, prepare_programs};
pub use runtime::ProcessAgentRuntime;
pub use sandbox::{SandboxError, check_sandbox_support, remove_agent_state};
pub use shared_checkouts::describe_shared_checkouts;
