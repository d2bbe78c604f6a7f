mod disk_space;
mod report;

use std::path::{Path, PathBuf};

use orgrun::limits;
use orgrun_agents::{CommandRunner, check_programs, describe_shared_checkouts};
use orgrun_git::{BaseCheck, RepositoryReport};
use orgrun_host::TeamDefinition;
use orgrun_plan::TeamFile;

use crate::arguments::{GlobalOptions, PlanArguments};
use crate::error::{CommandResult, ExitStatus};
use crate::{signals, terminal};
use report::{Report, Status};

/// The number of lines of a failed command's output that the report shows.
const MAX_OUTPUT_LINES: usize = 30;

/// Check a team's programs, repository, sandbox, tests and disk space, without spending a turn
#[derive(clap::Args)]
pub struct Arguments {
    /// The team file
    #[arg(default_value = "team.toml")]
    team: PathBuf,
    /// A plan to use instead of the team file's
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    #[command(flatten)]
    plan_options: PlanArguments,
}

pub async fn run(arguments: Arguments, globals: &GlobalOptions) -> CommandResult {
    let Arguments { team, plan, plan_options } = arguments;
    let definition =
        TeamDefinition::read_with_plan(&team, plan.as_deref(), &plan_options.options())?;
    let (file, mut report) = (&definition.file, Report::new(globals.json));
    let (agent_count, task_count) = (file.programs.len(), definition.tasks.len());
    let summary =
        format!("{}; local agents: {agent_count}, open tasks: {task_count}", team.display());
    report.add("team", Status::Ok, summary);
    for warning in definition.warnings.iter().cloned().chain(describe_shared_checkouts(file)) {
        report.add("team", Status::Warning, warning);
    }
    for (user, result) in check_programs(file) {
        match result {
            Ok(path) => report.add("program", Status::Ok, format!("{user}: {}", path.display())),
            Err(cause) => report.add("program", Status::Failed, format!("{user}: {cause}")),
        }
    }
    let repository = check_repository(file, &mut report);
    let runner = check_sandbox(file, &globals.data_directory, &mut report);
    disk_space::check_disk_space(file, &globals.data_directory, repository.as_ref(), &mut report);

    match runner.filter(|_| repository.is_some() || file.workspace.is_none()) {
        Some(runner) => {
            signals::install_handlers()?;
            tokio::select! {
                () = check_base(file, &runner, &mut report) => {}
                () = signals::wait_for_signal() => return Ok(ExitStatus::Interrupted),
            }
        }
        None => {
            report.add("check", Status::Skipped, "Setup and the check need git and the sandbox.")
        }
    }
    if globals.json {
        terminal::print_json(&report)?;
    }
    Ok(if report.ok { ExitStatus::Done } else { ExitStatus::Error })
}

/// Returns `None` if the team has no workspace, or its repository is unusable.
fn check_repository(file: &TeamFile, report: &mut Report) -> Option<RepositoryReport> {
    let repository = match orgrun_git::inspect_repository(file) {
        Ok(Some(repository)) => repository,
        Ok(None) => {
            report.add("git", Status::Skipped, "The team has no [workspace].");
            return None;
        }
        Err(error) => {
            report.add("git", Status::Failed, error.to_string());
            return None;
        }
    };
    let RepositoryReport { git_version, target_branch, uncommitted_paths, .. } = &repository;
    report.add(
        "git",
        Status::Ok,
        format!("version {git_version}; the target branch is {target_branch}"),
    );
    if !uncommitted_paths.is_empty() {
        let paths = limits::format_list(uncommitted_paths, 10);
        let message =
            format!("Agents do not see uncommitted changes: {paths}. Commit those that they need.");
        report.add("git", Status::Warning, message);
    }
    Some(repository)
}

/// Returns `None` if the sandbox cannot start.
fn check_sandbox(
    file: &TeamFile,
    data_directory: &Path,
    report: &mut Report,
) -> Option<CommandRunner> {
    let runner = CommandRunner::open(file, data_directory);
    match (&runner, &file.sandbox) {
        (Err(error), _) => report.add("sandbox", Status::Failed, error.to_string()),
        (Ok(_), Some(_)) => report.add("sandbox", Status::Ok, "bubblewrap starts"),
        (Ok(_), None) => report.add(
            "sandbox",
            Status::Warning,
            "It is off, so agents have all of your permissions. Set `enabled = true` in [sandbox].",
        ),
    }
    runner.ok()
}

async fn check_base(file: &TeamFile, runner: &CommandRunner, report: &mut Report) {
    let result = orgrun_git::check_base(file, runner).await;
    let sandbox_hint = match file.sandbox {
        Some(_) => {
            " If it passes outside the sandbox, add the path that it needs to `writable` or `readable` in [sandbox]."
        }
        None => "",
    };
    let check =
        file.team.verification.as_ref().and_then(|gates| Some((gates.check.as_ref()?, gates)));
    let has_setup = file.workspace.as_ref().is_some_and(|workspace| !workspace.setup.is_empty());
    if has_setup && matches!(result, Ok(BaseCheck::Passed | BaseCheck::CheckFailed(_))) {
        report.add("setup", Status::Ok, "passes in a new checkout");
    }
    match (result, check) {
        (Ok(BaseCheck::Passed), Some((command, _))) => {
            report.add("check", Status::Ok, format!("{command} passes"))
        }
        (Ok(BaseCheck::Passed), None) => {
            report.add(
                "check",
                Status::Warning,
                "There is none, so no work is tested. Set `check` in [verify].",
            );
        }
        (Ok(BaseCheck::SetupFailed(output)), _) => {
            let fix = format!(
                "It fails in a new checkout. Correct `setup`, or list the untracked files that it needs in `copy`.{sandbox_hint}"
            );
            report.add("setup", Status::Failed, format!("{fix}\n{}", select_last_lines(&output)));
            report.add("check", Status::Skipped, "The check needs setup.");
        }
        (Ok(BaseCheck::CheckFailed(output)), Some((_, gates))) if !gates.require_passing_base => {
            let message = "It fails before any task, so tasks run one at a time until one passes.";
            report.add(
                "check",
                Status::Warning,
                format!("{message}\n{}", select_last_lines(&output)),
            );
        }
        (Ok(BaseCheck::CheckFailed(output)), _) => {
            let fix = format!(
                "It fails before any task. Commit a fix, correct `check`, or set `require_passing_base = false` in [verify] to let agents fix it.{sandbox_hint}"
            );
            report.add("check", Status::Failed, format!("{fix}\n{}", select_last_lines(&output)));
        }
        (Err(error), _) => report.add("check", Status::Failed, error.to_string()),
    }
}

fn select_last_lines(output: &str) -> &str {
    let line_start = output.rmatch_indices('\n').nth(MAX_OUTPUT_LINES - 1);
    line_start.map_or(output, |(index, _)| &output[index + 1..])
}
