//! The command line, with one module for each subcommand.

mod answer;
mod approve;
mod archive;
mod call;
mod completions;
mod delete;
mod demo;
mod diff;
mod doctor;
mod export;
mod fork;
mod inbox;
mod init;
mod interrupt;
mod list;
mod log;
mod mcp;
mod pause;
mod plan;
mod policy;
mod reject;
mod replay;
mod report;
mod restore;
mod resume;
mod retry;
mod run;
mod salvage;
mod send;
mod serve;
mod sim;
mod status;
mod sync;
mod tail;
mod task;
mod token;
mod turn;
mod ui;
mod verify;
mod why;

use clap::error::{ContextKind, ContextValue};
use clap::{CommandFactory, Parser};

use crate::arguments::GlobalOptions;
use crate::error::CommandResult;

/// The subcommands that are never suggested as a correction for a mistyped one.
const DESTRUCTIVE_SUBCOMMANDS: [&str; 2] = ["archive", "delete"];

const AFTER_HELP: &str = "\
Start with `orgrun demo`, or `orgrun init` and then `orgrun run team.toml`.

Exit status: 0 done; 1 error, damage or a refused call; 2 usage; 3 work needs you; 130 interrupted.";

/// A durable control plane for teams of AI agents.
#[derive(Parser)]
#[command(name = "orgrun", version, args_override_self = true, after_help = AFTER_HELP)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub globals: GlobalOptions,
}

impl Cli {
    /// Parses this process's arguments, and exits if they are invalid or request help.
    pub fn parse_arguments() -> Self {
        let Self { command, mut globals } =
            Self::try_parse().unwrap_or_else(|error| remove_destructive_suggestions(error).exit());
        // An empty `ORGRUN_STORE` counts as unset, unlike an explicit `--store ''`.
        let is_variable_empty = std::env::var_os("ORGRUN_STORE").is_some_and(|url| url.is_empty());
        globals.uses_local_store =
            globals.store.take_if(|url| url.is_empty()).is_some() && !is_variable_empty;
        globals.is_destructive = match &command {
            Command::Archive(_) | Command::Delete(_) => true,
            Command::Call(arguments) => arguments.is_destructive(),
            Command::Task(arguments) => arguments.is_destructive(),
            _ => false,
        };
        Self { command, globals }
    }
}

fn remove_destructive_suggestions(mut error: clap::Error) -> clap::Error {
    let mut names = match error.remove(ContextKind::SuggestedSubcommand) {
        Some(ContextValue::Strings(names)) => names,
        Some(ContextValue::String(name)) => vec![name],
        _ => Vec::new(),
    };
    names.retain(|name| !DESTRUCTIVE_SUBCOMMANDS.contains(&name.as_str()));
    if !names.is_empty() {
        error.insert(ContextKind::SuggestedSubcommand, ContextValue::Strings(names));
    }
    error
}

/// Declares each subcommand's variant, and the call to its module's `run`.
macro_rules! commands {
    ($($variant:ident => $module:ident,)+) => {
        #[derive(clap::Subcommand)]
        pub enum Command {
            $($variant($module::Arguments),)+
            Completions(completions::Arguments),
        }

        impl Command {
            pub async fn run(self, globals: &GlobalOptions) -> CommandResult {
                match self {
                    $(Self::$variant(arguments) => Box::pin($module::run(arguments, globals)).await,)+
                    Self::Completions(arguments) => completions::run(arguments, Cli::command()),
                }
            }
        }
    };
}

commands! {
    Demo => demo,
    Init => init,
    Doctor => doctor,
    Plan => plan,
    Run => run,
    Sync => sync,
    Serve => serve,
    List => list,
    Status => status,
    Why => why,
    Inbox => inbox,
    Answer => answer,
    Approve => approve,
    Reject => reject,
    Task => task,
    Tail => tail,
    Ui => ui,
    Call => call,
    Send => send,
    Pause => pause,
    Resume => resume,
    Retry => retry,
    Interrupt => interrupt,
    Policy => policy,
    Archive => archive,
    Delete => delete,
    Token => token,
    Mcp => mcp,
    Log => log,
    Replay => replay,
    Diff => diff,
    Turn => turn,
    Report => report,
    Fork => fork,
    Verify => verify,
    Export => export,
    Restore => restore,
    Salvage => salvage,
    Sim => sim,
}
