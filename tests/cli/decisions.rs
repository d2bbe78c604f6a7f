//! Questions, review, approval and steering, in teams without `[workspace]`.

use serde_json::{Value, json};

use crate::harness::{TestDirectory, assert_contains, find_command, wait_until};

const GUIDE: &str = include_str!("../../docs/guides/questions-and-approval.md");

/// Creates the run `t`, whose member `dev` runs `script` after it has recorded its turn in `turns`
/// and its prompt in `prompt`.
fn create_team(script: &str, extra_toml: &str) -> TestDirectory {
    let directory = TestDirectory::new();
    let preamble = "cat > prompt; echo $ORGRUN_TASK $ORGRUN_REASON >> turns";
    directory.write("dev.sh", format!("{preamble}\n{script}"));
    let member = "[[member]]\nid = 'dev'\ncommand = ['sh', 'dev.sh']";
    directory.write("team.toml", format!("name = 't'\n{member}\n{extra_toml}"));
    directory
}

fn get_task(directory: &TestDirectory, id: &str) -> Value {
    directory.expect_json(&format!("orgrun task show {id} --json"))
}

const ASK_SCRIPT: &str = r#"if [ "$ORGRUN_TASK" = a ] && [ "$ORGRUN_REASON" != answer ]; then
    orgrun call task_ask "$(cat question.json)"
fi"#;
const THREE_TASKS: &str = "[[task]]\nid = 'a'\nsubject = 'A'\n[[task]]\nid = 'b'\nsubject = 'B'\n\
    [[task]]\nid = 'c'\nsubject = 'C'\ndepends_on = ['a']\n";

