//! The memory of a host: idle, with many runs stored, and over time.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use orgrun::{Agents, Control, Engine, Run, RunActivity, TaskSpec, Team, Turn, TurnEnd};
use orgrun_server::{Listen, Server};
use serde_json::json;

use crate::Settings;
use crate::measure::{create_payload, get_directory_size, read_memory_mb};

const STORED_RUN_COUNT: usize = 10_000;
const ACTIVE_RUN_COUNT: usize = 100;
const TASKS_PER_RUN: u64 = 10;
/// The launch rate of the soak, which is far below the machine's capacity.
const SOAK_RUNS_PER_SECOND: u32 = 50;

pub async fn measure_idle_host(settings: &Settings) -> Result<()> {
    let Some(data_directory) = &settings.prepared else {
        return settings.run_in_new_process("idle", settings.create_data_directory()?.path());
    };
    let engine = settings.start_engine(data_directory).await?;
    let server = Server::start(engine.clone(), data_directory, Listen::default()).await?;
    tokio::time::sleep(Duration::from_secs(3)).await;
    settings.print_metrics("orgrun", "idle", json!({"memory_mb": read_memory_mb("VmRSS")?}));
    server.stop().await;
    Ok(engine.shut_down().await?)
}

/// Launches a run with `TASKS_PER_RUN` tasks, each of which takes its agent `task_duration`.
async fn launch_run(engine: &Engine, name: String, task_duration: Duration) -> Result<Run> {
    let run_turn = move |_: Turn| async move {
        tokio::time::sleep(task_duration).await;
        TurnEnd::completed(create_payload(0))
    };
    let run = engine
        .launch(
            Team::new(name).member("a").member("b"),
            Agents::new().with("a", run_turn).with("b", run_turn),
        )
        .await?;
    run.import((0..TASKS_PER_RUN).map(|task| TaskSpec {
        description: create_payload(task).into(),
        ..TaskSpec::new(task.to_string(), "A task")
    }))
    .await?;
    Ok(run)
}

async fn wait_until_done(run: &Run) -> Result<()> {
    ensure!(
        run.settled().await? == RunActivity::Done
            && run.summary().await?.counts.completed == TASKS_PER_RUN,
        "a run settled without completing all of its tasks"
    );
    Ok(())
}

pub async fn measure_many_runs(settings: &Settings) -> Result<()> {
    let Some(data_directory) = &settings.prepared else {
        let data_directory = settings.create_data_directory()?;
        let engine = settings.start_engine(data_directory.path()).await?;
        let stored = stream::iter(ACTIVE_RUN_COUNT..STORED_RUN_COUNT).map(async |run| {
            wait_until_done(&launch_run(&engine, format!("r{run}"), Duration::ZERO).await?).await
        });
        stored.buffer_unordered(64).try_collect::<()>().await?;
        engine.shut_down().await?;
        return settings.run_in_new_process("many-runs", data_directory.path());
    };
    let engine = settings.start_engine(data_directory).await?;
    let active = stream::iter(0..ACTIVE_RUN_COUNT).map(async |run| {
        wait_until_done(&launch_run(&engine, format!("r{run}"), Duration::from_millis(500)).await?)
            .await
    });
    active.buffer_unordered(ACTIVE_RUN_COUNT).try_collect::<()>().await?;
    let metrics = json!({"stored_runs": engine.runs().await?.len(), "loaded_runs": engine.loaded_run_count(), "peak_memory_mb": read_memory_mb("VmHWM")?});
    settings.print_metrics("orgrun", "many-runs", metrics);
    Ok(engine.shut_down().await?)
}

/// Launches, completes, archives and deletes runs for `duration`, and samples memory and disk usage
/// 20 times.
pub async fn run_soak(settings: &Settings, duration: Duration) -> Result<()> {
    let data_directory = settings.create_data_directory()?;
    let engine = settings.start_engine(data_directory.path()).await?;
    let mut launch_interval = tokio::time::interval(Duration::from_secs(1) / SOAK_RUNS_PER_SECOND);
    let (started_at, mut run_count, mut memory, mut disk) =
        (Instant::now(), 0, Vec::new(), Vec::new());
    for sample_number in 1..=20 {
        while started_at.elapsed() < duration * sample_number / 20 {
            launch_interval.tick().await;
            let run = launch_run(&engine, format!("r{run_count}"), Duration::ZERO).await?;
            wait_until_done(&run).await?;
            run.perform(Control::Archive {}).await?;
            run.delete().await?;
            run_count += 1;
        }
        memory.push(read_memory_mb("VmRSS")?);
        disk.push(get_directory_size(data_directory.path())? / 1_000_000);
    }
    settings.print_metrics(
        "orgrun",
        "soak",
        json!({"runs": run_count, "memory_mb": memory, "disk_mb": disk}),
    );
    Ok(engine.shut_down().await?)
}
