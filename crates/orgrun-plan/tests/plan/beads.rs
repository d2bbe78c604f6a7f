use orgrun_core::limits;
use serde_json::json;

use crate::*;

#[test]
fn import_keeps_open_work_and_reports_every_other_record() {
    let file = build_issues(
        "a <done <gone <pin <nowhere <b; done closed; gone tombstone; pin pinned; b :bug; \
         c in_progress; d hooked; e blocked; f testing; g deferred; gate :gate; h <gate",
    );
    let plan = parse_plan(&file);
    assert_eq!(format_graph(&plan), "a<b b");
    assert_eq!(
        plan.warnings,
        [
            "Skipped deleted records (1): gone.",
            "Skipped records that are not work (2): pin, gate.",
            "Skipped finished tasks (1): done. Pass --all to include them.",
            "Ignored links to missing or deleted records (2): a -> gone, a -> nowhere.",
            "Excluded deferred and cancelled tasks (1): g.",
            "Excluded tasks that are already claimed (2): c, d. Set their status to open to include them.",
            "Excluded tasks that are marked as blocked (1): e.",
            "Excluded tasks with an unknown status (1): f.",
            "Excluded tasks that depend on an excluded record (1): h.",
        ]
    );
    assert_eq!(format_graph(&parse_plan_with(&file, &INCLUDE_ALL)), "a<done,b done b c d");
}

#[test]
fn deferred_tasks_and_cycles_exclude_their_dependents() {
    let file =
        build_issues("a deferred; b <a; c <b; x <y; y <x; z <y; me <me; old closed <a; ok <old");
    let plan = parse_plan(&file);
    assert_eq!(format_graph(&plan), "ok");
    assert_warns(&plan, "cycle (3): x, y, me.");
    assert_warns(&plan, "excluded record (3): b, c, z.");
    assert_eq!(format_graph(&parse_plan_with(&file, &INCLUDE_ALL)), "");
}

#[test]
fn duplicate_ids_get_a_suffix_and_edges_refer_to_the_first() {
    assert_eq!(
        format_graph(&parse_plan(&build_issues("a; a <a; a~3; a; b <a"))),
        "a a~2<a a~3 a~4 b<a"
    );
}

#[test]
fn sections_are_appended_to_the_description_and_fields_may_be_null() {
    let records = [
        json!({"id": "a", "title": "A", "description": "What", "design": "How", "priority": 0,
               "acceptance_criteria": "When", "notes": "Also", "assignee": "ann"}),
        json!({"id": "b", "title": null, "status": null, "issue_type": null, "priority": null,
               "notes": null, "dependencies": [null, {"depends_on_id": "a", "type": null}]}),
        json!({"id": null, "title": "Nameless"}),
        json!({"id": "c", "title": "C", "priority": 9, "dependencies": [
               {"depends_on_id": "a", "type": "related"},
               {"issue_id": "b", "depends_on_id": "a", "type": "blocks"}]}),
    ];
    let plan = parse_plan(&records.map(|record| format!("{record}\n")).concat());
    assert_eq!(format_graph(&plan), "a b<a c");
    let a = &plan.tasks[0];
    let text = "What\n\n## Design\n\nHow\n\n## Acceptance criteria\n\nWhen\n\n## Notes\n\nAlso";
    assert_eq!((&*a.description, i64::from(a.priority), &a.owner), (text, 0, &None));
    assert_eq!(plan.tasks[1].subject, "b");
    for expected in ["id (1): record 3", "priorities (1): c (9)", "c -> a (related)", "b -> a in c"]
    {
        assert_warns(&plan, expected);
    }
}

#[test]
fn keys_and_keywords_ignore_case_and_separators() {
    let plan = parse_plan(
        r#"{"ID":"a","Title":"A","Status":"CLOSED"}
           {"ID":"b","Title":"B","Issue_Type":"Epic"}
           {"ID":"c","Title":"C","Dependencies":[{"Depends_On_Id":"b","Type":"Parent_Child"}]}
           {"ID":"d","Title":"D","dependencies":[{"dependsOnId":"b","type":"BLOCKS"}]}"#,
    );
    assert_eq!(format_graph(&plan), "b<c c d<b");
}

#[test]
fn long_text_is_truncated_with_a_warning() {
    let title = "é".repeat(600);
    let plan =
        parse_plan(&json!({"id": "a", "title": title, "notes": "é".repeat(40_000)}).to_string());
    assert_eq!(format_graph(&plan), "a");
    assert_eq!(plan.tasks[0].subject.chars().count(), limits::SUBJECT_CHARS);
    assert!(plan.tasks[0].description.starts_with(&title));
    assert_warns(&plan, "Truncated long titles");
    assert_warns(&plan, "Truncated descriptions");
}

#[test]
fn malformed_records_are_reported_with_their_line() {
    assert_error(&get_parse_error(build_issues("a; b") + "<<<<<<< HEAD\n"), 3, "not valid JSON");
    assert_error(&get_parse_error(build_issues("a") + r#"{"id":"b","tit"#), 2, "ends too early");
    assert_error(
        &get_parse_error(build_issues("a") + r#"{"id":"b","status":"open","Status":"closed"}"#),
        2,
        "twice",
    );
    assert_error(
        &get_parse_error(r#"{"id":"a","subject":"A","depends_on":["b"]}"#),
        1,
        "own format",
    );
}
