//! Asks the user at a terminal to confirm the plan, for `run --confirm-plan`.

use std::io::IsTerminal;

use orgrun::{
    AgentId, Code, Control, ProblemKind, RequiredTasks, Run, RunActivity, Summary, limits,
};
use tokio::sync::oneshot;

use crate::error::CommandError;
use crate::terminal;

const MAX_LISTED_TASKS: usize = 200;
const MAX_DESCRIPTION_CHARS: usize = 300;

/// The prompt, with the line of standard input that it is reading.
pub struct PlanPrompt {
    /// A read cannot be cancelled, so the next question takes over one that is unfinished.
    pending_line: Option<oneshot::Receiver<Option<String>>>,
}

impl PlanPrompt {
    /// Returns `None` unless both standard input and standard output are terminals.
    pub fn open() -> Option<Self> {
        let is_interactive = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
        is_interactive.then_some(Self { pending_line: None })
    }

    /// Shows the plan of `run`, and applies the user's reply. Returns whether the run may have
    /// changed, and so must be monitored again.
    pub async fn ask_user(&mut self, run: &Run, summary: &Summary) -> Result<bool, CommandError> {
        let plan = format_plan(run, summary).await?;
        terminal::print(&format!(
            "{plan}\nStart these tasks? Type y or n, or describe changes for the coordinator: "
        ))?;
        let line = tokio::select! {
            biased;
            result = wait_for_change(run, summary) => {
                terminal::print("\nThe run has changed.\n")?;
                return result.map(|()| true);
            }
            line = self.read_line() => line,
        };
        let reply = line.as_deref().unwrap_or_default().trim();
        let result = match reply.to_lowercase().as_str() {
            "" | "n" | "no" => return Ok(false),
            "y" | "yes" => run.perform(Control::ApprovePlan {}).await,
            _ => run.send(AgentId::COORDINATOR, reply).await,
        };
        match result {
            // Another command has approved the plan since it was shown.
            Err(orgrun::Error::Refused(refusal)) if refusal.code == Code::NotWaiting => Ok(true),
            result => Ok(result.map(|_| true)?),
        }
    }

    /// Returns `None` at the end of the input. It reads on a detached thread, because the runtime
    /// would wait for a blocking task before the process could exit.
    async fn read_line(&mut self) -> Option<String> {
        let receiver = self.pending_line.get_or_insert_with(|| {
            let (sender, receiver) = oneshot::channel();
            std::thread::spawn(move || {
                drop(sender.send(std::io::stdin().lines().next().and_then(Result::ok)))
            });
            receiver
        });
        let line = receiver.await.ok().flatten();
        self.pending_line = None;
        line
    }
}

/// Whether any task of `run` waits for an approval before its start.
pub fn is_plan_waiting(run: &Summary) -> bool {
    run.problems.iter().any(|problem| problem.kind == ProblemKind::StartApproval)
}

/// Lists the tasks that wait to start.
pub async fn format_plan(run: &Run, summary: &Summary) -> Result<String, CommandError> {
    let problems = summary.problems.iter().filter(|entry| entry.kind == ProblemKind::StartApproval);
    let ids: Vec<_> = problems.flat_map(|problem| problem.task_ids.clone()).collect();
    let omitted_count = ids.len().saturating_sub(MAX_LISTED_TASKS);
    let tasks = run.read_state(RequiredTasks::Current, move |state, _| {
        Vec::from_iter(ids.iter().take(MAX_LISTED_TASKS).filter_map(|id| state.task(id).cloned()))
    });
    let mut text = String::from("\nThe plan:\n");
    for task in tasks.await? {
        let subject = terminal::format_excerpt(&task.subject, limits::SUBJECT_CHARS);
        let owner = task.owner.map_or_default(|owner| format!(" (for {owner})"));
        let dependencies = match task.depends_on.as_slice() {
            [] => String::new(),
            ids => format!(" (after {})", limits::format_list(ids, 10)),
        };
        text += &format!("  {}: {subject}{owner}{dependencies}\n", task.id);
        text += &terminal::indent_lines(&terminal::format_excerpt(
            &task.description,
            MAX_DESCRIPTION_CHARS,
        ));
    }
    if omitted_count > 0 {
        text += &format!("  and {omitted_count} more\n");
    }
    Ok(text)
}

/// Waits until a task differs from `shown`, or the run proceeds, as after a command in another
/// terminal.
async fn wait_for_change(run: &Run, shown: &Summary) -> Result<(), CommandError> {
    let mut follower = run.follow(shown.seq).await?;
    loop {
        follower.next_page().await?;
        let summary = run.summary().await?;
        if summary.work_revision != shown.work_revision
            || summary.standing != RunActivity::NeedsUser
        {
            return Ok(());
        }
    }
}
