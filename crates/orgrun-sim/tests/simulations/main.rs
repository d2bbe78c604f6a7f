//! Runs the fixed seeds and the scenario files, and tests the simulator's own interface.

mod replay;

use std::path::{Path, PathBuf};

use orgrun::{Policy, Span, TaskSpec, Team, Verification};
use orgrun_sim::{DryRunReport, Report, Rule, Scenario, Simulation};

fn get_scenario_directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../simulations")
}

fn list_directory(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path())
}

fn read_scenario(path: &Path) -> Scenario {
    Scenario::parse(&std::fs::read_to_string(path).unwrap()).unwrap()
}

#[track_caller]
fn assert_seeds_pass(
    scenario: Option<&Scenario>,
    seeds: impl IntoIterator<Item = u64>,
    name: &str,
) -> Report {
    let mut report = Report::default();
    for seed in seeds {
        report.simulate(scenario, seed);
        if let Some(failure) = report.failures.first() {
            panic!("{name}: {failure}");
        }
    }
    assert!(report.entry_count > 0, "{name} simulated nothing");
    report
}

#[test]
fn fixed_seeds_pass_and_reach_every_coverage_row() {
    let listed = std::fs::read_to_string(get_scenario_directory().join("seeds.txt")).unwrap();
    let listed = listed.lines().flat_map(|line| line.split('#').next().unwrap().split_whitespace());
    let mut report =
        assert_seeds_pass(None, (0..30).chain(listed.map(|seed| seed.parse().unwrap())), "seeds");
    // These reach `stale_job`, `host_failure` and `max_task_generations`, which few seeds do.
    for name in [
        "gates/result-after-cancellation.toml",
        "gates/host-failure.toml",
        "watchdog/task-generation-limit.toml",
    ] {
        let scenario = read_scenario(&get_scenario_directory().join(name));
        report.coverage.merge(&assert_seeds_pass(Some(&scenario), 0..3, name).coverage);
    }
    let missed: Vec<_> = report.coverage.list_rows().filter(|(.., count)| *count == 0).collect();
    assert!(
        missed.is_empty(),
        "add these seeds to simulations/seeds.txt: {:?}",
        Vec::from_iter(
            missed.iter().map(|(group, name, _)| (name, find_seed_reaching(group, name)))
        )
    );
}

/// Returns the first seed below 1000 that reaches a row of the coverage table.
fn find_seed_reaching(group: &str, name: &str) -> Option<u64> {
    (0..1000).find(|seed| Simulation::of_seed(*seed).coverage.get_count(group, name) > Some(0))
}

#[test]
fn upgrade_with_secret_is_deterministic_and_spans_both_formats() {
    let scenario = Scenario::parse(
        "storm = '1h'
        faults = ['upgrade', 'crash', 'lost_reply']
        member = [{ id = 'ada', declares_secret = true }, { id = 'bob', runs = 'remote' }]
        graph.tasks = 40",
    )
    .unwrap();
    let report = assert_seeds_pass(Some(&scenario), 0..3, "first");
    assert_eq!(report.digest, assert_seeds_pass(Some(&scenario), 0..3, "second").digest);
    assert_eq!(report.coverage.get_count("probe", "format_2_entry"), Some(3));
    assert_eq!(report.coverage.get_count("probe", "replay_after_upgrade"), Some(3));
    assert!(report.coverage.get_count("probe", "redacted_entry") >= Some(3 * 40));
}

#[test]
fn scenario_keys_are_read_and_written_under_their_documented_names() {
    let text = "storm = '1h'\nhabits = ['look']\nmend = false\nshelve_after = 3
        member = [{ id = 'ada', runs = 'pulled' }]\ngraph = { shape = 'tree', tasks = 2, mixed = true }
        step = [{ at = '1m', act = 'crash' }]\nexpect = { standing = 'done', commits = 9 }";
    let scenario = Scenario::parse(text).unwrap();
    assert_eq!(scenario.evict_after, Some(3));
    assert_eq!(Scenario::parse(&scenario.to_toml()).unwrap(), scenario);
}

#[test]
fn every_scenario_file_passes() {
    let files = list_directory(&get_scenario_directory())
        .filter(|path| path.is_dir())
        .flat_map(|path| list_directory(&path));
    let mut count = 0;
    for path in files {
        let scenario = read_scenario(&path);
        assert_seeds_pass(
            Some(&scenario),
            scenario.seed.into_iter().chain(0..3),
            &path.display().to_string(),
        );
        count += 1;
    }
    assert!(count > 0);
}

#[test]
fn seed_and_its_scenario_file_produce_identical_logs() {
    for seed in 0..6 {
        let file = Scenario::parse(&Scenario::from_seed(seed).to_toml()).unwrap();
        assert_eq!(
            assert_seeds_pass(None, [seed], "seed").digest,
            assert_seeds_pass(Some(&file), [seed], "file").digest
        );
    }
    assert_ne!(
        assert_seeds_pass(None, [0], "seed").digest,
        assert_seeds_pass(None, [1], "seed").digest
    );
}

