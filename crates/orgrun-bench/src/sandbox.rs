//! The time that the sandbox adds to a turn, beside the time of a minimal bubblewrap sandbox.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use orgrun::{Agent, Agents, Engine, Outcome, Run, TaskSpec, Turn};
use orgrun_agents::ProcessAgentRuntime;
use orgrun_plan::TeamFile;
use serde_json::json;
use tokio::sync::mpsc;

use crate::Settings;
use crate::measure::{get_percentile, round_to_thousandths, to_milliseconds};

const ROUND_COUNT: usize = 200;

/// A run whose one member runs `true`, and reports how long each of its turns took.
struct TimedRun {
    run: Run,
    turns: mpsc::UnboundedReceiver<(Outcome, Duration)>,
}

/// The three measurements alternate, so that a change in the machine's load affects all of them.
pub async fn run_case(settings: &Settings) -> Result<()> {
    let (directory, engine) = (settings.create_data_directory()?, Engine::in_memory().await?);
    let runtime = ProcessAgentRuntime::open(&directory.path().join("data"), String::new(), |_| {
        String::new()
    })?;
    let mut plain = TimedRun::launch(&engine, &runtime, directory.path(), false).await?;
    let mut sandboxed = TimedRun::launch(&engine, &runtime, directory.path(), true).await?;
    let mut samples = [const { Vec::new() }; 3];
    for round in 0..ROUND_COUNT {
        samples[0].push(plain.time_turn(round).await?);
        samples[1].push(sandboxed.time_turn(round).await?);
        let started_at = Instant::now();
        let status = Command::new("bwrap").args(["--ro-bind", "/", "/", "true"]).status()?;
        samples[2].push(started_at.elapsed());
        ensure!(status.success(), "bwrap failed");
    }
    let [plain, sandboxed, baseline] = samples.map(|mut samples| get_percentile(&mut samples, 50));
    let cost = sandboxed.saturating_sub(plain);
    let home = std::env::home_dir().context("there is no home directory")?;
    let metrics = json!({
        "plain_turn_ms": to_milliseconds(plain),
        "sandboxed_turn_ms": to_milliseconds(sandboxed),
        "cost_ms": to_milliseconds(cost),
        "bwrap_ms": to_milliseconds(baseline),
        "cost_ratio": round_to_thousandths(cost.div_duration_f64(baseline)),
        "home_entries": home.read_dir()?.count(),
    });
    settings.print_metrics("orgrun", "sandbox", metrics);
    Ok(engine.shut_down().await?)
}

impl TimedRun {
    async fn launch(
        engine: &Engine,
        runtime: &ProcessAgentRuntime,
        directory: &Path,
        is_sandboxed: bool,
    ) -> Result<Self> {
        let path = directory.join(format!("{is_sandboxed}.toml"));
        let member = "[[member]]\nid = 'dev'\ncommand = ['true']\ncwd = '{member}'";
        std::fs::write(
            &path,
            format!(
                "name = 'sandbox-{is_sandboxed}'\n{member}\n[sandbox]\nenabled = {is_sandboxed}"
            ),
        )?;
        let file = TeamFile::read(path)?;
        let program = file.programs.values().next().context("the team has no program")?;
        let agent = Arc::new(runtime.for_team(&file)?.agent(program.clone()));
        let (sender, turns) = mpsc::unbounded_channel();
        let run_turn = move |turn: Turn| {
            let (agent, sender) = (agent.clone(), sender.clone());
            async move {
                let started_at = Instant::now();
                let end = agent.run(turn).await;
                sender.send((end.outcome, started_at.elapsed())).ok();
                end
            }
        };
        Ok(Self {
            run: engine.launch(file.team, Agents::new().with("dev", run_turn)).await?,
            turns,
        })
    }

    async fn time_turn(&mut self, round: usize) -> Result<Duration> {
        let task = TaskSpec::new(format!("task-{round}").as_str(), "Run true");
        self.run.import([TaskSpec { owner: Some("dev".into()), ..task }]).await?;
        let (outcome, duration) = self.turns.recv().await.context("the engine stopped")?;
        ensure!(outcome == Outcome::Completed, "a turn ended as {outcome:?}");
        Ok(duration)
    }
}
