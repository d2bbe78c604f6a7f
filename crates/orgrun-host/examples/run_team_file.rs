//! Runs a team file with its command agents: `run_team_file TEAM_FILE DATA_DIRECTORY`.

use std::path::Path;

use orgrun::RunView;
use orgrun_host::{Error, Host, HostOptions, TeamDefinition};

async fn run_team_file(team_path: &Path, data_directory: &Path) -> Result<RunView, Error> {
    let definition = TeamDefinition::read(team_path)?;
    let mut host = Host::start(HostOptions::new(data_directory)).await?;
    let run = host.apply_team(&definition).await?.run;
    run.settled().await?;
    let view = run.view().await?;
    host.flush_alerts().await?;
    host.shut_down().await?;
    Ok(view)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [team_path, data_directory] = arguments.as_slice() else {
        return Err("usage: run_team_file TEAM_FILE DATA_DIRECTORY".into());
    };
    let view = run_team_file(team_path.as_ref(), data_directory.as_ref()).await?;
    println!("{} tasks completed", view.summary.counts.completed);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn runs_each_task_once_across_restarts() {
    let directory = tempfile::tempdir().unwrap();
    let team_path = directory.path().join("team.toml");
    let team = r#"
        name = "docs"
        member = [{ id = "ada", command = ["sh", "-c", "echo $ORGRUN_TASK | tee -a executed"] }]
        task = [{ id = "a", subject = "First" }, { id = "b", subject = "Second", depends_on = ["a"] }]
    "#;
    std::fs::write(&team_path, team).unwrap();
    for _ in 0..2 {
        let view = run_team_file(&team_path, &directory.path().join("data")).await.unwrap();
        assert_eq!(view.summary.counts.completed, 2);
        assert_eq!(std::fs::read_to_string(directory.path().join("executed")).unwrap(), "a\nb\n");
    }
}
