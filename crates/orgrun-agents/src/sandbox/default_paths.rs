//! The paths that the sandbox hides or redirects by default. docs/guides/sandbox.md lists them.

use std::path::{Path, PathBuf};

/// Directories that hold sockets and other processes' temporary files. Each is replaced with an
/// empty one. A read-only mount would not do, because it allows connections to a socket.
pub(super) const TEMPORARY_DIRECTORIES: [&str; 4] = ["/tmp", "/var/tmp", "/run", "/var/run"];
pub(super) const TEMPORARY_DIRECTORY_VARIABLES: [&str; 2] = ["TMPDIR", "XDG_RUNTIME_DIR"];

/// Variables that name the socket of a credential agent or a session.
pub(super) const SOCKET_VARIABLES: [&str; 3] =
    ["SSH_AUTH_SOCK", "GPG_AGENT_INFO", "DBUS_SESSION_BUS_ADDRESS"];

/// A path below a base directory, which an environment variable can move.
#[derive(Clone, Copy)]
pub(super) struct Location {
    /// The variable that names the base directory. It is empty if there is none.
    pub variable: &'static str,
    /// The base directory without that variable, relative to the home directory.
    pub default_base: &'static str,
    /// The path relative to the base directory. It is empty for the base directory itself.
    pub name: &'static str,
}

impl Location {
    pub const fn new(variable: &'static str, default_base: &'static str) -> Self {
        Self { variable, default_base, name: "" }
    }

    pub const fn join(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// Returns the path for the value `base` of the variable.
    pub fn resolve(self, home: &Path, base: Option<PathBuf>) -> PathBuf {
        let base = base.filter(|base| base.is_absolute());
        base.unwrap_or_else(|| home.join(self.default_base)).join(self.name).components().collect()
    }

    /// Returns the path in the host's environment.
    pub fn resolve_for_host(self, home: &Path) -> PathBuf {
        self.resolve(home, get_path_variable(self.variable))
    }
}

pub(super) const HOME: Location = Location::new("", "");
pub(super) const CONFIG_HOME: Location = Location::new("XDG_CONFIG_HOME", ".config");
pub(super) const DATA_HOME: Location = Location::new("XDG_DATA_HOME", ".local/share");
pub(super) const STATE_HOME: Location = Location::new("XDG_STATE_HOME", ".local/state");
pub(super) const CACHE_HOME: Location = Location::new("XDG_CACHE_HOME", ".cache");
pub(super) const CARGO_HOME: Location = Location::new("CARGO_HOME", ".cargo");

/// Credentials and sockets that every sandboxed process is denied.
pub(super) const CREDENTIALS: &[Location] = &[
    // SSH, GnuPG and password managers
    HOME.join(".ssh"),
    Location::new("SSH_AUTH_SOCK", ".ssh"),
    Location::new("GNUPGHOME", ".gnupg"),
    HOME.join(".password-store"),
    HOME.join(".1password"),
    HOME.join(".vault-token"),
    CONFIG_HOME.join("op"),
    DATA_HOME.join("keyrings"),
    // Cloud providers and container engines
    HOME.join(".aws"),
    Location::new("AWS_SHARED_CREDENTIALS_FILE", ".aws"),
    Location::new("AZURE_CONFIG_DIR", ".azure"),
    CONFIG_HOME.join("gcloud"),
    Location::new("CLOUDSDK_CONFIG", ".config/gcloud"),
    Location::new("GOOGLE_APPLICATION_CREDENTIALS", ".config/gcloud"),
    Location::new("KUBECONFIG", ".kube"),
    Location::new("DOCKER_CONFIG", ".docker"),
    CONFIG_HOME.join("containers"),
    HOME.join(".colima"),
    HOME.join(".lima"),
    HOME.join(".oci"),
    HOME.join(".terraform.d"),
    HOME.join("/var/lib/incus"),
    HOME.join("/var/snap/lxd"),
    // Git and its hosting services
    HOME.join(".git-credentials"),
    HOME.join(".git-credential-cache"),
    CONFIG_HOME.join("git/credentials"),
    CACHE_HOME.join("git/credential"),
    CONFIG_HOME.join("gh"),
    Location::new("GH_CONFIG_DIR", ".config/gh"),
    CONFIG_HOME.join("glab-cli"),
    // PostgreSQL, which may hold the store
    Location::new("PGPASSFILE", ".pgpass"),
    Location::new("PGSERVICEFILE", ".pg_service.conf"),
    HOME.join(".postgresql"),
    // The user's sessions
    Location::new("XAUTHORITY", ".Xauthority"),
    HOME.join(".bash_history"),
    HOME.join(".zsh_history"),
    HOME.join(".mozilla"),
    CONFIG_HOME.join("google-chrome"),
    CONFIG_HOME.join("chromium"),
];

/// Package registry credentials, which only setup commands can read.
pub(super) const REGISTRY_CREDENTIALS: &[Location] = &[
    Location::new("NETRC", ".netrc"),
    Location::new("NPM_CONFIG_USERCONFIG", ".npmrc"),
    HOME.join(".yarnrc.yml"),
    HOME.join(".bunfig.toml"),
    CONFIG_HOME.join("pnpm/auth.ini"),
    HOME.join(".pypirc"),
    CONFIG_HOME.join("pypoetry/auth.toml"),
    DATA_HOME.join("uv/credentials"),
    CARGO_HOME.join("credentials"),
    CARGO_HOME.join("credentials.toml"),
    HOME.join(".gem/credentials"),
    HOME.join(".m2/settings.xml"),
    HOME.join(".m2/settings-security.xml"),
    CONFIG_HOME.join("composer/auth.json"),
    CACHE_HOME.join("huggingface/token"),
];

/// The build caches of all sandboxes. They are separate from the user's own, whose contents later
/// run outside the sandbox.
pub(super) const SANDBOX_CACHE: Location = CACHE_HOME.join("orgrun/sandbox");

/// Each variable that names a cache, with that cache's path in [`SANDBOX_CACHE`].
pub(super) const CACHE_VARIABLES: [(&str, &str); 9] = [
    ("XDG_CACHE_HOME", "xdg"),
    ("npm_config_cache", "npm"),
    ("pnpm_config_store_dir", "pnpm"),
    ("YARN_GLOBAL_FOLDER", "yarn"),
    ("BUN_INSTALL_CACHE_DIR", "bun"),
    ("PIP_CACHE_DIR", "pip"),
    ("UV_CACHE_DIR", "uv"),
    ("GOCACHE", "go-build"),
    ("GOMODCACHE", "go-mod"),
];

/// Cargo has no variable for its cache, so these entries of its home directory become links.
pub(super) const CARGO_CACHE_DIRECTORIES: [&str; 2] = ["registry", "git"];
pub(super) const CARGO_CACHE_FILES: [&str; 3] =
    [".package-cache", ".package-cache-mutate", ".global-cache"];

/// Returns the host's value of the variable `name`, if that is an absolute path.
pub(super) fn get_path_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}
