//! Keeping a run and its plan in sync: `sync`, closed tasks, write-back and `on_task_completed`.

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{TestDirectory, wait_until};

const CHECKLIST: &str = "- [ ] 1. One\n- [ ] 2. Two\n- [ ] 3. Three\n";

/// Creates a team with the top-level `keys`, whose agent records its task and then runs `script`.
fn create_project(keys: &str, script: &str) -> TestDirectory {
    let directory = TestDirectory::new();
    let member = "[[member]]\nid = 'dev'\ncommand = ['sh', 'agent.sh']";
    directory.write("team.toml", format!("name = 't'\nplan = 'tasks.md'\n{keys}\n{member}\n"));
    directory.write("agent.sh", format!("echo $ORGRUN_TASK >>started\n{script}\n"));
    directory.write("tasks.md", CHECKLIST);
    directory
}

fn get_task(directory: &TestDirectory, id: &str) -> Value {
    let tasks = directory.expect_json("orgrun status --json")["tasks"].take();
    tasks.as_array().unwrap().iter().find(|task| task["id"] == id).cloned().unwrap_or_default()
}

#[test]
fn a_task_that_is_closed_during_the_previous_turn_never_starts() {
    let directory = create_project("", "cp next.md tasks.md");
    directory.write("next.md", "- [x] 1. One\n- [x] 2. Two\n- [ ] 3. Three\n- [ ] 4. Added\n");
    directory.expect_success("orgrun run team.toml");
    assert_eq!(directory.read("started"), "1\n3\n");
    assert_eq!(get_task(&directory, "1")["status"], "completed");
    assert_eq!(get_task(&directory, "2")["reason"], "The plan marks it as finished.");
}

#[test]
fn a_task_that_is_closed_just_before_its_turn_never_reaches_the_agent() {
    // `task_complete` starts the other member's turn while this one is still running.
    let script = "[ $ORGRUN_TASK = 1 ] || exit 0\ncp next.md tasks.md\norgrun call task_complete '{\"output\": \"ok\"}'";
    let directory = create_project("", script);
    directory.write("team.toml", directory.read("team.toml") + "count = 2\n");
    directory.write("next.md", CHECKLIST.replace("[ ] 2", "[x] 2"));
    directory.expect_success("orgrun run team.toml");
    assert_eq!(directory.read("started"), "1\n3\n");
}

#[test]
fn a_live_host_closes_tasks_by_itself_and_applies_the_rest_on_sync() {
    let directory = create_project("", "until [ -e proceed ]; do sleep 0.02; done");
    let mut host = directory.spawn("orgrun run team.toml");
    host.wait_for_line("dev started 1");
    directory
        .write("tasks.md", "- [ ] 1. One\n- [x] 2. Two\n- [ ] 3. Three, edited\n- [ ] 4. Four\n");
    wait_until("task 2 to be closed", || get_task(&directory, "2")["status"] == "cancelled");

    let changes = "added: 4\nupdated: 3 (subject)\n";
    assert_eq!(
        directory.expect_success("orgrun sync --dry-run"),
        format!("{changes}This was a dry run, so nothing was changed.\n")
    );
    assert_eq!(get_task(&directory, "4"), Value::Null);
    assert_eq!(directory.expect_success("orgrun sync"), changes);
    assert_eq!(directory.expect_success("orgrun sync"), "The run is in sync with the plan.\n");
    directory.write("proceed", "");
    assert_eq!(host.wait_for_exit().0, Some(0));
    assert_eq!(directory.read("started"), "1\n3\n4\n");
}

