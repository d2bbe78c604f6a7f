//! Runs real processes under an in-memory engine. Tests synchronize with them through named pipes.

mod alerts;
mod commands;
mod host_resources;
mod preflight;
mod presets;
#[cfg(target_os = "linux")]
mod processes;
mod redaction;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use orgrun::{Agent, Agents, Engine, Run, Turn, TurnEnd};
use orgrun_plan::{PlanOptions, TeamFile};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::mpsc;

use crate::ProcessAgentRuntime;

const TOKEN: &str = "orgrun_aB3-x_9Qa1b2-3d4e5f6g_h8i9j0k1l2dQ";
const TASK: &str = "[[task]]\nid = 'a'\nsubject = 'Do it'\nowner = 'ada'\n";

/// The timeout only converts a hang into a test failure.
async fn await_with_timeout<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("timed out after 60 s")
}

/// A temporary directory that holds a team file and the data directory `data`.
struct TestDirectory(TempDir);

impl TestDirectory {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// Runs `script` in this directory. Files that it writes can be executed without `ETXTBSY`, even
    /// while other threads fork.
    fn run_shell(&self, script: &str) {
        let mut sh = std::process::Command::new("sh");
        assert!(sh.args(["-ec", script]).current_dir(&self.0).status().unwrap().success());
    }

    /// Waits for a script to write a line to the named pipe `fifo`.
    async fn wait_for_fifo(&self) -> String {
        let fifo = pipe::OpenOptions::new().open_receiver(self.path("fifo")).unwrap();
        let _sender = pipe::OpenOptions::new().open_sender(self.path("fifo")).unwrap();
        await_with_timeout(BufReader::new(fifo).lines().next_line()).await.unwrap().unwrap()
    }

    /// Writes and parses a team file. `team` omits the `name` key.
    fn write_team_file(&self, team: &str) -> TeamFile {
        std::fs::write(self.path("team.toml"), format!("name = 'test'\n{team}")).unwrap();
        TeamFile::read(self.path("team.toml")).unwrap()
    }

    async fn launch(&self, team: &str) -> TestHost {
        self.launch_hiding(team, &[]).await
    }

    async fn launch_hiding(&self, team: &str, hidden_variables: &[&str]) -> TestHost {
        let file = self.write_team_file(team);
        let tasks = file.read_plan(None, &PlanOptions::default()).unwrap().tasks;
        let url = "http://127.0.0.1:1".to_owned();
        let runtime = ProcessAgentRuntime::open(&self.path("data"), url, |_| TOKEN.into()).unwrap();
        let runtime = runtime.hide_variables(hidden_variables);

        let (sender, ends) = mpsc::unbounded_channel();
        let agents = file.programs.into_iter().fold(Agents::new(), |agents, (id, program)| {
            let (agent, sender) = (Arc::new(runtime.agent(program)), sender.clone());
            agents.with(id, move |turn: Turn| {
                let (agent, sender) = (agent.clone(), sender.clone());
                async move {
                    let end = agent.run(turn).await;
                    sender.send(end.clone()).ok();
                    end
                }
            })
        });
        let engine = Engine::in_memory().await.unwrap();
        let run = engine.launch(file.team, agents).await.unwrap();
        if !tasks.is_empty() {
            run.import(tasks).await.unwrap();
        }
        TestHost { engine, run, ends }
    }

    /// Launches `team`, and returns the end of its first turn.
    async fn run_first_turn(&self, team: &str) -> TurnEnd {
        let mut host = self.launch(team).await;
        let end = host.wait_for_turn_end().await;
        host.engine.shut_down().await.unwrap();
        end
    }

    /// Runs `script` as a member with one task, and returns the end of its turn.
    async fn run_script_turn(&self, script: &str) -> TurnEnd {
        self.run_first_turn(&format!("{}{TASK}", format_member("ada", script))).await
    }
}

struct TestHost {
    engine: Engine,
    run: Run,
    ends: mpsc::UnboundedReceiver<TurnEnd>,
}

impl TestHost {
    async fn wait_for_turn_end(&mut self) -> TurnEnd {
        await_with_timeout(self.ends.recv()).await.unwrap()
    }
}

fn format_member(id: &str, script: &str) -> String {
    format!("[[member]]\nid = '{id}'\ncommand = ['sh', '-c', '''\n{script}\n''']\n")
}

#[track_caller]
fn assert_failed(end: &TurnEnd, cause: &str) {
    assert_eq!(end.outcome, orgrun::Outcome::Failed, "{end:?}");
    assert!(end.error.as_ref().unwrap().contains(cause), "{end:?}");
}
