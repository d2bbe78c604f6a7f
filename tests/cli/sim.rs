//! `orgrun sim`.

use crate::harness::TestDirectory;

#[test]
fn separate_processes_produce_identical_logs() {
    let directory = TestDirectory::new();
    let report = directory.expect_json("orgrun sim --seeds 3..8 --json");
    assert_eq!((report["seeds"].as_u64(), &report["failures"]), (Some(5), &serde_json::json!([])));
    assert_eq!(report, directory.expect_json("orgrun sim --seeds 3..8 --json"));
    assert_ne!(report["digest"], directory.expect_json("orgrun sim --seed 3 --json")["digest"]);
    assert!(!directory.path(".orgrun").exists());
    let summary = directory.expect_exit(0, "orgrun sim --seeds 3..8").stdout;
    assert!(summary.contains(&format!("log entries  {}\n", report["commits"])), "{summary}");
}

#[test]
fn failure_exits_with_status_1_and_saves_a_replayable_log() {
    let directory = TestDirectory::new();
    let scenario = "member = [{ id = 'ada' }]\r\ngraph.tasks = 2\r\nexpect.turns.ada = 3\r\n";
    directory.write("wrong.toml", format!("\u{feff}{scenario}"));
    let output = directory.expect_exit(1, "orgrun sim wrong.toml --seed 4 --save log.jsonl");
    assert!(output.stdout.contains("Seed 4 violated the rule"), "{output:?}");
    assert_eq!(directory.expect_json("orgrun --file log.jsonl status --json")["turns_started"], 2);
}

#[test]
fn save_never_overwrites_a_file() {
    let directory = TestDirectory::new();
    directory.expect_success(
        "orgrun demo --pace 1ms && orgrun export > backup.jsonl && orgrun init --shell",
    );
    for name in ["backup.jsonl", "team.toml"] {
        let contents = directory.read(name);
        let output = directory.expect_exit(1, &format!("orgrun sim --seed 1 --save {name}"));
        assert!(output.stderr.contains("the file exists"), "{output:?}");
        assert_eq!(directory.read(name), contents);
    }
}

#[test]
fn dry_run_starts_no_command() {
    let directory = TestDirectory::new();
    directory
        .write("team.toml", "name = 'docs'\n[[member]]\nid = 'ada'\ncommand = ['touch', 'ran']");
    directory.write("plan.toml", "[[task]]\nid = 'api'\nsubject = 'Write the API'");
    let report = directory
        .expect_json("orgrun sim --team team.toml --plan plan.toml --failure-percent 0 --json");
    assert_eq!(report["rehearsal"]["finished"], 100);
    assert_eq!(report["rehearsal"]["turns"]["max"], 1);
    assert!(!directory.path("ran").exists());
    assert!(directory.expect_exit(1, "orgrun sim --team team.toml").stderr.contains("--plan"));
    assert!(directory.expect_exit(1, "orgrun sim team.toml").stderr.contains("--team"));
}

#[test]
fn dry_run_counts_the_time_of_the_check() {
    let directory = TestDirectory::new();
    let team = "name = 'docs'\nplan = 'plan.toml'\n[[member]]\nid = 'ada'\ncommand = ['true']\n";
    directory.write("unchecked.toml", team);
    directory.write("team.toml", format!("{team}[verify]\ncheck = ['touch', 'ran']").as_str());
    directory.write("plan.toml", "[[task]]\nid = 'api'\nsubject = 'Write the API'");
    let options = "--seeds 0..5 --failure-percent 0 --defect-percent 0 --check-time 10h --json";
    let report = directory.expect_json(&format!("orgrun sim --team team.toml {options}"));
    let min_time: orgrun::Span =
        serde_json::from_value(report["rehearsal"]["time"]["min"].clone()).unwrap();
    assert!(min_time >= orgrun::Span::hours(5), "{report}");
    assert_eq!(report["rehearsal"]["turns"]["max"], 1);
    assert!(!directory.path("ran").exists());
    let output = directory.expect_exit(1, &format!("orgrun sim --team unchecked.toml {options}"));
    assert!(output.stderr.contains("[verify]"), "{output:?}");
}

#[test]
fn invalid_arguments_exit_with_status_2() {
    let directory = TestDirectory::new();
    for arguments in ["--seeds 5..5", "--seeds many", "--seed 1 --seeds 1..2", "--plan plan.toml"] {
        directory.expect_exit(2, &format!("orgrun sim {arguments}"));
    }
}