#[test]
fn sync_of_a_paused_run_keeps_its_edits_and_rejects_broken_files() {
    let directory = create_project("policy = { max_turns = 1 }", "");
    directory.expect_exit(3, "orgrun run team.toml");
    directory.expect_success(r#"orgrun call task_update '{"id": "2", "priority": 0}'"#);
    let export = directory.expect_success("orgrun export");
    for (text, expected) in [
        ("- [ ] 1. One\n- [ ] 2. Tw", "half written"),
        ("{\"userStories\": [", "ends too early"),
        ("- [x] 2. Billing\n- [x] 3. Refunds\n", "different tasks"),
    ] {
        directory.write("tasks.md", text);
        let stderr = directory.expect_exit(1, "orgrun sync").stderr;
        assert!(stderr.contains(expected), "{stderr}");
    }
    assert_eq!(directory.expect_success("orgrun export"), export);

    directory.write("tasks.md", CHECKLIST.replace("Two", "Two, edited"));
    let result = directory.expect_json("orgrun sync --json")["result"].take();
    assert_eq!(result["updated"], json!([{"task": "2", "fields": ["subject"]}]));
    assert_eq!(result["kept"], json!([{"task": "2", "fields": ["priority"]}]));
}

#[test]
fn write_back_keeps_concurrent_edits_and_an_unticked_task_runs_again() {
    let directory =
        create_project("write_back = true", "echo \"Note $ORGRUN_TASK\" >>notes/tasks.md");
    directory.expect_success("mkdir notes && rm tasks.md && ln -s notes/tasks.md tasks.md");
    let checklist = CHECKLIST.replace('\n', "\r\n") + "\r\n";
    directory.write("notes/tasks.md", &checklist);
    directory.expect_success("chmod 640 notes/tasks.md && orgrun run team.toml");
    let ticked = checklist.replace("[ ]", "[x]") + "Note 1\nNote 2\nNote 3\n";
    assert_eq!(directory.read("notes/tasks.md"), ticked);
    assert_eq!(directory.path("tasks.md").metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(directory.expect_success("ls -A notes"), "tasks.md\n");

    directory.write("notes/tasks.md", ticked.replace("[x] 2", "[ ] 2"));
    let stderr = directory.expect_exit(0, "orgrun run team.toml").stderr;
    assert!(stderr.contains("reopened: 2 as 2~2"), "{stderr}");
    assert_eq!(directory.read("notes/tasks.md"), ticked + "Note 2~2\n");
    assert_eq!(directory.read("started"), "1\n2\n3\n2~2\n");
}

#[test]
fn write_back_catches_up_and_an_unticked_plan_is_not_run_twice() {
    let directory = create_project("", "");
    directory.expect_success("orgrun run team.toml && orgrun run team.toml");
    assert_eq!(directory.read("tasks.md"), CHECKLIST);
    directory.write("team.toml", format!("write_back = true\n{}", directory.read("team.toml")));
    directory.expect_success("orgrun run team.toml");
    assert_eq!(directory.read("tasks.md"), CHECKLIST.replace("[ ]", "[x]"));
    assert_eq!(directory.read("started"), "1\n2\n3\n");
}

#[test]
fn completion_hook_runs_again_after_a_crash_and_not_after_it_succeeded() {
    let directory = create_project("on_task_completed = ['sh', 'hook.sh']", "echo done");
    directory.write("hook.sh", "touch hook-started; sleep 60");
    let host = directory.spawn("orgrun run team.toml");
    wait_until("the hook to start", || directory.path("hook-started").exists());
    host.send_signal(Signal::KILL);
    host.wait_for_exit();

    directory.write("hook.sh", "[ $ORGRUN_PLAN_ID != 2 ] || exit 1; cat >>delivered");
    let stderr = directory.expect_exit(0, "orgrun run team.toml").stderr;
    assert!(stderr.contains("on_task_completed left 1 task(s) for the next start"), "{stderr}");
    directory.write("hook.sh", "cat >>delivered");
    directory.expect_success("orgrun run team.toml && orgrun run team.toml");

    let delivered = directory.read("delivered");
    let inputs: Vec<Value> = delivered.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(Vec::from_iter(inputs.iter().map(|input| &input["plan_id"])), ["1", "3", "2"]);
    assert_eq!(inputs[0]["task"]["subject"], "One");
    assert_eq!((&inputs[0]["run"], &inputs[0]["commit"]), (&json!("t"), &Value::Null));
}

#[test]
fn a_failing_hook_and_a_read_only_plan_are_both_reported() {
    let directory = create_project("write_back = true\non_task_completed = ['false']", "");
    let stderr = directory.expect_exit(0, "chmod a-w tasks.md && orgrun run team.toml").stderr;
    for expected in ["warning: on_task_completed left 3", "warning: write_back could not update"] {
        assert!(stderr.contains(expected), "{stderr}");
    }
    assert_eq!(directory.read("tasks.md"), CHECKLIST);
}
