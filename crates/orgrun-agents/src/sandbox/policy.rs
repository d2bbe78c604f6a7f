//! Decides which paths a sandboxed process can read and write.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use orgrun_plan::{Executable, SandboxSettings, TeamFile};

use super::agent_state::AgentState;
use super::default_paths::{
    CACHE_VARIABLES, CARGO_CACHE_DIRECTORIES, CARGO_CACHE_FILES, CARGO_HOME, CREDENTIALS,
    REGISTRY_CREDENTIALS, SANDBOX_CACHE, TEMPORARY_DIRECTORIES, TEMPORARY_DIRECTORY_VARIABLES,
    get_path_variable,
};
use super::error::SandboxError;
use super::mounts::{MountTable, Rule};
use super::programs::list_private_locations;
use crate::scratch_directory::{SCRATCH_DIRECTORY_NAME, create_private_directory};

/// What one process needs beyond its team's rules.
pub(crate) struct ProcessAccess<'a> {
    /// The checkout or working directory, which is writable.
    pub directory: &'a Path,
    /// A writable directory for the files that the host reads after the process exits.
    pub exchange_directory: &'a Path,
    pub readable_paths: Vec<PathBuf>,
    pub reads_registry_credentials: bool,
    pub agent_state: Option<&'a AgentState>,
}

pub(super) struct SandboxPolicy {
    settings: SandboxSettings,
    home: PathBuf,
    cache_directory: PathBuf,
    data_directory: PathBuf,
    team_directory: PathBuf,
    /// Paths that stay read-only inside a writable directory, because the host or another agent
    /// runs or reads them.
    protected_paths: Vec<PathBuf>,
}

impl SandboxPolicy {
    /// Creates the writable directories that are missing.
    pub fn new(
        team_file: &TeamFile,
        settings: &SandboxSettings,
        data_directory: &Path,
    ) -> Result<Self, SandboxError> {
        let home = std::env::home_dir().unwrap_or_else(|| "/".into());
        let data_directory =
            std::path::absolute(data_directory).map_err(SandboxError::from_cause)?;
        let user_cache = SANDBOX_CACHE.resolve_for_host(&home);
        let policy = Self {
            settings: settings.clone(),
            // A service account may have no writable home directory.
            cache_directory: match create_private_directory(&user_cache) {
                Ok(()) => user_cache,
                Err(_) => data_directory.join(SCRATCH_DIRECTORY_NAME).join("cache"),
            },
            home,
            data_directory,
            team_directory: team_file.directory.clone(),
            protected_paths: list_protected_paths(team_file),
        };
        for directory in settings.writable.iter().filter(|path| !path.exists()) {
            create_private_directory(directory).map_err(|source| {
                SandboxError::WritableDirectory { directory: directory.clone(), source }
            })?;
        }
        if !settings.uses_checkouts {
            let mut programs = team_file.programs.values();
            programs.try_for_each(|program| policy.check_working_directory(&program.cwd))?;
        }
        Ok(policy)
    }

    fn check_working_directory(&self, directory: &Path) -> Result<(), SandboxError> {
        let Ok(directory) = directory.canonicalize() else { return Ok(()) };
        let temporary =
            list_temporary_directories().map(|path| (path, "a shared temporary directory"));
        let mut reserved = temporary.chain([
            (self.home.clone(), "the home directory"),
            (self.data_directory.clone(), "the data directory"),
        ]);
        match reserved.find(|(path, _)| path.canonicalize().is_ok_and(|path| path == directory)) {
            Some((_, description)) => {
                Err(SandboxError::ProtectedDirectory { directory, description })
            }
            None => Ok(()),
        }
    }

    /// The variables that redirect build caches. A cache that the team file makes writable stays.
    pub fn list_cache_variables(&self) -> impl Iterator<Item = (&'static str, PathBuf)> {
        let is_writable =
            |path: PathBuf| self.settings.writable.iter().any(|root| path.starts_with(root));
        (CACHE_VARIABLES.into_iter())
            .filter(move |(name, _)| !get_path_variable(name).is_some_and(is_writable))
            .map(|(name, directory)| (name, self.cache_directory.join(directory)))
    }

    /// Whether the team file makes the path in the host's variable `name` readable.
    pub fn reveals_variable(&self, name: &str) -> bool {
        let mut roots = self.settings.readable.iter().chain(&self.settings.writable);
        get_path_variable(name).is_some_and(|path| roots.any(|root| path.starts_with(root)))
    }

    /// Builds the rules for a process that runs `executable`. For one path, a later rule wins.
    pub fn build_mounts(
        &self,
        access: &ProcessAccess,
        executable: &Path,
        search_path: Option<OsString>,
    ) -> io::Result<MountTable> {
        self.check_working_directory(access.directory).map_err(io::Error::other)?;
        let mut table = MountTable::default();
        list_temporary_directories().for_each(|path| table.set_rule(&path, Rule::Temporary));
        if self.home != Path::new("/") {
            table.set_rule(&self.home, Rule::Filtered { accepts_new_entries: true });
        }
        self.reveal_programs(&mut table, executable, search_path);
        self.hide_credentials(&mut table, access.reads_registry_credentials);

        self.settings.hidden.iter().for_each(|path| table.set_rule(path, Rule::Hidden));
        let is_hidden = |rule: &Rule| matches!(rule, Rule::Hidden | Rule::Temporary);
        self.settings.readable.iter().for_each(|path| table.set_read_only_if(path, is_hidden));
        self.settings.writable.iter().for_each(|path| table.set_rule(path, Rule::Writable));
        table.set_rule(access.directory, Rule::Writable);
        table.set_rule(&self.data_directory, Rule::Hidden);
        self.mount_caches(&mut table)?;

        let own_directory = access.directory.canonicalize()?;
        for path in self.protected_paths.iter().filter_map(|path| path.canonicalize().ok()) {
            if path != own_directory && !self.settings.writable.contains(&path) {
                table.set_read_only_if(&path, |rule| rule == &Rule::Writable);
            }
        }
        access.readable_paths.iter().for_each(|path| table.set_read_only_if(path, is_hidden));
        table.set_rule(access.exchange_directory, Rule::Writable);
        access.agent_state.iter().for_each(|state| state.add_rules(&mut table));
        Ok(table)
    }

