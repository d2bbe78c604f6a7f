//! Checks the programs of a team file before any turn starts.

use std::ffi::OsStr;
use std::path::PathBuf;

use orgrun::AgentId;
use orgrun_plan::{Program, TeamFile};

use crate::adapters::create_adapter;
use crate::executable::{create_working_directory, find_executable};

/// An agent's program cannot be spawned. The message names the cause and the correction.
#[derive(Debug, thiserror::Error)]
#[error("agent {agent}: {message}")]
pub struct ProgramError {
    agent: AgentId,
    message: String,
}

/// Checks that every agent's working directory exists and that its command or preset resolves to an
/// executable file. Without a workspace, it first creates each `cwd` that contains `{member}`.
///
/// Call it before launching the team, so that a mistake in the file leaves no run behind.
pub fn prepare_programs(team_file: &TeamFile) -> Result<(), ProgramError> {
    team_file.programs.iter().try_for_each(|(agent, program)| {
        let make_error = |message| ProgramError { agent: agent.clone(), message };
        if team_file.workspace.is_none() {
            create_working_directory(program).map_err(|error| {
                let path = program.cwd.display();
                make_error(format!(
                    "The working directory {path} cannot be created: {error}. Correct `cwd`."
                ))
            })?;
        }
        find_program(program, team_file).map(drop).map_err(make_error)
    })
}

/// Resolves the program of every agent and of `on_escalation`, and creates nothing. Each result
/// follows its agent's id or that key, and an error names the cause and the correction.
pub fn check_programs(team_file: &TeamFile) -> Vec<(String, Result<PathBuf, String>)> {
    let agents = (team_file.programs.iter())
        .map(|(agent, program)| (agent.to_string(), find_program(program, team_file)));
    let hook =
        team_file.on_escalation.iter().filter_map(|command| command.first()).map(|executable| {
            (
                "on_escalation".into(),
                find_executable(executable.as_ref(), &team_file.directory, None),
            )
        });
    agents.chain(hook).collect()
}

fn find_program(program: &Program, team_file: &TeamFile) -> Result<PathBuf, String> {
    let is_created_later = program.creates_cwd && !program.cwd.exists();
    let directory = if is_created_later { &team_file.directory } else { &program.cwd };
    let search_path = program.env.get("PATH").map(OsStr::new);
    find_executable(create_adapter(program)?.executable().as_ref(), directory, search_path)
}
