use crate::error::{CommandResult, ExitStatus};
use crate::terminal;

/// Print a shell's completion script
#[derive(clap::Args)]
pub struct Arguments {
    shell: clap_complete::Shell,
}

pub fn run(Arguments { shell }: Arguments, mut command: clap::Command) -> CommandResult {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "orgrun", &mut script);
    terminal::print_bytes(&script)?;
    Ok(ExitStatus::Done)
}
