//! Many callers over many runs, each creating, claiming and completing one task after another.

use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use orgrun::{Agents, Engine, Member, Team};
use orgrun_server::{Listen, Server, Tokens};

use crate::client::{EmbeddedClient, HttpClient, TaskClient, run_on_client_thread};
use crate::measure::{MeasurementWindow, create_payload};
use crate::{Settings, baselines};

pub async fn run_case(
    settings: &Settings,
    case: &str,
    caller_count: usize,
    run_count: usize,
) -> Result<()> {
    for peer in ["orgrun", "orgrun-http"].into_iter().filter(|peer| settings.is_peer_selected(peer))
    {
        let data_directory = settings.create_data_directory()?;
        let engine = settings.start_engine(data_directory.path()).await?;
        let assignments = launch_runs(&engine, caller_count, run_count).await?;
        let names: Vec<_> =
            assignments.iter().take(run_count).map(|(run, _)| run.clone()).collect();
        let mut window = MeasurementWindow::open(settings);
        let initial_window = window.clone();
        let results = if peer == "orgrun" {
            let handles = assignments.into_iter().map(|(run, member)| {
                tokio::spawn(complete_tasks(
                    EmbeddedClient { run: engine.run(run), member: member.clone() },
                    member,
                    initial_window.clone(),
                    u64::MAX,
                ))
            });
            try_join_all(handles).await?.into_iter().collect::<Result<Vec<_>>>()?
        } else {
            let server =
                Server::start(engine.clone(), data_directory.path(), Listen::default()).await?;
            let (url, token) = (server.url().to_owned(), Tokens::new(&engine).issue_user_token());
            let run_callers = async move || {
                let run_caller = async |(run, member): (String, String)| {
                    let client =
                        HttpClient::connect(&url, token.clone(), run, member.clone()).await?;
                    complete_tasks(client, member, initial_window.clone(), u64::MAX).await
                };
                try_join_all(assignments.into_iter().map(run_caller)).await
            };
            let results = run_on_client_thread(run_callers).await?;
            server.stop().await;
            results
        };
        check_logs(&engine, &names, results.iter().map(|(task_count, _)| task_count).sum()).await?;
        window.latencies = results.into_iter().flat_map(|(_, window)| window.latencies).collect();
        settings.print_metrics(peer, case, window.into_metrics());
        engine.shut_down().await?;
    }
    baselines::run_case(settings, case, caller_count, run_count)
}

/// Launches the runs, and returns each caller's run name and member id.
pub async fn launch_runs(
    engine: &Engine,
    caller_count: usize,
    run_count: usize,
) -> Result<Vec<(String, String)>> {
    let timestamp = std::time::UNIX_EPOCH.elapsed()?.as_micros();
    let assignments: Vec<_> = (0..caller_count)
        .map(|caller| (format!("r{timestamp:x}-{}", caller % run_count), format!("m{caller}")))
        .collect();
    for (name, _) in assignments.iter().take(run_count) {
        let members = assignments
            .iter()
            .filter(|(run, _)| run == name)
            .map(|(_, member)| Member::new(member.as_str()));
        engine
            .launch(Team { members: members.collect(), ..Team::new(name.as_str()) }, Agents::new())
            .await?;
    }
    Ok(assignments)
}

/// Completes `max_task_count` tasks or, if that is `u64::MAX`, tasks until `window` ends. Returns
/// the number of completed tasks and the window.
pub async fn complete_tasks(
    mut client: impl TaskClient,
    member: String,
    mut window: MeasurementWindow,
    max_task_count: u64,
) -> Result<(u64, MeasurementWindow)> {
    let (mut task_count, mut now) = (0, Instant::now());
    while task_count < max_task_count && (max_task_count < u64::MAX || !window.is_over(now)) {
        let (task, text) = (format!("{member}-{task_count}"), create_payload(task_count));
        client.create_task(&task, &text).await?;
        now = window.record_latency(now);
        let turn = client.claim_task(&task).await?;
        now = window.record_latency(now);
        client.complete_task(turn, &text).await?;
        now = window.record_latency(now);
        task_count += 1;
    }
    Ok((task_count, window))
}

/// Checks that the durable logs hold three entries for each task, after the two of each launch.
async fn check_logs(engine: &Engine, names: &[String], task_count: u64) -> Result<()> {
    let (mut completed, mut entry_count) = (0, 0);
    for run in names.iter().map(|name| engine.run(name.as_str())) {
        completed += run.summary().await?.counts.completed;
        entry_count += run.history().get_last_seq().await? - 2;
    }
    ensure!(
        (completed, entry_count) == (task_count, 3 * task_count),
        "{task_count} tasks were acknowledged; {completed} completed in {entry_count} log entries"
    );
    Ok(())
}
