//! The state directories of coding agents, as a script that starts one would see them.

use super::*;
use crate::harness::wait_until;

#[test]
fn agent_keeps_its_conversations_and_cannot_change_the_users_settings() {
    for user in create_users() {
        for name in
            [".claude/settings.json", ".claude/hooks/start", ".claude.json", ".codex/config.toml"]
        {
            user.write(name, "original\n");
        }
        user.write(".claude/projects/conversation", "secret");
        user.write_team(
            "",
            r#"cd; cat .claude/settings.json .claude/hooks/start .codex/config.toml "$CLAUDE_CONFIG_DIR/.claude.json"
            cat .claude/session .claude/CLAUDE.md 2>/dev/null; list_readable .claude/projects
            list_writable .claude/session .claude/CLAUDE.md .claude/hooks/start .claude.json >/dev/null
            ln -sf ~/.claude/hooks/start .claude/settings.json; echo changed >.codex/config.toml"#,
        );
        // The first host runs task `b`, and a second host runs task `a`.
        user.expect_success(r#"sed "s/'a'/'b'/" team.toml >first.toml; orgrun run first.toml; orgrun run team.toml"#);
        assert_eq!(user.read_output(), "original\noriginal\noriginal\noriginal\nchanged");
        assert_eq!(
            user.expect_success(
                "cd; cat .claude/settings.json .claude/hooks/start .claude.json .codex/*"
            ),
            "original\n".repeat(4)
        );
        assert_eq!(user.expect_success("ls ~/.claude"), "hooks\nprojects\nsettings.json\n");

        user.expect_success(
            "orgrun archive r; orgrun delete r; test ! -e .orgrun/orgrun-turns/state/r",
        );
    }
}

#[test]
fn login_that_is_refreshed_by_rename_reaches_the_other_side_during_the_turn() {
    for user in create_users() {
        user.write(".codex/auth.json", r#"{"token": 1}"#);
        user.write_team(
            "",
            r#"cd ~/.codex; refresh() { printf '{"token": %s}' "$1" >new; mv new auth.json; }
            cat auth.json; refresh 2
            until grep -q 3 auth.json; do sleep 0.01; done; refresh 4"#,
        );
        let host = user.spawn("exec orgrun run team.toml");
        wait_until("the agent's refresh", || user.read(".codex/auth.json") == r#"{"token": 2}"#);
        user.expect_success(r#"cd ~/.codex; echo '{"token": 3}' >new; mv new auth.json"#);
        assert_eq!(host.wait_for_exit().0, Some(0));
        assert_eq!(user.read_output(), r#"{"token": 1}"#);
        assert_eq!(user.read(".codex/auth.json"), r#"{"token": 4}"#);
        assert_eq!(user.expect_success("find .orgrun -name auth.json"), "");
    }
}

#[test]
fn login_that_is_replaced_with_a_link_does_not_copy_a_hidden_file() {
    for user in create_users() {
        user.write(".codex/auth.json", "{}");
        user.write(".docker/config.json", r#"{"auth": "secret"}"#);
        user.run_agent("", "ln -sf ~/.docker/config.json ~/.codex/auth.json");
        assert_eq!(user.read(".codex/auth.json"), "{}");
        assert_eq!(user.read(".docker/config.json"), r#"{"auth": "secret"}"#);
    }
}

#[test]
fn known_program_cannot_read_the_login_of_another() {
    for user in create_users() {
        user.write(".codex/auth.json", "secret");
        user.write(".claude/.credentials.json", "secret");
        user.write_team("", "cd; list_readable .codex .claude");
        user.expect_success(
            r#"printf '#!/bin/sh\n. ./agent.sh' >codex; chmod +x codex
            sed -i "s|'sh', 'agent.sh'|'./codex'|" team.toml; orgrun run team.toml"#,
        );
        assert_eq!(user.read_output(), ".codex");
    }
}
