//! The checks of a team file's programs before any turn.

use super::*;
use crate::prepare_programs;

#[test]
fn unusable_program_or_working_directory_is_rejected_with_the_cause() {
    let directory = TestDirectory::new();
    directory.run_shell(r"touch plain; printf '#!/bin/sh\r\ntrue\r\n' >windows; chmod +x windows");
    for (keys, cause) in [
        ("command = ['no-such-program']", "is not on the PATH"),
        ("command = ['sh']\nenv = { PATH = 'empty' }", "is not on the PATH"),
        ("preset = 'codex'\nenv = { PATH = 'empty' }", "codex cannot be started"),
        ("command = ['./missing']", "no such file"),
        ("command = ['./plain']", "chmod +x"),
        ("command = ['./windows']", "Windows line endings"),
        ("command = ['true']\ncwd = 'nowhere'", "nowhere does not exist"),
        ("command = ['true']\ncwd = 'plain/{member}'", "plain/ada cannot be created"),
    ] {
        let team_file = directory.write_team_file(&format!("[[member]]\nid = 'ada'\n{keys}"));
        let error = prepare_programs(&team_file).unwrap_err().to_string();
        assert!(error.starts_with("agent ada: ") && error.contains(cause), "{error}");
    }
    assert!(!directory.path("nowhere").exists());
}

#[test]
fn member_directories_are_created_and_the_members_own_path_is_searched() {
    let directory = TestDirectory::new();
    directory.run_shell(r"mkdir bin; printf '#! /bin/sh -e\n' >bin/work; chmod +x bin/work");
    let team_file = directory.write_team_file(
        "[[member]]\nid = 'dev'\ncount = 2\ncommand = ['work']\ncwd = 'trees/{member}'\n\
         env = { PATH = '../../bin' }",
    );
    prepare_programs(&team_file).unwrap();
    assert!(directory.path("trees/dev-1").is_dir() && directory.path("trees/dev-2").is_dir());
}

#[tokio::test]
async fn deleted_member_directory_is_recreated_for_the_next_turn() {
    let ada = format_member("ada", r#"echo "${PWD##*/}"; rmdir "$PWD""#);
    let second_task = TASK.replace("'a'", "'b'");
    let directory = TestDirectory::new();
    let mut host = directory.launch(&format!("{ada}cwd = '{{member}}'\n{TASK}{second_task}")).await;
    assert_eq!(host.wait_for_turn_end().await, TurnEnd::completed("ada"));
    assert_eq!(host.wait_for_turn_end().await, TurnEnd::completed("ada"));
}
