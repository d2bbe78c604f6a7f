//! The `setup` and `copy` keys.

use super::*;

#[test]
fn setup_runs_again_only_for_a_changed_manifest_and_its_files_are_never_committed() {
    let project = Project::new("echo 1 > package.json");
    let setup = r#"echo "$(basename "$PWD") $(cat package.json)" >> "$ROOT/setups"
        mkdir -p modules; cp package.json modules; echo edit >> shared.txt"#;
    let check = project.create_check("[ -e modules/package.json ]");
    let agent = "cmp package.json modules/package.json || exit 1
        touch $ORGRUN_TASK; [ $ORGRUN_TASK != b ] || echo 2 > package.json";
    project.write_team(
        1,
        "a b<a c<b d<c",
        &format!("setup = ['sh', '-c', {setup:?}]\n{check}"),
        agent,
    );
    assert_eq!(project.run_team(0)["turns_started"], 4);

    assert_eq!(project.0.read("setups"), "check.0 1\ndev-1 1\ncheck.0 2\ndev-1 2\n");
    assert_eq!(project.list_target_files(), "a b c d package.json shared.txt");
    assert_eq!(project.read_target_file("shared.txt"), "start\n");
}

#[test]
fn a_submission_that_breaks_setup_fails_its_check_and_its_author_sees_why() {
    let project = Project::new("echo valid > package.json");
    let agent = "case $ATTEMPT in 1) echo typo;; *) echo valid again;; esac > package.json";
    project.write_team(
        1,
        "a",
        "setup = ['sh', '-c', 'cat package.json; grep -q valid package.json']",
        agent,
    );
    let view = project.run_team(0);
    assert_eq!(view["tasks"][0]["submissions"][0]["decisions"][0]["verdict"], "check_failed");
    assert_contains(project.0.read("prompt-a-2"), "## Setup failed");
    assert_eq!(project.read_target_file("package.json"), "valid again\n");
}

#[test]
fn copied_files_are_in_every_checkout_and_are_never_committed() {
    let project = Project::new("");
    project.expect_success(
        "echo key > .env; mkdir -p local/data; echo row > local/data/rows; mkdir ../outside",
    );
    let check = project.create_check("cat .env local/data/rows");
    let agent = r#"set -e; [ "$(cat .env local/data/rows | xargs)" = 'key row' ]; touch $ORGRUN_TASK
        echo changed > .env; printf '!.env\nlocal\n' > .gitignore; rm -r local; ln -s "$ROOT/outside" local"#;
    project.write_team(1, "a b<a", &format!("copy = ['.env', './local/data']\n{check}"), agent);
    assert_eq!(project.run_team(0)["turns_started"], 2);
    assert_eq!(project.list_target_files(), ".gitignore a b shared.txt");
    assert_eq!(project.expect_success("ls ../outside; cat .env"), "key\n");
}
