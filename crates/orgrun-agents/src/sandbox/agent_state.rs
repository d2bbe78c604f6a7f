//! Gives a sandboxed agent a private directory in place of each state directory of its program.
//!
//! The user's own directory holds settings and hooks that run outside the sandbox, so it cannot be
//! writable. The private one keeps the agent's conversations across turns and restarts.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use orgrun::{RunId, TurnInput};

use super::default_paths::{Location, get_path_variable};
use super::login::LoginFile;
use super::mounts::{MountTable, Rule};
use super::programs::{CLAUDE_CONFIG_FILE, STATE_DIRECTORIES, StateDirectory};
use crate::scratch_directory::{SCRATCH_DIRECTORY_NAME, create_private_directory};

/// The state of one agent during a turn. Dropping it removes the agent's copies of the logins.
#[derive(Default)]
pub(crate) struct AgentState {
    rules: Vec<(PathBuf, Rule)>,
    variables: Vec<(&'static str, PathBuf)>,
    logins: Vec<LoginFile>,
    /// Each state directory as the program names it, with the private one.
    directories: Vec<(PathBuf, PathBuf)>,
}

/// Removes the private state of all sandboxed agents of `run`, if there is any.
pub fn remove_agent_state(data_directory: &Path, run: &RunId) -> io::Result<()> {
    run.check().map_err(|refusal| io::Error::new(ErrorKind::InvalidInput, refusal))?;
    remove_entry(&get_run_directory(data_directory, run))
}

fn get_run_directory(data_directory: &Path, run: &RunId) -> PathBuf {
    data_directory.join(SCRATCH_DIRECTORY_NAME).join("state").join(run.as_str())
}

impl AgentState {
    /// Resets the agent's settings and logins to the user's. No process of the agent may be running.
    ///
    /// An `executable` that is no known program may be a script that starts one, so it gets the
    /// state of every program that the user has run.
    pub fn prepare(
        data_directory: &Path,
        input: &TurnInput,
        executable: &str,
        variables: &BTreeMap<String, String>,
    ) -> io::Result<Self> {
        let get_variable =
            |name: &str| variables.get(name).map(PathBuf::from).or_else(|| get_path_variable(name));
        let Some(home) = get_variable("HOME").or_else(std::env::home_dir) else {
            return Ok(Self::default());
        };
        let resolve = |location: Location| location.resolve(&home, get_variable(location.variable));
        let is_own =
            |directory: &StateDirectory| Path::new(executable).ends_with(directory.program);
        let is_known_program = STATE_DIRECTORIES.iter().any(is_own);

        let root = get_run_directory(data_directory, &input.run).join(input.agent.as_str());
        let mut state = Self::default();
        for directory in STATE_DIRECTORIES {
            let user_path = resolve(directory.location);
            if is_own(directory) {
                // It is the mount point, and the program would create it anyway.
                create_private_directory(&user_path)?;
            } else if is_known_program || !user_path.is_dir() {
                continue;
            }
            let name = format!("{}-{}", directory.program, directory.location.variable);
            let private_path = root.join(name.trim_end_matches('-').to_lowercase());
            state.add_directory(directory, &user_path.canonicalize()?, &private_path)?;
            state.directories.push((user_path.clone(), private_path.clone()));
            if directory.program == "claude" {
                copy_file(
                    &resolve(CLAUDE_CONFIG_FILE),
                    &private_path.join(CLAUDE_CONFIG_FILE.name),
                )?;
                state.variables.push((CLAUDE_CONFIG_FILE.variable, user_path));
            }
        }
        state.synchronize_logins()?;
        Ok(state)
    }

    fn add_directory(
        &mut self,
        directory: &StateDirectory,
        user_path: &Path,
        private_path: &Path,
    ) -> io::Result<()> {
        create_private_directory(private_path)?;
        self.rules.push((user_path.into(), Rule::WritableFrom(private_path.into())));
        for name in directory.settings {
            let (source, destination) = (user_path.join(name), private_path.join(name));
            copy_file(&source, &destination)?;
            if source.is_dir() {
                fs::create_dir(destination)?;
                self.rules.push((source, Rule::ReadOnly));
            }
        }
        let logins = directory.logins.iter();
        self.logins.extend(logins.map(|name| LoginFile::new(user_path, private_path, name)));
        Ok(())
    }

    /// Returns the host's path for `path`, if that is inside a state directory.
    pub fn resolve_path(&self, path: &Path) -> Option<PathBuf> {
        let mut directories = self.directories.iter();
        directories.find_map(|(user, private)| Some(private.join(path.strip_prefix(user).ok()?)))
    }

    pub(super) fn add_rules(&self, table: &mut MountTable) {
        self.rules.iter().for_each(|(path, rule)| table.set_exact_rule(path.clone(), rule.clone()));
    }

    pub(super) fn list_variables(&self) -> impl Iterator<Item = (&'static str, &Path)> {
        self.variables.iter().map(|(name, path)| (*name, path.as_path()))
    }

    /// Passes a login that the agent or the user has refreshed to the other.
    pub fn synchronize_logins(&self) -> io::Result<()> {
        self.logins.iter().try_for_each(LoginFile::synchronize)
    }
}

impl Drop for AgentState {
    fn drop(&mut self) {
        for login in &self.logins {
            if let Err(error) = login.synchronize().and_then(|()| login.remove_private_copy()) {
                tracing::warn!(%error, "failed to save a login that an agent may have refreshed");
            }
        }
    }
}

/// Replaces `destination` with a copy of `source`, or only removes it if `source` is not a file.
fn copy_file(source: &Path, destination: &Path) -> io::Result<()> {
    // The agent may have left a symbolic link, which the copy must not follow.
    remove_entry(destination)?;
    if source.is_file() {
        fs::copy(source, destination)?;
    }
    Ok(())
}

/// Removes a file, a symbolic link or a directory tree, if `path` exists.
fn remove_entry(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}
