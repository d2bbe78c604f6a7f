//! The demo's agents, which follow a script instead of calling a model.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use orgrun::{
    Agent, Cost, InputTask, MailKind, Span, SubmittedWork, TaskSpec, ToolCall, Turn, TurnEnd, Usage,
};
use orgrun_agents::CheckoutProvider;
use orgrun_git::Workspace;
use tokio::sync::Barrier;

use super::repository::FEATURES_PATH;

/// The tasks that both add their name to the one line of [`FEATURES_PATH`].
const CONFLICTING_TASKS: [&str; 2] = ["api", "ranking"];
/// The task whose first submission is unfinished.
const UNFINISHED_TASK: &str = "widget";
const UNFINISHED_TEXT: &str = "TODO: handle an empty query";

/// The state that the demo's agents share.
pub struct Script {
    turn_duration: Span,
    workspace: Option<Workspace>,
    has_failed: AtomicBool,
    /// Makes [`CONFLICTING_TASKS`] start from the same commit, however turns are scheduled.
    conflict_barrier: Barrier,
}

pub struct ScriptedAgent(pub Arc<Script>);

impl Agent for ScriptedAgent {
    async fn run(&self, turn: Turn) -> TurnEnd {
        tokio::select! {
            result = self.0.run_turn(&turn) => result.unwrap_or_else(TurnEnd::failed),
            () = turn.interrupted() => TurnEnd::ok(),
        }
    }
}

impl Script {
    pub fn new(turn_duration: Span, workspace: Option<Workspace>) -> Self {
        let conflict_barrier = Barrier::new(CONFLICTING_TASKS.len());
        Self { turn_duration, workspace, has_failed: false.into(), conflict_barrier }
    }

    async fn run_turn(&self, turn: &Turn) -> Result<TurnEnd, String> {
        let checkout = match &self.workspace {
            Some(workspace) => Some(workspace.acquire_checkout(turn).await?),
            None => None,
        };
        tokio::time::sleep(Duration::from(self.turn_duration)).await;
        if turn.input().agent.as_str() == "bob" && !self.has_failed.swap(true, Ordering::Relaxed) {
            return Err("503 from the model's provider".into());
        }
        let call = choose_tool_call(turn);
        if let (Some(checkout), Some(task), ToolCall::TaskComplete { .. }) =
            (&checkout, turn.task(), &call)
        {
            if CONFLICTING_TASKS.contains(&task.id.as_str()) && task.rejection.is_none() {
                self.conflict_barrier.wait().await;
            }
            write_files(&checkout.working_directory, task).map_err(|error| error.to_string())?;
        }
        let reply = turn.request("call-1", call).await.map_err(|error| error.to_string())?;
        reply.result.map_err(|refusal| refusal.to_string())?;
        // Synthetic usage, so that the report has totals to show.
        let input_tokens = turn.prompt().len() as u64;
        let usage = Usage { input_tokens, output_tokens: 200, cost: Cost(3 * input_tokens + 3000) };
        Ok(TurnEnd::ok().with_usage(usage))
    }
}

/// The check of a demo without a repository, which has only the output of a task to inspect.
pub async fn check_output(work: SubmittedWork) -> Result<(), String> {
    work.output.lines().find(|line| line.contains("TODO")).map_or(Ok(()), |line| Err(line.into()))
}

/// Returns the text that is the work of `task`.
fn format_work(task: &InputTask) -> String {
    let is_unfinished = task.id.as_str() == UNFINISHED_TASK && task.rejection.is_none();
    format!("{}\n{}", task.subject, if is_unfinished { UNFINISHED_TEXT } else { "" })
        .trim_end()
        .into()
}

fn write_files(directory: &Path, task: &InputTask) -> io::Result<()> {
    std::fs::write(directory.join(format!("src/{}.txt", task.id)), format_work(task) + "\n")?;
    if !CONFLICTING_TASKS.contains(&task.id.as_str()) {
        return Ok(());
    }
    // Keeping the words of both sides, and none of the markers, resolves a conflict.
    let text = std::fs::read_to_string(directory.join(FEATURES_PATH))?;
    let lines = text.lines().filter(|line| line.starts_with(char::is_alphabetic));
    let features: BTreeSet<_> =
        lines.flat_map(str::split_whitespace).chain([task.id.as_str()]).collect();
    std::fs::write(directory.join(FEATURES_PATH), Vec::from_iter(features).join(" ") + "\n")
}

fn choose_tool_call(turn: &Turn) -> ToolCall {
    let has_mail = |kind| turn.input().mail.iter().any(|mail| mail.kind == kind);
    match turn.task() {
        Some(task) if task.id.as_str() == "index" => ToolCall::TaskFail {
            id: None,
            reason: "The hosted search service has closed down.".into(),
        },
        Some(task) => ToolCall::TaskComplete {
            id: None,
            output: format!("Done: {}", format_work(task)).into(),
        },
        None if has_mail(MailKind::TaskFailed) => {
            let task = TaskSpec::new("local-index", "Build a local search index")
                .after(["schema", "crawl"]);
            ToolCall::TaskCreate(TaskSpec { replaces: Some("index".into()), ..task })
        }
        None if has_mail(MailKind::Message) => ToolCall::TaskGraphCreate { tasks: build_plan() },
        None => ToolCall::MessageSend {
            to: orgrun::Principal::User,
            text: "Search is shipped, on a local index.".into(),
            quiet: false,
        },
    }
}

fn build_plan() -> Vec<TaskSpec> {
    vec![
        TaskSpec::new("schema", "Design the search schema"),
        TaskSpec::new("crawl", "Crawl the site's pages"),
        TaskSpec::new("mockup", "Sketch the search box"),
        TaskSpec::new("index", "Index the pages in the hosted service").after(["schema", "crawl"]),
        TaskSpec::new("widget", "Build the search box").after(["mockup"]),
        TaskSpec::new("api", "Write the query API").after(["index"]),
        TaskSpec::new("ranking", "Tune the ranking").after(["index"]),
        TaskSpec::new("docs", "Write the help page").after(["index", "widget"]),
        TaskSpec::new("ship", "Release it").after(["api", "ranking", "docs"]),
    ]
}
