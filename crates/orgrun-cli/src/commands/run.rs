use std::path::PathBuf;

use orgrun::{AgentId, Obstacle, Remedy, RequiredTasks, Run, Why, limits};
use orgrun_host::{AppliedTeam, Host, TeamDefinition};

use crate::arguments::{GlobalOptions, PlanArguments};
use crate::error::{CommandError, CommandResult, ExitStatus};
use crate::hosting::{create_host_options, print_changes, read_definition, with_host};
use crate::monitor::monitor_run;
use crate::plan_prompt::PlanPrompt;
use crate::{signals, terminal};

const MAX_DELAY_HINTS: usize = 5;

/// Launch a team, or continue its run, until the work is done or needs you
#[derive(clap::Args)]
pub struct Arguments {
    /// The team file
    team: PathBuf,
    /// A plan to use instead of the team file's, in any format that `orgrun plan` reads
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    #[command(flatten)]
    plan_options: PlanArguments,
    /// A goal for the coordinator to plan. Repeating the same text sends nothing new
    #[arg(long, value_name = "TEXT")]
    goal: Option<String>,
    /// Start no task of the goal until you have approved the plan
    #[arg(long, requires = "goal")]
    confirm_plan: bool,
    /// Launch or continue the run with this name instead of the team file's
    #[arg(long, value_name = "NEW")]
    name: Option<String>,
}

pub async fn run(arguments: Arguments, globals: &GlobalOptions) -> CommandResult {
    let definition = build_definition(arguments, globals)?;
    with_host("run", create_host_options(globals)?, async |host| {
        let applied = tokio::select! {
            applied = start_team(host, &definition, globals) => applied?,
            () = signals::wait_for_signal() => return Ok(ExitStatus::Interrupted),
        };
        let plan_prompt = PlanPrompt::open().filter(|_| definition.confirm_plan && !globals.json);
        drop(definition);
        monitor_run(host, &applied.run, applied.initial_summary.seq, plan_prompt, globals).await
    })
    .await
}

fn build_definition(
    arguments: Arguments,
    globals: &GlobalOptions,
) -> Result<TeamDefinition, CommandError> {
    let Arguments { team: team_path, plan, plan_options, goal, confirm_plan, name } = arguments;
    if name.is_some() && globals.run.is_some() {
        return Err(CommandError::Usage(
            "--name launches a run and --run selects an existing one; pass only one of them".into(),
        ));
    }
    let mut definition = read_definition(&team_path, plan.as_deref(), &plan_options.options())?;
    let team = &mut definition.file.team;
    if let Some(name) = name.as_ref().or(globals.run.as_ref()) {
        team.name = name.as_str().into();
        team.name.check()?;
    }
    match &goal {
        Some(goal) if goal.trim().is_empty() => {
            return Err(CommandError::Usage("the goal is empty".into()));
        }
        Some(_) if team.coordinator.is_none() => {
            return Err(CommandError::for_path(
                &team_path,
                "a goal is mail for the coordinator, and this team has none. Add a [coordinator] table.",
            ));
        }
        Some(_) | None => {}
    }
    (definition.goal, definition.confirm_plan) = (goal, confirm_plan);
    Ok(definition)
}

async fn start_team(
    host: &mut Host,
    definition: &TeamDefinition,
    globals: &GlobalOptions,
) -> Result<AppliedTeam, CommandError> {
    if globals.run.is_some() {
        // `--run` requires an existing run, so that a mistyped name cannot launch one and spend turns.
        host.engine().claim(definition.run_id()).await?;
        host.engine().run(definition.run_id()).summary().await?;
    }
    let applied = host.apply_team(definition).await?;
    print_changes(&applied);
    if !applied.remote_agents.is_empty() {
        terminal::print_stderr(&format!(
            "remote workers take the turns of {} at {}; `{}` prints a token",
            limits::format_list(&applied.remote_agents, 10),
            host.url(),
            globals.format_run_command("token --member ID", definition.run_id().as_str())
        ));
    }
    if applied.initial_summary.turns_started > 0 {
        let members = definition.file.team.members.iter().map(|member| member.id.clone());
        explain_delays(&applied.run, members.collect()).await?;
    }
    Ok(applied)
}

/// Lists the tasks that cannot start yet, so that a restart during a backoff does not look like a hang.
async fn explain_delays(run: &Run, members: Vec<AgentId>) -> Result<(), CommandError> {
    let delays = run.read_state(RequiredTasks::Current, move |state, now| {
        let explain_delay = |why: Why| {
            let owner =
                state.task(&why.task)?.owner.as_ref().filter(|owner| !members.contains(owner));
            match (why.state, owner, members.first()) {
                (Obstacle::Queued | Obstacle::Waiting, Some(owner), Some(other)) => {
                    let text = format!(
                        "{} belongs to {owner}, who is not in the team file. To reassign it:",
                        why.task
                    );
                    Some((text, Remedy::Reassign { task: why.task, owner: other.clone() }))
                }
                // A wait for a job has no end time, and a retry does not shorten it.
                (Obstacle::Waiting, ..) if why.until.is_some() => Some((
                    format!("{} {} To retry now, from another terminal:", why.task, why.text),
                    Remedy::Retry { task: None },
                )),
                _ => None,
            }
        };
        let mut delays: Vec<_> =
            state.why(None, now).into_iter().flatten().filter_map(explain_delay).collect();
        delays.dedup_by(|later, first| later.1 == first.1);
        delays
    });
    for (text, remedy) in delays.await?.iter().take(MAX_DELAY_HINTS) {
        terminal::print_stderr(&format!(
            "{text}\n    {}",
            run.command_context().format_remedy(run.id(), remedy)
        ));
    }
    Ok(())
}
