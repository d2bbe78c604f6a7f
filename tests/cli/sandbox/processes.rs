//! The isolation and the lifetime of sandboxed processes.

use rustix::process::Signal;

use super::*;

/// Leaves a process that holds a lock on `held`, in a new session and with an empty environment.
const DETACH_PROCESS: &str = r#"exec 9>held; flock 9
    env -i setsid sh -c 'trap "" TERM; : >detached; exec sleep 600' >/dev/null 2>&1 &
    wait_for_file detached"#;

#[test]
fn agent_has_no_capabilities_and_cannot_gain_any() {
    for user in create_users() {
        let output = user
            .run_agent("", "grep -E '^(CapEff|CapPrm|NoNewPrivs)' /proc/self/status | cut -f 2");
        assert_eq!(output, "0000000000000000\n0000000000000000\n1");
    }
}

#[test]
fn agent_sees_neither_the_token_nor_the_files_of_a_concurrent_turn() {
    for user in create_users() {
        user.write_team(
            "",
            r#"mkdir "$ORGRUN_TASK"; echo "$ORGRUN_RESULT $ORGRUN_INPUT" >"$ORGRUN_TASK/paths"
            echo '{}' >"$ORGRUN_RESULT"; : >"$ORGRUN_TASK/started"
            [ "$ORGRUN_TASK" = a ] || { wait_for_file a/done; exit; }
            wait_for_file b/started
            cat /proc/[0-9]*/environ 2>/dev/null | tr '\0' '\n' | grep ^ORGRUN_TOKEN= | sort -u | wc -l
            ls $(cat b/paths) 2>/dev/null; : >a/done"#,
        );
        let second_task = TASK.replace("'a'", "'b'");
        let team = user.read("project/team.toml").replace("id = 'dev'", "id = 'dev'\ncount = 2");
        user.write("project/team.toml", &format!("{team}{second_task}"));
        user.expect_success("orgrun run team.toml");
        assert_eq!(user.read_output(), "1");
    }
}

#[test]
fn detached_process_ends_with_its_turn() {
    for user in create_users() {
        user.write_team("", DETACH_PROCESS);
        user.expect_success("orgrun run team.toml; test -e detached; flock -n held true");
    }
}

#[test]
fn detached_process_ends_when_the_host_is_killed() {
    for user in create_users() {
        user.write_team("", &format!("{DETACH_PROCESS}; sleep 600"));
        let host = user.spawn("exec orgrun run team.toml");
        user.wait_for_file("project/detached");
        host.send_signal(Signal::KILL);
        user.expect_success("flock -w 60 held true");
    }
}

#[test]
fn interrupted_agent_receives_sigterm_and_can_clean_up() {
    for user in create_users() {
        user.write_team(
            "",
            "trap 'sleep 0.1; : >cleaned; exit 1' TERM; sleep 600 &\n: >started; wait",
        );
        let host = user.spawn("exec orgrun run team.toml");
        user.wait_for_file("project/started");
        user.expect_success("orgrun pause --now");
        user.wait_for_file("project/cleaned");
        drop(host);
    }
}

#[test]
fn output_of_a_filter_that_outlives_the_program_is_kept() {
    for user in create_users() {
        let output = user.run_agent("", "mkfifo pipe; cat pipe &\nexec >pipe; echo filtered");
        assert_eq!(output, "filtered");
    }
}
