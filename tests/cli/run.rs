//! The `demo`, `init`, `plan` and `run` commands.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{TestDirectory, wait_until};

fn format_team(command: &str, extra_toml: &str) -> String {
    format!(
        "name = \"t\"\n[[member]]\nid = \"dev\"\ncommand = [\"sh\", \"-c\", '{command}']\n{extra_toml}"
    )
}

fn format_tasks(ids: &[&str]) -> String {
    ids.iter().map(|id| format!("[[task]]\nid = \"{id}\"\nsubject = \"Do {id}\"\n")).collect()
}

#[test]
fn demo_shows_failure_takeover_and_recovery_and_is_repeatable() {
    let directory = TestDirectory::new();
    for _ in 0..2 {
        let output = directory.expect_success("orgrun demo --pace 50ms");
        for line in [
            "failed: 503",
            "index given up",
            "replaced index with local-index",
            "demo is idle: 9 of 10",
        ] {
            assert!(output.contains(line), "{line} is missing from:\n{output}");
        }
    }
    directory.expect_success("orgrun init --shell && orgrun run team.toml");
    assert_eq!(
        directory.expect_json("orgrun status --json")["run"],
        "team",
        "the demo is ignored when there is one other run"
    );
    assert!(directory.expect_exit(1, "orgrun init").stderr.contains("exists already"));
}

#[test]
fn init_detects_installed_presets_and_sets_spending_limits() {
    let directory = TestDirectory::new();
    directory.expect_success("for name in claude codex; do echo 'exit 1' > .bin/$name; chmod +x .bin/$name; done; orgrun init");
    let file = orgrun_plan::TeamFile::read(directory.path("team.toml")).unwrap();
    assert_eq!(
        Vec::from_iter(file.programs.keys().map(|id| id.as_str())),
        ["claude", "codex", "coordinator"]
    );
    assert!(file.team.policy.max_cost.is_some() && file.team.policy.max_turns.is_some());
    assert_eq!(
        directory.expect_json("orgrun plan team.toml --json")["tasks"].as_array().unwrap().len(),
        2
    );
}

#[test]
fn invalid_team_file_is_reported_with_its_line_and_creates_no_store() {
    let directory = TestDirectory::new();
    directory.write(
        "team.toml",
        format_team("true", "[[task]]\nid = \"a\"\nsubject = \"A\"\ndepends_on = [\"b\"]\n"),
    );
    assert!(directory.expect_exit(1, "orgrun run team.toml").stderr.contains("team.toml:8:"));
    assert!(directory.expect_exit(1, "orgrun status").stderr.contains("no runs"));
    assert_eq!(directory.expect_json("orgrun list --json"), json!({"runs": []}));
    assert!(!directory.path(".orgrun").exists());
    directory.expect_exit(2, "orgrun run");
}

#[test]
fn rerun_applies_additions_and_reports_ignored_differences() {
    let directory = TestDirectory::new();
    let script = "echo $ORGRUN_TASK >> done";
    directory.write(
        "team.toml",
        format_team(script, &format!("[policy]\nmax_turns = 1\n{}", format_tasks(&["a", "b"]))),
    );
    assert!(
        directory
            .expect_exit(3, "orgrun run team.toml")
            .stdout
            .contains("orgrun policy t max_turns=2 && orgrun resume t")
    );
    directory.expect_exit(3, "orgrun run team.toml");
    assert_eq!(directory.read("done"), "a\n", "`run` never resumes a paused run");

    // `max_turns = 1` is unchanged in the file, so it does not override the limit that the user set.
    directory.expect_success("orgrun policy max_turns=9 && orgrun resume && orgrun run team.toml");
    let edited = format!(
        "role = \"new\"\n[[member]]\nid = \"late\"\n[policy]\nmax_turns = 1\nstale_after = \"1h\"\n{}",
        format_tasks(&["a", "b", "c"])
    );
    directory.write("team.toml", format_team(script, &edited).replace("Do a", "Redo a"));
    let stderr = directory.expect_exit(0, "orgrun run team.toml").stderr;
    for expected in [
        "late joined",
        "stale_after is now \"1h\"",
        "dev keeps the role",
        "ended under another subject",
        "a \"Redo a\"",
    ] {
        assert!(stderr.contains(expected), "{expected} is missing from:\n{stderr}");
    }
    let view = directory.expect_json("orgrun status --json");
    assert_eq!(
        (directory.read("done"), &view["generation"], &view["policy"]["max_turns"]),
        ("a\nb\nc\n".into(), &json!(2), &json!(9))
    );
}

