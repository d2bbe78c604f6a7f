//! How commands and reports show a task's commit, files and check.

use serde_json::json;

use crate::harness::{TestDirectory, assert_contains, find_command};

const TEAM: &str = r#"name = "t"
member = [{ id = "dev", command = ["sh", "-c", "$ORGRUN_DATA/../work.sh"] }]
task = [
    { id = "merged", subject = "Add a file" },
    { id = "unchanged", subject = "Change nothing" },
    { id = "waiting", subject = "Add another file", approval = "before_completion" },
]

[workspace]
repository = "app"
directory = "checkouts"

[verify]
check = ["sh", "-c", "seq 5000; ! grep -rs BROKEN *"]

[sandbox]
enabled = false
"#;
const WORK: &str = r#"#!/bin/sh
case $ORGRUN_TASK-$ORGRUN_REASON in
    merged-rework) printf 'fixed \033[2J\n' > '<b>a.txt';;
    merged-*) echo BROKEN > '<b>a.txt';;
    waiting-*) echo pending > b.txt;;
esac
"#;

fn create_project(team: &str) -> TestDirectory {
    let directory = TestDirectory::new();
    directory.write("team.toml", team);
    directory.write("draft", WORK);
    directory.expect_success(
        "cp draft work.sh && chmod +x work.sh && git init -q app && cd app && git config user.name Test \
         && git config user.email test@example.com && touch README && git add . && git commit -qm Start",
    );
    directory
}

#[test]
fn reports_link_each_task_to_its_commit_files_and_check() {
    let directory = create_project(TEAM);
    let output = directory.expect_exit(3, "orgrun run team.toml").stdout;
    let commit = directory.expect_success("git -C app rev-parse orgrun/t").trim().to_owned();
    let merged_line = format!("merged completed, merged as {}", &commit[..12]);
    let lines =
        ["merged failed the check", &merged_line, "unchanged completed, and changed no file"];
    assert_contains(&output, &lines);
    assert_contains(
        &output,
        &["\n    git -C app merge orgrun/t\n", "orgrun approve waiting --run t"],
    );
    assert_contains(
        &directory.expect_success("orgrun status"),
        &["Target: orgrun/t at", "submitted (approval)"],
    );

    let report = directory.expect_json("orgrun report --json");
    let rows = report["tasks"].as_array().unwrap().iter().map(|task| {
        let work = &task["work"];
        json!([work["outcome"], work["changed_files"], work["check"]["status"]])
    });
    let expected = json!([
        ["merged", ["<b>a.txt"], "passed"],
        ["unchanged", [], "passed"],
        ["unmerged", ["b.txt"], "passed"]
    ]);
    assert_eq!(json!(Vec::from_iter(rows)), expected);
    assert_eq!(report["tasks"][0]["work"]["revision"], commit);
    for option in ["", "--markdown", "--html"] {
        let report = directory.expect_success(&format!("orgrun report {option}"));
        let commands =
            ["orgrun task diff merged --run t", "orgrun task show --check-output merged --run t"];
        assert_contains(&report, &commands);
        assert_contains(
            &report,
            &[&commit[..12], "Changed no file", "Unmerged work is saved", " merge orgrun/t"],
        );
        assert!(
            option == "--html" || report.ends_with("\n    git -C app merge orgrun/t\n"),
            "{report}"
        );
        assert!(option.is_empty() || !report.contains("<b>a.txt"), "{report}");
    }

    directory.expect_success("orgrun task add Later");
    let restart = directory.expect_exit(3, "orgrun run team.toml");
    assert!(!restart.stderr.contains("orgrun retry"), "{restart:?}");
    assert!(restart.stdout.matches("checking the target").count() <= 1, "{restart:?}");

    let log = directory.expect_success("orgrun log --task merged --kind task_submitted");
    let resubmission_seq = log.lines().last().unwrap().split_whitespace().next().unwrap();
    let report = directory.expect_json(&format!("orgrun report --json --at {resubmission_seq}"));
    assert_eq!(
        report["tasks"][0]["work"]["check"],
        json!(null),
        "the failure is an earlier submission's"
    );

    let report = directory.expect_success("cd app && orgrun report --data ../.orgrun");
    assert!(report.ends_with("\n    git merge orgrun/t\n"), "{report}");
    directory.expect_success(find_command(&output, "git -C app merge"));
    assert_eq!(directory.read("app/<b>a.txt"), "fixed \u{1b}[2J\n");
}

#[test]
fn diffs_and_check_outputs_are_the_same_with_and_without_a_host() {
    let directory = create_project(TEAM);
    directory.expect_exit(3, "orgrun run team.toml");
    let check_commands = || {
        let diff = directory.expect_exit(0, "orgrun task diff merged");
        assert_contains(&diff.stdout, &["+fixed \\u{1b}[2J\n"]);
        assert_contains(&diff.stderr, &["is merged as commit"]);
        assert_contains(
            &directory.expect_success("orgrun task diff merged --turn 1"),
            &["+BROKEN"],
        );
        assert_contains(
            &directory.expect_success("orgrun task diff waiting --stat"),
            &["b.txt | 1 +"],
        );
        assert_eq!(directory.expect_success("orgrun task diff unchanged"), "");
        directory.expect_exit(1, "orgrun task diff waiting --turn 1");

        let output = directory.expect_exit(0, "orgrun task show merged --check-output --turn 1");
        assert_contains(&output.stdout, &["1\n2\n3\n4\n", "5000\n<b>a.txt:BROKEN"]);
        assert_contains(&output.stderr, &["failed the check"]);
    };
    check_commands();
    let mut host = directory.spawn("orgrun serve");
    host.wait_for_line("Serving");
    check_commands();
    drop(host);

    let output = directory.expect_exit(0, "orgrun approve waiting");
    assert_contains(&output.stderr, &["No host is running"]);
    directory.expect_success("orgrun task cancel waiting");
    assert_eq!(directory.expect_json("orgrun task diff waiting --json")["state"], "saved");
    assert_contains(&directory.expect_success("orgrun report"), &["waiting: Unmerged work"]);

    directory.expect_success("orgrun export > export.jsonl");
    let output =
        directory.expect_exit(0, "orgrun task show merged --check-output --file export.jsonl");
    assert!(
        output.stdout.ends_with("5000\n") && output.stderr.contains("that the log keeps"),
        "{output:?}"
    );
}

#[test]
fn flaky_check_is_reported() {
    let directory = TestDirectory::new();
    let team = "name = 't'\nmember = [{ id = 'dev', command = ['true'] }]\ntask = [{ id = 'a', subject = 'A' }]\n\
        [verify]\ncheck = ['sh', '-c', '! mkdir tried']";
    directory.write("team.toml", team);
    let output = directory.expect_success("orgrun run team.toml");
    assert_contains(&output, &["a passed the check, which is flaky", "The check is flaky"]);
    for command in ["status", "report", "report --html", "log", "task show a"] {
        assert_contains(&directory.expect_success(&format!("orgrun {command}")), &["is flaky"]);
    }
}
