//! Setup commands, checks and checkouts, each with and without the sandbox.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use orgrun::{Agents, Engine, Run, TaskSpec, Turn};
use orgrun_agents::{
    Checkout, CheckoutProvider, CommandKind, CommandOutcome, CommandRunner, CommandSpec,
    ProcessAgentRuntime, check_sandbox_support,
};
use orgrun_plan::TeamFile;
use tempfile::TempDir;
use tokio::sync::mpsc;

/// Leaves a detached process that ignores SIGTERM and holds a lock on `held`, then creates `ready`.
const DETACH_PROCESS: &str = "mkfifo up; exec 9>held; flock 9
    setsid sh -c 'trap \"\" TERM; echo >up; exec sleep 600' >/dev/null 2>&1 &
    read _ <up; : >ready";

struct Fixture {
    root: TempDir,
    team_file: TeamFile,
}

/// Creates a fixture without the sandbox, and one with it where it can start. CI requires that.
fn create_fixtures(agent_script: &str) -> Vec<Fixture> {
    let has_sandbox = std::env::var_os("CI").is_some() || check_sandbox_support().is_ok();
    let create_fixture = |is_enabled| {
        let root = TempDir::new().unwrap();
        fs::create_dir(root.path().join("checkout")).unwrap();
        let team = format!(
            "name = 'r'\n[sandbox]\nenabled = {is_enabled}\n\
             [[member]]\nid = 'dev'\ncommand = ['sh', '-c', '''\n{agent_script}\n''']"
        );
        fs::write(root.path().join("team.toml"), team).unwrap();
        Fixture { team_file: TeamFile::read(root.path().join("team.toml")).unwrap(), root }
    };
    [false].into_iter().chain(has_sandbox.then_some(true)).map(create_fixture).collect()
}

impl Fixture {
    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    fn create_spec(&self, command: &[&str]) -> CommandSpec {
        CommandSpec {
            kind: CommandKind::Check,
            command: command.iter().copied().map(String::from).collect(),
            directory: self.path("checkout"),
            working_directory: self.path("checkout"),
            readable_paths: Vec::new(),
            variables: [("API_KEY".into(), "sk-12345".into())].into(),
            timeout: Duration::from_secs(60),
            output_path: None,
        }
    }

    async fn run_command(&self, spec: &CommandSpec) -> CommandOutcome {
        CommandRunner::open(&self.team_file, &self.path("data")).unwrap().run_command(spec).await
    }

    async fn run_script(&self, script: &str) -> CommandOutcome {
        fs::write(self.path("checkout/check.sh"), script).unwrap();
        self.run_command(&self.create_spec(&["sh", "check.sh"])).await
    }

