//! Renders what a run needs from the user, for `inbox`, `status`, `why` and `run`.

use std::collections::HashSet;

use orgrun::{CommandContext, Need, ProblemKind, Remedy, RunId, Summary, TaskId, limits};

use crate::arguments::{FEEDBACK_PLACEHOLDER, GlobalOptions};
use crate::terminal;

const MAX_LISTED_TASKS: usize = 10;

/// Returns the needs of `run`. Tasks that were created one at a time each need an approval before
/// they start, and those needs become one, since one command approves them all.
pub fn list_needs(run: &Summary, globals: &GlobalOptions) -> Vec<Need> {
    let problems = run.problems.iter().filter(|problem| problem.kind == ProblemKind::StartApproval);
    let problem_ids: HashSet<_> = problems.clone().map(|problem| problem.id).collect();
    let (start_approvals, mut needs): (Vec<_>, Vec<_>) = (run.needs_user.iter().cloned())
        .partition(|need| need.problem.is_some_and(|id| problem_ids.contains(&id)));
    if let Some(mut need) = start_approvals.into_iter().next() {
        if problem_ids.len() > 1 {
            let task_ids = problems.flat_map(|problem| &problem.task_ids);
            let tasks = limits::format_list(task_ids, MAX_LISTED_TASKS);
            need.text = format!("Your approval is needed before {tasks} can start.");
            need.remedy = Remedy::Approve { task: None };
            need.command = globals.create_command_context().format_remedy(&run.run, &need.remedy);
        }
        needs.push(need);
    }
    needs
}

pub fn format_needs(needs: &[Need], run: &Summary, globals: &GlobalOptions) -> String {
    needs.iter().map(|need| format!("\n{}", format_need("Needs you", need, run, globals))).collect()
}

/// Describes `need` with its command and, for a decision, the commands that go with that one.
pub fn format_need(heading: &str, need: &Need, run: &Summary, globals: &GlobalOptions) -> String {
    let context = globals.create_command_context();
    let alternatives = match &need.remedy {
        Remedy::Approve { task: Some(task) } => vec![
            ("To see it first", context.format_task_command("task show", &run.run, task, "")),
            ("To reject it", format_reject_command(&context, &run.run, task, "")),
        ],
        Remedy::Approve { task: None } => {
            let mut commands =
                vec![("To list the tasks", globals.format_run_command("status", run.run.as_str()))];
            commands.extend(run.coordinator.iter().map(|coordinator| {
                let arguments =
                    format!("send {} '{FEEDBACK_PLACEHOLDER}' --run={}", coordinator.id, run.run);
                ("To ask for changes", context.format_command(&arguments))
            }));
            commands
        }
        _ => Vec::new(),
    };
    let text =
        format!("{heading}: {}\n    {}\n", terminal::quote_later_lines(&need.text), need.command);
    alternatives
        .iter()
        .fold(text, |text, (label, command)| text + &format!("  {label}: {command}\n"))
}

/// `options` is empty, or starts with a space.
pub fn format_reject_command(
    context: &CommandContext,
    run: &RunId,
    task: &TaskId,
    options: &str,
) -> String {
    context.format_task_command(&format!("reject{options}"), run, task, FEEDBACK_PLACEHOLDER)
}
