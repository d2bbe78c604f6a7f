//! The sandbox, observed by script agents in a temporary home directory.

mod files;
mod launch;
mod processes;
mod state;
mod workspace;

use std::path::Path;

use crate::harness::{BackgroundProcess, CommandOutput, TestDirectory};

/// The id of the user `nobody`.
const UNPRIVILEGED_ID: u32 = 65534;
const TASK: &str = "[[task]]\nid = 'a'\nsubject = 'Do it'\n";
/// A team without a workspace, whose member runs `agent.sh` in the project's directory.
const TEAM: &str = "name = 'r'\n[[member]]\nid = 'dev'\ncommand = ['sh', 'agent.sh']\n";

/// A user whose home directory is `home`, with a project in `home/project`.
pub struct TestUser {
    pub directory: TestDirectory,
    /// Whether commands drop root's privileges.
    drops_privileges: bool,
}

/// Whether a sandbox can start here. With `CI` set, a test fails instead of being skipped.
pub fn has_sandbox() -> bool {
    let support = orgrun_agents::check_sandbox_support();
    assert!(support.is_ok() || std::env::var_os("CI").is_none(), "{support:?}");
    support.inspect_err(|error| eprintln!("skipped: {error}")).is_ok()
}

/// Creates the current user and, if that is root, also an unprivileged one.
fn create_users() -> Vec<TestUser> {
    if !has_sandbox() {
        return Vec::new();
    }
    let mut users = vec![TestUser::new()];
    if rustix::process::geteuid().is_root() {
        let user = TestUser { drops_privileges: true, ..TestUser::new() };
        // The target directory may be in root's home directory.
        let binary = env!("CARGO_BIN_EXE_orgrun-under-test");
        let install =
            format!("rm .bin/orgrun; ln '{binary}' .bin/orgrun || cp '{binary}' .bin/orgrun");
        user.directory
            .expect_success(&format!("{install}; chmod 755 .; chown -R {UNPRIVILEGED_ID} home"));
        let probe = user.run_shell("bwrap --ro-bind / / true");
        assert!(probe.status == Some(0) || std::env::var_os("CI").is_none(), "{probe:?}");
        users.extend((probe.status == Some(0)).then_some(user));
    }
    users
}

impl TestUser {
    pub fn new() -> Self {
        let directory = TestDirectory::new();
        std::fs::create_dir_all(directory.path("home/project")).unwrap();
        Self { directory, drops_privileges: false }
    }

    /// Returns a command line that runs `script` as this user, in the project, with only `HOME` and `PATH`.
    fn format_command(&self, script: &str) -> String {
        let prefix = match self.drops_privileges {
            true => format!(
                "setpriv --reuid={UNPRIVILEGED_ID} --regid={UNPRIVILEGED_ID} --clear-groups"
            ),
            false => String::new(),
        };
        let script = format!("cd; cd project\n{script}").replace('\'', r"'\''");
        format!(r#"{prefix} env -i HOME="$PWD/home" PATH="$PATH" sh -ec '{script}'"#)
    }

    pub fn run_shell(&self, script: &str) -> CommandOutput {
        self.directory.run_shell(&self.format_command(script))
    }

    #[track_caller]
    pub fn expect_exit(&self, expected_status: i32, script: &str) -> CommandOutput {
        self.directory.expect_exit(expected_status, &self.format_command(script))
    }

    #[track_caller]
    pub fn expect_success(&self, script: &str) -> String {
        self.expect_exit(0, script).stdout
    }

    fn spawn(&self, script: &str) -> BackgroundProcess {
        self.directory.spawn(&self.format_command(script))
    }

    /// Writes a file that this user owns. `name` is relative to the home directory.
    pub fn write(&self, name: &str, contents: &str) {
        let parent = Path::new(name).parent().unwrap().display();
        self.expect_success(&format!("cd; mkdir -p ./{parent}; : >{name}"));
        self.directory.write(&format!("home/{name}"), contents);
    }

    pub fn read(&self, name: &str) -> String {
        self.directory.read(&format!("home/{name}"))
    }

    #[track_caller]
    fn wait_for_file(&self, name: &str) {
        crate::harness::wait_until(name, || self.directory.path("home").join(name).exists());
    }

    /// Writes a team with one task, whose agent runs `script`. `sandbox_keys` extend `[sandbox]`.
    fn write_team(&self, sandbox_keys: &str, script: &str) {
        self.write(
            "project/team.toml",
            &format!("{TEAM}{TASK}[sandbox]\nenabled = true\n{sandbox_keys}"),
        );
        self.write("project/agent.sh", &format!("{SHELL_FUNCTIONS}\n{script}\nexit 0"));
    }

    /// Runs `script` as a sandboxed agent, and returns what it printed.
    #[track_caller]
    fn run_agent(&self, sandbox_keys: &str, script: &str) -> String {
        self.write_team(sandbox_keys, script);
        self.expect_success("orgrun run team.toml");
        self.read_output()
    }

    fn read_output(&self) -> String {
        self.expect_success(
            r#"orgrun call task_get '{"id": "a"}' | jq -j '.. | .output? // empty'"#,
        )
    }
}

const SHELL_FUNCTIONS: &str = r#"
wait_for_file() { until [ -e "$1" ]; do sleep 0.01; done; }
list_readable() { for path; do if grep -qrs secret "$path"; then echo "${path#"$HOME"/}"; fi; done; }
list_writable() { for path; do if (echo changed >>"$path") 2>/dev/null; then echo "${path#"$HOME"/}"; fi; done; }
"#;
