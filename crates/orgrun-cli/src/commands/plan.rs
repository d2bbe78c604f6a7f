use std::path::PathBuf;

use orgrun::limits;
use orgrun_plan::read_plan_or_team_file;

use crate::arguments::{GlobalOptions, PlanArguments};
use crate::error::{CommandResult, ExitStatus};
use crate::terminal;

/// Validate a plan and list its tasks, without opening the store
#[derive(clap::Args)]
pub struct Arguments {
    /// A team file, or a plan: a Markdown checklist, a Backlog.md directory, a Ralph prd.json,
    /// GitHub or Beads issues, a Task Master tasks.json, or orgrun's own TOML or JSON
    #[arg(id = "plan", value_name = "FILE")]
    path: PathBuf,
    #[command(flatten)]
    options: PlanArguments,
}

pub async fn run(Arguments { path, options }: Arguments, globals: &GlobalOptions) -> CommandResult {
    let plan = read_plan_or_team_file(&path, &orgrun_agents::list_presets(), &options.options())?;
    if globals.json {
        terminal::print_json(&plan)?;
        return Ok(ExitStatus::Done);
    }
    let rows = plan.tasks.iter().map(|task| {
        let (id, priority) = (task.id.clone().unwrap_or_default(), i64::from(task.priority));
        vec![
            id.to_string(),
            priority.to_string(),
            terminal::format_excerpt(&task.subject, 60),
            limits::format_list(&task.depends_on, 5),
        ]
    });
    let table = orgrun::replay::format_table(&["TASK", "PRIORITY", "SUBJECT", "AFTER"], rows);
    let ready_count = plan.tasks.iter().filter(|task| task.depends_on.is_empty()).count();
    terminal::print(&format!(
        "{table}\n{} tasks, of which {ready_count} can start at once.\n",
        plan.tasks.len()
    ))?;
    terminal::print_warnings(&plan.warnings);
    Ok(ExitStatus::Done)
}
