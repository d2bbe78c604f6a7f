use indicatif::ProgressIterator;
use orgrun::replay::Verified;
use orgrun_server::{ClientError, RunList};
use serde_json::{Value, json};

use crate::arguments::{GlobalOptions, RunName};
use crate::error::{CommandResult, ExitStatus};
use crate::output::create_progress_bar;
use crate::run_session::{percent_encode, run_with_spinner};
use crate::session::{AccessMode, Session};
use crate::terminal;

/// Check the store's counts, and each run's hash chain, invariants and snapshot
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunName,
}

pub async fn run(Arguments { run }: Arguments, globals: &GlobalOptions) -> CommandResult {
    let session = Session::open(globals, AccessMode::Read).await?;
    let client = &session.client;
    let names = match run.name.or_else(|| globals.run.clone()) {
        Some(name) => vec![name],
        None => client
            .get::<RunList>("/v1/runs")
            .await?
            .runs
            .into_iter()
            .map(|listed| listed.run.to_string())
            .collect(),
    };
    // Damage is collected, so that one damaged run doesn't prevent checking the others.
    let mut damage = Vec::new();
    let mut collect_damage = |error| match error {
        ClientError::Refused { code, message } if code == "storage" => {
            damage.push(message);
            Ok(())
        }
        other => Err(other),
    };
    run_with_spinner(client.get::<Value>("/v1/verify"))
        .await
        .map(drop)
        .or_else(&mut collect_damage)?;
    let mut valid_runs = Vec::<Verified>::new();
    for name in names.iter().progress_with(create_progress_bar(Some(names.len() as u64))) {
        let verified =
            run_with_spinner(client.get(&format!("/v1/runs/{}/verify", percent_encode(name))))
                .await;
        verified.map(|verified| valid_runs.push(verified)).or_else(&mut collect_damage)?;
    }
    session.close().await?;

    if globals.json {
        terminal::print_json(
            &json!({"ok": damage.is_empty(), "runs": valid_runs, "damage": damage}),
        )?;
    } else {
        let valid_lines = valid_runs
            .iter()
            .map(|run| format!("{}: {} log entries, all valid\n", run.run, run.commits));
        terminal::print(
            &valid_lines
                .chain(damage.iter().map(|message| format!("DAMAGE: {message}\n")))
                .collect::<String>(),
        )?;
    }
    Ok(if damage.is_empty() { ExitStatus::Done } else { ExitStatus::Error })
}
