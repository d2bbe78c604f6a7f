//! The Agent Client Protocol adapter, against the scripted agent in `agent.py`.
#![cfg(target_os = "linux")]

use std::fs::File;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{BackgroundProcess, TestDirectory, wait_until};

const TASK: &str = "[[task]]\nid = 'a'\nsubject = 'First'\n";

/// Writes `agent.py` and a team file, in which `tables` follows the name.
pub fn write_team(tables: &str) -> TestDirectory {
    let directory = TestDirectory::new();
    directory.write("agent.py", include_str!("agent.py"));
    directory.write("team.toml", format!("name = 'test'\n{tables}"));
    directory
}

pub fn format_member(id: &str, behaviour: &str) -> String {
    format!(
        "[[member]]\nid = '{id}'\nshared_cwd = true\nacp = ['python3', 'agent.py', '{behaviour}']\n"
    )
}

fn write_single_agent(behaviour: &str) -> TestDirectory {
    write_team(&format!("{}{TASK}", format_member("ada", behaviour)))
}

pub fn list_events(directory: &TestDirectory, kind: &str) -> Vec<Value> {
    let output = directory.run_shell(&format!("orgrun log --json --kind {kind}")).stdout;
    let entries = output.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    entries.flat_map(|entry| entry["events"].as_array().unwrap().clone()).collect()
}

/// Starts a host, and waits until the transcript contains `text`.
fn run_until_transcript_has(directory: &TestDirectory, text: &str) -> BackgroundProcess {
    let host = directory.spawn("orgrun run team.toml");
    wait_until("the agent's first call", || !directory.read("ada.calls").is_empty());
    wait_until(text, || directory.run_shell("orgrun tail").stdout.contains(text));
    host
}

/// Runs `command` as the agent, and returns its first `turn_ended` event. The agent and a child of
/// it hold a lock, which shows that neither outlives the turn.
fn run_first_turn(command: &str, policy: &str) -> Value {
    let script = format!("exec 9>lock; flock 9; sleep 600 <&- >&- 2>&- & touch started; {command}");
    let member = format!("[[member]]\nid = 'ada'\nacp = ['sh', '-c', '{script}']\n");
    let directory = write_team(&format!("[policy]\n{policy}\n{member}{TASK}"));
    let _host = directory.spawn("orgrun run team.toml");
    wait_until("the agent's start", || directory.path("started").exists());
    wait_until("the end of the turn", || !list_events(&directory, "turn_ended").is_empty());
    let lock_file = File::open(directory.path("lock")).unwrap();
    wait_until("the agent's processes to exit", || lock_file.try_lock().is_ok());
    list_events(&directory, "turn_ended").remove(0)
}

#[test]
fn agent_completes_a_task_over_http_or_stdio_and_its_transcript_is_redacted() {
    for behaviour in ["http", "stdio", "banner"] {
        let directory = write_single_agent(behaviour);
        let view = directory.expect_json("API_KEY=sk-1234567890 orgrun run team.toml --json");
        assert_eq!(view["tasks"][0]["output"], "Done.", "{behaviour}");
        assert_eq!(view["usage"], json!({"input_tokens": 100, "output_tokens": 7, "cost": 0.25}));

        let transcript = directory.expect_success("orgrun tail | grep -v '#' | cut -c 10-");
        let expected = "  The key is [masked], and I will\n  complete the task.\n\
                        > orgrun_task_complete {\"output\":\"x\"}\n< completed\n";
        assert!(transcript.ends_with(expected), "{transcript}");
        assert!(!transcript.contains("replayed"), "{transcript}");
        assert!(!directory.expect_success("orgrun export").contains("complete the task"));
        assert!(directory.expect_success("orgrun status").contains("107 tokens, cost 0.25 USD"));
    }
}

#[test]
fn outside_the_sandbox_only_own_tools_and_edits_in_the_directory_are_allowed() {
    let directory = write_single_agent("permissions");
    let view = directory.expect_json("orgrun run team.toml --json");
    let decisions: Value =
        serde_json::from_str(view["tasks"][0]["output"].as_str().unwrap()).unwrap();
    for (request, decision) in decisions.as_object().unwrap() {
        let expected = match request.as_str() {
            "inside" | "own tool" => json!("allow_once"),
            "file method" => json!(-32601),
            _ => json!("reject_once"),
        };
        assert_eq!(*decision, expected, "{request}");
    }
    assert!(directory.read("ada.calls").contains("session/set_mode turn-1 default"));
    assert!(directory.expect_success("orgrun tail").contains("! denied: Shell make test"));
    let denied = list_events(&directory, "turn_ended")[0]["denied_permissions"].clone();
    assert_eq!((denied.as_array().unwrap().len(), &denied[5]), (8, &json!("Shell make test")));
}

#[test]
fn inside_the_sandbox_every_request_is_allowed() {
    if !crate::sandbox::has_sandbox() {
        return;
    }
    let member = format_member("ada", "permissions");
    let directory = write_team(&format!("[sandbox]\nenabled = true\n{member}{TASK}"));
    let view = directory.expect_json("orgrun run team.toml --json");
    assert_eq!(view["tasks"][0]["output"].as_str().unwrap().matches("allow_once").count(), 10);
    assert!(directory.expect_success("orgrun tail").contains("! allowed: Shell make test"));
}