    /// Keeps the team's files, installed programs and the DNS configuration readable where they are
    /// inside a temporary directory, as they are on NixOS or with systemd-resolved.
    fn reveal_programs(
        &self,
        table: &mut MountTable,
        executable: &Path,
        search_path: Option<OsString>,
    ) {
        let resolver = Path::new("/etc/resolv.conf");
        let mut paths = vec![self.team_directory.clone()];
        for directory in search_path.iter().flat_map(std::env::split_paths) {
            // The links in `bin` lead to its siblings, as in `node_modules` or a virtual environment.
            if directory.ends_with("bin") || directory.ends_with(".bin") {
                paths.extend(directory.canonicalize().map(|path| path.with_file_name("")));
            }
            paths.push(directory);
        }
        paths.extend([executable.into(), resolver.into()]);
        paths.extend(resolver.read_link().into_iter().chain(std::env::current_exe()));
        let roots: Vec<_> =
            list_temporary_directories().filter_map(|path| path.canonicalize().ok()).collect();
        let is_root = |path: &Path| path.canonicalize().is_ok_and(|path| roots.contains(&path));
        for path in paths.iter().filter(|path| path.is_absolute() && !is_root(path)) {
            table.set_read_only_if(path, |rule| rule == &Rule::Temporary);
        }
    }

    fn hide_credentials(&self, table: &mut MountTable, reads_registry_credentials: bool) {
        let registries = if reads_registry_credentials { &[] } else { REGISTRY_CREDENTIALS };
        for location in
            CREDENTIALS.iter().chain(registries).copied().chain(list_private_locations())
        {
            let default_path = location.resolve(&self.home, None);
            let path =
                Some(location.resolve_for_host(&self.home)).filter(|path| *path != default_path);
            // A variable such as `KUBECONFIG` may be `/dev/null`, or may name the home directory.
            for path in path.into_iter().chain([default_path]) {
                if !path.starts_with("/dev") && !self.home.starts_with(&path) {
                    table.set_rule(&path, Rule::Hidden);
                }
            }
        }
    }

    fn mount_caches(&self, table: &mut MountTable) -> io::Result<()> {
        // These are direct children, so that creating one follows no link that a process has left.
        let get_cargo_path =
            |name: &str| self.cache_directory.join(format!("cargo-{}", name.trim_prefix('.')));
        create_private_directory(&self.cache_directory)?;
        for name in CARGO_CACHE_DIRECTORIES {
            // Cargo reports the error if a sandboxed process has put a file there.
            create_private_directory(&get_cargo_path(name)).ok();
        }
        table.set_rule(&self.cache_directory, Rule::Writable);

        let Ok(cargo_home) = CARGO_HOME.resolve_for_host(&self.home).canonicalize() else {
            return Ok(());
        };
        if matches!(table.find_rule(&cargo_home), Rule::Writable | Rule::Hidden) {
            return Ok(());
        }
        // A team file that names the user's cache also needs the user's lock files.
        let uses_host_cache = table.has_rule_within(&cargo_home.join("registry"));
        for name in CARGO_CACHE_DIRECTORIES.into_iter().chain(CARGO_CACHE_FILES) {
            let path = cargo_home.join(name);
            if uses_host_cache && CARGO_CACHE_FILES.contains(&name) {
                table.set_rule(&path, Rule::Writable);
            } else if !table.has_rule_within(&path) {
                table.set_exact_rule(path, Rule::Link(get_cargo_path(name)));
            }
        }
        table.set_exact_rule(cargo_home, Rule::Filtered { accepts_new_entries: true });
        Ok(())
    }
}

fn list_temporary_directories() -> impl Iterator<Item = PathBuf> {
    let from_variables = TEMPORARY_DIRECTORY_VARIABLES.into_iter().filter_map(get_path_variable);
    TEMPORARY_DIRECTORIES.into_iter().map(PathBuf::from).chain(from_variables)
}

fn list_protected_paths(team_file: &TeamFile) -> Vec<PathBuf> {
    let mut paths = vec![team_file.path.clone(), team_file.directory.join(".git")];
    let mut commands = Vec::from_iter(&team_file.on_escalation);
    for program in team_file.programs.values() {
        paths.extend([program.cwd.clone(), program.cwd.join(".git")]);
        if let Executable::Command(command) | Executable::Acp(command) = &program.executable {
            commands.push(command);
        }
    }
    // In `["python3", "review.py"]`, the script is the second argument.
    let scripts = commands.into_iter().flat_map(|command| command.iter().take(2));
    paths.extend(scripts.map(|path| team_file.directory.join(path)).filter(|path| path.is_file()));
    paths.sort();
    paths.dedup();
    paths
}
