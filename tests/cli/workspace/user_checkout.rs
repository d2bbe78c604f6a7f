//! The user's checkout and branches, and what happens when the user changes them.

use super::*;

#[test]
fn a_dirty_checkout_is_named_at_launch_and_left_unchanged() {
    let project = Project::new("");
    project.write_team(
        2,
        "a b",
        &project.create_check(""),
        "ls > $ORGRUN_TASK; cat shared.txt >> $ORGRUN_TASK",
    );
    project.make_dirty();
    let user_state = project.fingerprint_user_state();

    // A git hook that starts orgrun passes these variables on.
    let output = project
        .expect_exit(0, "GIT_INDEX_FILE=$PWD/.git/index GIT_DIR=$PWD/.git orgrun run team.toml");
    assert_contains(output.stderr, "uncommitted changes: shared.txt, untracked.txt.");
    assert!(project.read_target_file("a").ends_with("shared.txt\nstart\n"));
    assert_eq!(project.fingerprint_user_state(), user_state);
}

#[test]
fn a_checked_out_target_is_fast_forwarded_around_local_changes() {
    let project = Project::new("");
    project.write_team(1, "a", "branch = 'main'", "echo a > a.txt");
    project.make_dirty();
    project.expect_success("git config branch.main.mergeOptions '--squash --autostash'");
    let local_changes = "git status --porcelain; git diff; git diff --cached; git stash list";
    let before = project.expect_success(local_changes);

    project.run_team(0);
    assert_eq!(project.expect_success("git log -1 --format=%s; cat a.txt"), "Do a\na\n");
    assert_eq!(project.expect_success(local_changes), before);
}

#[test]
fn approved_work_is_not_completed_while_it_would_overwrite_a_local_file() {
    for (local_path, change) in
        [("shared.txt", ""), ("a.txt", ""), ("a.txt", "echo a.txt >> .git/info/exclude")]
    {
        let project = Project::new("");
        let settings = "branch = 'main'\n[verify]\nreviewers = ['reviewer']\n[[member]]\nid = 'reviewer'\ncommand = ['true']";
        let agent = format!(
            r#"echo a | tee a.txt > shared.txt; cd "$ROOT/repository"; echo mine > {local_path}; {change}"#
        );
        project.write_team(1, "a", settings, &agent);
        let view = project.run_team(3);
        assert_eq!(join_task_fields(&view, "/submissions/0/decisions/0/verdict"), "approved");
        assert_eq!(join_task_fields(&view, "/status"), "submitted");
        assert_contains(&view["problems"], local_path);
        assert_eq!(
            project.expect_success(&format!("git log --format=%s; cat {local_path}")),
            "Start\nmine\n"
        );

        project.expect_success("rm -f a.txt; git checkout -q shared.txt");
        assert_eq!(project.run_team(0)["turns_started"], 2);
        assert_eq!(project.expect_success("git log --format=%s; cat a.txt"), "Do a\nStart\na\n");
    }
}

#[test]
fn queued_work_survives_a_failed_merge_and_every_cleanup() {
    let project = Project::new("");
    project
        .expect_success("git worktree add -q ../linked -b orgrun/app; echo mine > ../linked/a.txt");
    project.write_team(1, "a", "", "echo a > a.txt");
    assert_contains(&project.run_team(3)["problems"], "linked");

    project.expect_success(
        "rm -r ../home/.local/state/orgrun ../linked/a.txt; git reflog expire --expire=now --all; git gc -q --prune=now",
    );
    assert_eq!(project.run_team(0)["turns_started"], 1);
    assert_eq!(project.expect_success("cat ../linked/a.txt"), "a\n");
}

#[test]
fn new_commits_of_the_source_branch_enter_the_target_unless_they_conflict() {
    let project = Project::new("");
    let agent = "case $ORGRUN_TASK in a) echo a > shared.txt;; *) ls > $ORGRUN_TASK;; esac";
    project.write_team(1, "a", "", agent);
    project.run_team(0);

    // The source is the branch that the run started from, whatever is checked out later.
    project.expect_success("touch fix; git add fix; git commit -qm Fix; git switch -qc other; touch wip; git add wip; git commit -qm Wip");
    project.write_team(1, "a b", "", agent);
    project.run_team(0);
    assert_eq!(project.read_target_file("b"), "b\nfix\nshared.txt\n");

    project.expect_success("git switch -q main; echo mine > shared.txt; git commit -qam Mine");
    project.write_team(1, "a b c", "", agent);
    assert_contains(&project.run_team(0)["user_mail"], "conflict with it in shared.txt");
    assert_eq!(project.read_target_file("shared.txt"), "a\n");
}

#[test]
fn an_existing_target_branch_does_not_receive_the_checked_out_branch() {
    let project = Project::new("");
    project.expect_success("git branch develop; touch wip; git add wip; git commit -qm Wip");
    project.write_team(1, "a", "branch = 'develop'", "touch a");
    project.run_team(0);
    assert_eq!(project.expect_success("git log --format=%s develop"), "Do a\nStart\n");
}

#[test]
fn a_deleted_target_is_recreated_only_if_the_source_branch_has_its_work() {
    let project = Project::new("");
    let mut tasks = String::from("a");
    project.write_team(1, &tasks, "", "touch $ORGRUN_TASK");
    project.run_team(0);
    for (task, merge) in [
        (" b", "git merge -q orgrun/app"),
        (" c", "git merge -q --squash orgrun/app; git commit -qm Squash"),
    ] {
        project.expect_success(&format!("{merge}; git branch -qD orgrun/app"));
        tasks.push_str(task);
        project.write_team(1, &tasks, "", "touch $ORGRUN_TASK");
        project.run_team(0);
    }
    assert_eq!(project.list_target_files(), "a b c shared.txt");

    let revision = project.expect_success("git rev-parse orgrun/app; git branch -qD orgrun/app");
    project.write_team(1, "a b c d", "", "touch $ORGRUN_TASK");
    let (view, remedy) =
        (project.run_team(3), format!("git branch orgrun/app {}", revision.trim()));
    assert_contains(&view["problems"], &remedy);
    assert_eq!(view["turns_started"], 3);
    project.expect_success(&format!(
        "git reflog expire --expire=now --all; git gc -q --prune=now; {remedy}"
    ));
    project.run_team(0);
    assert_eq!(project.list_target_files(), "a b c d shared.txt");
}
