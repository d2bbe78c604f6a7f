//! The latency of each operation in a large run, relative to its latency in a small run.
//!
//! On sled a sync hides most differences, so the in-memory log is measured too.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use orgrun::{
    Agents, Control, Digest, Engine, MailId, Member, Poll, Run, TaskPatch, TaskSpec, Team,
    ToolCall, TurnEnd,
};
use serde_json::json;

use crate::Settings;
use crate::measure::{get_percentile, round_to_thousandths};

/// The task count and the member count of a small run.
const SMALL: (usize, usize) = (200, 4);
const LARGE: (usize, usize) = (100_000, 256);
/// Each sample completes one task, so this must be below the task count of a small run.
const SAMPLES_PER_RUN: usize = 50;
const ROUND_COUNT: usize = 10;

type Samples = BTreeMap<&'static str, Vec<Duration>>;

pub async fn run_case(settings: &Settings) -> Result<()> {
    for (peer, shape) in ["orgrun", "orgrun-memory"]
        .into_iter()
        .flat_map(|peer| ["chain", "fan", "random"].map(|shape| (peer, shape)))
    {
        let data_directory = settings.create_data_directory()?;
        let engine = if peer == "orgrun" {
            settings.start_engine(data_directory.path()).await?
        } else {
            Engine::in_memory().await?
        };
        let large_run = launch_run(&engine, "large", shape, LARGE).await?;
        let (mut small, mut large) = (Samples::new(), Samples::new());
        // The sizes alternate, so that transient noise affects both.
        for round in 0..ROUND_COUNT {
            let small_run = launch_run(&engine, &format!("small-{round}"), shape, SMALL).await?;
            for (run, size, samples) in
                [(small_run, SMALL, &mut small), (large_run.clone(), LARGE, &mut large)]
            {
                tokio::spawn(sample_latencies(run, size, round))
                    .await??
                    .into_iter()
                    .for_each(|(name, times)| samples.entry(name).or_default().extend(times));
            }
        }
        for ((operation, small), large) in small.iter_mut().zip(large.values_mut()) {
            let [small, large] =
                [small, large].map(|times| get_percentile(times, 50).as_secs_f64() * 1e6);
            let metrics = json!({"small_us": round_to_thousandths(small), "large_us": round_to_thousandths(large), "ratio": round_to_thousandths(large / small)});
            settings.print_metrics(peer, &format!("scale-{shape}-{operation}"), metrics);
        }
        engine.shut_down().await?;
    }
    Ok(())
}

/// Hashes `seed` to a number below `limit`.
fn hash_to_index(seed: impl std::fmt::Display, limit: usize) -> usize {
    Digest::compute(seed.to_string()).0[..4]
        .iter()
        .fold(0, |number, byte| number << 8 | usize::from(*byte))
        % limit
}

async fn launch_run(
    engine: &Engine,
    name: &str,
    shape: &str,
    (task_count, member_count): (usize, usize),
) -> Result<Run> {
    let members = (0..member_count).map(|member| Member::new(format!("m{member}"))).collect();
    let run = engine.launch(Team { members, ..Team::new(name) }, Agents::new()).await?;
    let list_dependencies = |task: usize| match shape {
        _ if task == 0 => Vec::new(),
        "chain" => vec![task - 1],
        "fan" => vec![0],
        _ => (0..3).map(|edge| hash_to_index(format!("{task}-{edge}"), task)).collect(),
    };
    run.import((0..task_count).map(|task| {
        TaskSpec::new(task.to_string(), "A task")
            .after(list_dependencies(task).iter().map(usize::to_string))
    }))
    .await?;
    Ok(run)
}

async fn sample_latencies(
    run: Run,
    (task_count, member_count): (usize, usize),
    round: usize,
) -> Result<Samples> {
    let mut samples = Samples::new();
    let mut record_latency =
        |name, started_at: Instant| samples.entry(name).or_default().push(started_at.elapsed());
    for sample in round * SAMPLES_PER_RUN..(round + 1) * SAMPLES_PER_RUN {
        // The new edge joins two pending tasks of the second half, and cannot create a cycle.
        let earlier = task_count / 2 + hash_to_index(sample, task_count / 2 - 1);
        let later = earlier + 1 + hash_to_index(earlier, task_count - 1 - earlier);
        let task = TaskSpec::new(format!("new-{sample}"), "A task").after([later.to_string()]);
        let patch = TaskPatch {
            id: later.to_string().into(),
            add_depends_on: vec![earlier.to_string().into()],
            ..TaskPatch::default()
        };
        for (name, call) in
            [("create", ToolCall::TaskCreate(task)), ("add-edge", ToolCall::TaskUpdate(patch))]
        {
            let started_at = Instant::now();
            run.perform(call).await?;
            record_latency(name, started_at);
        }
        let member = format!("m{}", sample % member_count);
        for (key, end) in
            [("fail", TurnEnd::failed("no")), ("complete", TurnEnd::completed("done"))]
        {
            let started_at = Instant::now();
            let input = run
                .poll(member.as_str(), Poll::new(format!("{key}-{sample}"), Duration::from_secs(5)))
                .await?
                .context("the poll returned no turn")?;
            record_latency("claim", started_at);
            let started_at = Instant::now();
            run.end_turn(input.turn_ref(), end).await?.result?;
            record_latency(key, started_at);
            if key == "fail" {
                // No alert has this id, so only the watchdog's decision is measured.
                let started_at = Instant::now();
                run.acknowledge(MailId(0)).await?;
                record_latency("decision", started_at);
                run.perform(Control::Retry {
                    task: input.task.as_ref().map(|task| task.id.clone()),
                })
                .await?;
            }
        }
    }
    Ok(samples)
}