#[test]
fn goal_is_sent_once_and_the_coordinator_plans_the_work() {
    let directory = TestDirectory::new();
    directory.write("lead.sh", r#"grep -A1 '^From user' | grep -q 'Build it' || exit 0; orgrun call task_create '{"subject": "Part", "eligible_member_ids": "*"}' --key one"#);
    directory.write("team.toml", format_team("echo done", ""));
    assert!(
        directory
            .expect_exit(1, "orgrun run team.toml --goal 'Build it'")
            .stderr
            .contains("[coordinator]")
    );
    directory.write(
        "team.toml",
        format_team("echo done", "[coordinator]\ncommand = [\"sh\", \"lead.sh\"]\n"),
    );
    for _ in 0..2 {
        let view = directory.expect_json("orgrun run team.toml --goal 'Build it' --json");
        assert_eq!(
            (&view["status"], &view["turns_started"], &view["tasks"][0]["status"]),
            (&json!("idle"), &json!(3), &json!("completed"))
        );
    }
}

#[test]
fn ctrl_c_stops_the_agents_and_the_same_command_continues_the_run() {
    let directory = TestDirectory::new();
    directory.write(
        "team.toml",
        format_team("test -e held || exec flock held tail -f /dev/null", &format_tasks(&["a"])),
    );
    let host = directory.spawn("orgrun run team.toml");
    wait_until("the agent to start", || directory.path("held").exists());

    let error = directory.expect_exit(1, "orgrun run team.toml").stderr;
    assert!(
        error.contains(&host.child.id().to_string()),
        "a second host names the process that holds the lock: {error}"
    );
    assert_eq!(directory.expect_json("orgrun status --json")["tasks"][0]["status"], "in_progress");

    host.send_signal(Signal::INT);
    assert_eq!(host.wait_for_exit().0, Some(130));
    directory.expect_success("flock --nonblock held true");
    assert!(directory.expect_success("orgrun status").contains("No host is running"));
    let view = directory.expect_json("orgrun run team.toml --json");
    let endings = view["tasks"][0]["attempts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|attempt| attempt["end"]["ending"].clone());
    assert_eq!(Value::from_iter(endings), json!(["interrupted", "completed"]));
}

#[test]
fn alert_hook_receives_an_escalation_even_if_the_host_is_killed_first() {
    let directory = TestDirectory::new();
    let format_team_with_hook = |hook: &str| {
        let policy = "[policy]\nbackoff = [\"50ms\"]\n";
        format!(
            "on_escalation = [\"sh\", \"-c\", '{hook}']\n{}",
            format_team("echo 401 >&2; exit 1", &(policy.to_owned() + &format_tasks(&["a"])))
        )
    };
    directory.write("team.toml", format_team_with_hook("touch hook_started; tail -f /dev/null"));
    let host = directory.spawn("orgrun run team.toml");
    wait_until("the alert hook to start", || directory.path("hook_started").exists());
    drop(host);

    directory.write("team.toml", format_team_with_hook("cat >> alerts; echo >> alerts"));
    for _ in 0..2 {
        assert!(directory.expect_exit(3, "orgrun run team.toml").stdout.contains("orgrun retry t"));
        let alert: Value =
            serde_json::from_str(&directory.read("alerts")).expect("exactly one alert");
        assert_eq!(
            (&alert["kind"], &alert["task_ids"]),
            (&json!("members_exhausted"), &json!(["a"]))
        );
    }
}

/// Runs the command that `why` prints for the first open task, and returns that task's reason.
fn run_suggested_command(directory: &TestDirectory) -> String {
    let why = directory.expect_json("orgrun why --json")["tasks"][0].clone();
    let command = why["command"].as_str().unwrap();
    assert!(directory.expect_success("orgrun why").contains(command));
    directory.expect_success(command);
    why["text"].as_str().unwrap().into()
}

#[test]
fn commands_that_why_prints_work_for_task_ids_with_shell_metacharacters() {
    let directory = TestDirectory::new();
    let task_id = "-it's $(odd)";
    directory.write("work.sh", "test -e fixed || orgrun call task_fail '{\"reason\": \"no\"}'");
    let plan = format!(
        "[[task]]\nid = \"{task_id}\"\nsubject = \"A\"\n[[task]]\nid = \"b\"\nsubject = \"B\"\ndepends_on = [\"{task_id}\"]\n"
    );
    directory.write("team.toml", format_team("sh work.sh", &plan));
    directory.expect_exit(3, "orgrun run team.toml");
    assert!(run_suggested_command(&directory).contains("failed, so b can't start"));
    directory.expect_success("touch fixed; orgrun run team.toml");

    directory.write("call.json", json!({"id": format!("{task_id}2"), "subject": "C"}).to_string());
    directory.expect_success("orgrun call task_create - < call.json");
    assert!(run_suggested_command(&directory).contains("Nobody may take"));
    directory.expect_success("orgrun pause");
    assert!(run_suggested_command(&directory).contains("paused"));
    directory.expect_success("orgrun policy max_duration=50ms max_cost=0");
    directory.expect_exit(3, "orgrun run team.toml");
    assert!(run_suggested_command(&directory).contains("max_cost"));
    directory.expect_success("orgrun run team.toml");
}

#[test]
fn controls_work_through_a_running_host_and_reject_an_agent_token() {
    let directory = TestDirectory::new();
    directory.write(
        "team.toml",
        format_team(
            "echo $ORGRUN_TOKEN > token; echo $ORGRUN_TURN >> turns; tail -f /dev/null",
            &format_tasks(&["a"]),
        ),
    );
    let mut host = directory.spawn("orgrun serve team.toml");
    host.wait_for_line("Serving");
    let mut follower = directory.spawn("orgrun log --follow --kind turn,run");
    let wait_for_turn =
        |turn_count| wait_until("a turn", || directory.read("turns").lines().count() == turn_count);

    wait_for_turn(1);
    for command in [
        "pause",
        "archive",
        "status",
        "export",
        "run team.toml",
        "call task_cancel '{\"id\": \"a\"}'",
    ] {
        directory.expect_exit(1, &format!("ORGRUN_TOKEN=$(cat token) orgrun {command}"));
    }
    directory.expect_success("orgrun interrupt --member dev");
    wait_for_turn(2);
    directory
        .expect_success("orgrun pause --now && orgrun send dev 'Hello there' && orgrun resume");
    wait_for_turn(3);
    assert!(directory.expect_success("orgrun turn 3").contains("> Hello there"));
    assert!(directory.expect_exit(1, "orgrun delete").stderr.contains("archive it first"));
    directory.expect_success("orgrun archive");
    follower.wait_for_line("run archived");
    directory.expect_success("orgrun delete");
    assert_eq!(directory.expect_json("orgrun list --json"), json!({"runs": []}));
}

#[test]
fn api_key_in_a_tool_call_is_redacted_from_the_log() {
    let directory = TestDirectory::new();
    let calls = r#"
        orgrun call task_create "{\"subject\": \"$MY_API_KEY\", \"id\": \"x\", \"owner\": \"dev\", \"metadata\": {\"k\": [\"$MY_API_KEY\"]}}"
        orgrun call message_send "{\"to\": \"user\", \"text\": \"It is $MY_API_KEY\"}"
        orgrun call task_complete "{\"output\": \"Used $MY_API_KEY.\"}"
    "#;
    directory.write("work.sh", calls);
    directory.write(
        "team.toml",
        format_team("sh work.sh", &format!("writer = true\n{}", format_tasks(&["a"]))),
    );
    let view = directory.expect_json("MY_API_KEY=sk-made-up-4242 orgrun run team.toml --json");
    assert_eq!(
        (&view["tasks"][0]["output"], &view["tasks"][1]["metadata"]),
        (&json!("Used [masked]."), &json!({"k": ["[masked]"]}))
    );
    assert!(!directory.expect_success("orgrun export").contains("sk-made-up"));
}

#[test]
fn existing_data_directory_keeps_user_files_and_hides_store_files_from_git() {
    let directory = TestDirectory::new();
    directory.write(
        "team.toml",
        format_team("exit 1", &format!("[policy]\nbackoff = [\"50ms\"]\n{}", format_tasks(&["a"]))),
    );
    directory.expect_success("git init -q && mkdir -p running/x output/t && echo mine | tee running/x/f output/t/f && printf .bin > .gitignore");
    let output = directory.expect_exit(3, "orgrun --data . run team.toml").stdout;
    directory.expect_success(output.lines().last().unwrap());
    assert_eq!(
        directory.expect_success("git ls-files --others --exclude-standard"),
        ".gitignore\noutput/t/f\nrunning/x/f\nteam.toml\n"
    );
    directory
        .expect_success("orgrun --data . archive && orgrun --data . delete && test -e output/t/f");
}

#[test]
fn restart_explains_delayed_tasks() {
    let directory = TestDirectory::new();
    directory.write("team.toml", format_team("exit 1", &format_tasks(&["a"])));
    directory.spawn("orgrun run team.toml").wait_for_line("dev waits until");
    directory.spawn("orgrun run team.toml 2>&1").wait_for_line("    orgrun retry t");
    assert!(
        directory
            .expect_exit(1, "orgrun run team.toml --run typo")
            .stderr
            .contains("no run \"typo\"")
    );

    directory.write(
        "team.toml",
        format_team("true", &format_tasks(&["a"])).replace("\"dev\"", "\"renamed\""),
    );
    let mut host = directory.spawn("orgrun run team.toml 2>&1");
    directory.expect_success(&host.wait_for_line("task_reassign"));
    assert_eq!(host.wait_for_exit().0, Some(0));
}

#[test]
fn run_under_nohup_ignores_sighup() {
    let directory = TestDirectory::new();
    directory.expect_success("mkfifo barrier");
    directory.write("team.toml", format_team("cat barrier", &format_tasks(&["a"])));
    let mut host = directory.spawn("nohup orgrun run team.toml");
    host.wait_for_line("dev started a");
    host.send_signal(Signal::HUP);
    directory.expect_success("timeout 60 sh -c 'echo go > barrier'");
    assert_eq!(host.wait_for_exit().0, Some(0));
}
