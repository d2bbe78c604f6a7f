//! `orgrun run` on an existing run whose team file or plan has changed.

use crate::harness::TestDirectory;

const TEAM: &str =
    "name = 't'\n[[member]]\nid = 'dev'\ncommand = ['sh', '-c', 'echo $ORGRUN_TASK >>done']\n";

#[test]
fn import_rejects_task_ids_from_a_different_tag() {
    let directory = TestDirectory::new();
    let tags = r#"{
        "a": {"tasks": [{"id": 1, "title": "Write the API"}]},
        "b": {"tasks": [{"id": 1, "title": "Fix login"}, {"id": 2, "title": "Ship", "dependencies": [1]}]}
    }"#;
    directory.write("team.toml", TEAM);
    directory.write("tasks.json", tags);
    directory.expect_success("orgrun run team.toml --plan tasks.json --tag a");
    let export = directory
        .expect_success("orgrun run team.toml --plan tasks.json --tag a >&2 && orgrun export");
    for policy in ["", "[policy]\nmax_turns = 9\n"] {
        directory.write("team.toml", format!("{TEAM}{policy}"));
        let output = directory.expect_exit(1, "orgrun run team.toml --plan tasks.json --tag b");
        assert!(output.stderr.contains(r#"task 1 from the tag "a", not "b""#), "{output:?}");
        assert_eq!(directory.expect_success("orgrun export"), export);
    }
    assert_eq!(directory.read("done"), "1\n");
}

/// Formats tasks with the ids 1, 2 and so on, each of which depends on the previous one. Text
/// after `|` in an entry of `tasks` is the description.
fn format_chain(tasks: &[&str]) -> String {
    let format_task = |(index, task): (usize, &&str)| {
        let (subject, description) = task.split_once('|').unwrap_or((task, ""));
        let depends_on = Vec::from_iter((index > 0).then_some(index));
        format!(
            "[[task]]\nid = {}\nsubject = '{subject}'\ndescription = '{description}'\n\
             depends_on = {depends_on:?}\n",
            index + 1
        )
    };
    tasks.iter().enumerate().map(format_task).collect()
}

/// Runs `tasks` to completion in a new directory.
fn run_chain(tasks: &[&str]) -> TestDirectory {
    let directory = TestDirectory::new();
    directory.write("team.toml", TEAM);
    directory.write("plan.toml", format_chain(tasks));
    directory.expect_success("orgrun run team.toml --plan plan.toml");
    directory
}

#[test]
fn second_plan_that_reuses_finished_ids_is_rejected_before_any_write() {
    let directory = run_chain(&["Add login|See STYLE", "Add signup|See STYLE"]);
    let export = directory.expect_success("orgrun export");
    for tasks in [
        &["Billing", "Invoices", "Refunds"][..],
        &["Add billing|See STYLE", "Add invoices|See STYLE"],
        &["Add billing"],
        &["Add signup", "Add login"],
    ] {
        directory.write("plan.toml", format_chain(tasks));
        let stderr = directory.expect_exit(1, "orgrun run team.toml --plan plan.toml").stderr;
        assert!(stderr.contains(r#"1 is "Add login" in the run"#), "{stderr}");
        assert!(stderr.contains("run --name NEW"), "{stderr}");
        assert_eq!(directory.expect_success("orgrun export"), export);
    }
    assert_eq!(directory.read("done"), "1\n2\n");
}

#[test]
fn unchanged_tasks_do_not_hide_a_new_dependency_on_replaced_tasks() {
    let directory = run_chain(&["Fetch", "Compile", "Lint", "Login", "Signup"]);
    let tasks = ["Fetch", "Compile", "Lint", "Billing", "Invoices", "Refunds"];
    directory.write("plan.toml", format_chain(&tasks));
    directory.expect_exit(1, "orgrun run team.toml --plan plan.toml");
}

#[test]
fn changed_subject_of_the_only_finished_task_is_accepted() {
    let directory = run_chain(&["Write the parsre docs|Cover every rule"]);
    for task in ["Create parser documentation", "Docs", "Describe the grammar|Cover every rule"] {
        directory.write("plan.toml", format_chain(&[task, "Publish"]));
        directory.expect_success("orgrun run team.toml --plan plan.toml");
    }
    assert_eq!(directory.read("done"), "1\n2\n");
}

#[test]
fn changed_subject_of_a_finished_task_is_reported_and_the_run_continues() {
    let directory = TestDirectory::new();
    let write_plan = |first, second| {
        let format_task = |(id, subject)| format!("[[task]]\nid = '{id}'\nsubject = '{subject}'\n");
        let tasks = [(1, first), (2, second)].map(format_task).concat();
        directory.write("team.toml", format!("{TEAM}[policy]\nmax_turns = 1\n{tasks}"));
    };
    write_plan("One", "Two");
    directory.expect_exit(3, "orgrun run team.toml");
    write_plan("First", "Two, reworded");
    let output = directory
        .expect_exit(0, "orgrun policy max_turns=1_000 && orgrun resume && orgrun run team.toml");
    assert!(
        output.stderr.contains("or start a new run under another name: 1 \"First\"\n"),
        "{output:?}"
    );
    assert_eq!(directory.read("done"), "1\n2\n");
}

#[test]
fn open_task_removed_from_the_plan_is_reported_with_a_cancel_command() {
    let directory = TestDirectory::new();
    let first = format!("{TEAM}[policy]\nmax_turns = 1\n[[task]]\nid = 'a'\nsubject = 'A'\n");
    directory.write("team.toml", format!("{first}[[task]]\nid = 'b'\nsubject = 'B'\n"));
    let output = directory.expect_exit(3, "orgrun run team.toml --data d --store ''");
    assert!(!output.stderr.contains("ignored"), "{output:?}");
    assert!(
        output.stdout.contains("max_turns=2 --data=d --store='' && orgrun resume"),
        "{output:?}"
    );

    directory.write("team.toml", first);
    let stderr = directory.expect_exit(3, "orgrun run team.toml --data d").stderr;
    assert!(stderr.contains("are not in the plan, and stay in the run: b."), "{stderr}");
    directory
        .expect_success(stderr.lines().find(|line| line.contains("orgrun task cancel")).unwrap());
    assert_eq!(directory.expect_json("orgrun status --data d --json")["counts"]["cancelled"], 1);
}

#[test]
fn goal_for_a_run_without_a_coordinator_is_rejected_with_a_hint() {
    let directory = TestDirectory::new();
    directory.write("team.toml", TEAM);
    directory.expect_success("orgrun run team.toml");
    directory.write("team.toml", format!("{TEAM}[coordinator]\ncommand = ['true']\n"));
    let output = directory.expect_exit(1, "orgrun run team.toml --goal Ship");
    assert!(output.stderr.contains("Give the team a new name"), "{output:?}");
}
