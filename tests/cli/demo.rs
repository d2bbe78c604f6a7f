//! The `demo` command.

use crate::harness::{TestDirectory, assert_contains, find_command};

const COMMON_LINES: [&str; 6] = [
    "failed: 503",
    "widget failed the check",
    "TODO: handle an empty query",
    "index given up",
    "replaced index with local-index",
    "demo is idle: 9 of 10",
];

/// Returns the command that runs the demo with only `programs` on its `PATH`.
fn format_demo_command(directory: &TestDirectory, programs: &str) -> String {
    directory.expect_success(&format!(
        "rm -rf bin; mkdir bin; for name in orgrun {programs}; do ln -s $(command -v $name) bin/; done"
    ));
    "PATH=$PWD/bin orgrun demo --pace 1ms".into()
}

#[test]
fn demo_catches_unfinished_work_and_resolves_a_conflict_without_bubblewrap() {
    let directory = TestDirectory::new();
    let command = format_demo_command(&directory, "git sh grep");
    for _ in 0..2 {
        let output = directory.expect_success(&command);
        assert_contains(&output, &COMMON_LINES);
        assert_contains(&output, &["returned for a conflict", "is reworking"]);
        let history =
            directory.expect_success(find_command(&output, "git -C .orgrun/orgrun-demo/site log"));
        assert_eq!(history.lines().count(), 10, "{history}");
        assert!(output.ends_with(&history), "{output}");
    }
    let run_git = |arguments| format!("git -C .orgrun/orgrun-demo/site {arguments}");
    assert_eq!(
        directory.expect_success(&run_git("show orgrun/demo:features.txt")),
        "api pages ranking\n"
    );
    assert_eq!(directory.expect_success(&run_git("log -p -G 'TODO: |<<<' orgrun/demo")), "");
    assert_contains(
        &directory.expect_success("orgrun task diff widget"),
        &["+Build the search box"],
    );
}

#[test]
fn demo_runs_without_git_and_replaces_a_demo_that_had_it() {
    let directory = TestDirectory::new();
    directory.expect_success("orgrun demo --pace 1ms");
    let output = directory.expect_exit(0, &format_demo_command(&directory, ""));
    assert_contains(&output.stdout, &COMMON_LINES);
    assert_contains(&output.stderr, &["git is not usable"]);
    assert!(!output.stdout.contains("merged"), "{output:?}");
}

#[test]
fn demo_keeps_another_run_of_its_name() {
    let directory = TestDirectory::new();
    directory.write("team.toml", "name = 'demo'\nmember = [{ id = 'dev', command = ['true'] }]");
    directory.expect_success("orgrun run team.toml");
    directory.expect_exit(1, "orgrun demo --pace 1ms");
    assert_eq!(directory.expect_json("orgrun status --json")["members"][0]["id"], "dev");
}

#[test]
fn demo_replaces_a_demo_that_was_killed() {
    let directory = TestDirectory::new();
    let mut host = directory.spawn("orgrun demo --pace 50ms");
    // The log entry of this line also starts a merge, which an archive must wait for.
    host.wait_for_line("mockup passed the check");
    drop(host);
    assert_contains(&directory.expect_success("orgrun demo --pace 1ms"), &COMMON_LINES);
}
