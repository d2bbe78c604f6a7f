//! The demo's git repository. It is in the data directory, and the next demo replaces it.

use std::path::{Path, PathBuf};
use std::process::Command;

use orgrun::{Run, Verification};
use orgrun_agents::CommandRunner;
use orgrun_git::{GitError, RepositoryReport, Workspace, WorkspaceOptions};
use orgrun_plan::TeamFile;

use crate::arguments::quote_path;
use crate::error::CommandError;

pub const FEATURES_PATH: &str = "features.txt";

const DIRECTORY_NAME: &str = "orgrun-demo";
const TEAM_FILE: &str = r#"name = "demo"
member = [{ id = "ada" }, { id = "bob" }, { id = "cy" }]

[workspace]
repository = "site"
directory = "checkouts"

[verify]
check = ["sh", "check.sh"]
"#;
const CHECK_SCRIPT: &str =
    "# Fails while a source file has unfinished work.\n! grep -rn TODO src\n";
const INITIAL_FILES: [(&str, &str); 4] = [
    ("team.toml", TEAM_FILE),
    ("site/check.sh", CHECK_SCRIPT),
    ("site/features.txt", "pages\n"),
    ("site/src/pages.txt", "Serve the site's pages\n"),
];

pub struct DemoRepository {
    data_directory: PathBuf,
    /// The repository's path, as the user named the data directory.
    path: PathBuf,
    file: TeamFile,
    report: RepositoryReport,
}

impl DemoRepository {
    /// Creates the repository with one commit. It fails if git is missing or too old.
    pub async fn create(data_directory: &Path) -> Result<Self, CommandError> {
        let data_directory = data_directory.to_owned();
        run_blocking(move || {
            Self::remove(&data_directory)?;
            let directory = data_directory.join(DIRECTORY_NAME);
            write_files(&directory).map_err(|error| CommandError::for_path(&directory, error))?;
            let path = directory.join("site");
            run_git(&path, &["init", "--template=", "--initial-branch=main"])?;
            run_git(&path, &["config", "user.name", "orgrun demo"])?;
            run_git(&path, &["config", "user.email", "demo@example.com"])?;
            run_git(&path, &["add", "."])?;
            run_git(&path, &["commit", "--message", "Create the site"])?;
            let file = TeamFile::read(directory.join("team.toml"))?;
            let report = orgrun_git::inspect_repository(&file).map_err(convert_error)?;
            let report =
                report.ok_or_else(|| CommandError::for_path(&file.path, "no workspace"))?;
            Ok(Self { data_directory, path, file, report })
        })
        .await
    }

    /// Removes the repository and its checkouts, if they exist.
    pub fn remove(data_directory: &Path) -> Result<(), CommandError> {
        let directory = data_directory.join(DIRECTORY_NAME);
        match std::fs::remove_dir_all(&directory) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                Err(CommandError::for_path(&directory, error))
            }
            _ => Ok(()),
        }
    }

    pub fn get_verification(&self) -> Verification {
        self.file.team.verification.clone().unwrap_or_default()
    }

    /// Opens the workspace of `run`. The only program that it runs is the demo's own check, so it
    /// uses no sandbox.
    pub async fn open_workspace(&self, run: &Run) -> Result<Workspace, CommandError> {
        let options = WorkspaceOptions {
            file: self.file.clone(),
            data_directory: self.data_directory.clone(),
            summary: run.summary().await?,
            is_fork: false,
            runner: CommandRunner::default(),
            plan: None,
        };
        Workspace::open(self.report.clone(), options).await.map_err(convert_error)
    }

    /// Lists the commits of the target branch, after the command that lists them.
    pub async fn format_history(&self) -> Result<String, CommandError> {
        let (path, branch) = (self.path.clone(), self.report.target_branch.clone());
        run_blocking(move || {
            let history = run_git(&path, &["log", "--oneline", &branch])?;
            let command = format!("git -C {} log --oneline {branch}", quote_path(&path));
            Ok(format!(
                "\nEach task is one commit in the demo's own repository:\n$ {command}\n{history}"
            ))
        })
        .await
    }
}

/// Writes [`INITIAL_FILES`] to `directory`.
fn write_files(directory: &Path) -> std::io::Result<()> {
    std::fs::create_dir_all(directory.join("site/src"))?;
    INITIAL_FILES.iter().try_for_each(|(name, text)| std::fs::write(directory.join(name), text))
}

/// Runs git without the user's configuration and variables, which could name another repository,
/// run hooks or ask for a signing key.
fn run_git(directory: &Path, arguments: &[&str]) -> Result<String, CommandError> {
    let mut command = Command::new("git");
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.env("GIT_CONFIG_NOSYSTEM", "1").current_dir(directory).args(arguments);
    let output = command.output().map_err(|error| CommandError::Other(format!("git: {error}")))?;
    if !output.status.success() {
        let cause = String::from_utf8_lossy(&output.stderr);
        return Err(CommandError::Other(format!("git {}: {}", arguments[0], cause.trim())));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

async fn run_blocking<T: Send + 'static>(
    operation: impl FnOnce() -> Result<T, CommandError> + Send + 'static,
) -> Result<T, CommandError> {
    let result = tokio::task::spawn_blocking(operation).await;
    result.map_err(|error| CommandError::Other(error.to_string()))?
}

fn convert_error(error: GitError) -> CommandError {
    orgrun_host::Error::from(error).into()
}
