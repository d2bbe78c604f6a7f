mod plan_search;
mod python;
mod repository_team;
mod sample;
mod toolchain;

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use orgrun_agents::list_installed_presets;
use orgrun_plan::TeamFile;
use serde_json::json;

use crate::arguments::{GlobalOptions, quote_path};
use crate::error::{CommandError, CommandResult, ExitStatus};
use crate::terminal;
use repository_team::{RepositoryTeam, find_repository_root};

/// Write a team file for this project, with the coding agents that are installed
#[derive(clap::Args)]
pub struct Arguments {
    /// The path of the new team file
    #[arg(default_value = "team.toml")]
    path: PathBuf,
    /// Write a sample team of shell commands, even if a coding agent is installed
    #[arg(long)]
    shell: bool,
    /// In a git repository, use this program as the agent instead of the installed ones
    #[arg(long, value_name = "PROGRAM", conflicts_with = "shell", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    command: Option<String>,
}

pub async fn run(arguments: Arguments, globals: &GlobalOptions) -> CommandResult {
    let Arguments { path, shell, command } = arguments;
    let absolute_path =
        std::path::absolute(&path).map_err(|error| CommandError::for_path(&path, error))?;
    let directory = absolute_path.parent().unwrap_or(&absolute_path);
    let presets = if shell || command.is_some() { Vec::new() } else { list_installed_presets() };
    match find_repository_root(directory).filter(|_| !shell) {
        Some(root) => {
            let team = RepositoryTeam::detect(directory, &root, presets, command);
            write_repository_team(&path, &team, globals)
        }
        None if command.is_some() => Err(CommandError::Usage(
            "--command needs a git repository. Run `git init` and commit your files first.".into(),
        )),
        None => write_sample_team(&path, &presets, globals),
    }
}

fn write_sample_team(path: &Path, presets: &[&str], globals: &GlobalOptions) -> CommandResult {
    create_file(path, &sample::format_sample_team(presets))?;
    let agents = if presets.is_empty() { "shell commands".into() } else { presets.join(" and ") };
    match globals.json {
        true => terminal::print_json(&json!({"path": path, "presets": presets}))?,
        false => terminal::print(&format!(
            "Wrote {}, with {agents} as its agents. Next: {}\n",
            path.display(),
            globals.format_command(&format!("run {}", quote_path(path)))
        ))?,
    }
    Ok(ExitStatus::Done)
}

fn write_repository_team(
    path: &Path,
    team: &RepositoryTeam,
    globals: &GlobalOptions,
) -> CommandResult {
    create_file(path, &team.format_file())?;
    if globals.json {
        let mut choices = team.to_json();
        choices["path"] = json!(path);
        terminal::print_json(&choices)?;
    } else {
        let format_command = |name| globals.format_command(&format!("{name} {}", quote_path(path)));
        terminal::print(&format!(
            "Wrote {}:\n{}\nTo test it without spending a turn: {}\nNext: {}{}\n",
            path.display(),
            team.describe_choices(),
            format_command("doctor"),
            format_command("run"),
            team.get_work_argument(),
        ))?;
    }
    if let Err(error) = orgrun_git::inspect_repository(&TeamFile::read(path)?) {
        terminal::print_warnings(&[error.to_string()]);
    }
    Ok(ExitStatus::Done)
}

fn create_file(path: &Path, text: &str) -> Result<(), CommandError> {
    let result = File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes()));
    result.map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => CommandError::for_path(
            path,
            "it exists already. Name another file, or remove it first.",
        ),
        _ => CommandError::for_path(path, error),
    })
}
