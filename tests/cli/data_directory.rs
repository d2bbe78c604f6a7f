//! The data directory under git, removal and interrupted repairs.

use rustix::process::{Pid, test_kill_process};

use crate::harness::{TestDirectory, wait_until};

const GIT_COMMIT: &str = "git -c user.name=test -c user.email=test@example.com commit -q";

/// Returns a directory with a `team.toml` whose one agent runs `agent_script` for one task.
fn create_project(agent_script: &str) -> TestDirectory {
    let directory = TestDirectory::new();
    directory.write(
        "team.toml",
        format!(
            "name = \"t\"\n[[member]]\nid = \"dev\"\ncommand = [\"sh\", \"-c\", '{agent_script}']\n\
             [[task]]\nid = \"a\"\nsubject = \"Do a\"\n"
        ),
    );
    directory
}

/// Like `create_project`, in a git repository in which every file is committed.
fn create_repository(agent_script: &str) -> TestDirectory {
    let directory = create_project(agent_script);
    directory.expect_success(&format!("git init -q && git add -A && {GIT_COMMIT} -m first"));
    directory
}

/// Asserts that git sees no change in `work_tree`, before and after `git clean -fdx`, and that the
/// store in `data_directory` keeps its contents. Both paths are quoted for a shell.
#[track_caller]
fn assert_protected(directory: &TestDirectory, work_tree: &str, data_directory: &str) {
    let export = format!("orgrun export --data {data_directory}");
    let expected_export = directory.expect_success(&export);
    let status = format!("git -C {work_tree} add -A && git -C {work_tree} status --porcelain");
    assert_eq!(directory.expect_success(&status), "");
    assert_eq!(
        directory.expect_success(&format!("git -C {work_tree} clean -fdxq && {status}")),
        ""
    );
    assert_eq!(directory.expect_success(&export), expected_export);
}

#[test]
fn data_directory_survives_git_clean_by_an_agent() {
    let directory = create_repository("touch junk && git clean -fdxq && test -e .orgrun/host.json");
    directory.expect_success("orgrun run team.toml && test ! -e junk");
    assert_eq!(directory.expect_json("orgrun status --json")["counts"]["completed"], 1);
    assert_protected(&directory, ".", ".orgrun");
    assert_eq!(directory.read(".git/info/exclude").matches("/.orgrun/").count(), 1);
}

#[test]
fn data_directory_is_protected_in_a_subdirectory_and_in_a_linked_worktree() {
    let directory = create_repository("true");
    let nested = "'sub dir/[a]*'";
    directory.expect_success(&format!("orgrun run team.toml --data {nested}"));
    assert_protected(&directory, ".", nested);
    // The exclusion is not a wildcard that matches the user's directories.
    directory.expect_success("mkdir 'sub dir/ab' && touch 'sub dir/ab/file'");
    assert_eq!(
        directory.expect_success("git ls-files --others --exclude-standard"),
        "sub dir/ab/file\n"
    );

    directory
        .expect_success("git worktree add -q linked && orgrun run team.toml --data linked/state");
    assert_protected(&directory, "linked", "linked/state");
}

#[test]
fn store_of_an_earlier_release_is_protected_once_opened() {
    let directory = create_repository("true");
    let archive = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/format-1/store.tar.gz");
    directory.expect_success(&format!("tar -xzf '{archive}' --no-same-owner && orgrun status"));
    assert_protected(&directory, ".", ".orgrun");
}

#[test]
fn data_directory_of_a_host_with_a_remote_log_is_protected() {
    let directory = create_repository("true");
    let _lock_file = orgrun::store::lock_data_directory(&directory.path(".orgrun")).unwrap();
    directory.write(".orgrun/host.json", "{}");
    assert_eq!(
        directory.expect_success("git clean -fdxq && git add -A && git status --porcelain"),
        ""
    );
    directory.expect_success("test -e .orgrun/store/lock && test -e .orgrun/host.json");
}

#[test]
fn store_is_protected_in_a_repository_that_is_created_later() {
    let directory = create_project("true");
    directory.expect_success("orgrun run team.toml");
    // In the second round, the repository that the data directory was linked to is replaced.
    for _ in 0..2 {
        let tracked =
            directory.expect_success("rm -rf .git && git init -q && git add -A && git ls-files");
        assert_eq!(tracked, ".bin/orgrun\nteam.toml\n");
        directory.expect_success(&format!("{GIT_COMMIT} -m first && git clean -fdxq"));
        assert_eq!(directory.expect_json("orgrun status --json")["counts"]["completed"], 1);
        assert_protected(&directory, ".", ".orgrun");
    }
}

