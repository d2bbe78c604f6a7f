//! The `[workspace]` and `[verify]` tables.

use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use orgrun_core::{Approval, Policy, Span, Team, Text, Verification, limits};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::program::{check_argument_list, resolve_path};
use super::roster::check_eligibility;
use crate::file::{Node, OptionalText, Result, Table, list_keys};

/// The keys of `[verify]` that name a command or a path. An HTTP request may not have them.
pub(super) const LOCAL_VERIFY_KEYS: &[&str] = &["check", "check_timeout", "protected_paths"];
static WORKSPACE_KEYS: LazyLock<Vec<String>> = LazyLock::new(list_keys::<WorkspaceConfig>);
static VERIFY_KEYS: LazyLock<Vec<String>> = LazyLock::new(list_keys::<VerifyConfig>);
const DEFAULT_CHECK_TIMEOUT: Span = Span::minutes(30);

/// The repository in whose checkouts a team works. These settings are never written to the log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WorkspaceSettings {
    /// The absolute path of a directory in the repository. Agents, `setup` and the check run in
    /// the same directory of their checkouts.
    pub repository: PathBuf,
    /// The target branch, or `None` for `orgrun/RUN`.
    pub branch: Option<String>,
    /// The commands that prepare a checkout, each a program and its arguments.
    pub setup: Vec<Vec<String>>,
    /// The untracked paths to copy into each checkout, relative to `repository`.
    pub copy: Vec<PathBuf>,
    /// The absolute path of the directory for checkouts, or `None` for the default.
    pub directory: Option<PathBuf>,
}

/// How a submission is checked.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CheckSettings {
    /// The commands that must all succeed, each a program and its arguments. A relative program
    /// is resolved in the directory under test.
    pub commands: Vec<Vec<String>>,
    /// The time limit of the check's commands together, and of those of `setup`.
    pub timeout: Duration,
    /// The glob patterns of the paths that a task may change only with the user's approval.
    pub protected_paths: Vec<String>,
}

/// Gives each agent its own git checkout, and merges each task's work into a branch.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "Workspace", deny_unknown_fields)]
pub(super) struct WorkspaceConfig {
    /// A directory in the git repository. The default is this file's directory.
    repository: OptionalText,
    /// The target branch. The default is orgrun/RUN. A missing branch is created from HEAD.
    branch: OptionalText,
    /// A command, or a list of commands, that prepares each checkout. It runs again when a
    /// manifest or a lockfile changes.
    #[schemars(with = "Option<CommandsSchema>", skip_serializing_if = "Option::is_none")]
    setup: Option<IgnoredAny>,
    /// Untracked files and directories to copy into each checkout. They are never committed.
    copy: Vec<String>,
    /// The directory for checkouts. The default is in the user's state directory.
    directory: OptionalText,
}

/// The gates that a task's work passes before the task is completed.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "Verify", deny_unknown_fields)]
pub(super) struct VerifyConfig {
    /// A command, or a list of commands, that must succeed.
    #[schemars(with = "Option<CommandsSchema>", skip_serializing_if = "Option::is_none")]
    check: Option<IgnoredAny>,
    /// The time after which the check, or `setup`, is stopped and fails. The default is 30m.
    check_timeout: Option<Span>,
    /// Whether turns wait until the target passes the check. The default is true.
    require_passing_base: Option<bool>,
    /// The member ids and roles that review submissions.
    reviewers: Vec<Text>,
    /// When every task waits for the user's approval.
    #[schemars(with = "Option<Approval>")]
    approval: OptionalText,
    /// Glob patterns of the paths that a task may change only with the user's approval.
    protected_paths: Vec<String>,
    /// The number of rejected submissions after which a task is held. The default is 3.
    #[schemars(range(min = 1))]
    max_rounds: Option<u32>,
}

/// A program and its arguments, or a list of such commands.
#[derive(JsonSchema)]
#[schemars(rename = "Commands", untagged)]
#[expect(dead_code)]
enum CommandsSchema {
    Single(Vec<String>),
    List(Vec<Vec<String>>),
}

/// Reads the gates of `team`, whose members are already read.
pub(super) fn read_verification(root: &Table, team: &Team) -> Result<Option<Verification>> {
    let workspace = root.get(&["workspace"])?.is_some();
    let defaults = Verification { workspace, ..Verification::default() };
    let Some(node) = root.get(&["verify"])? else { return Ok(workspace.then_some(defaults)) };
    let table = node.to_table()?;
    table.check_keys("[verify]", &VERIFY_KEYS)?;
    let config: VerifyConfig = table.deserialize()?;
    if config.reviewers.iter().any(|name| name == "*") {
        let message = "`reviewers` takes member ids and roles. Name them instead of `*`.";
        return Err(node.locate_field("reviewers").make_error(message));
    }
    check_eligibility(team, &config.reviewers, node, "reviewers")?;
    if config.max_rounds == Some(0) {
        let message = "`max_rounds` is 0, so no task could be submitted. Raise it.";
        return Err(node.locate_field("max_rounds").make_error(message));
    }
    let commands = read_commands(&table, "check")?;
    let verification = Verification {
        workspace,
        check: (!commands.is_empty()).then(|| format_commands(&commands)),
        require_passing_base: config.require_passing_base.unwrap_or(defaults.require_passing_base),
        reviewers: config.reviewers,
        approval: parse_approval(&config.approval, node)?,
        max_rounds: config.max_rounds.unwrap_or(defaults.max_rounds),
    };
    Ok(Some(verification).filter(|gates| *gates != Verification::default()))
}

