//! How an agent is started. These settings are never written to the log.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use orgrun_core::{AgentId, limits};

use super::config::{PROGRAM_KEYS, ProgramConfig};
use crate::file::text::is_same_keyword;
use crate::file::{Node, Result, Table};

/// Linux's default `ARG_MAX`. It also bounds the memory that `count` multiplies.
const MAX_ARGUMENT_BYTES: usize = 2 << 20;

/// How to start one agent for a turn.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Program {
    /// The command or preset to run.
    pub executable: Executable,
    /// Arguments that follow those of the command or preset.
    pub args: Vec<String>,
    /// The absolute path of the working directory.
    pub cwd: PathBuf,
    /// Whether `cwd` is created if it is missing, which is so if it was written with `{member}`.
    pub creates_cwd: bool,
    /// Variables to add to the process's environment.
    pub env: BTreeMap<String, String>,
}

/// What an agent runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Executable {
    /// A program and its arguments; never empty. The program is an absolute path, or a bare name
    /// to look up in `PATH`.
    Command(Vec<String>),
    /// The lowercase name of a coding agent with built-in support. It is also the agent's default
    /// provider label.
    Preset(String),
    /// A program that implements the Agent Client Protocol, and its arguments, as in `Command`.
    Acp(Vec<String>),
}

/// The preset names that a team file may use, or `None` to accept any name.
pub(super) type KnownPresets<'a> = Option<&'a [&'a str]>;

/// Parses `config.preset`. `agent` is the table that `config` came from.
pub(super) fn parse_preset(
    config: &ProgramConfig,
    agent: Node,
    presets: KnownPresets,
) -> Result<Option<String>> {
    let Some(name) = &config.preset else { return Ok(None) };
    let Some(presets) = presets else { return Ok(Some(name.trim().to_lowercase())) };
    let preset = presets.iter().find(|preset| is_same_keyword(preset, name.trim()));
    preset.map(|preset| Some((*preset).to_owned())).ok_or_else(|| {
        let (name, expected) = (limits::quote(name), presets.join(", "));
        let message = format!("Unknown preset {name}. Use one of {expected}, or give a `command`.");
        agent.locate_field("preset").make_error(message)
    })
}

/// Reads the program of each of `agents` that has one. Paths are relative to `directory`.
pub(super) fn read_programs(
    agents: &[(AgentId, Node)],
    directory: &Path,
    presets: KnownPresets,
    has_workspace: bool,
) -> Result<BTreeMap<AgentId, Program>> {
    let mut programs = BTreeMap::new();
    let mut preset_directories = BTreeMap::new();
    for (id, node) in agents {
        let table = node.to_table()?;
        let config: ProgramConfig = table.deserialize()?;
        let is_shared = config.shared_cwd;
        let Some(program) = build_program(config, &table, id, directory, presets)? else {
            continue;
        };
        if has_workspace && program.creates_cwd {
            return Err(node.locate_field("cwd").make_error(
                "With [workspace], each agent has its own checkout, and `cwd` selects a directory \
                 in it. Remove `{member}`.",
            ));
        }
        if !has_workspace && let Executable::Preset(_) | Executable::Acp(_) = program.executable {
            let key = if let Executable::Acp(_) = program.executable { "acp" } else { "preset" };
            // A directory that does not exist yet can only be compared by its path.
            let cwd = program.cwd.canonicalize().unwrap_or_else(|_| program.cwd.clone());
            if let Some((other_id, is_other_shared)) =
                preset_directories.insert(cwd, (id, is_shared))
                && !(is_shared && is_other_shared)
            {
                return Err(node.locate_field(key).make_error(format!(
                    "{other_id} and {id} would edit the same directory concurrently. Give each its \
                     own, such as cwd = \"work/{{member}}\", or set shared_cwd = true on both."
                )));
            }
        }
        programs.insert(id.clone(), program);
    }
    Ok(programs)
}

fn build_program(
    config: ProgramConfig,
    table: &Table,
    id: &AgentId,
    directory: &Path,
    presets: KnownPresets,
) -> Result<Option<Program>> {
    let preset = parse_preset(&config, table.node, presets)?;
    let command_node = table.node.locate_field("command");
    let acp_node = table.node.locate_field("acp");
    let commands = config.command.iter().chain(&config.acp).flatten();
    let mut byte_count = count_argument_bytes(commands.chain(&config.args));
    let executable = match (config.command, preset, config.acp) {
        (None, None, Some(command)) => {
            Executable::Acp(resolve_command(command, acp_node, directory)?)
        }
        (_, _, Some(_)) => {
            let message = "There is both `acp` and a `command` or `preset`. Keep one.";
            return Err(acp_node.make_error(message));
        }
        (Some(command), None, None) => {
            Executable::Command(resolve_command(command, command_node, directory)?)
        }
        (None, Some(preset), None) => Executable::Preset(preset),
        (Some(_), Some(_), None) => {
            return Err(
                command_node.make_error("There is both a `command` and a `preset`. Keep one.")
            );
        }
        (None, None, None) => {
            let entry = table.find_entries(&PROGRAM_KEYS).find(|entry| !entry.value.is_null());
            let Some(entry) = entry else { return Ok(None) };
            return Err(entry.make_error(format!(
                "`{}` has no effect on a remote agent. Add a `command` or `preset`, or remove it.",
                entry.key
            )));
        }
    };
    table.get(&["args"])?.map(check_argument_list).transpose()?;
    table.get(&["env"])?.map(check_environment).transpose()?;
    let expand = |text: &str| text.replace("{member}", id.as_str());
    let cwd = config.cwd.0.unwrap_or_default();
    let (creates_cwd, cwd) = (cwd.contains("{member}"), expand(&cwd));
    let env: BTreeMap<_, _> =
        config.env.into_iter().map(|(name, value)| (name, expand(&value))).collect();
    byte_count += count_argument_bytes(env.keys().chain(env.values()).chain([&cwd]));
    limits::check("command line with its environment", byte_count, MAX_ARGUMENT_BYTES, "bytes")
        .map_err(|refusal| table.node.locate_refusal(refusal))?;
    Ok(Some(Program {
        executable,
        args: config.args,
        cwd: resolve_path(directory, &cwd),
        creates_cwd,
        env,
    }))
}

/// Counts bytes as `execve` does: each string also has a terminator and a pointer.
fn count_argument_bytes<'a>(strings: impl Iterator<Item = &'a String>) -> usize {
    strings.map(|string| string.len() + 1 + size_of::<usize>()).sum()
}