#[test]
fn interrupt_sends_session_cancel_counts_the_usage_and_resumes_the_session() {
    let directory = write_single_agent("waits");
    let host = run_until_transcript_has(&directory, "make test");
    assert!(directory.expect_success("orgrun status").contains("Shell make test"));
    directory.expect_success("orgrun interrupt");
    assert_eq!(host.wait_for_exit().0, Some(0));

    let expected = "initialize\nsession/new\nsession/prompt turn-1\nsession/cancel\n\
                    initialize\nsession/load turn-1\nsession/prompt turn-1\n";
    assert_eq!(directory.read("ada.calls"), expected);
    let usage = &directory.expect_json("orgrun status --json")["usage"];
    assert_eq!((&usage["input_tokens"], &usage["output_tokens"]), (&json!(1900), &json!(207)));
}

#[test]
fn after_sigkill_the_streamed_usage_counts_and_the_session_is_resumed_or_replaced() {
    for (behaviour, expected_calls) in [
        ("waits", "session/load turn-1\nsession/prompt turn-1\n"),
        ("forgets", "session/load turn-1\ninitialize\nsession/new\nsession/prompt turn-2\n"),
    ] {
        let directory = write_single_agent(behaviour);
        let host = run_until_transcript_has(&directory, "make test");
        wait_until("the usage", || {
            directory.expect_json("orgrun status --json")["usage"]["input_tokens"] == 900
        });
        host.send_signal(Signal::KILL);
        host.wait_for_exit();
        let view = directory.expect_json("orgrun run team.toml --json");
        assert!(directory.read("ada.calls").ends_with(expected_calls), "{behaviour}");
        assert_eq!(
            (&view["turns_started"], &view["usage"]["input_tokens"]),
            (&json!(2), &json!(1000))
        );
    }
}

#[test]
fn agent_that_ignores_session_cancel_is_terminated() {
    let member = "[[member]]\nid = 'ada'\nacp = ['flock', 'lock', 'python3', 'agent.py', 'ignores_cancel']\n";
    let directory = write_team(&format!("{member}{TASK}"));
    let host = run_until_transcript_has(&directory, "Working.");
    directory.expect_success("orgrun pause --now");
    host.wait_for_exit();
    assert!(File::open(directory.path("lock")).unwrap().try_lock().is_ok());
}

#[test]
fn misbehaving_agent_fails_with_the_cause_and_leaves_no_process() {
    let cases = [
        ("python3 agent.py logged_out", "", "is not logged in"),
        (
            "echo unknown option >&2; exit 3",
            "",
            "exited with code 3 before it answered `initialize`",
        ),
        ("echo unknown option >&2; exit 3", "", "unknown option"),
        (
            "exec python3 agent.py crashes",
            "",
            "exited with code 1 before it answered `session/prompt`",
        ),
        ("python3 agent.py corrupts", "", "is not valid JSON"),
        ("echo Welcome; sleep 600", "turn_timeout = '16s'", "printed text that is not JSON-RPC"),
        ("sleep 600", "turn_timeout = '8s'", "did not answer `initialize` within 4s"),
    ];
    std::thread::scope(|scope| {
        for (command, policy, expected) in cases {
            scope.spawn(move || {
                let end = run_first_turn(command, policy);
                assert_eq!(end["ending"], "failed", "{end}");
                assert!(end["error"].as_str().unwrap().contains(expected), "{end}");
                assert_eq!(end["usage"]["input_tokens"] == 900, command.ends_with("crashes"));
            });
        }
    });
}

#[test]
fn rate_limit_error_is_not_a_failure() {
    assert_eq!(run_first_turn("exec python3 agent.py limited", "")["ending"], "rate_limited");
}

#[test]
fn question_in_the_last_message_reaches_the_user_after_a_reminder_in_the_same_session() {
    let directory = write_single_agent("asks");
    directory.expect_exit(3, "orgrun run team.toml");
    let question = &list_events(&directory, "task_asked")[0]["question"];
    assert_eq!(question, "Which database should I use?");
    assert!(directory.read("ada.calls").ends_with("session/load turn-1\nsession/prompt turn-1\n"));
}

#[test]
fn agent_reviews_another_members_work() {
    let members = format_member("ada", "http") + &format_member("bob", "reviews");
    let directory = write_team(&format!("[verify]\nreviewers = ['bob']\n{members}{TASK}"));
    directory.expect_success("orgrun run team.toml");
    let approval = &list_events(&directory, "task_approved")[0];
    assert_eq!((&approval["by"], &approval["comment"]), (&json!("bob"), &json!("Reviewed.")));
}

#[test]
fn steering_and_an_answer_resume_the_session() {
    let directory = write_single_agent("waits");
    let host = run_until_transcript_has(&directory, "make test");
    directory.expect_success("orgrun task steer a 'Use SQLite.'");
    assert_eq!(host.wait_for_exit().0, Some(0));
    assert!(directory.read("ada.calls").ends_with("session/load turn-1\nsession/prompt turn-1\n"));

    let directory = write_single_agent("asks");
    directory.expect_exit(3, "orgrun run team.toml");
    directory.expect_success("sed -i s/asks/http/ team.toml; rm ada.calls; orgrun answer a SQLite");
    directory.expect_success("orgrun run team.toml");
    assert_eq!(
        directory.read("ada.calls"),
        "initialize\nsession/load turn-1\nsession/prompt turn-1\n"
    );
}

#[test]
fn flood_of_updates_does_not_grow_the_hosts_memory() {
    let directory = write_single_agent("floods");
    directory.expect_success("MEGABYTES=100 orgrun run team.toml");
    let calls = directory.read("ada.calls");
    let peaks: Vec<u64> = calls.split_whitespace().filter_map(|field| field.parse().ok()).collect();
    assert!(peaks[1] < peaks[0] + 20_000, "peak memory in KiB: {peaks:?}");
}