const ONE_TASK: &str = "[[member]]\nid = 'ada'\n[graph]\ntasks = 1\n";

#[test]
fn failed_expectation_reports_seed_and_last_entries() {
    let scenario = Scenario::parse(&format!("{ONE_TASK}[expect]\nturns.ada = 2")).unwrap();
    let mut report = Report::default();
    report.simulate(Some(&scenario), 9);
    assert_eq!(report.failures[0].violation.rule, Rule::Expectation);
    let text = report.failures[0].to_string();
    for expected_text in ["Seed 9", "the turn count of ada is 1", "t0 completed in turn-1"] {
        assert!(text.contains(expected_text), "{text}");
    }
}

#[test]
fn scenario_errors_name_the_invalid_value() {
    let cases = [
        ("[expect]\ncount.event.turn_begun = 0", "event.turn_begun"),
        ("[expect]\nturns.bob = 0", "bob"),
        ("[[member]]\nid = 'bob'\nbehaviour = 'lazy'", "lazy"),
        ("[[member]]\nid = 'ada'", "Two members"),
        ("[work]\ndefect_percent = 101", "exceeds 100"),
        ("[work]\ncheck_function = true", "verification.check"),
        ("[verification]\nreviewers = ['bob']", "bob"),
        ("[[step]]\nat = '1000h'\nact = 'crash'", "30 days"),
        ("[[member]]\nid = 'bob'\nruns = 'remote'\ndeclares_secret = true", "in_process"),
        ("[[step]]\nat = '1m'\nact.call = { tool = 'task_make', arguments = {} }", "task_make"),
    ];
    for (invalid_text, expected_text) in cases {
        let error = Scenario::parse(&format!("{ONE_TASK}{invalid_text}")).unwrap_err().to_string();
        assert!(error.contains(expected_text), "{error}");
    }
}

fn run_dry_run(team: Team, tasks: Vec<TaskSpec>, failure_percent: u8) -> DryRunReport {
    simulate_ten_seeds(&Scenario { failure_percent, ..Scenario::from_team(team, tasks) })
}

fn simulate_ten_seeds(scenario: &Scenario) -> DryRunReport {
    let summaries: Vec<_> =
        (0..10).map(|seed| Simulation::run(scenario, seed).settled_summary.unwrap()).collect();
    DryRunReport::from_summaries(&summaries)
}

fn create_two_tasks() -> Vec<TaskSpec> {
    vec![TaskSpec::new("api", "Write it"), TaskSpec::new("docs", "Describe it").after(["api"])]
}

#[test]
fn dry_run_reports_time_and_turn_distributions() {
    let dry_run = run_dry_run(Team::new("docs").member("ada"), create_two_tasks(), 0);
    let (time, turns) = (dry_run.time.unwrap(), dry_run.turns.unwrap());
    assert_eq!((dry_run.finished, turns.min, turns.max), (10, 2, 2));
    // Each of the two turns takes from one to nine minutes.
    assert!(Span::minutes(2) <= time.min && time.min < time.max && time.max <= Span::minutes(19));
}

#[test]
fn dry_run_adds_the_duration_of_each_check() {
    let gates = Verification { workspace: true, check: Some("test".into()), ..Default::default() };
    let team = Team::new("docs").member("ada").with_verification(gates);
    let mut scenario = Scenario::from_team(team, create_two_tasks());
    (scenario.failure_percent, scenario.work.defect_percent) = (0, 0);
    scenario.work.check_time = Span::hours(2);
    let dry_run = simulate_ten_seeds(&scenario);
    let (time, turns) = (dry_run.time.unwrap(), dry_run.turns.unwrap());
    assert_eq!((dry_run.finished, turns.min, turns.max), (10, 2, 2));
    // The target and the two tasks are checked in sequence, each for one to three hours.
    assert!(Span::hours(3) <= time.min && time.max <= Span::minutes(9 * 60 + 19));
}

#[test]
fn dry_run_reports_stall_causes() {
    let list_stalls = |team, tasks, failure_percent| {
        let dry_run = run_dry_run(team, tasks, failure_percent);
        assert_eq!(dry_run.finished, 0);
        let list_ids = |ids: &[orgrun::TaskId]| orgrun::limits::format_list(ids, 5);
        Vec::from_iter(
            dry_run.stalls.iter().map(|stall| (stall.kind, stall.seeds, list_ids(&stall.task_ids))),
        )
    };
    let build_team = || Team::new("docs").member("ada").with_coordinator();
    assert_eq!(
        list_stalls(build_team(), create_two_tasks(), 100),
        [("members_exhausted", 10, "api".into())]
    );

    let mut ineligible_tasks = create_two_tasks();
    ineligible_tasks[1].eligible_member_ids.clear();
    assert_eq!(
        list_stalls(build_team(), ineligible_tasks, 0),
        [("no_eligible_member", 10, "docs".into())]
    );

    let limited_team =
        Team { policy: Policy { max_turns: Some(1), ..Policy::default() }, ..build_team() };
    assert_eq!(
        list_stalls(limited_team, create_two_tasks(), 0),
        [("max_turns", 10, String::new())]
    );
}
