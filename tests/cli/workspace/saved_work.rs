//! The files of a turn are saved however it ends, and whatever its agent did with git.

use rustix::process::Signal;

use super::*;

#[test]
fn another_provider_continues_from_the_files_of_a_rate_limited_turn() {
    let project = Project::new("");
    let settings = format!(
        "[[member]]\nid = 'other'\nrole = 'dev'\nprovider = 'other'\ncommand = ['sh', {:?}]",
        project.0.path("agent.sh")
    );
    let agent = r#"echo $ORGRUN_MEMBER >> a.txt
        [ $ATTEMPT = 2 ] || exit 75"#;
    project.write_team(1, "a", &settings, agent);
    project.run_team(0);
    assert_eq!(project.expect_success("git show orgrun/app:a.txt | sort"), "dev-1\nother\n");
    assert_contains(project.0.read("prompt-a-2"), "earlier attempts, which changed a.txt");
}

#[test]
fn the_next_attempt_continues_after_a_failure_and_after_the_host_is_killed() {
    let project = Project::new("");
    let agent = r#"echo $ATTEMPT >> a.txt
        case $ATTEMPT in 1) exit 1;; 2) touch "$ROOT/running"; exec sleep 600;; esac"#;
    project.write_team(2, "a", "", agent);
    let host = project.spawn_host();
    project.wait_for_file("running");
    host.send_signal(Signal::KILL);
    host.wait_for_exit();

    let (state, patch) = diff_first_task(&project);
    assert_eq!(state, orgrun_git::WorkState::InCheckout);
    assert_contains(patch, "+1\n+2\n");
    project.run_team(0);
    assert_eq!(project.read_target_file("a.txt"), "1\n2\n3\n");
    assert_eq!(diff_first_task(&project).0, orgrun_git::WorkState::Merged);
}

#[test]
fn the_work_of_a_task_that_was_cancelled_before_a_restart_is_saved_and_never_merged() {
    let project = Project::new("");
    let agent = r#"touch $ORGRUN_TASK.txt; [ $ORGRUN_TASK = b ] || { touch "$ROOT/running"; exec sleep 600; }"#;
    project.write_team(1, "a b", "", agent);
    let host = project.spawn_host();
    project.wait_for_file("running");
    host.send_signal(Signal::KILL);
    host.wait_for_exit();
    project.expect_success(r#"orgrun call task_cancel '{"id": "a", "reason": "Not needed"}'"#);

    assert_eq!(join_task_fields(&project.run_team(0), "/status"), "cancelled completed");
    assert_eq!(project.list_target_files(), "b.txt shared.txt");
    let (state, patch) = diff_first_task(&project);
    assert_eq!(state, orgrun_git::WorkState::Saved);
    assert_contains(patch, "a.txt");
}

#[test]
fn a_stale_turns_files_neither_seed_nor_overwrite_the_next_attempt() {
    let project = Project::new("");
    let agent = r#"echo $ORGRUN_MEMBER > attempt-$ATTEMPT
        [ $ATTEMPT = 2 ] || { echo $ORGRUN_MEMBER > "$ROOT/member"; wait_for '[ -e "$ROOT/prompt-a-2" ]'; }"#;
    project.write_team(2, "a", "", agent);
    let host = project.spawn_host();
    project.wait_for_file("member");
    project.expect_success(
        r#"owner=$(tr 12 21 < ../member); orgrun call task_reassign "{\"id\": \"a\", \"owner\": \"$owner\"}""#,
    );
    assert_eq!(host.wait_for_exit().0, Some(0));

    assert_eq!(project.list_target_files(), "attempt-2 shared.txt");
    let stale_revision = join_task_fields(&project.get_view(), "/attempts/0/revision");
    assert_eq!(
        project.expect_success(&format!("git show --format= --name-only {stale_revision}")),
        "attempt-1\n"
    );
}

#[test]
fn the_snapshot_is_the_checkouts_files_whatever_the_agent_did_with_git() {
    let project =
        Project::new("echo '*.log' > .gitignore; git commit -q --allow-empty -m Old; git tag v1");
    let agent = r#"set -e; [ -z "$(git status --porcelain)" ]; [ "$(git describe --tags --abbrev=0)" = v1 ]
    case $ORGRUN_TASK in
        commits) git switch -qc other; touch committed; git add .; git commit -qm Mine; touch uncommitted debug.log;;
        stashes) touch stashed; git stash -qu; touch after-stash; touch .git/index.lock .git/HEAD.lock;;
        nests) mkdir -p empty nested/inner; git init -q empty; touch empty/file nested/file nested/inner/file
            cd nested; git init -q inner; git init -q; git add file; git -c user.name=A -c user.email=a@b commit -qm Nested;;
        deletes) rm -rf .git shared.txt; ln -s committed link; chmod +x committed;;
        last) touch last;;
    esac"#;
    project.write_team(
        1,
        "commits stashes<commits nests<stashes deletes<nests last<deletes",
        "",
        agent,
    );
    let user_state = project.fingerprint_user_state();
    assert_eq!(project.run_team(0)["turns_started"], 5);

    assert_eq!(
        project.list_target_files(),
        ".gitignore after-stash committed empty/file last link nested/file nested/inner/file uncommitted"
    );
    let modes = project.expect_success("git ls-tree orgrun/app committed link | cut -c-6");
    assert_eq!(modes, "100755\n120000\n");
    assert_eq!(project.fingerprint_user_state(), user_state);
}

