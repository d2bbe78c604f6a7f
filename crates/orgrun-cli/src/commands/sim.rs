use std::fs::File;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use futures_util::TryStreamExt;
use indicatif::{ProgressBar, ProgressIterator, ProgressStyle};
use orgrun::{Span, Summary};
use orgrun_host::TeamDefinition;
use orgrun_plan::TeamFile;
use orgrun_sim::{DryRunReport, Report, Scenario, SimulatedRun, WorkConfig};
use serde::Serialize;
use tracing::subscriber::{NoSubscriber, with_default};

use crate::arguments::{GlobalOptions, PlanArguments};
use crate::error::{CommandError, CommandResult, ExitStatus};
use crate::hosting::read_definition;
use crate::output::Stream;
use crate::terminal;

const DEFAULT_SEEDS: RangeInclusive<u64> = 0..=99;

/// The simulation stops after this many failed seeds, because one bug usually fails many.
const MAX_FAILURES: usize = 10;

/// Run the engine in virtual time with injected faults, or dry-run a team file without calling a model
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("dry_run").multiple(true).requires("team")
    .args(["plan", "tag", "all", "turn_time", "failure_percent", "check_time", "defect_percent"]))]
pub struct Arguments {
    /// A scenario file. Without one, each seed generates its own team, plan and faults
    #[arg(conflicts_with = "team")]
    scenario: Option<PathBuf>,
    /// Simulate only this seed
    #[arg(long, value_name = "N", conflicts_with = "seeds")]
    seed: Option<u64>,
    /// The seeds from A up to, but not including, B [default: the scenario's own, or 0..100]
    #[arg(long, value_name = "A..B", value_parser = parse_seed_range)]
    seeds: Option<RangeInclusive<u64>>,
    /// Show how often each event, refusal, problem and fault occurred
    #[arg(long)]
    coverage: bool,
    /// Export the log of the first seed that fails, or else of the last, for use with --file
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Dry-run this team file with simulated agents, without starting any of its commands
    #[arg(long, value_name = "FILE")]
    team: Option<PathBuf>,
    /// A plan to simulate instead of the team file's
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    #[command(flatten)]
    plan_options: PlanArguments,
    /// How long a simulated turn takes on average [default: 5m, or less if the policy has shorter timeouts]
    #[arg(long, value_name = "DURATION")]
    turn_time: Option<Span>,
    /// The percentage of simulated turns that fail [default: 10]
    #[arg(long, value_name = "PERCENT", value_parser = clap::value_parser!(u8).range(0..=100))]
    failure_percent: Option<u8>,
    /// How long the team's check takes on average [default: 1m]
    #[arg(long, value_name = "DURATION")]
    check_time: Option<Span>,
    /// The percentage of submissions that fail the team's check [default: 10]
    #[arg(long, value_name = "PERCENT", value_parser = clap::value_parser!(u8).range(0..=100))]
    defect_percent: Option<u8>,
}

#[derive(Default, Serialize)]
struct SimulationResults {
    #[serde(flatten)]
    report: Report,
    #[serde(rename = "rehearsal", skip_serializing_if = "Option::is_none")]
    dry_run: Option<DryRunReport>,
    #[serde(skip)]
    run_to_save: Option<(u64, SimulatedRun)>,
}

pub async fn run(arguments: Arguments, globals: &GlobalOptions) -> CommandResult {
    let scenario = match (&arguments.scenario, &arguments.team) {
        (Some(path), _) => Some(read_scenario(path)?),
        (None, Some(path)) => Some(read_team(path, &arguments)?),
        (None, None) => None,
    };
    arguments.save.as_deref().map(check_no_overwrite).transpose()?;
    let seed = arguments.seed.or(scenario.as_ref().and_then(|scenario| scenario.seed));
    let seeds = arguments.seeds.or(seed.map(|seed| seed..=seed)).unwrap_or(DEFAULT_SEEDS);
    let (scenario_copy, is_dry_run) = (scenario.clone(), arguments.team.is_some());
    let results = tokio::task::spawn_blocking(move || {
        // The engine's warnings would be about faults that the simulator injected.
        with_default(NoSubscriber::new(), || {
            simulate_seeds(scenario_copy.as_ref(), seeds, is_dry_run)
        })
    });
    let results = results.await.map_err(|error| CommandError::Other(error.to_string()))?;

    let report = &results.report;
    if globals.json {
        terminal::print_json(&results)?;
    } else {
        report.failures.iter().try_for_each(|failure| terminal::print(&format!("{failure}\n")))?;
        if arguments.coverage {
            terminal::print(&format!("{}\n", report.coverage))?;
        }
        terminal::print(&format_summary(&results, scenario.as_ref()))?;
    }
    if let Some((path, (seed, run))) = arguments.save.zip(results.run_to_save.as_ref()) {
        let export: String = run.to_history().export().await?.try_collect().await?;
        check_no_overwrite(&path)?;
        // `path` may be `/dev/stdout`, where the export must follow the queued summary.
        Stream::Stdout.flush().await;
        std::fs::write(&path, export).map_err(|error| CommandError::for_path(&path, error))?;
        terminal::print_stderr(&format!("the log of seed {seed} is in {}", path.display()));
    }
    Ok(if report.failures.is_empty() { ExitStatus::Done } else { ExitStatus::Error })
}