#[test]
fn live_host_protects_its_store_in_a_repository_that_is_created_later() {
    let directory = create_project("true");
    let mut host = directory.spawn("orgrun serve --data . --json");
    host.wait_for_line("url");
    directory.expect_success("git init -q");
    wait_until("the store to be marked", || directory.path("store/.git").exists());
    directory.expect_success(&format!("git add -A && {GIT_COMMIT} -m first && git clean -fdxq"));
    assert_eq!(directory.expect_success("git ls-files"), ".bin/orgrun\n.gitignore\nteam.toml\n");
    assert!(directory.path("store/sled/db").exists());
}

#[test]
fn user_files_in_the_data_directory_are_neither_hidden_nor_protected() {
    for data_directory in [".", "shared"] {
        let directory = create_repository("true");
        directory.expect_success(&format!(
            "mkdir -p {data_directory} && echo /host.json > {data_directory}/.gitignore \
             && git add -A && {GIT_COMMIT} -m ignore && touch {data_directory}/notes \
             && orgrun run team.toml --data {data_directory}"
        ));
        assert!(directory.expect_success("git status --porcelain").ends_with("notes\n"));
        directory.expect_success(&format!("git clean -fdxq && test ! -e {data_directory}/notes"));
        assert_protected(&directory, ".", data_directory);
    }
}

#[test]
fn gitignore_that_includes_all_directories_does_not_break_git_add() {
    let directory = create_repository("true");
    directory.write(".gitignore", "*\n!*/\n!.gitignore\n");
    directory
        .expect_success(&format!("git add -A && {GIT_COMMIT} -m ignore && orgrun run team.toml"));
    assert_eq!(directory.expect_success("git add -A && git status --porcelain"), "");
    directory.expect_success("git clean -fdxq");
    assert_eq!(directory.expect_json("orgrun status --json")["counts"]["completed"], 1);
    assert_eq!(directory.expect_success("git add -A && git status --porcelain"), "");
}

#[test]
fn run_fails_if_its_agent_removes_the_store() {
    let directory = create_project("rm -r .orgrun");
    let output = directory.expect_exit(1, "orgrun run team.toml");
    assert!(output.stderr.contains("removed or replaced"), "{output:?}");
}

#[test]
fn idle_host_stops_its_agent_when_the_store_is_removed() {
    let directory = create_project("echo $$ > pid.new && mv pid.new pid && exec sleep 600");
    let host = directory.spawn("orgrun run team.toml 2> errors");
    wait_until("the agent to start", || directory.path("pid").exists());
    let agent = Pid::from_raw(directory.read("pid").trim().parse().unwrap()).unwrap();
    directory.expect_success("mv .orgrun removed");
    assert_eq!(host.wait_for_exit().0, Some(1));
    assert!(directory.read("errors").contains("removed or replaced"));
    wait_until("the agent to stop", || test_kill_process(agent).is_err());
}

#[test]
fn killed_salvage_leaves_no_store_and_can_be_repeated() {
    let directory = create_project("true");
    let description = "d".repeat(30_000);
    let tasks = (0..200).map(|index| {
        serde_json::json!({"id": format!("t{index}"), "subject": "s", "description": description})
    });
    directory.write("plan.json", serde_json::Value::from_iter(tasks).to_string());
    directory.write("team.toml", directory.read("team.toml") + "[policy]\nmax_turns = 1\n");
    directory.run_shell("orgrun run team.toml --plan plan.json");
    let expected = directory.expect_success("orgrun verify");

    // The file size limit, about 1 MB, stops the process in the middle of the copy.
    assert_ne!(directory.run_shell("ulimit -f 2000; exec orgrun salvage copy").status, Some(0));
    assert!(directory.path("copy/store").exists());
    assert!(directory.expect_exit(1, "orgrun verify --data copy").stderr.contains("no runs"));
    directory.expect_success("orgrun salvage copy");
    assert_eq!(directory.expect_success("orgrun verify --data copy"), expected);
}
