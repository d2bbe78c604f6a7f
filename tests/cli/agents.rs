//! Command agents and `on_escalation` under a real host. These read `/proc` and use `flock`.
#![cfg(target_os = "linux")]

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process_group, prlimit};

use crate::harness::{TestDirectory, get_round_count, wait_until};

/// Writes a team whose only member runs `script` on task a and then on task b.
fn write_team(top_level_keys: &str, script: &str) -> TestDirectory {
    let directory = TestDirectory::new();
    directory.write("work.sh", script);
    let team = format!(
        "name = 'test'\n{top_level_keys}\n[[member]]\nid = 'ada'\ncommand = ['sh', 'work.sh']\n\
         [[task]]\nid = 'a'\nsubject = 'First'\n\
         [[task]]\nid = 'b'\nsubject = 'Second'\ndepends_on = ['a']\n"
    );
    directory.write("team.toml", team);
    directory
}

fn is_unlocked(directory: &TestDirectory, name: &str) -> bool {
    File::open(directory.path(name)).unwrap().try_lock().is_ok()
}

#[test]
fn gigabyte_of_output_does_not_grow_the_hosts_memory() {
    let script = r#"awk '/VmHWM/ { print $2 }' /proc/$PPID/status >>peaks
        [ $ORGRUN_TASK = b ] && exit
        head -c 500000000 /dev/zero >&2 &
        head -c 500000000 /dev/zero; wait; printf '\377end'"#;
    let directory = write_team("", script);
    let view = directory.expect_json("orgrun run team.toml --json");

    assert!(view["tasks"][0]["output"].as_str().unwrap().ends_with("\u{fffd}end"));
    let file = directory.path(".orgrun/orgrun-turns/output/test/turn-1.log");
    assert_eq!(file.metadata().unwrap().len(), 1_000_000_004);
    let peaks: Vec<u64> = directory.read("peaks").lines().map(|kib| kib.parse().unwrap()).collect();
    println!("the host's peak memory before and after, in KiB: {peaks:?}");
    assert!(peaks[1] < peaks[0] + 20_000, "{peaks:?}");
}

#[test]
fn agent_calls_tools_from_any_directory_and_inherits_no_host_setting() {
    let script = r#"env >env; cd /
        orgrun call task_note '{"text": "from another directory"}' >&2
        echo $ORGRUN_TOKEN $(jq -r .token $ORGRUN_DATA/host.json) $HOST_API_KEY"#;
    let directory = write_team("", script);
    let view = directory
        .expect_json("ORGRUN_STORE= ORGRUN_OWN=1 HOST_API_KEY=sk-123 orgrun run team.toml --json");

    assert_eq!(view["tasks"][0]["notes"][0]["by"], "ada");
    assert_eq!(view["tasks"][0]["output"], "[masked] [masked] [masked]");
    let environment = directory.read("env");
    assert!(!environment.contains("ORGRUN_STORE") && !environment.contains("ORGRUN_OWN"));
}

#[test]
fn ctrl_c_reaches_only_the_host_which_then_stops_its_agents() {
    let script = "trap 'echo INT >>signals' INT; trap 'echo TERM >>signals; exit' TERM
        sleep 600 & touch started; wait";
    let directory = write_team("", script);
    let mut command = directory.build_command("exec orgrun run team.toml");
    let mut host = command.process_group(0).stdout(Stdio::null()).spawn().unwrap();
    wait_until("the agent to start", || directory.path("started").exists());

    kill_process_group(Pid::from_child(&host), Signal::INT).unwrap();
    assert_eq!(host.wait().unwrap().code(), Some(130));
    assert_eq!(directory.read("signals"), "TERM\n");
}

#[test]
fn killed_host_kills_its_agents_and_the_next_host_kills_their_detached_children() {
    // The host records output only after it has finished spawning the process.
    let script = r#"[ -e again ] && exec flock -n detached echo alone
        trap '' TERM HUP
        (exec 8>detached; flock 8; exec setsid sh -c 'echo up; exec sleep 600') &
        exec 9>grouped; flock 9; env -i sleep 600 & echo up; wait"#;
    let directory = write_team("", script);
    let host = directory.spawn("orgrun run team.toml");
    wait_until("the children", || {
        directory.read(".orgrun/orgrun-turns/output/test/turn-1.log") == "up\nup\n"
    });
    drop(host);

    wait_until("the group to exit", || is_unlocked(&directory, "grouped"));
    assert!(!is_unlocked(&directory, "detached"));
    directory.write("again", "");
    let view = directory.expect_json("orgrun run team.toml --json");
    assert_eq!((&view["tasks"][0]["output"], &view["turns_started"]), (&"alone".into(), &3.into()));
}

#[test]
fn killed_host_kills_an_agent_that_created_its_own_process_group() {
    let directory =
        write_team("", "exec 9>held; flock 9; exec timeout 600 sh -c 'echo up; sleep 600'");
    let host = directory.spawn("orgrun run team.toml");
    wait_until("the agent", || {
        directory.read(".orgrun/orgrun-turns/output/test/turn-1.log") == "up\n"
    });
    drop(host);
    wait_until("the agent to exit", || is_unlocked(&directory, "held"));
}

/// The agent kills its host immediately, while the host is still spawning it.
#[test]
fn agent_whose_host_is_killed_during_the_spawn_never_overlaps_its_replacement() {
    let script = r#"[ -e again ] && exec flock -n held echo alone
        exec 9>held; kill -9 $PPID; flock 9; env -i sleep 600 &"#;
    for _ in 0..get_round_count(5) {
        let directory = write_team("", script);
        assert_eq!(directory.run_shell("exec orgrun run team.toml").status, None);
        directory.write("again", "");
        assert_eq!(directory.expect_json("orgrun run team.toml --json")["turns_started"], 3);
    }
}