    async fn wait_for_file(&self, name: &str) {
        while !self.path(name).exists() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    /// Waits for the lock, which a killed process releases shortly after its environment is gone.
    fn wait_for_lock_release(&self) {
        let (file, (sender, receiver)) =
            (File::open(self.path("checkout/held")).unwrap(), std::sync::mpsc::channel());
        std::thread::spawn(move || sender.send(file.lock()));
        receiver.recv_timeout(Duration::from_secs(60)).unwrap().unwrap();
    }

    async fn launch(&self, provider: impl CheckoutProvider + 'static) -> (Engine, Run) {
        let runtime = ProcessAgentRuntime::open(&self.path("data"), String::new(), |_| "".into());
        let runtime = runtime.unwrap().for_team(&self.team_file).unwrap();
        let program = self.team_file.programs.values().next().unwrap().clone();
        let agents =
            Agents::new().with("dev", runtime.with_checkouts(Arc::new(provider)).agent(program));
        let engine = Engine::in_memory().await.unwrap();
        let run = engine.launch(self.team_file.team.clone(), agents).await.unwrap();
        let task = TaskSpec { owner: Some("dev".into()), ..TaskSpec::new("a", "Do it") };
        run.import([task]).await.unwrap();
        (engine, run)
    }
}

#[tokio::test]
async fn outcome_distinguishes_a_pass_a_failure_and_a_missing_program() {
    for fixture in create_fixtures("true") {
        assert_eq!(
            fixture.run_script("echo out; echo $API_KEY >&2; cat").await,
            CommandOutcome::Passed("out\n[masked]".into())
        );
        assert_eq!(
            fixture.run_script("echo bwrap: nested >&2; exit 1").await,
            CommandOutcome::Failed("bwrap: nested\n`sh check.sh` exited with code 1.".into())
        );
        let outcome = fixture.run_command(&fixture.create_spec(&["./check.sh"])).await;
        std::assert_matches!(outcome, CommandOutcome::InvalidProgram(cause) if cause.contains("chmod"));
    }
}

#[tokio::test]
async fn outcome_has_the_end_of_the_output_and_the_file_has_all_of_it() {
    for fixture in create_fixtures("true") {
        let mut spec = fixture.create_spec(&["seq", "100000"]);
        spec.output_path = Some(fixture.path("output.log"));
        let CommandOutcome::Passed(output) = fixture.run_command(&spec).await else { panic!() };
        assert!(output.len() <= orgrun::limits::TEXT_BYTES && output.ends_with("\n100000"));
        assert_eq!(
            fs::read_to_string(fixture.path("output.log")).unwrap().lines().count(),
            100_000
        );
    }
}

#[tokio::test]
async fn command_that_exceeds_its_timeout_is_terminated() {
    for fixture in create_fixtures("true") {
        let spec = fixture.create_spec(&["sleep", "600"]);
        let spec = CommandSpec { timeout: Duration::from_millis(200), ..spec };
        std::assert_matches!(fixture.run_command(&spec).await,
            CommandOutcome::TimedOut(output) if output.ends_with("`sleep 600` timed out after 200ms."));
    }
}

#[tokio::test]
async fn detached_process_survives_neither_its_command_nor_a_dropped_future() {
    for fixture in create_fixtures("true") {
        assert_eq!(fixture.run_script(DETACH_PROCESS).await, CommandOutcome::Passed("".into()));
        fixture.wait_for_lock_release();
    }
    for fixture in create_fixtures("true") {
        let script = format!("{DETACH_PROCESS}; sleep 600");
        tokio::select! {
            outcome = fixture.run_script(&script) => panic!("the command ended: {outcome:?}"),
            () = fixture.wait_for_file("checkout/ready") => {}
        }
        fixture.wait_for_lock_release();
    }
}

/// Provides one directory. Its guard holds the sender, so the channel closes on release.
struct SingleCheckout(PathBuf, parking_lot::Mutex<Option<mpsc::Sender<()>>>);

#[async_trait]
impl CheckoutProvider for SingleCheckout {
    async fn acquire_checkout(&self, _: &Turn) -> Result<Checkout, String> {
        Ok(Checkout {
            directory: self.0.clone(),
            working_directory: self.0.clone(),
            slot: 7,
            readable_paths: Vec::new(),
            prompt_notes: "notes.txt has conflict markers.".into(),
            guard: Box::new(self.1.lock().take().ok_or("the checkout is in use")?),
        })
    }
}

#[tokio::test]
async fn turn_runs_in_its_checkout_which_is_released_without_processes() {
    let script =
        format!("{{ echo $ORGRUN_SLOT $ORGRUN_REASON; tail -n 1; }} >seen; {DETACH_PROCESS}");
    for fixture in create_fixtures(&script) {
        let (sender, mut released) = mpsc::channel(1);
        let provider = SingleCheckout(fixture.path("checkout"), Some(sender).into());
        let (engine, _run) = fixture.launch(provider).await;
        released.recv().await;
        assert!(fixture.path("checkout/ready").exists());
        fixture.wait_for_lock_release();
        let seen = fs::read_to_string(fixture.path("checkout/seen")).unwrap();
        assert_eq!(seen, "7 assigned\nnotes.txt has conflict markers.\n");
        engine.shut_down().await.unwrap();
    }
}

#[tokio::test]
async fn checkout_that_cannot_be_prepared_pauses_the_run_with_the_cause() {
    for fixture in create_fixtures("true") {
        let provider = SingleCheckout(fixture.path("checkout"), None.into());
        let (engine, run) = fixture.launch(provider).await;
        assert!(run.next_alert().await.unwrap().text.contains("the checkout is in use"));
        let summary = run.summary().await.unwrap();
        assert_eq!(summary.pause_cause, Some(orgrun::PauseCause::HostFailure));
        assert_eq!(summary.turns_started, 1);
        engine.shut_down().await.unwrap();
    }
}
