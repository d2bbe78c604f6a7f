//! The time that a team of scripts takes to get its work checked and merged, with real git.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use orgrun::{Engine, RunActivity};
use orgrun_host::{Host, HostOptions, TeamDefinition};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::Settings;
use crate::measure::{get_directory_size, get_percentile, round_to_thousandths, to_milliseconds};

const AGENT_COUNT: usize = 4;
const SMALL_FILE_COUNT: usize = 200;
const LARGE_FILE_COUNT: usize = 50_000;
const FILES_PER_DIRECTORY: usize = 100;
/// The peers that run a team file, and whether each uses the sandbox.
const TEAM_PEERS: [(&str, bool); 2] = [("orgrun", true), ("orgrun-no-sandbox", false)];
const SCRIPT_PEER: &str = "serial-script";

/// Writes the file of one task. A task in a chain fails without the file of its predecessor.
const AGENT_SCRIPT: &str = r#"task=${1:-$ORGRUN_TASK}
[ -z "$CHAINED" ] || [ "$task" = 1 ] || [ -f "task-$((task - 1))" ] || exit 1
echo "$task" > "task-$task"
"#;

/// The usual hand-written workflow: a worktree for each task, and one lock around the rebase, the
/// check and the merge. It keeps git's default of syncing neither objects nor refs.
const SERIAL_SCRIPT: &str = r#"set -e
repository=$PWD worktree=$PWD/../worktree-$1
flock ../worktrees.lock git worktree add -q --detach "$worktree" main
cd "$worktree"
sh "$repository/agent.sh" "$1"
git add -A
git commit -qm "Task $1"
exec 9> ../merge.lock
flock 9
git rebase -q main
sh "$repository/check.sh"
git -C "$repository" merge -q --ff-only "$(git rev-parse HEAD)"
exec 9>&-
cd "$repository"
flock ../worktrees.lock git worktree remove "$worktree"
"#;

#[derive(Clone, Copy)]
pub struct Workload {
    task_count: usize,
    is_chained: bool,
    check: &'static str,
}

impl Workload {
    pub const INDEPENDENT: Self = Self { task_count: 24, is_chained: false, check: "true" };
    pub const CHAIN: Self = Self { task_count: 8, is_chained: true, check: "true" };
    pub const SLOW_CHECK: Self = Self { check: "sleep 2", ..Self::INDEPENDENT };
}

/// Prints each peer's median time. The peers alternate, so that they share the machine's noise.
pub fn run_case(settings: &Settings, case: &str, workload: Workload) -> Result<()> {
    let peers = [(SCRIPT_PEER, None)]
        .into_iter()
        .chain(TEAM_PEERS.map(|(peer, sandbox)| (peer, Some(sandbox))));
    let mut peers: Vec<_> = (peers.filter(|(peer, _)| settings.is_peer_selected(peer)))
        .map(|(peer, uses_sandbox)| (peer, uses_sandbox, Vec::new()))
        .collect();
    for _ in 0..settings.repeat {
        for (_, uses_sandbox, samples) in &mut peers {
            let project = Project::create(settings, SMALL_FILE_COUNT, workload)?;
            samples.push(match *uses_sandbox {
                Some(uses_sandbox) => project.run_team(workload, AGENT_COUNT, uses_sandbox)?,
                None => project.run_serial_script(workload)?,
            });
        }
    }
    let mut script_time = None;
    for (peer, _, mut samples) in peers {
        let median = get_percentile(&mut samples, 50);
        let mut metrics =
            json!({"tasks": workload.task_count, "total_ms": to_milliseconds(median).round()});
        if peer == SCRIPT_PEER {
            script_time = Some(median);
        } else if let Some(script_time) = script_time {
            metrics["speedup"] = round_to_thousandths(script_time.div_duration_f64(median)).into();
        }
        settings.print_metrics(peer, case, metrics);
    }
    Ok(())
}

/// Compares the whole time of a task in a chain with one `git status`, in a large repository. Two
/// members alternate, so each turn has to update its checkout.
pub async fn measure_large_repository(settings: &Settings) -> Result<()> {
    let (warm_up, measured) = (
        Workload { task_count: 4, ..Workload::CHAIN },
        Workload { task_count: 44, ..Workload::CHAIN },
    );
    for (peer, uses_sandbox) in
        TEAM_PEERS.into_iter().filter(|(peer, _)| settings.is_peer_selected(peer))
    {
        let project = Project::create(settings, LARGE_FILE_COUNT, measured)?;
        let mut disk_mb = Vec::new();
        for workload in [warm_up, measured] {
            project.run_team(workload, 2, uses_sandbox)?;
            disk_mb.push(round_to_thousandths(get_directory_size(project.0.path())? as f64 / 1e6));
        }
        let engine = Engine::open(project.0.path().join("data")).await?;
        let tasks = engine.run("bench").view().await?.tasks;
        engine.shut_down().await?;
        let start_times = tasks[warm_up.task_count..].iter().flat_map(|task| &task.attempts);
        let start_times: Vec<_> = start_times.map(|attempt| attempt.started_at).collect();
        let mut task_times: Vec<Duration> =
            start_times.windows(2).map(|pair| (pair[1] - pair[0]).into()).collect();
        let mut status_times = (0..11)
            .map(|_| project.time_command(project.create_command("git").arg("status")))
            .collect::<Result<Vec<_>>>()?;
        let (task_time, status_time) =
            (get_percentile(&mut task_times, 50), get_percentile(&mut status_times, 50));
        let metrics = json!({
            "task_ms": to_milliseconds(task_time),
            "git_status_ms": to_milliseconds(status_time),
            "ratio": round_to_thousandths(task_time.div_duration_f64(status_time)),
            "disk_mb_after_4_tasks": disk_mb[0],
            "disk_mb_after_44_tasks": disk_mb[1],
        });
        settings.print_metrics(peer, "merge-large", metrics);
    }
    Ok(())
}

