//! A chain of empty tasks over two workers: the time from one task's start to the next one's.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use orgrun::{Agents, Engine, Run, RunActivity, TaskSpec, Team, Turn, TurnEnd};
use orgrun_server::{Listen, Server, Tokens};
use parking_lot::Mutex;
use serde_json::json;

use crate::Settings;
use crate::client::{HttpClient, TaskClient, run_on_client_thread};
use crate::measure::{get_percentile, to_milliseconds};

const CHAIN_LENGTH: usize = 200;
const WORKERS: [&str; 2] = ["even", "odd"];

type StartTimes = Arc<Mutex<Vec<Instant>>>;

pub async fn run_case(settings: &Settings) -> Result<()> {
    for peer in ["orgrun", "orgrun-http"].into_iter().filter(|peer| settings.is_peer_selected(peer))
    {
        let data_directory = settings.create_data_directory()?;
        let engine = settings.start_engine(data_directory.path()).await?;
        let server =
            Server::start(engine.clone(), data_directory.path(), Listen::default()).await?;
        let mut intervals = Vec::new();
        // The first chain warms up.
        for name in ["warm-up", "timed"] {
            let (run, start_times) = (launch_chain(&engine, name).await?, StartTimes::default());
            match peer {
                "orgrun" => run_in_process(&run, &start_times).await?,
                _ => {
                    run_over_http(
                        &run,
                        server.url(),
                        Tokens::new(&engine).issue_user_token(),
                        start_times.clone(),
                    )
                    .await?
                }
            }
            ensure!(
                run.settled().await? == RunActivity::Done
                    && run.summary().await?.turns_started == CHAIN_LENGTH as u64,
                "the run did not complete {CHAIN_LENGTH} tasks in as many turns"
            );
            intervals = start_times.lock().windows(2).map(|pair| pair[1] - pair[0]).collect();
        }
        let steps_per_s =
            (intervals.len() as f64 / intervals.iter().sum::<Duration>().as_secs_f64()).round();
        let (p50, p99) = (
            to_milliseconds(get_percentile(&mut intervals, 50)),
            to_milliseconds(get_percentile(&mut intervals, 99)),
        );
        settings.print_metrics(
            peer,
            "relay",
            json!({"steps_per_s": steps_per_s, "p50_ms": p50, "p99_ms": p99}),
        );
        server.stop().await;
        engine.shut_down().await?;
    }
    Ok(())
}

async fn launch_chain(engine: &Engine, name: &str) -> Result<Run> {
    let name = format!("{name}-{:x}", std::time::UNIX_EPOCH.elapsed()?.as_micros());
    let run =
        engine.launch(Team::new(name).member(WORKERS[0]).member(WORKERS[1]), Agents::new()).await?;
    let create_task = |task: usize| {
        TaskSpec::new(task.to_string(), "A link")
            .owned_by(WORKERS[task % 2])
            .after(task.checked_sub(1).map(|previous| previous.to_string()))
    };
    run.import((0..CHAIN_LENGTH).map(create_task)).await?;
    Ok(run)
}

async fn run_in_process(run: &Run, start_times: &StartTimes) -> Result<()> {
    let agents = WORKERS.into_iter().fold(Agents::new(), |agents, worker| {
        let start_times = start_times.clone();
        agents.with(worker, move |_: Turn| {
            start_times.lock().push(Instant::now());
            async { TurnEnd::completed("") }
        })
    });
    Ok(run.attach(agents).await?)
}

async fn run_over_http(run: &Run, url: &str, token: String, start_times: StartTimes) -> Result<()> {
    let (url, run) = (url.to_owned(), run.id().to_string());
    run_on_client_thread(async move || {
        let run_worker = async |first: usize| {
            let mut client =
                HttpClient::connect(&url, token.clone(), run.clone(), WORKERS[first].into())
                    .await?;
            for task in (first..CHAIN_LENGTH).step_by(2) {
                let turn = client.claim_task(&task.to_string()).await?;
                start_times.lock().push(Instant::now());
                client.complete_task(turn, "").await?;
            }
            anyhow::Ok(())
        };
        tokio::try_join!(run_worker(0), run_worker(1)).map(drop)
    })
    .await
}