#[test]
fn alert_is_redelivered_after_a_crash_until_the_command_succeeds() {
    let fail = r#"orgrun call task_fail '{"reason": "no"}'"#;
    let directory = write_team("on_escalation = ['sh', 'alert.sh']", fail);
    let run_with_hook = |alert_script: &str| {
        directory.write("alert.sh", format!("jq -r .id >>delivered; {alert_script}"));
        directory.write("delivered", "");
        (directory.run_shell("exec orgrun run team.toml"), directory.read("delivered"))
    };

    let (crashed, first) = run_with_hook("kill -9 $PPID");
    assert_eq!((crashed.status, first.lines().count()), (None, 1));
    let (failed, _) = run_with_hook("echo no network >&2; exit 1");
    assert!(failed.stderr.contains("no network"), "{failed:?}");
    let (succeeded, redelivered) = run_with_hook("");
    assert_eq!(succeeded.status, Some(3));
    assert!(redelivered.starts_with(&first), "{redelivered}");
    assert_eq!(run_with_hook("").1, "");
}

#[test]
fn agent_that_ends_its_turn_over_http_is_stopped_before_its_next_turn() {
    let script = r#"[ $ORGRUN_TASK = b ] && exec flock -n held echo alone
        exec 9>held; flock 9
        curl -sSf -H "Authorization: Bearer $ORGRUN_TOKEN" -H 'Content-Type: application/json' \
            -d '{"outcome": "completed", "output": "over HTTP"}' \
            $ORGRUN_URL/v1/runs/test/turns/$ORGRUN_TURN/end || exit
        sleep 600"#;
    let view =
        write_team("", script).expect_json("timeout -s KILL 120 orgrun run team.toml --json");
    assert_eq!(view["tasks"][0]["output"], "over HTTP");
    assert_eq!((&view["tasks"][1]["output"], &view["turns_started"]), (&"alone".into(), &2.into()));
}

#[test]
fn low_open_file_limit_queues_turns_instead_of_failing_them() {
    let directory = TestDirectory::new();
    let tasks: String =
        (0..24).map(|id| format!("[[task]]\nid = 't{id}'\nsubject = 'S'\n")).collect();
    let member = "[[member]]\nid = 'dev'\ncount = 24\ncommand = ['sleep', '0.2']\n";
    directory.write("team.toml", format!("name = 'test'\n{member}{tasks}"));
    let view = directory.expect_json("ulimit -n 104; orgrun run team.toml --json");
    assert_eq!((&view["counts"]["completed"], &view["turns_started"]), (&24.into(), &24.into()));
}

#[test]
fn turn_waits_while_the_host_has_no_file_descriptors() {
    let directory = write_team("", "touch started; until [ -e proceed ]; do sleep 0.02; done");
    let host = directory.spawn("orgrun run team.toml --json 2>warnings");
    wait_until("the first turn", || directory.path("started").exists());
    let (pid, limit) = (Some(Pid::from_child(&host.child)), getrlimit(Resource::Nofile));
    let original = prlimit(pid, Resource::Nofile, Rlimit { current: Some(3), ..limit }).unwrap();
    directory.write("proceed", "");
    wait_until("the warning", || directory.read("warnings").contains("spends no retry"));
    prlimit(pid, Resource::Nofile, original).unwrap();

    let (status, output) = host.wait_for_exit();
    let view: serde_json::Value = serde_json::from_str(&output).unwrap();
    assert_eq!((status, &view["turns_started"]), (Some(0), &2.into()));
}

#[test]
fn file_size_limit_truncates_the_output_file_and_keeps_the_result() {
    let directory = write_team("", "head -c 20000000 /dev/zero >&2; echo done");
    let view = directory.expect_json("ulimit -f 10240; orgrun run team.toml --json");
    assert_eq!((&view["tasks"][1]["output"], &view["turns_started"]), (&"done".into(), &2.into()));
}

#[test]
fn mistyped_program_is_refused_before_a_run_exists_and_can_be_corrected() {
    let directory = TestDirectory::new();
    let write_member = |keys: &str| {
        let task = "[[task]]\nid = 'a'\nsubject = 'First'";
        directory
            .write("team.toml", format!("name = 'test'\n[[member]]\nid = 'ada'\n{keys}\n{task}"));
    };
    for (keys, cause) in [
        ("command = ['ture']", "agent ada: ture cannot be started: it is not on the PATH"),
        ("command = ['true']\ncwd = 'missing'", "missing does not exist"),
    ] {
        write_member(keys);
        let output = directory.expect_exit(1, "timeout 120 orgrun run team.toml");
        assert!(output.stderr.contains(cause), "{output:?}");
        assert!(directory.expect_exit(1, "orgrun status").stderr.contains("no runs"));
    }
    write_member("command = ['true']\ncwd = 'trees/{member}'");
    assert_eq!(directory.expect_json("orgrun run team.toml --json")["turns_started"], 1);
    assert!(directory.path("trees/ada").is_dir());
}

#[test]
fn agent_inherits_pgpassword_when_the_store_is_sled() {
    let directory = write_team("", "echo $PGPASSWORD >password");
    directory.expect_success("PGPASSWORD=of-the-project orgrun run team.toml");
    assert_eq!(directory.read("password"), "of-the-project\n");
}
