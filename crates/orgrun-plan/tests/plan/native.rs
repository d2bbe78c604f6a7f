//! orgrun's native format.

use serde_json::json;

use crate::*;

pub const TOML: &str = r#"[[task]]
id = 1
subject = "Café"
description = """
one
two"""
priority = 0
metadata = { Due = 2027-01-02, size = 1_000.5, bits = 0x10, tags = [true] }

[[task]]
id = "b"
subject = "B"
owner = "ann"
depends_on = [1, "1"]
"#;

#[test]
fn toml_and_json_parse_to_the_same_plan() {
    let plan = parse_plan(TOML);
    assert_eq!(format_graph(&plan), "1 b<1");
    assert_eq!(plan.tasks[0].eligible_member_ids, ["*"]);
    assert!(plan.tasks[1].eligible_member_ids.is_empty());
    let tasks = json!([
        {"id": 1, "subject": "Café", "description": "one\ntwo", "priority": 0,
         "metadata": {"Due": "2027-01-02", "size": 1000.5, "bits": 16, "tags": [true]}},
        {"ID": "b", "Subject": "B", "owner": "ann", "depends_on": 1, "description": null},
    ]);
    for json in [json!({"task": tasks}), json!({"tasks": tasks}), tasks, json!(plan)] {
        assert_eq!(parse_plan(&json.to_string()), plan);
    }
}

#[test]
fn a_missing_id_comes_from_the_subject() {
    let plan = parse_plan(r#"[{"subject": "abc"}, {"subject": "abc"}]"#);
    assert_eq!(format_graph(&plan), "task-ba7816bf8f01 task-ba7816bf8f01~2");
    assert_eq!(parse_plan(r#"[{"subject": "new"}, {"subject": "abc"}]"#).tasks[1], plan.tasks[0]);
}

#[test]
fn errors_are_reported_with_their_line() {
    for (rest, line, expected) in [
        ("depends-on = []", 4, "Unknown key \"depends-on\""),
        ("depends_on = [\n'b']", 5, "\"b\", which is no task's id"),
        ("depends_on = ['a']", 4, "cycle: a -> a."),
        (
            "depends_on = ['b']\n[[task]]\nid = 'b'\nsubject = 'B'\ndepends_on = 'a'",
            4,
            "a -> b -> a.",
        ),
        ("[[task]]\nsubject = 'B'\nid = 'a'", 6, "Two tasks"),
        ("[[task]]\nid = 'b'", 4, "`subject` is missing"),
        ("priority = 7", 4, "between 0"),
        ("metadata = { Status = 1 }", 4, "names a task field"),
        ("Subject = 'again'", 4, "twice"),
        ("owner = ann", 4, "not valid TOML"),
        ("[[taks]]", 4, "Unknown key \"taks\""),
    ] {
        assert_error(
            &get_parse_error(format!("[[task]]\nid = 'a'\nsubject = 'A'\n{rest}")),
            line,
            expected,
        );
    }
    let titled = "{\"tasks\": [{\"id\": \"a\",\n\"title\": \"A\", \"depends_on\": []}]}";
    assert_error(&get_parse_error(titled), 2, "Unknown key \"title\"");
}
