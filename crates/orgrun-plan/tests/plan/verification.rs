use std::time::Duration;

use orgrun_core::{Approval, Verification};
use orgrun_plan::TeamFile;
use serde_json::json;

use crate::*;

/// `text` starts at line 3.
fn read_team_file(text: &str) -> Result<TeamFile, FileError> {
    let directory = tempfile::tempdir().unwrap();
    let members = "member = [{ id = 'dev', count = 2, preset = 'claude' }]";
    std::fs::write(directory.path().join("team"), format!("name = 'app'\n{members}\n{text}"))
        .unwrap();
    TeamFile::read(directory.path().join("team"))
}

#[test]
fn every_key_is_read_and_only_the_gates_enter_the_team() {
    let file = read_team_file(
        r#"[workspace]
        repository = "app"
        Branch = "work"
        setup = ["npm", "ci"]
        copy = ["./.env"]
        directory = "/checkouts"
        [verify]
        check = [["./lint.sh"], ["sh", "-c", "npm test"]]
        check_timeout = "90s"
        require_passing_base = false
        reviewers = ["dev-2"]
        approval = "Before_Completion"
        protected_paths = [".github/**"]
        max_rounds = 5"#,
    )
    .unwrap();
    let expected = Verification {
        workspace: true,
        check: Some("./lint.sh && sh -c 'npm test'".into()),
        require_passing_base: false,
        reviewers: vec!["dev-2".into()],
        approval: Approval::BeforeCompletion,
        max_rounds: 5,
    };
    assert_eq!(file.team.verification, Some(expected));
    assert_eq!(file.check.commands, [&["./lint.sh"][..], &["sh", "-c", "npm test"]]);
    assert_eq!(file.check.timeout, Duration::from_secs(90));
    assert_eq!(file.check.protected_paths, [".github/**"]);
    let workspace = file.workspace.unwrap();
    assert_eq!(workspace.repository, file.directory.join("app"));
    assert_eq!(
        (workspace.branch, workspace.directory),
        (Some("work".into()), Some("/checkouts".into()))
    );
    assert_eq!(
        (workspace.setup, workspace.copy),
        (vec![vec!["npm".into(), "ci".into()]], vec![".env".into()])
    );
}

#[test]
fn an_empty_workspace_table_has_the_defaults_and_lets_presets_omit_cwd() {
    let file = read_team_file("[workspace]").unwrap();
    assert_eq!(
        file.team.verification,
        Some(Verification { workspace: true, ..Verification::default() })
    );
    assert_eq!(file.check.timeout, Duration::from_mins(30));
    assert_eq!(file.workspace.unwrap().repository, file.directory);
    assert_error(&read_team_file("[verify]").unwrap_err(), 2, "would edit the same directory");
}

#[test]
fn invalid_values_are_rejected_at_their_line() {
    for (table, line, expected) in [
        ("workspace", "brnach = 'a'", "branch"),
        ("workspace", "setup = 'npm ci'", "No shell splits"),
        ("workspace", "copy = ['../.env']", "not a path inside the repository"),
        ("workspace", "copy = ['/etc/passwd']", "not a path inside the repository"),
        ("workspace", "copy = ['.']", "not a path inside the repository"),
        ("verify", "check = []", "The command is empty"),
        ("verify", "check = [['a'], 'b']", "No shell splits"),
        ("verify", "check_timeout = '0s'", "must be at least"),
        ("verify", "reviewers = ['nobody']", "no member's id or role"),
        ("verify", "reviewers = ['*']", "Name them"),
        ("verify", "approval = 'always'", "Use none, before_start"),
        ("verify", "max_rounds = 0", "Raise it"),
        ("verify", "protected_paths = ['a']", "no effect without [workspace]"),
    ] {
        assert_error(&read_team_file(&format!("[{table}]\n{line}")).unwrap_err(), 4, expected);
    }
    let error = read_team_file("[workspace]\n[coordinator]\ncommand = ['a']\ncwd = '{member}'")
        .unwrap_err();
    assert_error(&error, 6, "each agent has its own checkout");
}

#[test]
fn a_task_can_require_an_approval() {
    let plan = parse_plan(
        "task = [{ subject = 'a', approval = 'before_start' }, { subject = 'b', approval = 'none' }]",
    );
    assert_eq!(
        [plan.tasks[0].approval, plan.tasks[1].approval],
        [Some(Approval::BeforeStart), None]
    );
    assert_error(
        &get_parse_error("[[task]]\nsubject = 'a'\napproval = 'yes'"),
        3,
        "Unknown approval",
    );
}

#[test]
fn a_request_may_set_reviewers_and_approval_but_no_command_or_path() {
    let read_request = |key: &str, value| {
        let request = json!({"name": "app", "members": [{"id": "dev"}], key: value});
        TeamFile::from_request(request.to_string().as_bytes())
    };
    let (team, _) =
        read_request("verify", json!({"reviewers": ["dev"], "approval": "both"})).unwrap();
    assert_eq!(team.verification.unwrap().approval, Approval::Both);
    assert_error(
        &read_request("workspace", json!({})).unwrap_err(),
        1,
        "can't be sent in a request",
    );
    assert_error(
        &read_request("verify", json!({"check": ["a"]})).unwrap_err(),
        1,
        "can't be sent in a request",
    );
}