#[test]
fn the_host_runs_no_hook_filter_or_program_that_a_checkout_selects() {
    let project = Project::new("");
    project.expect_success(
        r#"printf '#!/bin/sh\necho "$0" >> "$ROOT/executed"; cat\n' > ../draft; cp ../draft ../program; chmod +x ../program
        for hook in post-checkout post-merge pre-commit post-index-change reference-transaction; do
            cp ../program .git/hooks/$hook; done
        git config --global filter.user.clean "$ROOT/program""#,
    );
    let agent = r#"echo '* filter=user' > .gitattributes; echo '*.own filter=own' >> .gitattributes
        git config filter.own.clean "$ROOT/program"; git config core.fsmonitor "$ROOT/program"
        mkdir -p .git/hooks; cp "$ROOT/repository/.git/hooks/"post-* .git/hooks; echo a > $ORGRUN_TASK.own"#;
    project.write_team(1, "a b<a", "", agent);
    project.run_team(0);
    assert_eq!(project.list_merged_tasks(), ["a", "b"]);
    assert_eq!(project.0.read("executed"), "");
}

#[test]
fn one_tasks_files_do_not_leak_into_the_next_task_of_the_checkout() {
    let project = Project::new("echo cache > .gitignore");
    let agent = r#"case $ORGRUN_TASK in
        a) echo build >> .gitignore; touch build cache untracked; echo edit > shared.txt
           orgrun call task_fail '{"reason": "Wrong approach"}';;
        b) ls cache > b;;
    esac"#;
    project.write_team(1, "a b", "", agent);
    assert_eq!(join_task_fields(&project.run_team(3), "/status"), "failed completed");
    assert_eq!(project.expect_success("git diff --name-only main orgrun/app"), "b\n");
}

#[test]
fn a_path_that_git_cannot_store_is_skipped_and_stops_nothing() {
    let project = Project::new("");
    let agent =
        "ls -A > $ORGRUN_TASK; mkdir -p 'git~1'; touch 'git~1/config'; mkfifo pipe-$ORGRUN_TASK";
    project.write_team(1, "a b<a", "", agent);
    project.run_team(0);
    assert_eq!(project.list_target_files(), "a b shared.txt");
    assert!(!project.read_target_file("b").contains("git~1"));
}

#[test]
fn a_deleted_checkout_is_created_again() {
    let project = Project::new("");
    project.write_team(1, "a", "", r#"touch a; [ $ATTEMPT = 2 ] || rm -r "$PWD""#);
    let view = project.run_team(0);
    assert_eq!(view["tasks"][0]["submissions"][0]["decisions"][0]["verdict"], "files_lost");
    assert_eq!(project.list_target_files(), "a shared.txt");
}

#[test]
fn garbage_collection_during_a_turn_removes_nothing_that_its_save_needs() {
    let project = Project::new("seq 9 > shared.txt");
    let agent = r#"case $ATTEMPT in
        1) echo last >> shared.txt; cd "$ROOT/repository"; { echo first; seq 9; } > shared.txt
           git commit -qam Other; git branch -f orgrun/app main; exit 1;;
        2) touch a; git -C "$ROOT/repository" gc -q --prune=now;;
    esac"#;
    project.write_team(1, "a", "", agent);
    project.run_team(0);
    assert_eq!(
        project.expect_success("git show orgrun/app:shared.txt | xargs"),
        "first 1 2 3 4 5 6 7 8 9 last\n"
    );
}

#[test]
fn an_interrupted_host_saves_the_files_of_its_turns() {
    let project = Project::new("");
    project.write_team(1, "a", "", r#"touch a.txt "$ROOT/running"; exec sleep 600"#);
    let host = project.spawn_host();
    project.wait_for_file("running");
    host.send_signal(Signal::INT);
    assert_eq!(host.wait_for_exit().0, Some(130));

    project.expect_success("rm -r ../home/.local/state/orgrun");
    assert_contains(diff_first_task(&project).1, "a.txt");
}

#[test]
fn a_sandboxed_agent_can_use_git_in_its_checkout_and_cannot_move_the_target() {
    if !crate::sandbox::has_sandbox() {
        return;
    }
    let project = Project::new("");
    let agent = r#"set -e; touch a; git add a; git commit -qm Mine; git log --format=%s > log
        ! git -C "$ROOT/repository" update-ref -d refs/heads/orgrun/app 2> /dev/null"#;
    project.0.write(
        "repository/team.toml",
        format!(
            "name = 'app'\nmember = [{{ id = 'dev', command = ['sh', '-c', {agent:?}] }}]\n\
             task = [{{ subject = 'Commit' }}]\n[workspace]\n[verify]\ncheck = ['git', 'diff', '--quiet', 'HEAD']"
        ),
    );
    project.run_team(0);
    assert_eq!(project.read_target_file("log"), "Mine\nStart\n");
}

fn diff_first_task(project: &Project) -> (orgrun_git::WorkState, String) {
    let task = serde_json::from_value(project.get_view()["tasks"][0].take()).unwrap();
    let repository =
        orgrun_git::RunRepository::open(&project.0.path("repository/.orgrun"), &"app".into());
    let diff = repository
        .unwrap()
        .unwrap()
        .diff_task(&task, orgrun_git::DiffFormat::Patch)
        .unwrap()
        .unwrap();
    (diff.state, String::from_utf8(diff.text).unwrap())
}
