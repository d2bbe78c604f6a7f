//! Suggested commands work as printed: they name the right run and the right store.

use crate::harness::TestDirectory;

const TEAM: &str = "name = 'r'\n[policy]\nmax_turns = 1\n[[member]]\nid = 'dev'\ncommand = ['true']\n\
    [[task]]\nid = 'a'\nsubject = 'A'\n[[task]]\nid = 'b'\nsubject = 'B'\n";

#[test]
fn commands_name_the_fork_and_the_data_directory_and_are_not_stored() {
    let directory = TestDirectory::new();
    directory.write("team.toml", TEAM);
    directory.expect_exit(3, "orgrun run team.toml --data 'my data'");
    assert!(!directory.expect_success("orgrun export --data 'my data'").contains("orgrun resume"));
    directory.expect_success("orgrun fork --name copy --data 'my data'");

    let expected =
        "orgrun policy copy max_turns=2 --data='my data' && orgrun resume copy --data='my data'";
    let view = directory.expect_json("orgrun status copy --json --data 'my data'");
    assert_eq!(view["needs_user"][0]["command"], expected);
    assert!(view["user_mail"][0]["text"].as_str().unwrap().ends_with(expected), "{view}");
    for command in ["status", "why", "report", "replay"] {
        let output = directory.expect_success(&format!("orgrun {command} copy --data 'my data'"));
        assert!(output.contains(expected), "{command}: {output}");
    }
    directory.expect_success(expected);
    assert_eq!(
        directory.expect_json("orgrun status copy --json --data 'my data'")["status"],
        "working"
    );
}

#[test]
fn hints_of_the_cli_carry_the_data_directory() {
    let directory = TestDirectory::new();
    let stderr = directory.expect_exit(0, "orgrun demo --pace 1ms --data 'my data'").stderr;
    let commands: Vec<_> = stderr.lines().last().unwrap().split('`').skip(1).step_by(2).collect();
    let expected =
        ["report", "log", "ui"].map(|name| format!("orgrun {name} demo --data='my data'"));
    assert_eq!(commands, expected);
    assert!(directory.expect_success(commands[0]).contains("local-index"));

    let stdout = directory.expect_success("orgrun init --shell 'my team.toml' --data 'my data'");
    directory.expect_success(stdout.split_once("Next: ").unwrap().1);
    assert_eq!(
        directory.expect_json("orgrun status team --json --data 'my data'")["status"],
        "idle"
    );

    let stderr =
        directory.expect_exit(0, "orgrun log team --kind run_archived --data 'my data'").stderr;
    assert_eq!(directory.expect_json(stderr.split('`').nth(1).unwrap())["run"], "team");
}
