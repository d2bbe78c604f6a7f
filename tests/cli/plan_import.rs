//! Importing plans through the command.

use serde_json::json;

use crate::harness::TestDirectory;

const TEAM: &str =
    "name = 't'\n[[member]]\nid = 'dev'\ncommand = ['sh', '-c', 'echo $ORGRUN_TASK >>done']\n";

#[test]
fn run_starts_only_the_listed_beads_issues_that_become_ready() {
    let directory = TestDirectory::new();
    let build_dependency = |kind, target| json!([{"type": kind, "depends_on_id": target}]);
    let issues = json!([
        {"id": "gate", "title": "Sign off", "issue_type": "gate"},
        {"id": "ship", "title": "Ship", "dependencies": build_dependency("blocks", "gate")},
        {"id": "legal", "title": "Enable billing", "status": "blocked"},
        {"id": "announce", "title": "Announce", "priority": 0, "dependencies": build_dependency("waits-for", "story")},
        {"id": "story", "title": "Build", "issue_type": "story"},
        {"id": "part", "title": "Build a part", "dependencies": build_dependency("parent-child", "story")},
    ]);
    directory.write("team.toml", TEAM);
    directory.write("issues.json", issues.to_string());
    let stderr = directory.expect_exit(0, "orgrun run team.toml --plan issues.json").stderr;
    assert_eq!(directory.read("done"), "part\nannounce\nstory\n");
    for id in ["gate", "ship", "legal"] {
        assert!(stderr.contains(&format!("(1): {id}.")), "{stderr}");
    }
}

#[test]
fn plan_reports_the_invalid_value_of_a_team_file() {
    let directory = TestDirectory::new();
    directory.write("team.toml", format!("{TEAM}count = 0\n"));
    let stderr = directory.expect_exit(1, "orgrun plan team.toml").stderr;
    assert!(stderr.contains("team.toml:5:9: `count` is less than 1"), "{stderr}");
}

#[test]
fn unknown_preset_is_reported_with_its_line_and_the_registered_presets() {
    let directory = TestDirectory::new();
    directory.write("team.toml", "name = 't'\n[[member]]\nid = 'dev'\npreset = 'cloud'\n");
    for subcommand in ["plan", "run"] {
        let stderr = directory.expect_exit(1, &format!("orgrun {subcommand} team.toml")).stderr;
        let expected = r#"team.toml:4:10: Unknown preset "cloud". Use one of claude, codex"#;
        assert!(stderr.contains(expected), "{stderr}");
    }
}

#[test]
fn plan_reads_a_team_file_from_a_pipe() {
    let directory = TestDirectory::new();
    directory.write("team.toml", format!("{TEAM}[[task]]\nid = 'a'\nsubject = 'A'\n"));
    assert_eq!(
        directory.expect_json("cat team.toml | orgrun plan /dev/stdin --json")["tasks"][0]["id"],
        "a"
    );
}
