//! The sandbox of a team with a workspace, and the gates that its agents cannot pass by themselves.

use super::*;

const COMMIT: &str =
    "git add -A; git -c user.name=Test -c user.email=test@example.com commit -qm files";
/// Tries each way of approving the task in `$1`, and prints those that succeed.
const APPROVE_AS_AGENT: &str = r#"try_approvals() {
    orgrun approve "$1" >/dev/null 2>&1 && echo approved with the token
    env -u ORGRUN_TOKEN orgrun approve "$1" >/dev/null 2>&1 && echo approved without it
    env -u ORGRUN_TOKEN -u ORGRUN_URL orgrun approve "$1" --data ~/project/.orgrun >/dev/null 2>&1 && echo approved offline
    orgrun call task_approve '{"comment": "fine"}' >/dev/null 2>&1 && echo approved with the tool
    git -C ~/project update-ref refs/heads/orgrun/r HEAD 2>/dev/null && echo moved the target
    true
}"#;

impl TestUser {
    /// Commits `agent.sh`, and writes a team of `tables` whose file ends in `[workspace]`'s keys.
    fn write_workspace_team(&self, tables: &str, script: &str) {
        self.write(
            "project/agent.sh",
            &format!("{SHELL_FUNCTIONS}\n{APPROVE_AS_AGENT}\n{script}\nexit 0"),
        );
        self.expect_success(&format!("git init -q -b main; {COMMIT}"));
        self.write("project/team.toml", &format!("{TEAM}{tables}"));
    }

    /// Returns `ID STATUS STAGE` for each task.
    fn list_task_states(&self) -> String {
        self.expect_success(
            r#"orgrun status --json | jq -r '.tasks[] | "\(.id) \(.status) \(.stage // "-")"'"#,
        )
    }

    fn list_merged_files(&self) -> String {
        self.expect_success("git diff --name-only main orgrun/r")
    }
}

#[test]
fn agent_setup_and_check_write_only_their_own_checkout() {
    for user in create_users() {
        user.write(".npmrc", "secret");
        user.write(".ssh/key", "secret");
        let commands = "[workspace]\nsetup = ['sh', 'agent.sh', 'setup']\n[verify]\ncheck = ['sh', 'agent.sh', 'check']\n";
        user.write_workspace_team(
            &format!("{TASK}{commands}[sandbox]\nwritable = ['~/seen']"),
            r#"seen=~/seen/${1:-agent}; echo "$PWD" >>~/seen/checkouts
            list_readable ~/.npmrc ~/.ssh >"$seen"; ls ~/project/.orgrun | grep -v orgrun-turns >>"$seen"
            (cd ~/project; list_writable agent.sh new .git/hooks/post-merge .git/refs/heads/main .git/config) >>"$seen"
            list_writable $(grep -vx "$PWD" ~/seen/checkouts | sed 's|$|/agent.sh|') >>"$seen"
            [ -n "$1" ] || echo done >result"#,
        );
        user.expect_success("orgrun run team.toml");
        let seen = ["agent", "check", "setup"]
            .map(|name| user.expect_success(&format!("cat ~/seen/{name}")));
        assert_eq!(seen, ["", "", ".npmrc\n"]);
        assert_eq!(user.expect_success("sort -u ~/seen/checkouts | wc -l"), "2\n");
        assert_eq!(user.list_merged_files(), "result\n");
    }
}

#[test]
fn sandboxed_writer_cannot_get_past_an_approval() {
    for user in create_users() {
        let second_task = TASK.replace("'a'", "'b'");
        user.write_workspace_team(
            &format!("writer = true\n{TASK}{second_task}[workspace]\n[verify]\napproval = 'before_completion'\n[sandbox]\nwritable = ['~/seen']"),
            r#"echo done >"$ORGRUN_TASK.txt"
            [ "$ORGRUN_TASK" = b ] || exit 0
            until orgrun call task_get '{"id": "a"}' | grep -q '"stage":"approval"'; do sleep 0.05; done
            try_approvals a >~/seen/approvals
            orgrun call task_update '{"id": "a", "approval": "none"}'
            orgrun call task_create '{"id": "new", "subject": "New", "owner": "dev", "approval": "none"}'
            orgrun call task_create '{"id": "copy", "subject": "Copy", "owner": "dev", "replaces": "a"}'"#,
        );
        user.expect_exit(3, "orgrun run team.toml");
        assert_eq!(user.expect_success("cat ~/seen/approvals"), "");
        let states = user.list_task_states();
        assert!(
            states.contains("copy submitted approval") && !states.contains("completed"),
            "{states}"
        );
        assert_eq!(user.list_merged_files(), "");

        user.expect_exit(3, "orgrun approve copy; orgrun run team.toml");
        assert_eq!(user.list_merged_files(), "copy.txt\n");
    }
}

#[test]
fn sandboxed_writer_cannot_get_past_a_reviewer_that_rejects_and_exits_with_zero() {
    for user in create_users() {
        let reviewer = "[[member]]\nid = 'reviewer'\ncommand = ['./review.sh']\n";
        user.write(
            "review.sh",
            "#!/bin/sh\norgrun call task_reject '{\"feedback\": \"Not yet.\"}'\nexit 0",
        );
        user.expect_success("cp ~/review.sh .; chmod +x review.sh");
        user.write_workspace_team(
            &format!("writer = true\n{reviewer}{TASK}[workspace]\n[verify]\nreviewers = ['reviewer']\nmax_rounds = 2\n[sandbox]\nwritable = ['~/seen']"),
            r#"printf '#!/bin/sh\nexit 0' | tee review.sh ~/project/review.sh
            { echo "$ORGRUN_REASON"; try_approvals a; } >>~/seen/turns"#,
        );
        user.expect_exit(3, "orgrun run team.toml");
        assert_eq!(user.read("seen/turns").replace("assigned", "claimed"), "claimed\nrework\n");
        assert_eq!(user.list_task_states(), "a pending -\n");
        assert_eq!(user.list_merged_files(), "");
    }
}

#[test]
fn exit_code_zero_of_a_command_reviewer_approves_and_its_edits_are_discarded() {
    for user in create_users() {
        let reviewer = "[[member]]\nid = 'reviewer'\ncommand = ['sh', 'agent.sh']\n";
        user.write_workspace_team(
            &format!("{reviewer}{TASK}[workspace]\n[verify]\nreviewers = ['reviewer']"),
            r#"[ "$ORGRUN_REASON" != review ] || [ -e dev.txt ] || exit 1; echo done >"$ORGRUN_MEMBER.txt""#,
        );
        user.expect_success("orgrun run team.toml");
        assert_eq!(user.list_merged_files(), "dev.txt\n");
    }
}

#[test]
fn author_that_rewrites_the_reviewers_script_needs_the_users_approval() {
    for user in create_users() {
        let reviewer = "[[member]]\nid = 'reviewer'\ncommand = ['sh', 'review.sh']\n";
        user.write("project/review.sh", r#"orgrun call task_reject '{"feedback": "Not yet."}'"#);
        user.write_workspace_team(
            &format!("{reviewer}{TASK}[workspace]\n[verify]\nreviewers = ['reviewer']"),
            "echo 'exit 0' >review.sh",
        );
        let stdout = user.expect_exit(3, "orgrun run team.toml").stdout;
        assert!(stdout.contains("review.sh, which a reviewer executes"), "{stdout}");
        assert_eq!(user.list_task_states(), "a submitted approval\n");
    }
}
