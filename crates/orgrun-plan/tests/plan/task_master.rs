use serde_json::json;

use crate::*;

fn select_tag(name: &str) -> PlanOptions {
    PlanOptions { tag: Some(name.into()), include_all: false }
}

#[test]
fn unqualified_dependency_prefers_a_sibling() {
    let plan = parse_plan(
        r#"{"tasks": [
            {"id": 1, "title": "A", "subtasks": [{"id": 1, "title": "x"}, {"id": 10, "title": "y"}]},
            {"id": "2", "title": "B"},
            {"id": 3, "title": "C", "subtasks": [
                {"id": 1, "title": "x", "dependencies": [1.10]},
                {"id": 2, "title": "y", "dependencies": ["1", 2]},
                {"id": "3.3", "title": "z", "dependencies": [2, "1.1"]}]}]}"#,
    );
    assert_eq!(
        format_graph(&plan),
        "1<1.1,1.10 1.1 1.10 2 3<3.1,3.2,3.3 3.1<1.10 3.2<3.1,2 3.3<3.2,1.1"
    );
}

#[test]
fn subtasks_inherit_a_finished_or_excluded_status() {
    let build_task = |id, status| {
        json!({"id": id, "title": "T", "status": status, "subtasks": [
            {"id": 1, "title": "S", "status": "pending"}, {"id": 2, "title": "S", "status": "done"}]})
    };
    let tasks = [
        build_task(1, "Done"),
        build_task(2, "deferred"),
        build_task(3, "CANCELLED"),
        build_task(4, "in-progress"),
    ];
    let file = json!({"master": {"tasks": tasks}}).to_string();
    assert_eq!(format_graph(&parse_plan(&file)), "4<4.1 4.1");
    assert_warns(&parse_plan(&file), "as finished (1): 1.1.");
    assert_eq!(
        format_graph(&parse_plan_with(&file, &INCLUDE_ALL)),
        "1<1.1,1.2 1.1 1.2 4<4.1,4.2 4.1 4.2"
    );
}

#[test]
fn details_are_appended_to_the_description_and_subtasks_inherit_priority() {
    let task = json!({"id": 1, "title": "T", "description": "What", "details": "How",
        "testStrategy": ["One", "Two"], "priority": "High", "subtasks": [{"id": 1, "title": "S"}]});
    let plan = parse_plan(&json!({"tasks": [task]}).to_string());
    let text = "What\n\n## Details\n\nHow\n\n## Test strategy\n\nOne\nTwo";
    assert_eq!(plan.tasks[0].description, text);
    assert_eq!(plan.tasks.iter().map(|task| task.priority.into()).collect::<Vec<i64>>(), [1, 1]);
}

#[test]
fn the_tag_is_master_or_the_only_one() {
    let build_list = |id, status| json!({"tasks": [{"id": id, "title": "T", "status": status}]});
    let file = json!({"master": build_list(1, "done"), "next": build_list(2, "pending"), "old": build_list(3, "done")});
    assert_warns(&parse_plan(&file.to_string()), "with --tag: next (1 open).");
    assert_eq!(format_graph(&parse_plan_with(&file.to_string(), &select_tag("Next"))), "2");
    assert_eq!(
        format_graph(&parse_plan(&json!({"only": build_list(5, "pending")}).to_string())),
        "5"
    );

    let error = get_parse_error(
        json!({"a": build_list(1, "done"), "b": build_list(1, "done")}).to_string(),
    );
    assert_eq!(error.to_string(), "plan: There is no tag \"master\". Choose one with --tag: a, b.");
    let error = Plan::parse("plan", build_issues("a").as_bytes(), &select_tag("next")).unwrap_err();
    assert!(error.message().contains("Only Task Master files have tags"));
}

#[test]
fn review_blocked_and_unknown_statuses_exclude_a_task_and_its_dependents() {
    let subtasks = json!([{"id": 1, "title": "S"}, {"id": 2, "title": "S", "status": "done"}]);
    let file = json!({"tasks": [
        {"id": 1, "title": "T", "status": "review", "subtasks": subtasks},
        {"id": 2, "title": "T", "status": "blocked"},
        {"id": 3, "title": "T", "status": "on-hold"},
        {"id": 4, "title": "T", "dependencies": [1]},
        {"id": 5, "title": "T", "status": "in-progress", "dependencies": ["1.2"]},
    ]});
    let plan = parse_plan(&file.to_string());
    assert_eq!(format_graph(&plan), "5");
    for expected in ["review (2): 1, 1.1.", "blocked (1): 2.", "status (1): 3.", "record (1): 4."] {
        assert_warns(&plan, expected);
    }
}

#[test]
fn default_tag_comes_from_the_project_state() {
    let project = tempfile::tempdir().unwrap();
    let directory = project.path().join(".taskmaster");
    std::fs::create_dir_all(directory.join("tasks")).unwrap();
    let write_file = |name, json: serde_json::Value| {
        std::fs::write(directory.join(name), json.to_string()).unwrap()
    };
    let import = |options| Plan::read(directory.join("tasks/tasks.json"), &options);
    let import_ids = |options| format_graph(&import(options).unwrap());
    let build_list = |id| json!({"tasks": [{"id": id, "title": "T"}]});

    write_file(
        "tasks/tasks.json",
        json!({"master": build_list(1), "next": build_list(2), "later": build_list(3)}),
    );
    assert_eq!(import_ids(PlanOptions::default()), "1");
    write_file("config.json", json!({"global": {"defaultTag": "later"}}));
    assert_eq!(import_ids(PlanOptions::default()), "3");
    write_file("state.json", json!({"currentTag": "next"}));
    assert_eq!(import_ids(PlanOptions::default()), "2");
    assert_warns(&import(PlanOptions::default()).unwrap(), "current tag \"next\"");
    assert_eq!(import_ids(select_tag("master")), "1");

    write_file("state.json", json!({"currentTag": "deleted"}));
    assert!(import(PlanOptions::default()).unwrap_err().message().contains("no tag \"deleted\""));
    write_file("state.json", json!([]));
    assert!(import(PlanOptions::default()).unwrap_err().path().ends_with("state.json"));
}

#[test]
fn deep_nesting_is_rejected() {
    let nested = r#"[{"id":1,"title":"T","subtasks":"#.repeat(500) + "[]" + &"}]".repeat(500);
    assert_error(&get_parse_error(format!("{{\"tasks\":{nested}}}")), 1, "the limit is 128");
}

#[test]
fn dependency_on_a_missing_task_excludes_a_task_and_its_subtasks() {
    let plan = parse_plan(
        &json!({"tasks": [
            {"id": 1, "title": "T", "dependencies": [9], "subtasks": [{"id": 1, "title": "S"}]},
            {"id": 2, "title": "T", "status": "done", "dependencies": [9]},
            {"id": 3, "title": "T", "dependencies": [2]},
        ]})
        .to_string(),
    );
    assert_eq!(format_graph(&plan), "3");
    assert_warns(&plan, "missing task (1): 1.");
}