/// Validates `command`, which was read from `node`. A program path is resolved against the team
/// file's `directory`, not against the agent's working directory.
pub(super) fn resolve_command(
    mut command: Vec<String>,
    node: Node,
    directory: &Path,
) -> Result<Vec<String>> {
    check_argument_list(node)?;
    let Some(program) = command.first_mut().filter(|program| !program.trim().is_empty()) else {
        return Err(
            node.make_error("The command is empty. Name a program, such as [\"./work.sh\"].")
        );
    };
    if program.contains(std::path::is_separator) {
        let path = resolve_path(directory, program).into_os_string().into_string();
        *program =
            path.map_err(|_| node.make_error("The directory's path is not UTF-8. Rename it."))?;
    }
    Ok(command)
}

pub(super) fn check_argument_list(node: Node) -> Result<()> {
    if !node.is_list() {
        let message = "No shell splits this string into arguments. Give a list, such as \
                       [\"./work.sh\", \"-v\"].";
        return Err(node.make_error(message));
    }
    node.to_list()?.into_iter().try_for_each(check_argument)
}

fn check_environment(node: Node) -> Result<()> {
    node.to_table()?.entries.iter().try_for_each(|entry| {
        if entry.key.is_empty() || entry.key.contains(['=', '\0']) {
            let name = limits::quote(&entry.key);
            return Err(
                entry.make_error(format!("{name} is not a valid variable name. Rename it."))
            );
        }
        check_argument(entry.value)
    })
}

fn check_argument(node: Node) -> Result<()> {
    let make_error = || node.make_error("A NUL byte can't be passed to a program. Remove it.");
    (!node.to_text()?.contains('\0')).ok_or_else(make_error)
}

/// Makes `path` absolute against `directory`, and removes `.` components.
pub(super) fn resolve_path(directory: &Path, path: &str) -> PathBuf {
    directory.join(path).components().collect()
}
