//! The `demo` command: a scripted team whose work is checked and merged in a temporary repository.

mod agent;
mod repository;

use std::path::Path;
use std::sync::Arc;

use orgrun::{AgentId, Agents, Control, Engine, Job, JobExecutor, JobResult, Member, Span, Team};

use self::agent::{Script, ScriptedAgent, check_output};
use self::repository::DemoRepository;
use crate::arguments::GlobalOptions;
use crate::error::{CommandError, CommandResult, ExitStatus};
use crate::hosting::{create_host_options, with_host};
use crate::monitor::monitor_run;
use crate::output::Stream;
use crate::session::DEMO_RUN;
use crate::terminal;

const MEMBER_IDS: [&str; 3] = ["ada", "bob", "cy"];
/// The name of the check that replaces the repository's where git is missing.
const CHECK_NAME: &str = "no TODO remains";

/// Watch a scripted team get its work checked and merged. It needs no keys and calls no model
#[derive(clap::Args)]
pub struct Arguments {
    /// How long each scripted turn takes
    #[arg(long, default_value = "600ms")]
    pace: Span,
}

pub async fn run(Arguments { pace }: Arguments, globals: &GlobalOptions) -> CommandResult {
    with_host("demo", create_host_options(globals)?, async |host| {
        let mut team = Team::new(DEMO_RUN).with_coordinator();
        team.members =
            MEMBER_IDS.map(|id| Member { role: Some("dev".into()), ..Member::new(id) }).into();
        delete_previous_demo(host.engine(), team.clone(), &globals.data_directory).await?;

        let repository = DemoRepository::create(&globals.data_directory).await;
        print_introduction(repository.as_ref());
        let repository = repository.ok();
        team.verification = Some(match &repository {
            Some(repository) => repository.get_verification(),
            None => orgrun::Verification { check: Some(CHECK_NAME.into()), ..Default::default() },
        });
        let run = host.engine().launch(team, Agents::new()).await?;
        let workspace = match &repository {
            Some(repository) => Some(repository.open_workspace(&run).await?),
            None => None,
        };
        let backoff = [2, 4, 8].map(|turns| Span(pace.0.max(25) * turns));
        run.perform(Control::Policy { changes: serde_json::json!({"backoff": backoff}).into() })
            .await?;
        let start_seq = run.summary().await?.seq;
        run.send(AgentId::COORDINATOR, "Add search to the site.").await?;

        let mut agents = match workspace.clone() {
            Some(workspace) => Agents::new().with_executor(workspace),
            None => Agents::new().with_check(CHECK_NAME, check_output),
        };
        let script = Arc::new(Script::new(pace, workspace));
        for id in ["coordinator"].into_iter().chain(MEMBER_IDS) {
            agents = agents.with(id, ScriptedAgent(script.clone()));
        }
        run.attach(agents).await?;
        let exit = monitor_run(host, &run, start_seq, None, globals).await?;
        if let Some(repository) = repository.filter(|_| exit == ExitStatus::Done && !globals.json) {
            terminal::print(&repository.format_history().await?)?;
        }
        Stream::Stdout.flush().await;
        let commands = ["report", "log", "ui"]
            .map(|subcommand| format!("`{}`", globals.format_run_command(subcommand, DEMO_RUN)));
        terminal::print_stderr(&format!("\nInspect the run with {}.", commands.join(", ")));
        Ok(exit)
    })
    .await
}

/// Deletes the run `demo` and its repository. It fails unless that run has the roster of `team`.
async fn delete_previous_demo(
    engine: &Engine,
    mut team: Team,
    data_directory: &Path,
) -> Result<(), CommandError> {
    if engine.log().get_run(&team.name).await?.is_none() {
        return Ok(());
    }
    // The gates of a demo depend on whether git was installed.
    team.verification = engine.run(&team.name).summary().await?.verification;
    let run = engine.launch(team, Agents::new()).await?;
    // Without its repository, the run can be deleted even if git is now missing.
    DemoRepository::remove(data_directory)?;
    // A demo that was stopped during a merge cannot be archived until that job has ended.
    if !run.summary().await?.jobs.is_empty() {
        run.attach(Agents::new().with_executor(FailingExecutor)).await?;
    }
    run.perform(Control::Archive {}).await?;
    Ok(run.delete().await?)
}

struct FailingExecutor;

impl JobExecutor for FailingExecutor {
    async fn run_job(&self, _: Job) -> JobResult {
        JobResult::Error("The demo's repository was removed.".into())
    }
}

fn print_introduction(repository: Result<&DemoRepository, &CommandError>) {
    let mut text = String::from(
        "A scripted team ships a feature.\n\
         - bob's first turn fails, and a peer takes over.\n\
         - `widget` is reported as done when it is not, and the check sends it back.\n\
         - `index` can't be done as written, and the coordinator replaces it.\n",
    );
    text += &match repository {
        Ok(_) => {
            "- `api` and `ranking` change the same line, and one of them resolves the conflict.\n"
                .into()
        }
        Err(error) => {
            format!("Nothing is committed or merged, because git is not usable: {error}\n")
        }
    };
    terminal::print_stderr(&text);
}