/// Parses the `approval` key of the table `parent`.
pub(crate) fn parse_approval(value: &OptionalText, parent: Node) -> Result<Approval> {
    let Some(text) = &value.0 else { return Ok(Approval::None) };
    serde_json::from_value(text.trim().to_lowercase().into()).map_err(|_| {
        parent.locate_field("approval").make_error(format!(
            "Unknown approval {}. Use none, before_start, before_completion or both.",
            limits::quote(text)
        ))
    })
}

/// Reads `[workspace]`. Paths are relative to the team file's `directory`.
pub(super) fn read_workspace(root: &Table, directory: &Path) -> Result<Option<WorkspaceSettings>> {
    let Some(node) = root.get(&["workspace"])? else { return Ok(None) };
    let table = node.to_table()?;
    table.check_keys("[workspace]", &WORKSPACE_KEYS)?;
    let config: WorkspaceConfig = table.deserialize()?;
    check_relative_paths(&config.copy, node.locate_field("copy"))?;
    let normalize = |path: &String| -> PathBuf {
        Path::new(path).components().filter(|component| *component != Component::CurDir).collect()
    };
    Ok(Some(WorkspaceSettings {
        repository: resolve_path(directory, &config.repository.0.unwrap_or_default()),
        branch: config.branch.0.map(|branch| branch.to_string()),
        setup: read_commands(&table, "setup")?,
        copy: config.copy.iter().map(normalize).collect(),
        directory: config.directory.0.map(|path| {
            match (path.strip_prefix("~/"), std::env::home_dir()) {
                (Some(relative_path), Some(home)) => resolve_path(&home, relative_path),
                _ => resolve_path(directory, &path),
            }
        }),
    }))
}

/// Reads the keys of `[verify]` that only the host uses.
pub(super) fn read_check(root: &Table) -> Result<CheckSettings> {
    let mut settings = CheckSettings {
        commands: Vec::new(),
        timeout: DEFAULT_CHECK_TIMEOUT.into(),
        protected_paths: Vec::new(),
    };
    let Some(node) = root.get(&["verify"])? else { return Ok(settings) };
    let table = node.to_table()?;
    let config: VerifyConfig = table.deserialize()?;
    let timeout = config.check_timeout.unwrap_or(DEFAULT_CHECK_TIMEOUT);
    if timeout < Policy::MIN_DURATION {
        let message =
            format!("`check_timeout` must be at least {}. Raise it.", Policy::MIN_DURATION);
        return Err(node.locate_field("check_timeout").make_error(message));
    }
    let patterns_node = node.locate_field("protected_paths");
    if !config.protected_paths.is_empty() && root.get(&["workspace"])?.is_none() {
        let message =
            "`protected_paths` has no effect without [workspace]. Add it, or remove the key.";
        return Err(patterns_node.make_error(message));
    }
    check_relative_paths(&config.protected_paths, patterns_node)?;
    settings.commands = read_commands(&table, "check")?;
    settings.timeout = timeout.into();
    settings.protected_paths = config.protected_paths;
    Ok(settings)
}

/// Reads `key` of `table`, which is one command or a list of commands.
fn read_commands(table: &Table, key: &str) -> Result<Vec<Vec<String>>> {
    let Some(node) = table.get(&[key])? else { return Ok(Vec::new()) };
    let items = if node.is_list() { node.to_list()? } else { Vec::new() };
    let nodes = if items.first().is_some_and(|item| item.is_list()) { items } else { vec![node] };
    let read_command = |node: Node| {
        check_argument_list(node)?;
        let arguments = node.to_list()?.into_iter().map(|item| Ok(item.to_text()?.into_owned()));
        let command = arguments.collect::<Result<Vec<String>>>()?;
        match command.first() {
            Some(program) if !program.trim().is_empty() => Ok(command),
            Some(_) | None => Err(node.make_error(format!(
                "The command is empty. Name a program, such as [\"make\", \"{key}\"]."
            ))),
        }
    };
    nodes.into_iter().map(read_command).collect()
}

/// Formats `commands` as a shell command line, for prompts and reports.
fn format_commands(commands: &[Vec<String>]) -> Text {
    let format_command = |command: &Vec<String>| {
        // Quoting fails only on a NUL byte, which `read_commands` has rejected.
        shlex::try_join(command.iter().map(String::as_str)).unwrap_or_default()
    };
    let line = commands.iter().map(format_command).collect::<Vec<_>>().join(" && ");
    limits::truncate_end(&line.into(), limits::TEXT_BYTES)
}

/// Rejects a path of the list `node` that is empty, absolute or outside the repository.
fn check_relative_paths(paths: &[String], node: Node) -> Result<()> {
    let is_valid = |path: &str| {
        let mut components =
            Path::new(path).components().filter(|component| *component != Component::CurDir);
        let is_name = |component| matches!(component, Component::Normal(name) if name != ".git");
        !path.contains(char::is_control)
            && components.next().is_some_and(is_name)
            && components.all(is_name)
    };
    paths.iter().find(|path| !is_valid(path)).map_or(Ok(()), |path| {
        Err(node.locate_item(path).make_error(format!(
            "{} is not a path inside the repository. Give a relative path without `..` or `.git`.",
            limits::quote(path)
        )))
    })
}
