//! Runs a three-task plan with two in-process agents. Run it again, and nothing is done twice.

use orgrun::{Agent, Agents, Engine, TaskSpec, Team, Turn, TurnEnd};
use serde_json::json;

struct Writer;

impl Agent for Writer {
    async fn run(&self, turn: Turn) -> TurnEnd {
        // A real agent gives `turn.prompt()` and `turn.tools()` to its model here.
        let Some(task) = turn.task() else { return TurnEnd::ok() };

        // The call id comes from the model. Sending it again replays the first reply.
        if let Err(error) = turn.call("call-1", "task_note", json!({"text": "started"})).await {
            return TurnEnd::failed(error.to_string());
        }
        TurnEnd::completed(format!("{} (built on {})", task.subject, task.dependencies.len()))
    }
}

#[tokio::main]
async fn main() -> Result<(), orgrun::Error> {
    let folder = std::env::args().nth(1).unwrap_or_else(|| ".orgrun".into());
    let engine = Engine::open(folder).await?;

    let team = Team::new("docs").member("ada").member("bob");
    let run = engine.launch(team, Agents::new().with("ada", Writer).with("bob", Writer)).await?;
    run.import([
        TaskSpec::new("api", "Document the API"),
        TaskSpec::new("cli", "Document the commands"),
        TaskSpec::new("index", "Write the index").after(["api", "cli"]),
    ])
    .await?;

    run.settled().await?;
    for task in run.view().await?.tasks {
        println!("{}: {}", task.id, task.output.unwrap_or_default());
    }
    engine.shut_down().await
}
