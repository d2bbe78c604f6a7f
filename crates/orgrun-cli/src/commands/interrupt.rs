use orgrun::{Summary, TurnId, limits};
use serde_json::json;

use crate::arguments::{GlobalOptions, RunName};
use crate::error::{CommandError, CommandResult};
use crate::run_session::{RunSession, print_result};
use crate::session::AccessMode;

/// Stop one turn without charging a retry. Its task is attempted again
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunName,
    /// The turn. It can be omitted if only one is running
    #[arg(long, group = "selector")]
    turn: Option<TurnId>,
    /// The running turn of this member
    #[arg(long, group = "selector", value_name = "ID")]
    member: Option<String>,
    /// The turn that is working on this task
    #[arg(long, group = "selector", value_name = "ID")]
    task: Option<String>,
}

pub async fn run(
    Arguments { run, turn, member, task }: Arguments,
    globals: &GlobalOptions,
) -> CommandResult {
    let (turn, result) =
        RunSession::with_session(globals, run.name, AccessMode::Write, async |run| {
            let turn = match turn {
                Some(turn) => turn,
                None => {
                    let summary = run.get("/summary").await?;
                    find_running_turn(&summary, member.as_deref(), task.as_deref(), globals)?
                }
            };
            Ok((turn, run.post("/interrupt", None, json!({"turn": turn})).await?))
        })
        .await?;
    print_result(globals, result, format!("{turn} was interrupted."))
}

fn find_running_turn(
    run: &Summary,
    member: Option<&str>,
    task: Option<&str>,
    globals: &GlobalOptions,
) -> Result<TurnId, CommandError> {
    let agents = run
        .coordinator
        .iter()
        .chain(&run.members)
        .filter(|agent| member.is_none_or(|id| agent.id.as_str() == id));
    let turns = agents.filter_map(|agent| Some((&agent.id, agent.turn.as_ref()?)));
    let turns: Vec<_> = turns
        .filter(|(_, turn)| task.is_none() || turn.task.as_ref().map(|id| id.as_str()) == task)
        .collect();
    match turns.as_slice() {
        [(_, turn)] => Ok(turn.id),
        [] => Err(CommandError::Other(format!(
            "no such turn is running. `{}` lists the running turns.",
            globals.format_run_command("status", run.run.as_str())
        ))),
        several => {
            let turns = limits::format_list(
                several.iter().map(|(agent, turn)| format!("{} ({agent})", turn.id)),
                10,
            );
            Err(CommandError::Usage(format!(
                "several turns are running, so name one with --turn or --member: {turns}"
            )))
        }
    }
}
