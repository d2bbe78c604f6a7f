//! One run with a million log entries and few open tasks: replay, the first call, memory and disk.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use orgrun::replay::{History, Moment};
use orgrun::store::{Append, Log, MemoryLog};
use orgrun::{State, TaskSpec, ToolCall};
use serde_json::json;

use crate::client::EmbeddedClient;
use crate::measure::{
    MeasurementWindow, get_directory_size, read_memory_mb, round_to_thousandths, to_milliseconds,
};
use crate::{Settings, board};

const CALLER_COUNT: usize = 64;

pub async fn run_case(settings: &Settings) -> Result<()> {
    if let Some(data_directory) = &settings.prepared {
        return measure_reload(settings, data_directory).await;
    }
    let data_directory = settings.create_data_directory()?;
    let engine = settings.start_engine(data_directory.path()).await?;
    let task_count = settings.entry_count.div_ceil(3 * CALLER_COUNT as u64);
    let callers =
        board::launch_runs(&engine, CALLER_COUNT, 1).await?.into_iter().map(|(run, member)| {
            let mut window = MeasurementWindow::open(settings);
            window.close();
            tokio::spawn(board::complete_tasks(
                EmbeddedClient { run: engine.run(run), member: member.clone() },
                member,
                window,
                task_count,
            ))
        });
    try_join_all(callers).await?.into_iter().try_for_each(|result| result.map(drop))?;
    settings.print_metrics(
        "orgrun",
        "long-run-writing",
        json!({"memory_mb": read_memory_mb("VmRSS")?, "peak_memory_mb": read_memory_mb("VmHWM")?}),
    );
    engine.shut_down().await?;
    settings.run_in_new_process("long-run", data_directory.path())
}

async fn measure_reload(settings: &Settings, data_directory: &Path) -> Result<()> {
    let (disk_bytes, started_at) = (get_directory_size(data_directory)?, Instant::now());
    let engine = settings.start_engine(data_directory).await?;
    let open_duration = started_at.elapsed();
    let stored_run = engine.runs().await?.pop().context("the store has no run")?;
    let (run, started_at) = (engine.run(&stored_run.run), Instant::now());
    run.perform(ToolCall::TaskCreate(TaskSpec::new("first", "The first call"))).await?;
    let first_call = started_at.elapsed();
    let (memory, peak) = (read_memory_mb("VmRSS")?, read_memory_mb("VmHWM")?);

    let (copy, mut encoded_bytes, mut seq) = (MemoryLog::new(), 0, 0);
    while seq < stored_run.seq {
        let records = engine.log().read(&stored_run.run, seq, 4096).await?;
        encoded_bytes += records.iter().map(Vec::len).sum::<usize>();
        let first = seq + 1;
        seq += records.len() as u64;
        copy.append(Append {
            run: stored_run.run.clone(),
            seq: first,
            records,
            listing: stored_run.listing,
            done: Box::new(drop),
        });
    }
    let mut full_replay = first_call;
    for (case, history) in [
        ("replay-memory", History::new(Arc::new(copy), stored_run.run.clone())),
        ("replay-sled", run.history()),
    ] {
        let (mut state, mut event_count, started_at) = (State::default(), 0, Instant::now());
        let apply = |entry: orgrun::LogEntry| {
            event_count += entry.events.len();
            state.apply(&entry);
        };
        history.read_until(Moment::Latest, apply).await?;
        full_replay = started_at.elapsed();
        ensure!(
            state.counts() == run.summary().await?.counts,
            "the replay differs from the live run"
        );
        let events_per_s = (event_count as f64 / full_replay.as_secs_f64()).round();
        settings.print_metrics(
            "orgrun",
            case,
            json!({"commits": state.seq(), "events": event_count, "events_per_s": events_per_s}),
        );
    }
    let ratio = round_to_thousandths(first_call.as_secs_f64() / full_replay.as_secs_f64());
    let times = json!({"open_store_ms": to_milliseconds(open_duration), "first_call_ms": to_milliseconds(first_call), "full_replay_ms": to_milliseconds(full_replay), "ratio": ratio});
    settings.print_metrics("orgrun", "first-call", times);
    settings.print_metrics(
        "orgrun",
        "long-run-loaded",
        json!({"memory_mb": memory, "peak_memory_mb": peak}),
    );
    settings.print_metrics("orgrun", "disk", json!({"disk_bytes": disk_bytes, "encoded_bytes": encoded_bytes, "ratio": round_to_thousandths(disk_bytes as f64 / encoded_bytes as f64)}));
    Ok(engine.shut_down().await?)
}
