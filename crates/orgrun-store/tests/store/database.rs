//! A real PostgreSQL server on loopback. The end-to-end tests use this file too.

use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

pub const PASSWORD: &str = "hunter2-secret";

/// A server in a temporary directory. Both are removed on drop, or when the test process exits.
pub struct Server {
    pub port: u16,
    pub directory: PathBuf,
    pub bin_directory: PathBuf,
    cleanup_process: Child,
}

/// An initially empty schema that only one test uses.
pub struct Database<'a> {
    pub server: &'a Server,
    pub schema: String,
}

/// Reports a skipped test, bypassing the harness's output capture. In CI it panics instead.
fn report_skip(reason: &str) {
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    assert!(
        std::env::var("CI").as_deref() != Ok("true"),
        "{test} can't be skipped in CI: {reason}"
    );
    std::io::stderr().write_all(format!("SKIPPED {test}: {reason}\n").as_bytes()).unwrap();
}

/// The directory of the newest Debian installation, or else the one on `PATH` that has `initdb`.
fn find_bin_directory() -> Option<PathBuf> {
    let installed = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let path = std::env::var_os("PATH").unwrap_or_default();
    let has_server = |directory: &PathBuf| directory.join("initdb").exists();
    let found = installed.map(|version| version.path().join("bin")).filter(has_server).max();
    let found = found.or_else(|| std::env::split_paths(&path).find(has_server));
    if found.is_none() {
        report_skip("PostgreSQL isn't installed (Debian's package is `postgresql`)");
    }
    found
}

/// PostgreSQL refuses to run as root, so root runs `program` as the user `postgres`.
fn create_unprivileged_command(directory: &Path, program: impl AsRef<Path>) -> Command {
    let is_root = std::fs::metadata(directory).unwrap().uid() == 0;
    let mut command = Command::new(if is_root { "setpriv" } else { "env" });
    if is_root {
        command.args(["--reuid=postgres", "--regid=postgres", "--init-groups"]);
    }
    command.arg(program.as_ref()).current_dir(directory);
    command
}

fn capture_stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

impl Server {
    /// The server for tests that neither reconfigure nor restart it.
    pub fn get_shared() -> Option<&'static Self> {
        static SHARED: OnceLock<Server> = OnceLock::new();
        find_bin_directory().map(|bin| SHARED.get_or_init(|| Self::start_primary(bin)))
    }

    pub fn start_dedicated() -> Option<Self> {
        find_bin_directory().map(Self::start_primary)
    }

    /// Starts a physical copy of this server. `pg_basebackup`'s option `-R` makes it a standby.
    pub fn start_copy(&self, backup_options: &str) -> Self {
        let url = format!("postgres://orgrun:{PASSWORD}@127.0.0.1:{}", self.port);
        let backup = format!("pg_basebackup -d {url} -D data -c fast --no-sync {backup_options}");
        Self::start(self.bin_directory.clone(), &backup)
    }

    fn start_primary(bin_directory: PathBuf) -> Self {
        let initialize = format!(
            "echo {PASSWORD} > password
             initdb -D data -U orgrun -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync"
        );
        Self::start(bin_directory, &initialize)
    }

    /// `create_data` is a script that creates the directory `data`.
    fn start(bin_directory: PathBuf, create_data: &str) -> Self {
        let directory = tempfile::tempdir().unwrap().keep();
        std::fs::set_permissions(&directory, std::fs::Permissions::from_mode(0o1777)).unwrap();
        let pg_ctl = create_unprivileged_command(&directory, bin_directory.join("pg_ctl"));
        let cleanup_process = Command::new("sh")
            .args([
                "-c",
                r#"trap '' HUP INT TERM; read _; "$@" -D data -m immediate stop; rm -rf "$0""#,
            ])
            .arg(&directory)
            .arg(pg_ctl.get_program())
            .args(pg_ctl.get_args())
            .current_dir(&directory)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let server =
            Self { port, directory, bin_directory, cleanup_process: cleanup_process.unwrap() };
        server.run_script(&format!(
            "{create_data}
             printf '%s\\n' port={port} \"listen_addresses='127.0.0.1'\" \"unix_socket_directories='$PWD'\" >> data/postgresql.conf
             pg_ctl -D data -l log -w start"
        ));
        server
    }

    /// Runs a script in the server's directory, as the server's system user, and returns its output.
    pub fn run_script(&self, script: &str) -> String {
        let path = format!("{}:{}", self.bin_directory.display(), std::env::var("PATH").unwrap());
        capture_stdout(
            create_unprivileged_command(&self.directory, "sh")
                .args(["-ec", script])
                .env("PATH", path),
        )
    }

    /// Stops the server without a checkpoint, so that it runs crash recovery when it starts.
    pub fn crash_and_restart(&self) {
        self.run_script("pg_ctl -D data -l log -w -m immediate restart");
    }

    pub fn create_database(&self) -> Database<'_> {
        static SCHEMA_COUNT: AtomicUsize = AtomicUsize::new(0);
        let schema = format!("test_{}", SCHEMA_COUNT.fetch_add(1, Ordering::Relaxed));
        let database = Database { server: self, schema };
        database.run_sql(&format!("CREATE SCHEMA {}", database.schema));
        database
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // `wait` closes the process's standard input, which makes it stop the server.
        self.cleanup_process.wait().ok();
    }
}

impl Database<'_> {
    /// The URL has a query, so further parameters can be appended with `&`.
    pub fn url(&self) -> String {
        self.format_url_with_port(self.server.port)
    }

    pub fn format_url_with_port(&self, port: u16) -> String {
        let schema = &self.schema;
        format!(
            "postgres://orgrun:{PASSWORD}@127.0.0.1:{port}/postgres?options=-csearch_path%3D{schema}"
        )
    }

    /// Returns the result of `statement` with one row on each line.
    pub fn run_sql(&self, statement: &str) -> String {
        let psql = self.server.bin_directory.join("psql");
        capture_stdout(Command::new(psql).args(["-XAtq", "-c", statement, &self.url()]))
    }
}
