//! What `fork`, `restore` and `delete` do with a run's code.

use super::*;

const COLLECT_GARBAGE: &str = "git reflog expire --expire=now --all; git gc -q --prune=now";

/// Runs a team whose task `a` is merged, and whose task `b` fails after it has written a file.
fn create_project_with_unmerged_work() -> Project {
    let project = Project::new("");
    let agent = r#"touch $ORGRUN_TASK; [ $ORGRUN_TASK = a ] || orgrun call task_fail '{"reason": "Stuck"}'"#;
    project.write_team(1, "a b<a", &project.create_check(""), agent);
    project.run_team(3);
    project
}

#[test]
fn a_fork_gets_its_own_target_at_the_originals_commit_of_that_time() {
    let project = Project::new("");
    project.write_team(1, "a b<a", "branch = 'work'", "echo $ORGRUN_RUN > $ORGRUN_TASK");
    project.run_team(0);
    let first_merge = project.expect_success("orgrun log --json | grep -m1 task_completed");
    let seq = &serde_json::from_str::<Value>(&first_merge).unwrap()["seq"];

    // The second fork stands for one that was made over HTTP: its host creates its branch.
    project.expect_success("git branch orgrun/late main");
    assert_contains(
        project.expect_success(&format!("orgrun fork app --at {seq} --name early")),
        "orgrun/early",
    );
    assert_eq!(project.expect_success("git log --format=%s orgrun/early"), "Do a\nStart\n");
    project.expect_success(&format!(
        "mv .orgrun/orgrun-git/app ..; orgrun fork app --at {seq} --name late; mv ../app .orgrun/orgrun-git"
    ));
    for (run, branch) in [("early", "orgrun/early"), ("late", "orgrun/late.2")] {
        project.expect_success(&format!("orgrun resume {run} && orgrun run team.toml --run {run}"));
        assert_eq!(
            project.expect_success(&format!("git show {branch}:a {branch}:b")),
            format!("app\n{run}\n")
        );
    }
    assert_eq!(project.expect_success("git show work:b"), "app\n");
    project.expect_success("orgrun fork app --at 2 --name first");
    assert_eq!(project.expect_success("git log --format=%s orgrun/first"), "Start\n");
}

#[test]
fn delete_names_unmerged_work_and_keeps_the_target_and_a_forks_revisions() {
    let project = create_project_with_unmerged_work();
    let revision = project.get_view()["tasks"][1]["revision"].as_str().unwrap().to_owned();
    project.expect_exit(1, "orgrun delete app");
    project.expect_success("orgrun fork app --name copy; orgrun archive app");

    let output = project.expect_exit(0, "orgrun delete app");
    assert_contains(&output.stderr, &format!("{revision} task b"));
    assert!(!output.stderr.contains("task a"), "{output:?}");
    let remains = "git for-each-ref refs/orgrun/app; ls .orgrun/orgrun-git ../home/.local/state/orgrun/workspaces | grep app; true";
    assert_eq!(project.expect_success(remains), "");
    assert_eq!(project.list_merged_tasks(), ["a"]);
    project.expect_success(&format!("{COLLECT_GARBAGE}; git cat-file -e {revision}:b"));

    project.expect_success("orgrun archive copy; rm -rf .git; orgrun delete copy");
}

#[test]
fn restore_reports_the_revisions_that_the_repository_lacks() {
    let project = create_project_with_unmerged_work();
    let revision = project.get_view()["tasks"][1]["revision"].as_str().unwrap().to_owned();
    project.expect_success(
        "orgrun export > ../export; git clone -q --no-local -b orgrun/app . ../clone",
    );

    let output = project.expect_exit(0, "cd ../clone; orgrun restore ../export");
    assert_contains(output.stderr, &revision);
    let output = project.expect_exit(
        0,
        "cd ../clone; git fetch -q ../repository 'refs/orgrun/*:refs/orgrun/*'; orgrun restore ../export --data other",
    );
    assert_eq!(output.stderr, "");
}

#[test]
fn a_new_run_does_not_use_the_saved_work_of_an_earlier_run_of_the_same_name() {
    let project = create_project_with_unmerged_work();
    project.expect_success("rm -r .orgrun");
    project.write_team(1, "c d<c", "", "touch $ORGRUN_TASK");
    project.run_team(0);
    assert_eq!(project.list_target_files(), "a c d shared.txt");
}
