//! The conditions under which `bd ready` hides an issue.

use serde_json::{Value, json};

use crate::*;

/// Like [`build_issues`], but adds `fields` to the first record.
fn build_issues_with(records: &str, fields: Value) -> String {
    let file = build_issues(records);
    let (first, rest) = file.split_once('\n').unwrap();
    let mut first: Value = serde_json::from_str(first).unwrap();
    first.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    format!("{first}\n{rest}")
}

#[test]
fn every_type_is_work_except_those_that_beads_hides() {
    for name in ["story", "spike", "decision", "milestone", "custom"] {
        assert_eq!(format_graph(&parse_plan(&build_issues(&format!("a :{name}; b <a")))), "a b<a");
    }
    for name in ["gate", "molecule", "merge-request", "rig", "agent", "role", "message"] {
        let file = build_issues(&format!("a :{name}; b <a; c ^a; d :{name} closed; e <d"));
        assert_eq!(format_graph(&parse_plan(&file)), "c e");
        assert_eq!(format_graph(&parse_plan_with(&file, &INCLUDE_ALL)), "c e");
    }
}

#[test]
fn children_of_a_non_work_record_inherit_its_blockers() {
    assert_eq!(format_graph(&parse_plan(&build_issues("m :molecule <a; a; c ^m"))), "a c<a");
    assert_eq!(format_graph(&parse_plan(&build_issues("m :molecule <g; g :gate; c ^m; ok"))), "ok");
}

#[test]
fn flags_exclude_an_issue_and_its_dependents() {
    for flag in ["pinned", "ephemeral", "is_template", "is_blocked"] {
        let plan = parse_plan(&build_issues_with("a; b <a; ok", json!({flag: true})));
        assert_eq!(format_graph(&plan), "ok", "{flag}");
        assert_warns(&plan, "(1): a.");
        assert_eq!(format_graph(&parse_plan(&build_issues_with("a", json!({flag: false})))), "a");
    }
    assert_eq!(
        format_graph(&parse_plan(&build_issues_with("a <b; b", json!({"is_blocked": true})))),
        "a<b b"
    );
}

#[test]
fn future_defer_until_excludes_an_issue_and_its_direct_children() {
    for time in ["2999-01-01T00:00:00Z", "2999-01-01T00:00:00.5-08:00", "2999-01-01"] {
        let plan =
            parse_plan(&build_issues_with("p; b <p; c ^p; g ^c", json!({"defer_until": time})));
        assert_eq!(format_graph(&plan), "g");
        assert_warns(&plan, "future defer_until (1): c.");
    }
    let past = json!({"defer_until": "2001-01-01T00:00:00Z"});
    assert_eq!(format_graph(&parse_plan(&build_issues_with("p deferred; c ^p", past))), "p<c c");
    assert_error(
        &get_parse_error(build_issues_with("a", json!({"defer_until": "soon"}))),
        1,
        "not a timestamp",
    );
}

#[test]
fn waits_for_depends_on_the_unfinished_children_of_its_target() {
    let import = |children: &str, metadata: Value| {
        let link = json!({"depends_on_id": "s", "type": "waits-for", "metadata": metadata});
        let file = build_issues_with(&format!("w; s{children}"), json!({"dependencies": [link]}));
        format_graph(&parse_plan(&file))
    };
    let any_child = json!(r#"{"gate": "any-children"}"#);
    assert_eq!(import("", json!(null)), "w s");
    assert_eq!(import("; a ^s; b ^s closed", json!("{}")), "w<a s<a a");
    assert_eq!(import(" closed; a ^s", json!("")), "w<a a");
    assert_eq!(import("; a ^s deferred", json!(null)), "s");
    assert_eq!(import("; a ^s; b ^s closed", any_child.clone()), "w s<a a");
    assert_eq!(import("; a ^s; b ^s pinned", any_child), "w<a s<a a");
    assert_eq!(import("", json!({"also_blocks": true})), "w<s s");
    assert_eq!(format_graph(&parse_plan(&build_issues("s; a ^s; w ~s; c ^w"))), "s<a a w<a,c c<a");
}

#[test]
fn conditional_blocker_excludes_an_issue_until_it_is_closed() {
    let plan = parse_plan(&build_issues("a; rollback ?a; c ^rollback; old closed; b ?old"));
    assert_eq!(format_graph(&plan), "a b");
    assert_warns(&plan, "unfinished task fails (1): rollback.");
}

#[test]
fn external_blocker_excludes_an_issue_and_its_descendants() {
    let plan = parse_plan(&build_issues("a <external:api:auth; c ^a; g ^c; b <g; ok"));
    assert_eq!(format_graph(&plan), "ok");
    assert_warns(&plan, "another project (1): a.");
    assert_warns(&plan, "excluded record (3): c, g, b.");
}

#[test]
fn listing_imports_like_an_export() {
    let export = build_issues("a; b <a; c ^b; d closed");
    let list = format!("[{}]", export.trim().replace('\n', ",\n"));
    assert_eq!(parse_plan(&list), parse_plan(&export));
    assert_eq!(
        parse_plan(&format!(r#"{{"data": {list}, "schema_version": 1}}"#)),
        parse_plan(&export)
    );
}

#[test]
fn listing_excludes_an_issue_whose_blocker_it_omits() {
    let embedded = |id| json!([{"id": id, "dependency_type": "blocks"}]);
    let list = json!([
        {"id": "a", "title": "A", "issue_type": "task", "dependency_count": 0},
        {"id": "b", "title": "B", "dependency_count": 1},
        {"id": "c", "title": "C", "dependencies": embedded("gate")},
        {"id": "d", "title": "D", "dependencies": embedded("a")},
    ]);
    let plan = parse_plan(&list.to_string());
    assert_eq!(format_graph(&plan), "a d<a");
    assert_warns(&plan, "not in the list (2): b, c.");
}

#[test]
fn issue_that_is_both_open_and_closed_is_excluded() {
    for records in ["a; a closed; b <a; ok", "a closed; a; b <a; ok"] {
        let plan = parse_plan(&build_issues(records));
        assert_eq!(format_graph(&plan), "ok");
        assert_warns(&plan, "conflicting states (2): a, a~2.");
    }
}