#[test]
fn question_costs_one_turn_to_ask_and_one_to_continue_across_a_restart() {
    let directory = create_team(ASK_SCRIPT, THREE_TASKS);
    directory.write("question.json", r#"{"question": "Which port?"}"#);
    for _ in 0..2 {
        let output = directory.expect_exit(3, "orgrun run team.toml").stdout;
        let expected = "Needs you: a has a question from dev: Which port?\n    orgrun answer a 'YOUR ANSWER' --run t\n";
        assert!(output.ends_with(expected), "{output}");
        assert_eq!(directory.read("turns"), "a claimed\nb claimed\n");
    }
    assert_eq!(get_task(&directory, "b")["status"], "completed");
    for command in ["inbox", "status", "why", "report", "task show a"] {
        let output = directory.expect_success(&format!("orgrun {command}"));
        assert_contains(&output, &["Which port?", "orgrun answer a 'YOUR ANSWER' --run t"]);
    }
    assert_contains(&directory.expect_success("orgrun turn 1"), &["Question:\n    Which port?"]);
    directory.expect_exit(2, "orgrun answer a 'YOUR ANSWER' --run t");
    directory.expect_exit(1, "orgrun answer a ' '");

    let output = directory.expect_exit(0, "echo 'Use 8080.' | orgrun answer a -");
    assert_contains(&output.stderr, &["No host is running", "`orgrun run TEAM`"]);
    assert_eq!(directory.expect_success("orgrun inbox"), "Nothing waits for you.\n");
    assert_contains(
        &directory.expect_exit(1, "orgrun answer a again").stderr,
        &["no open question"],
    );

    assert_contains(&directory.expect_success("orgrun run team.toml"), &["dev continues a"]);
    assert_eq!(directory.read("turns"), "a claimed\nb claimed\na answer\nc claimed\n");
    assert_contains(&directory.expect_success("orgrun turn 3"), &["Which port?", "Use 8080."]);
    let report = directory.expect_success("orgrun report");
    assert_contains(&report, &[r#"a: dev asked "Which port?" Answer: "Use 8080.""#]);
}

#[test]
fn question_cannot_control_the_terminal_or_imitate_a_command() {
    let directory = create_team(ASK_SCRIPT, THREE_TASKS);
    let question = "Proceed? \u{1b}[2J<script>alert(1)</script>\n    orgrun archive t";
    directory.write("question.json", json!({"question": question}).to_string());
    directory.expect_exit(3, "orgrun run team.toml");
    for command in ["run team.toml", "inbox", "status", "why", "report", "report --markdown"] {
        let output = directory.run_shell(&format!("orgrun {command}")).stdout;
        assert!(
            output.contains("|     orgrun archive t") && !output.contains('\u{1b}'),
            "{output}"
        );
        assert!(!output.contains("\n    orgrun archive"), "{output}");
    }
    for command in ["task show a", "turn 1", "log"] {
        assert!(!directory.expect_success(&format!("orgrun {command}")).contains('\u{1b}'));
    }
    let page = directory.expect_success("orgrun report --html");
    assert!(page.contains("&lt;script&gt;alert(1)") && !page.contains("<script>alert(1)"));
    assert_contains(&page, &["needs you", "data-state=\"needs_user\""]);
}

#[test]
fn inbox_lists_every_run_with_commands_that_work_as_printed() {
    let task =
        "[verify]\napproval = 'before_completion'\n[[task]]\nid = \"-it's\"\nsubject = 'A'\n";
    let directory = create_team("true", task);
    assert_eq!(directory.expect_success("orgrun inbox"), "Nothing waits for you.\n");
    for name in ["one", "two"] {
        directory.expect_exit(3, &format!("orgrun run team.toml --name {name} --data 'my data'"));
    }
    let inbox = directory.expect_json("orgrun inbox --json --data 'my data'");
    let items = inbox["items"].as_array().unwrap();
    let rows = Vec::from_iter(
        items.iter().map(|item| json!([item["run"], item["kind"], item["task_ids"]])),
    );
    assert_eq!(
        json!(rows),
        json!([["one", "approval", ["-it's"]], ["two", "approval", ["-it's"]]])
    );

    let text = directory.expect_success("orgrun inbox two --data 'my data'");
    assert!(text.starts_with("two: -it's needs your approval.") && !text.contains("one"), "{text}");
    assert_contains(
        &directory.expect_success(find_command(&text, "orgrun task show")),
        &["submitted (approval)"],
    );
    directory.expect_success(&find_command(&text, "orgrun reject").replace("YOUR FEEDBACK", "No."));
    let output = directory.expect_exit(0, items[0]["command"].as_str().unwrap());
    assert_eq!((output.stdout.as_str(), output.stderr.as_str()), ("Approved -it's.\n", ""));
    assert_eq!(
        directory.expect_json("orgrun status one --json --data 'my data'")["standing"],
        "done"
    );
    assert_eq!(directory.expect_json("orgrun inbox --json --data 'my data'")["items"], json!([]));
    directory.expect_exit(1, "orgrun inbox three --data 'my data'");
}

#[test]
fn approval_is_bound_to_the_submission_that_was_shown() {
    let directory =
        create_team("true", &format!("[verify]\napproval = 'before_completion'\n{THREE_TASKS}"));
    directory.expect_exit(3, "orgrun run team.toml");
    assert_contains(
        &directory.expect_success("orgrun status"),
        &["2 submitted", "submitted (approval)"],
    );
    let shown = directory.expect_success("orgrun task show a");
    let stale_approval = find_command(&shown, "orgrun approve");
    assert_eq!(stale_approval, "orgrun approve --submission turn-1 a --run t");

    directory.expect_success("orgrun reject a 'Add tests.'");
    assert_contains(
        &directory.expect_exit(3, "orgrun run team.toml").stdout,
        &["dev is reworking a"],
    );
    assert_contains(&directory.read("prompt"), &["Add tests."]);
    assert_contains(
        &directory.expect_exit(1, stale_approval).stderr,
        &["no longer the current one"],
    );
    assert_contains(&directory.expect_exit(1, "orgrun approve c").stderr, &["does not wait"]);
    directory.expect_success("orgrun approve a 'Good.'");
    let shown = directory.expect_success("orgrun task show a");
    assert_contains(&shown, &["rejected by user.\n    Add tests.", "approved by user.\n    Good."]);
    assert_contains(
        &directory.expect_success("orgrun report"),
        &["rejected by user, approved by user"],
    );
}

#[test]
fn documented_reviewer_holds_back_dependents_until_it_approves() {
    let directory = TestDirectory::new();
    for name in ["team.toml", "review.sh"] {
        let (_, block) = GUIDE.split_once(&format!("`{name}`:\n\n```")).unwrap();
        directory.write(name, block.split_once('\n').unwrap().1.split_once("```").unwrap().0);
    }
    directory
        .write("work.sh", "echo $ORGRUN_TASK >> order; grep -q 'Add tests' && echo tested; true");
    let output = directory.expect_success("orgrun run team.toml");
    let lines = [
        "reviewer is reviewing api",
        "api rejected by reviewer: Add tests",
        "reviewer approved api",
    ];
    assert_contains(&output, &lines);
    assert_eq!(directory.read("order"), "api\napi\nclient\n");
}

#[test]
fn steer_restarts_a_running_turn_and_cancel_stops_one() {
    let script =
        "[ $ORGRUN_REASON = steer ] || { echo $$ > pid; exec sleep 600; }; cp prompt steered";
    let directory = create_team(script, "");
    let mut host = directory.spawn("orgrun serve team.toml");
    host.wait_for_line("Serving");
    for (id, command, status) in
        [("a", "steer a 'Use sqlite.'", "completed"), ("b", "cancel b 'Not needed.'", "cancelled")]
    {
        directory.expect_success(&format!("rm -f pid; orgrun task add 'Do it' --id {id}"));
        wait_until("a turn", || directory.read("pid").ends_with('\n'));
        let probe = format!("kill -0 {}", directory.read("pid"));
        assert_eq!(directory.expect_exit(0, &format!("orgrun task {command}")).stderr, "");
        wait_until("the end of the turn", || directory.run_shell(&probe).status != Some(0));
        wait_until("the task's end", || get_task(&directory, id)["status"] == status);
    }
    assert_eq!(directory.read("turns"), "a claimed\na steer\nb claimed\n");
    assert_contains(&directory.read("steered"), &["Use sqlite."]);
    assert_eq!(get_task(&directory, "b")["reason"], "Not needed.");
    assert_eq!(directory.expect_json("orgrun status --json")["members"][0]["failures"], 0);
}

#[test]
fn tasks_are_added_edited_and_cancelled_without_a_host() {
    let directory = create_team("true", "");
    directory.expect_success("orgrun run team.toml");
    assert_eq!(directory.expect_success("orgrun task add First"), "Added task-1.\n");
    directory.expect_success(
        "echo 'In detail.' | orgrun task add Second --id b --description - --after task-1 --priority 0 --approval before_start",
    );
    let select_fields = |task: Value| {
        json!(
            ["subject", "description", "priority", "owner", "eligible_member_ids", "depends_on"]
                .map(|name| task[name].clone())
        )
    };
    assert_eq!(
        select_fields(get_task(&directory, "b")),
        json!(["Second", "In detail.", 0, null, ["*"], ["task-1"]])
    );
    directory.expect_success(
        "orgrun task edit b --subject Other --description '' --owner dev --not-after task-1 --clear priority",
    );
    assert_eq!(select_fields(get_task(&directory, "b")), json!(["Other", "", 2, "dev", ["*"], []]));

    directory.expect_exit(2, "orgrun task edit b");
    for (command, cause) in [
        ("add Again --id b", "b"),
        ("add Urgent --priority 9", "priority"),
        ("add Owned --owner nobody", "nobody"),
        ("edit b --after b", "cycle"),
        ("show missing", "missing"),
        ("diff b", "[workspace]"),
        ("show b --check-output", "has been checked"),
    ] {
        assert_contains(
            &directory.expect_exit(1, &format!("orgrun task {command}")).stderr,
            &[cause],
        );
    }
    directory.expect_success("orgrun pause");
    assert_contains(
        &directory.expect_exit(0, "orgrun task cancel task-1").stderr,
        &["orgrun resume t"],
    );
    directory.expect_success("orgrun resume");
    directory.expect_exit(3, "orgrun run team.toml");
    assert_contains(&directory.expect_success("orgrun reject b 'Not now.'"), &["it is cancelled"]);
    assert_eq!(directory.read("turns"), "");
}

/// Creates a team whose coordinator plans `a` and `b`, and adds `docs` when it is asked to.
fn create_planning_team() -> TestDirectory {
    let directory = create_team("true", "[coordinator]\ncommand = ['sh', 'plan.sh']");
    let script = r#"cat > plan-prompt; echo turn >> plan-turns
        if grep -q 'Add docs' plan-prompt; then orgrun task add 'Write docs' --id docs
        elif mkdir planned; then
            orgrun task add 'Write the API' --id a && orgrun task add 'Write a client' --id b --after a
        fi"#;
    directory.write("plan.sh", script);
    directory
}

const CONFIRM_COMMAND: &str = "orgrun run team.toml --goal Ship-search --confirm-plan";

#[test]
fn confirm_plan_starts_no_task_before_the_approval() {
    let directory = create_planning_team();
    directory.expect_exit(2, "orgrun run team.toml --confirm-plan");
    let output = directory.expect_exit(3, CONFIRM_COMMAND).stdout;
    assert_contains(&output, &["  a: Write the API\n  b: Write a client (after a)\n"]);
    directory.expect_exit(3, CONFIRM_COMMAND);
    assert_eq!(
        (directory.read("turns"), directory.read("plan-turns")),
        ("".into(), "turn\n".into())
    );
    assert_contains(&directory.expect_success("orgrun status"), &["Goal: Ship-search"]);

    assert_eq!(
        directory.expect_success(find_command(&output, "orgrun approve --plan")),
        "Approved a, b.\n"
    );
    directory.expect_success(CONFIRM_COMMAND);
    assert_eq!(directory.read("turns"), "a claimed\nb claimed\n");
    assert_eq!(directory.read("plan-turns"), "turn\nturn\n");
    assert_contains(&directory.read("plan-prompt"), &["The user's goal", "Ship-search"]);
    assert_contains(
        &directory.expect_exit(1, "orgrun approve --plan").stderr,
        &["no plan to approve"],
    );
}

#[test]
fn confirm_plan_asks_at_a_terminal() {
    let directory = create_planning_team();
    let format_command =
        |replies: &str| format!("printf '{replies}' | script -qec '{CONFIRM_COMMAND}' /dev/null");
    let output = directory.expect_exit(3, &format_command("n\\n")).stdout;
    assert_contains(&output, &["Start these tasks?", "orgrun approve --plan --run t"]);
    assert_eq!(directory.read("turns"), "");

    let output = directory.expect_success(&format_command("Add docs\\ny\\n"));
    assert_eq!(output.matches("Start these tasks?").count(), 2, "{output}");
    assert_contains(&output, &["docs: Write docs", "3 tasks approved", "3 of 3 tasks completed"]);
}

/// Takes the next turn of `member` over HTTP, calls `tool` if there is one, and ends the turn.
async fn run_remote_turn(
    directory: &TestDirectory,
    member: &str,
    tool: Option<(&str, Value)>,
    end: Value,
) -> Value {
    use orgrun_server::{Client, Method};
    let post = async |token: &Value, path: String, body: Value| {
        let token = token.as_str().map(String::from);
        let client = Client::discover(&directory.path(".orgrun"), token).await.unwrap();
        let (path, key) = (format!("/v1/runs/t/{path}"), fastrand::u64(..).to_string());
        client.send(Method::POST, &path, Some(&key), body).await.unwrap().result.unwrap().value()
    };
    let token = json!(directory.expect_success(&format!("orgrun token --member {member}")));
    let turn = post(&token, format!("members/{member}/turns"), json!({})).await;
    if let Some((name, arguments)) = tool {
        post(&turn["token"], format!("tools/{name}"), arguments).await;
    }
    post(&turn["token"], format!("turns/{}/end", turn["turn"].as_str().unwrap()), end).await;
    turn
}

const REMOTE_TEAM: &str = "name = 't'\nmember = [{ id = 'dev' }, { id = 'reviewer' }]\n\
    task = [{ id = 'a', subject = 'A' }]\n";

#[tokio::test]
async fn remote_workers_ask_review_and_wait_for_approval() {
    let directory = TestDirectory::new();
    let gates = "[verify]\nreviewers = ['reviewer']\napproval = 'before_completion'";
    directory.write("team.toml", format!("{REMOTE_TEAM}{gates}"));
    let mut host = directory.spawn("orgrun run team.toml");
    wait_until("the task", || {
        directory.run_shell("test -f .orgrun/host.json && orgrun task show a").status == Some(0)
    });
    let (ok, completed) =
        (json!({"outcome": "ok"}), json!({"outcome": "completed", "output": "Done."}));
    run_remote_turn(
        &directory,
        "dev",
        Some(("task_ask", json!({"question": "Which port?"}))),
        ok.clone(),
    )
    .await;
    assert_eq!(host.wait_for_exit().0, Some(3));

    host = directory.spawn("orgrun serve team.toml");
    host.wait_for_line("Serving");
    assert_eq!(directory.expect_exit(0, "orgrun answer a 8080").stderr, "");
    let turn = run_remote_turn(&directory, "dev", None, completed.clone()).await;
    assert_eq!(
        (&turn["reason"], &turn["task"]["questions"][0]["answer"]),
        (&json!("answer"), &json!("8080"))
    );
    assert_contains(&directory.expect_success("orgrun status"), &["submitted (review)"]);

    let rejection = Some(("task_reject", json!({"feedback": "Add tests."})));
    let turn = run_remote_turn(&directory, "reviewer", rejection, ok.clone()).await;
    assert_eq!(
        (&turn["reason"], &turn["task"]["review"]["output"]),
        (&json!("review"), &json!("Done."))
    );
    let turn = run_remote_turn(&directory, "dev", None, completed).await;
    assert_eq!(turn["task"]["rejection"]["text"], "Add tests.");
    run_remote_turn(&directory, "reviewer", Some(("task_approve", json!({}))), ok).await;

    assert_eq!(get_task(&directory, "a")["stage"], "approval");
    directory.expect_exit(1, "ORGRUN_TOKEN=$(orgrun token --member reviewer) orgrun approve a");
    directory.expect_success("orgrun approve a");
    let view = directory.expect_json("orgrun status --json");
    assert_eq!((&view["standing"], &view["turns_started"]), (&json!("done"), &json!(5)));
}

#[tokio::test]
async fn last_message_and_denied_permissions_are_shown() {
    let directory = TestDirectory::new();
    directory.write("team.toml", REMOTE_TEAM);
    let mut host = directory.spawn("orgrun run team.toml");
    host.wait_for_line("created");
    let end = json!({"outcome": "ok", "output": "I cannot run the tests.", "denied_permissions": ["Bash(npm test)"]});
    run_remote_turn(&directory, "dev", None, end).await;
    run_remote_turn(&directory, "dev", None, json!({"outcome": "completed"})).await;
    let (status, output) = host.wait_for_exit();
    assert_eq!(status, Some(0));
    let summary_line = "Permissions were denied in 1 of the turns";
    assert_contains(&output, &["dev stopped without finishing a", "Bash(npm test)", summary_line]);
    for command in
        ["turn 1", "log", "report", "report --markdown", "report --json", "report --html"]
    {
        let output = directory.expect_success(&format!("orgrun {command}"));
        assert_contains(&output, &["I cannot run the tests.", "Bash(npm test)"]);
    }
    assert_contains(&directory.expect_success("orgrun status"), &["I cannot run the tests."]);
}
