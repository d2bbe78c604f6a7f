//! What a check sees, and who is told when it fails.

use super::*;

#[test]
fn a_false_claim_of_success_returns_with_the_files_and_the_check_output() {
    let project = Project::new("");
    let check = project.create_check("seq 5000; ! grep -H broken *.txt");
    let agent = "case $ATTEMPT in 1) echo broken > a.txt;; 2) sed s/broken/fixed/ a.txt > b; mv b a.txt;; esac";
    project.write_team(1, "a", &check, agent);
    let view = project.run_team(0);

    assert_contains(project.0.read("prompt-a-2"), "a.txt:broken");
    assert_eq!(project.read_target_file("a.txt"), "fixed\n");
    assert_eq!(project.list_merged_tasks(), ["a"]);
    let job = &view["tasks"][0]["submissions"][0]["check"]["job"];
    let job = serde_json::from_value(job.clone()).unwrap();
    let path = orgrun_git::get_check_output_path(
        &project.0.path("repository/.orgrun"),
        &"app".into(),
        job,
    );
    let output = std::fs::read_to_string(path).unwrap();
    assert!(output.starts_with("1\n2\n") && output.contains("5000\na.txt:broken"));
}

#[test]
fn a_file_that_was_left_out_of_the_commit_fails_the_check() {
    let project = Project::new("echo '*.local' > .gitignore");
    let check = project.create_check("[ ! -e needs ] || cat $(cat needs)");
    let agent = "case $ATTEMPT in 1) name=data.local;; *) name=data;; esac; touch $name; echo $name > needs";
    project.write_team(1, "a", &check, agent);
    assert_eq!(project.run_team(0)["turns_started"], 2);
    assert_eq!(project.list_target_files(), ".gitignore data needs shared.txt");
}

#[test]
fn a_check_keeps_its_ignored_files_and_its_other_changes_are_undone() {
    let project = Project::new("echo cache > .gitignore");
    let check = project.create_check(
        r#"set -e; [ -z "$(git status --porcelain)" ]; grep -qx start shared.txt
        echo run >> cache; cp cache "$ROOT/cache"; echo changed > shared.txt; touch coverage.xml"#,
    );
    project.write_team(1, "a b<a", &check, "touch $ORGRUN_TASK");
    assert_eq!(project.run_team(0)["turns_started"], 2);
    assert_eq!(project.count_lines("cache"), 3);
    assert_eq!(project.list_target_files(), ".gitignore a b shared.txt");
}

#[test]
fn a_check_that_cannot_run_passes_nothing_and_costs_no_round() {
    let project = Project::new("");
    project.expect_success("printf '#!/bin/sh\\n' > ../draft; cp ../draft ../checker; chmod +x ../checker; cp ../checker ../.bin");
    project.write_team(
        1,
        "a",
        "[verify]\ncheck = ['checker']\nmax_rounds = 1",
        r#"touch a; rm "$ROOT/.bin/checker""#,
    );
    let view = project.run_team(3);
    assert_contains(&view["problems"], "checker cannot be started");
    assert_eq!(join_task_fields(&view, "/status"), "submitted");
    assert!(project.list_merged_tasks().is_empty());

    project.expect_success("cp ../checker ../.bin");
    assert_eq!(project.run_team(0)["turns_started"], 1);
    assert_eq!(project.list_merged_tasks(), ["a"]);
}

#[test]
fn a_relative_check_is_the_checkouts_and_a_timeout_fails_it() {
    let project = Project::new(
        r"printf '#!/bin/sh\n[ ! -e slow ] || exec sleep 600\n' > draft; cp draft test.sh; rm draft; chmod +x test.sh",
    );
    // The user's uncommitted copy would fail.
    project.expect_success("echo 'exit 1' >> test.sh");
    let settings =
        "[verify]\ncheck = [['true'], ['./test.sh']]\ncheck_timeout = '2s'\nmax_rounds = 1";
    project.write_team(1, "a", settings, "touch slow");
    let view = project.run_team(3);
    assert_contains(
        &view["tasks"][0]["submissions"][0]["check"]["output"],
        "`./test.sh` timed out",
    );
    assert!(project.list_merged_tasks().is_empty());
}

#[test]
fn only_passes_are_cached_and_only_for_the_same_commands() {
    let project = Project::new("");
    let check = project.create_check(r#"[ -e "$ROOT/healthy" ]"#);
    project.write_team(1, "a", &check, "touch a");
    project.run_team(3);
    let failure_count = project.count_lines("checks");

    project.0.write("healthy", "");
    project.run_team(0);
    assert_eq!(project.count_lines("checks"), failure_count + 2);
    project.write_team(1, "a idle", &check, "");
    project.run_team(0);
    assert_eq!(project.count_lines("checks"), failure_count + 2);
    project.write_team(1, "a idle other", &format!("setup = ['true']\n{check}"), "");
    project.run_team(0);
    assert_eq!(project.count_lines("checks"), failure_count + 3);
}

#[test]
fn a_failing_base_starts_no_turn_until_the_users_fix_enters_the_target() {
    let project = Project::new("touch broken");
    let check = project.create_check("! ls broken");
    project.write_team(1, "a", &check, "touch a");
    let view = project.run_team(3);
    assert_eq!(view["turns_started"], 0);
    assert_contains(&view["problems"], "broken");

    project.expect_success("git rm -q broken; git commit -qm Fix");
    assert_eq!(project.run_team(0)["turns_started"], 1);
    assert_eq!(project.expect_success("git log --format=%s orgrun/app"), "Do a\nFix\nStart\n");
}

#[test]
fn the_first_task_may_create_the_check_if_the_base_need_not_pass() {
    let project = Project::new("");
    let settings = "[verify]\ncheck = ['ls', 'tests']\nrequire_passing_base = false";
    project.write_team(2, "a b", settings, "mkdir -p tests; touch tests/$ORGRUN_TASK");
    assert_eq!(project.run_team(0)["turns_started"], 2);
    assert_eq!(project.list_target_files(), "shared.txt tests/a tests/b");
}

#[test]
fn without_a_workspace_the_check_runs_in_the_authors_directory() {
    let directory = TestDirectory::new();
    directory.write(
        "team.toml",
        r#"name = "app"
        member = [{ id = "dev", cwd = "work/{member}", command = ["sh", "-c", "echo x >> attempts"] }]
        task = [{ subject = "Try twice" }]
        verify = { check = ["sh", "-c", "[ $(wc -l < attempts) = 2 ]"] }"#,
    );
    let view = directory.expect_json("orgrun run team.toml --json");
    assert_eq!(
        (&view["turns_started"], &view["tasks"][0]["status"]),
        (&2.into(), &"completed".into())
    );
}