/// Does what `orgrun run` does, for the project that a parent process prepared.
pub async fn host_team(project_directory: &Path) -> Result<()> {
    let definition = TeamDefinition::read(project_directory.join("repository/team.json"))?;
    let mut host = Host::start(HostOptions::new(project_directory.join("data"))).await?;
    let run = host.apply_team(&definition).await?.run;
    ensure!(run.settled().await? == RunActivity::Done, "{:#?}", run.summary().await?.problems);
    Ok(host.shut_down().await?)
}

/// A repository, a data directory and a home directory.
struct Project(TempDir);

impl Project {
    fn create(settings: &Settings, file_count: usize, workload: Workload) -> Result<Self> {
        let project = Self(settings.create_data_directory()?);
        let repository = project.get_repository_path();
        fs::create_dir(project.0.path().join("home"))?;
        for index in 0..file_count {
            let directory = repository.join(format!("files/{}", index / FILES_PER_DIRECTORY));
            fs::create_dir_all(&directory)?;
            fs::write(directory.join(format!("{index}.txt")), format!("file {index}\n"))?;
        }
        let chained = if workload.is_chained { "yes" } else { "" };
        fs::write(repository.join("agent.sh"), format!("CHAINED={chained}\n{AGENT_SCRIPT}"))?;
        fs::write(repository.join("check.sh"), workload.check)?;
        fs::write(project.0.path().join("task.sh"), SERIAL_SCRIPT)?;
        // `sync` keeps the writeback of these files out of the measurement.
        project.run_shell(
            "git init -q -b main && git config user.name Bench && git config user.email bench@example.com \
             && git config gc.auto 0 && git add -A && git commit -qm Start \
             && git gc -q && sync -f .",
        )?;
        Ok(project)
    }

    fn get_repository_path(&self) -> PathBuf {
        self.0.path().join("repository")
    }

    fn run_serial_script(&self, workload: Workload) -> Result<Duration> {
        let process_count = if workload.is_chained { 1 } else { AGENT_COUNT };
        let script =
            format!("seq {} | xargs -n 1 -P {process_count} sh ../task.sh", workload.task_count);
        let elapsed = self.time_command(self.create_command("sh").args(["-c", &script]))?;
        self.verify_branch("main", workload).map(|()| elapsed)
    }

    /// Returns the time from the start of a host's process to its exit.
    fn run_team(
        &self,
        workload: Workload,
        member_count: usize,
        uses_sandbox: bool,
    ) -> Result<Duration> {
        let create_task = |number: usize| {
            let mut task = json!({"id": number, "subject": format!("Task {number}")});
            if workload.is_chained {
                task["owner"] = format!("dev-{}", number % member_count + 1).into();
                task["depends_on"] = Value::from_iter((number > 1).then_some(number - 1));
            }
            task
        };
        let team = json!({
            "name": "bench",
            "workspace": {},
            "verify": {"check": ["sh", "check.sh"]},
            "sandbox": {"enabled": uses_sandbox},
            "members": [{"id": "dev", "count": member_count, "command": ["sh", "agent.sh"]}],
            "tasks": Value::from_iter((1..=workload.task_count).map(create_task)),
        });
        fs::write(self.get_repository_path().join("team.json"), team.to_string())?;
        let mut command = self.create_command(std::env::current_exe()?);
        let elapsed =
            self.time_command(command.args(["merge-host", "--prepared"]).arg(self.0.path()))?;
        self.verify_branch("orgrun/bench", workload).map(|()| elapsed)
    }

    /// Requires one commit and one file for each task.
    fn verify_branch(&self, branch: &str, workload: Workload) -> Result<()> {
        let counts = self.run_shell(&format!(
            "git rev-list --count {branch}; git ls-tree --name-only {branch} | grep -c '^task-'"
        ))?;
        let expected_counts = format!("{}\n{}\n", workload.task_count + 1, workload.task_count);
        ensure!(counts == expected_counts, "{branch} has these commit and file counts:\n{counts}");
        Ok(())
    }

    fn create_command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.get_repository_path()).env_clear().stderr(Stdio::inherit());
        command.env("PATH", std::env::var_os("PATH").unwrap_or_default());
        command.env("HOME", self.0.path().join("home")).env("GIT_CONFIG_NOSYSTEM", "1");
        command
    }

    fn run_shell(&self, script: &str) -> Result<String> {
        let output = self.create_command("sh").args(["-c", script]).output()?;
        ensure!(output.status.success(), "`{script}` failed");
        Ok(String::from_utf8(output.stdout)?)
    }

    fn time_command(&self, command: &mut Command) -> Result<Duration> {
        let started_at = Instant::now();
        ensure!(command.stdout(Stdio::null()).status()?.success(), "{command:?} failed");
        Ok(started_at.elapsed())
    }
}
