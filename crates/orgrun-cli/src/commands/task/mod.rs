//! The `task` command, with one module for each of its subcommands.

mod add;
mod cancel;
mod diff;
mod edit;
mod show;
mod steer;

use crate::arguments::GlobalOptions;
use crate::error::CommandResult;

/// Add, show, edit, cancel or steer a task, or show its changes
#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Add(add::Arguments),
    Show(show::Arguments),
    Edit(edit::Arguments),
    Cancel(cancel::Arguments),
    Diff(diff::Arguments),
    Steer(steer::Arguments),
}

impl Arguments {
    pub fn is_destructive(&self) -> bool {
        matches!(self.command, Command::Cancel(_))
    }
}

pub async fn run(Arguments { command }: Arguments, globals: &GlobalOptions) -> CommandResult {
    match command {
        Command::Add(arguments) => add::run(arguments, globals).await,
        Command::Show(arguments) => show::run(arguments, globals).await,
        Command::Edit(arguments) => edit::run(arguments, globals).await,
        Command::Cancel(arguments) => cancel::run(arguments, globals).await,
        Command::Diff(arguments) => diff::run(arguments, globals).await,
        Command::Steer(arguments) => steer::run(arguments, globals).await,
    }
}

/// Appends the `warning` of a result to its confirmation.
fn append_warning(confirmation: String, warning: Option<String>) -> String {
    warning.into_iter().fold(confirmation, |text, warning| format!("{text} {warning}"))
}
