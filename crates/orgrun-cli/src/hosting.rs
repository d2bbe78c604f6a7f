//! The process setup and the messages that `run`, `serve` and `demo` add to [`orgrun_host::Host`].

use std::path::Path;

use orgrun::limits;
use orgrun_host::{AppliedTeam, Host, HostOptions, TeamDefinition};
use orgrun_plan::PlanOptions;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::arguments::GlobalOptions;
use crate::error::{CommandError, CommandResult, ExitStatus};
use crate::sync_text::format_sync_result;
use crate::{repository, session, signals, terminal};

/// Each waiting remote worker holds a connection, and the usual soft limit is only 1,024 files.
const OPEN_FILE_LIMIT: u64 = 10_240;

/// Reads a team file and its plan, and prints the plan's warnings.
pub fn read_definition(
    team_path: &Path,
    plan_path: Option<&Path>,
    options: &PlanOptions,
) -> Result<TeamDefinition, CommandError> {
    let definition = TeamDefinition::read_with_plan(team_path, plan_path, options)?;
    terminal::print_warnings(&definition.warnings);
    terminal::print_warnings(&orgrun_agents::describe_shared_checkouts(&definition.file));
    Ok(definition)
}

pub fn create_host_options(globals: &GlobalOptions) -> Result<HostOptions, CommandError> {
    if globals.file.is_some() {
        return Err(CommandError::Usage(
            "an exported file can't be hosted; `orgrun restore` it first".into(),
        ));
    }
    let mut options = HostOptions::new(&globals.data_directory);
    options.store_url = globals.store.clone();
    options.command_context = globals.create_command_context();
    Ok(options)
}

/// Starts a host, calls `operation`, and shuts the host down. An engine failure takes precedence
/// over the result of `operation`, which is usually a consequence of it.
pub async fn with_host(
    command_name: &str,
    options: HostOptions,
    operation: impl AsyncFnOnce(&mut Host) -> CommandResult,
) -> CommandResult {
    session::require_user(command_name)?;
    raise_open_file_limit();
    signals::install_handlers()?;
    let mut host = tokio::select! {
        host = Host::start(options) => host?,
        () = signals::wait_for_signal() => return Ok(ExitStatus::Interrupted),
    };
    let result = operation(&mut host).await;
    host.shut_down().await?;
    result
}

/// Prints what a run adopted from its team definition, and what it ignored.
pub fn print_changes(AppliedTeam { run, changes, unenforced_limits, .. }: &AppliedTeam) {
    terminal::print_warnings(unenforced_limits);
    if let Some(branch) = &changes.target_branch {
        terminal::print_stderr(&format!("work is merged into the branch {branch}"));
    }
    if !changes.uncommitted_paths.is_empty() {
        terminal::print_stderr(&format!(
            "agents do not see these uncommitted changes: {}. To include them, commit them and run this again.",
            limits::format_list(&changes.uncommitted_paths, 10)
        ));
    }
    repository::print_missing_revisions(&changes.missing_revisions);
    for member in &changes.added_members {
        terminal::print_stderr(&format!("{member} joined the team"));
    }
    for (key, value) in &changes.policy {
        terminal::print_stderr(&format!(
            "policy: {key} is now {}",
            terminal::format_policy_value(value)
        ));
    }
    for difference in &changes.ignored {
        terminal::print_stderr(&format!("ignored: {difference}"));
    }
    let mut plan_changes = changes.plan.clone();
    // The progress output shows the new tasks, and the unplanned ones get a command below.
    (plan_changes.added, plan_changes.unplanned) = (Vec::new(), Vec::new());
    format_sync_result(&plan_changes).iter().for_each(|line| terminal::print_stderr(line));
    if changes.import_deferred {
        terminal::print_stderr(
            "ignored: the plan's new tasks, because the run is paused. Resume it, then run this again.",
        );
    }
    if let Some(task) = changes.plan.unplanned.first() {
        terminal::print_stderr(&format!(
            "ignored: these open tasks are not in the plan, and stay in the run: {}. To cancel one:\n    {}",
            limits::format_list(&changes.plan.unplanned, 20),
            run.command_context().format_task_command("task cancel", run.id(), task, ""),
        ));
    }
}

/// Raises the soft limit toward [`OPEN_FILE_LIMIT`]. If that fails, the current limit remains.
fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    let target = limit.maximum.unwrap_or(OPEN_FILE_LIMIT).min(OPEN_FILE_LIMIT);
    let current = limit.current.map(|current| current.max(target));
    setrlimit(Resource::Nofile, Rlimit { current, ..limit }).ok();
}
