//! How submissions become commits of the target.

use super::*;

#[test]
fn each_task_is_one_commit_and_a_dependent_starts_with_its_dependencies_files() {
    let project = Project::new("");
    let agent = r#"case $ORGRUN_TASK in
        a) echo a > a.txt;;
        idle) ;;
        c) cat a.txt odd.txt > c.txt;;
        *) echo odd > odd.txt;;
    esac"#;
    // The second id is not a valid ref name.
    project.write_team(
        3,
        "a ../*:~.lock idle c<a<../*:~.lock<idle",
        &project.create_check(""),
        agent,
    );
    let view = project.run_team(0);

    assert_eq!(view["turns_started"], 4);
    assert_eq!(project.read_target_file("c.txt"), "a\nodd\n");
    let mut merged = project.list_merged_tasks();
    merged.sort();
    assert_eq!(merged, ["../*:~.lock", "a", "c"]);
    assert!(view["tasks"][2]["merge_commit"].is_null());
    assert_eq!(
        project.expect_success("git log -1 --format='%H %an <%ae>%n%B' orgrun/app"),
        format!(
            "{} Ada <ada@example.com>\nDo c\n\nOrgrun-Task: c\nOrgrun-Run: app\n\n",
            view["tasks"][3]["merge_commit"].as_str().unwrap()
        )
    );
    project.expect_success("git fsck --strict");
}

#[test]
fn a_conflict_returns_to_its_author_and_markers_never_reach_the_target() {
    let project = Project::new("");
    let agent = r#"case $ORGRUN_TASK-$ATTEMPT in
        a-1) wait_for '[ -e "$ROOT/prompt-b-1" ]'; echo a > shared.txt;;
        b-1) wait_for 'git -C "$ROOT/repository" show orgrun/app:shared.txt | grep -qx a'; echo b > shared.txt;;
        b-2) cp shared.txt "$ROOT/markers"; mv shared.txt renamed.txt;;
        b-3) grep -x '[ab]' renamed.txt > shared.txt; rm renamed.txt;;
    esac"#;
    project.write_team(2, "a b", "", agent);
    let view = project.run_team(0);

    assert_eq!(
        project.0.read("markers"),
        "<<<<<<< orgrun-target\na\n=======\nb\n>>>>>>> orgrun-task\n"
    );
    assert_contains(project.0.read("prompt-b-2"), "Merge conflict in shared.txt");
    assert_contains(project.0.read("prompt-b-3"), "Conflict markers remain in renamed.txt");
    assert_eq!(view["tasks"][1]["submissions"][0]["decisions"][0]["verdict"], "conflict");
    assert_eq!(project.read_target_file("shared.txt"), "a\nb\n");
    assert_eq!(project.expect_success("git log -G'^<<<<<<<' orgrun/app"), "");
    assert_eq!(project.list_merged_tasks(), ["a", "b"]);
}

#[test]
fn markers_that_the_host_did_not_write_are_content() {
    let project = Project::new("");
    project.write_team(
        1,
        "a",
        "",
        r"printf '<<<<<<< ours\n=======\n>>>>>>> theirs\n' > fixture.txt",
    );
    assert_eq!(project.run_team(0)["turns_started"], 1);
}

#[test]
fn queued_submissions_share_one_check() {
    let project = Project::new("");
    // The first batch's check ends only when every task has been submitted and saved.
    let check = project.create_check(
        r#"ls *.task > /dev/null 2>&1 || exit 0
        cd "$ROOT/repository"
        until [ "$(orgrun log --json | grep -o work_saved | wc -l)" = 8 ]; do sleep 0.02; done"#,
    );
    project.write_team(2, "a b c d e f g h", &check, "touch $ORGRUN_TASK.task");
    project.run_team(0);
    assert_eq!(project.list_merged_tasks().len(), 8);
    assert!(project.count_lines("checks") <= 3, "{}", project.0.read("checks"));
}

#[test]
fn changes_that_fail_only_together_never_reach_the_target_together() {
    let project = Project::new("");
    let check = project.create_check("! { [ -e b.task ] && [ -e c.task ]; }");
    let agent = r#"if [ $ATTEMPT = 1 ]; then touch $ORGRUN_TASK.task; else
        mv $ORGRUN_TASK.task $ORGRUN_TASK.fixed; fi"#;
    project.write_team(4, "a b c d", &check, agent);
    assert_eq!(project.run_team(0)["turns_started"], 5);

    assert_eq!(project.list_merged_tasks().len(), 4);
    let checked_trees = project.0.read("checks");
    let positions = project.expect_success("git reflog --format=%T orgrun/app");
    assert!(
        positions.lines().count() >= 3
            && positions.lines().all(|tree| checked_trees.contains(tree))
    );
    let files = project.list_target_files();
    assert!(
        files.contains(".fixed") && !(files.contains("b.task") && files.contains("c.task")),
        "{files}"
    );
}

#[test]
fn a_commit_that_someone_adds_to_the_target_during_a_check_is_kept() {
    let project = Project::new("");
    let check = project.create_check(
        r#"[ -e a.txt ] && mkdir "$ROOT/moved" || exit 0
        cd "$ROOT/repository"; echo other > other.txt; git add other.txt; git commit -qm Other
        git branch -f orgrun/app main"#,
    );
    project.write_team(1, "a", &check, "touch a.txt");
    assert_eq!(project.run_team(0)["turns_started"], 1);
    assert_eq!(project.expect_success("git log --format=%s orgrun/app"), "Do a\nOther\nStart\n");
}

#[test]
fn commits_that_someone_removes_from_the_target_do_not_return_with_a_submission() {
    let project = Project::new("git commit -q --allow-empty -m Empty; echo secret > removed.txt");
    let agent = r#"touch a.txt; git -C "$ROOT/repository" branch -f orgrun/app main~1"#;
    project.write_team(1, "a", "", agent);
    project.run_team(0);
    assert_eq!(project.list_target_files(), "a.txt");
}

#[test]
fn many_checkouts_are_created_at_once_and_have_distinct_slots() {
    let project = Project::new("");
    let agent = r#"git config user.name "$ORGRUN_MEMBER" || exit 1
        echo $ORGRUN_SLOT >> "$ROOT/slots"; wait_for '[ $(wc -l < "$ROOT/slots") = 12 ]'; touch $ORGRUN_TASK"#;
    project.write_team(12, "a b c d e f g h i j k l", "", agent);
    let user_state = project.fingerprint_user_state();

    assert_eq!(project.run_team(0)["turns_started"], 12);
    assert_eq!(project.expect_success("sort -u ../slots | wc -l").trim(), "12");
    assert_eq!(project.fingerprint_user_state(), user_state);
}

#[test]
fn a_reviewer_sees_the_submission_and_its_edits_are_discarded() {
    let project = Project::new("");
    let script = r#"cat > "$ROOT/review"; cat a.txt >> "$ROOT/reviewed"; echo edit > a.txt; touch untracked.txt"#;
    let settings = format!(
        "[verify]\nreviewers = ['reviewer']\n[[member]]\nid = 'reviewer'\ncommand = ['sh', '-c', {script:?}]"
    );
    project.write_team(1, "a b<a", &settings, "echo $ORGRUN_TASK >> a.txt");
    project.run_team(0);

    assert_eq!(project.0.read("reviewed"), "a\na\nb\n");
    assert_contains(project.0.read("review"), ">  a\n> +b\n");
    assert_eq!(project.list_target_files(), "a.txt shared.txt");
    assert_eq!(project.read_target_file("a.txt"), "a\nb\n");
}
