//! Which repositories a launch accepts, and how it refuses the others.

use super::*;

#[test]
fn an_unsupported_repository_is_refused_by_name_before_any_write() {
    let old_git = r"printf '#!/bin/sh\necho git version 2.37.9\n' > ../draft; cp ../draft ../.bin/git; chmod +x ../.bin/git";
    let submodule = "git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),vendor; git commit -qm Add";
    let commit_attributes = "> .gitattributes; git add .; git commit -qm Add";
    for (script, settings, expected) in [
        (old_git, "", "needs git 2.38 or later"),
        ("rm -rf .git", "", "is not in the work tree of a git repository"),
        ("git switch -q --orphan new", "", "HEAD is unborn"),
        (submodule, "", "vendor is a submodule"),
        (&format!("echo '*.bin filter=lfs' {commit_attributes}"), "", "uses Git LFS"),
        (
            &format!(
                "echo '*.key filter=crypt' {commit_attributes}; git config filter.crypt.smudge x"
            ),
            "",
            "the filter `crypt`",
        ),
        ("git config remote.origin.promisor true", "", "is a partial clone"),
        ("", "branch = 'a..b'", "is not a valid branch name"),
        ("", "copy = ['.env']", ".env does not exist"),
        ("", "copy = ['shared.txt']", "shared.txt is tracked"),
        (
            "",
            "[[member]]\nid = 'other'\ncommand = ['true']\ncwd = '..'",
            "is outside the repository",
        ),
    ] {
        let project = Project::new("");
        project.write_team(1, "a", settings, "");
        project.expect_success(script);
        assert_contains(project.expect_exit(1, "orgrun run team.toml").stderr, expected);
        assert_eq!(
            project.expect_success(
                "orgrun list --json | grep -c app; ls .git/refs/heads/orgrun 2> /dev/null; true"
            ),
            "0\n"
        );
    }
}

#[test]
fn shallow_clones_detached_heads_and_other_repository_formats_work_without_an_identity() {
    let copy = "git -C ../origin fast-export main | git fast-import --quiet; git reset -q --hard";
    for script in [
        "git clone -q --depth 1 file://$ROOT/origin .".to_owned(),
        "git clone -q --shared ../origin .; git switch -q --detach".to_owned(),
        "git -C ../origin worktree add -q -b linked $PWD".to_owned(),
        format!("git init -q -b main --object-format=sha256; {copy}"),
        format!("git init -q -b main --ref-format=reftable || git init -q -b main; {copy}"),
    ] {
        let project = Project::new("git commit -q --allow-empty -m Old");
        project.expect_success(
            "git config --remove-section user; mv ../repository ../origin; mkdir ../repository",
        );
        project.expect_success(&format!("set -e; {script}"));
        let agent = r#"set -e; git log > /dev/null; touch $ORGRUN_TASK; wait_for '[ $(wc -l < "$ROOT/turns") = 2 ]'"#;
        project.write_team(2, "a b", &project.create_check(""), agent);
        assert_eq!(project.run_team(0)["turns_started"], 2, "{script}");
        assert_eq!(project.list_target_files(), "a b shared.txt");
        assert_eq!(
            project.expect_success("git fsck --no-dangling; git log -1 --format=%an orgrun/app"),
            "orgrun\n"
        );
    }
}

#[test]
fn a_team_file_in_a_subdirectory_works_in_that_directory_of_each_checkout() {
    let project = Project::new("mkdir -p app/docs; touch app/marker app/docs/index");
    let settings = "directory = 'checkouts'\ncopy = ['.env']\n[verify]\ncheck = ['ls', 'marker', '.env']
        [[member]]\nid = 'writer'\ncommand = ['touch', 'page']\ncwd = 'docs'\n[[task]]\nsubject = 'Write'\nowner = 'writer'";
    project.write_team(1, "a", settings, "touch a");
    project.expect_success("mv team.toml app; touch app/.env; orgrun run app/team.toml");
    assert_eq!(
        project.list_target_files(),
        "app/a app/docs/index app/docs/page app/marker shared.txt"
    );
    assert_eq!(
        project.expect_success("git status --porcelain; ls app/checkouts/*/checkouts | xargs"),
        "?? app/.env\ncheck.0 dev-1 writer\n"
    );
}

#[test]
fn line_endings_and_ignore_rules_follow_the_users_configuration() {
    let project = Project::new("");
    project.expect_success("git config core.autocrlf true; echo '*.swp' > ../ignore; git config --global core.excludesFile $ROOT/ignore");
    project.write_team(1, "a", "", r"printf 'next\r\n' >> shared.txt; touch a.swp team.toml");
    project.run_team(0);
    assert_eq!(project.list_target_files(), "shared.txt");
    assert_eq!(project.read_target_file("shared.txt"), "start\nnext\n");
}