/// `--save` never replaces data. An existing export may be the only backup of a real run.
fn check_no_overwrite(path: &Path) -> Result<(), CommandError> {
    if path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0) {
        return Err(CommandError::for_path(
            path,
            "the file exists; remove it, or pass another path to --save",
        ));
    }
    Ok(())
}

fn parse_seed_range(text: &str) -> Result<RangeInclusive<u64>, String> {
    let bounds = text
        .split_once("..")
        .and_then(|(start, end)| start.parse::<u64>().ok().zip(end.parse().ok()));
    match bounds {
        Some((first, end)) if first < end => Ok(first..=end - 1),
        Some(_) => {
            Err("the range is empty; B is not included, so it must be greater than A".into())
        }
        None => Err("expected a range such as 0..1000".into()),
    }
}

fn read_scenario(path: &Path) -> Result<Scenario, CommandError> {
    let contents = File::open(path)
        .and_then(|file| std::io::read_to_string(encoding_rs_io::DecodeReaderBytes::new(file)));
    let text = contents.map_err(|error| CommandError::for_path(path, error))?;
    Scenario::parse(&text).map_err(|error| match TeamFile::read(path) {
        Ok(_) => {
            CommandError::for_path(path, "this is a team file; pass it with `orgrun sim --team`")
        }
        Err(_) => CommandError::for_path(path, error),
    })
}

fn read_team(path: &Path, arguments: &Arguments) -> Result<Scenario, CommandError> {
    let TeamDefinition { file, tasks, .. } =
        read_definition(path, arguments.plan.as_deref(), &arguments.plan_options.options())?;
    if tasks.is_empty() {
        return Err(CommandError::for_path(
            path,
            "there are no tasks to simulate; pass a plan with --plan",
        ));
    }
    let mut scenario = Scenario::from_team(file.team, tasks);
    scenario.turn_time = arguments.turn_time.unwrap_or(scenario.turn_time);
    scenario.failure_percent = arguments.failure_percent.unwrap_or(scenario.failure_percent);
    if !has_check(&scenario)
        && (arguments.check_time.is_some() || arguments.defect_percent.is_some())
    {
        return Err(CommandError::for_path(
            path,
            "--check-time and --defect-percent need a check; set `check` under [verify]",
        ));
    }
    let work = &mut scenario.work;
    work.check_time = arguments.check_time.unwrap_or(work.check_time);
    work.defect_percent = arguments.defect_percent.unwrap_or(work.defect_percent);
    scenario.check().map_err(|error| CommandError::for_path(path, error))?;
    Ok(scenario)
}

fn has_check(scenario: &Scenario) -> bool {
    scenario.verification.as_ref().is_some_and(|gates| gates.check.is_some())
}

fn simulate_seeds(
    scenario: Option<&Scenario>,
    seeds: RangeInclusive<u64>,
    is_dry_run: bool,
) -> SimulationResults {
    let style =
        ProgressStyle::with_template("{progress_bar:30} {human_pos}/{human_len} seeds, {eta} left")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
    let progress_bar =
        ProgressBar::new((seeds.end() - seeds.start()).saturating_add(1)).with_style(style);
    let (mut results, mut final_summaries) = (SimulationResults::default(), Vec::<Summary>::new());
    for seed in seeds.progress_with(progress_bar.clone()) {
        let has_failed = !results.report.failures.is_empty();
        let simulation = results.report.simulate(scenario, seed);
        final_summaries.extend(simulation.settled_summary.filter(|_| is_dry_run));
        if !has_failed {
            results.run_to_save = simulation.runs.into_iter().next().map(|run| (seed, run));
        }
        if results.report.failures.len() == MAX_FAILURES {
            break;
        }
    }
    progress_bar.finish_and_clear();
    SimulationResults {
        dry_run: is_dry_run.then(|| DryRunReport::from_summaries(&final_summaries)),
        ..results
    }
}

fn format_summary(results: &SimulationResults, scenario: Option<&Scenario>) -> String {
    let Report { seed_count, entry_count, failures, digest, .. } = &results.report;
    match results.dry_run.as_ref().zip(scenario) {
        Some((dry_run, scenario @ Scenario { tasks, turn_time, failure_percent, work, .. })) => {
            let WorkConfig { check_time, defect_percent, .. } = work;
            let check = has_check(scenario).then(|| {
                format!("The check takes {check_time} on average, and {defect_percent}% of the submissions fail it.\n")
            });
            format!(
                "Tasks: {}. A turn takes {turn_time} on average, and {failure_percent}% fail.\n{}{dry_run}",
                tasks.len(),
                check.unwrap_or_default()
            )
        }
        None => format!(
            "seeds        {seed_count}\nlog entries  {entry_count}\nfailures     {}\ndigest       {digest}\n",
            failures.len()
        ),
    }
}
