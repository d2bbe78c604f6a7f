//! Selection of the run that a command operates on.

use serde_json::{Value, json};

use crate::harness::TestDirectory;

fn write_team(directory: &TestDirectory, name: &str, tasks: Value) {
    let command = ["sh", "-c", "echo $ORGRUN_RUN/$ORGRUN_TASK >> executed"];
    let team = json!({"name": name, "member": [{"id": "dev", "command": command}], "task": tasks});
    directory.write(&format!("{name}.json"), team.to_string());
}

#[test]
fn destructive_command_requires_the_run_name_when_the_demo_exists() {
    let directory = TestDirectory::new();
    directory
        .expect_success("orgrun demo --pace 1ms && orgrun init --shell && orgrun run team.toml");
    for command in ["archive", "delete", r#"call task_cancel '{"id": "survey"}'"#] {
        let error = directory.expect_exit(2, &format!("orgrun {command}")).stderr;
        assert!(error.contains("name one: demo, team"), "{command}: {error}");
    }
    assert_eq!(directory.expect_json("orgrun status --json")["status"], "idle");
    directory.expect_success("orgrun archive team");
    directory.expect_exit(2, "orgrun delete");
    directory.expect_success("orgrun delete team && orgrun archive && orgrun delete");
}

#[test]
fn unknown_subcommand_never_suggests_a_destructive_one() {
    let directory = TestDirectory::new();
    for subcommand in ["approve", "achieve", "delegate", "complete", "select"] {
        let error = directory.expect_exit(2, &format!("orgrun {subcommand}")).stderr;
        assert!(!error.contains("archive") && !error.contains("delete"), "{error}");
    }
    assert!(directory.expect_exit(2, "orgrun stauts").stderr.contains("'status'"));
}

#[test]
fn name_option_launches_a_separate_run_and_continues_it() {
    let directory = TestDirectory::new();
    write_team(&directory, "t", json!([{"id": "1", "subject": "Billing"}]));
    directory.expect_success("orgrun run t.json");
    for _ in 0..2 {
        assert_eq!(
            directory.expect_json("orgrun run t.json --name second --json")["run"],
            "second"
        );
    }
    assert_eq!(directory.read("executed"), "t/1\nsecond/1\n");
    directory.expect_exit(2, "orgrun run t.json --name third --run t");
    directory.expect_exit(1, "orgrun run t.json --name ../third");
    assert_eq!(directory.expect_json("orgrun list --json")["runs"].as_array().unwrap().len(), 2);
}

#[test]
fn serve_skips_an_archived_team_and_runs_the_others() {
    let directory = TestDirectory::new();
    for name in ["old", "new"] {
        write_team(&directory, name, json!([{"id": "a", "subject": "Work"}]));
    }
    directory.expect_success("orgrun run old.json && orgrun archive old");
    let mut host = directory.spawn("orgrun serve old.json new.json 2>&1");
    assert!(host.wait_for_line("skipped team old").contains("archived"));
    host.wait_for_line("Serving");
    directory.spawn("orgrun log new --follow").wait_for_line("completed");
    assert_eq!(directory.read("executed"), "old/a\nnew/a\n");
}
