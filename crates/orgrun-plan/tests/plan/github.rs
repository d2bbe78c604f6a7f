//! The output of `gh issue list --json`.

use serde_json::{Value, json};

use crate::*;

/// Builds a list, newest first, from records like `1; 2 <1; 3 ^2 CLOSED`. `<` is a blocker, `^` the
/// parent and `>` a sub-issue. A link ends in `!` if it is closed, and in `@` if it is foreign.
pub fn build_issues(records: &str) -> String {
    let build_header = |word: &str| {
        let number: u64 = word.trim_end_matches(['!', '@']).parse().unwrap();
        let repository = if word.contains('@') { "other" } else { "app" };
        json!({
            "id": format!("I_{number}"),
            "number": number,
            "state": if word.contains('!') { "CLOSED" } else { "OPEN" },
            "title": format!("Issue {number}"),
            "url": format!("https://example.com/team/{repository}/issues/{number}"),
        })
    };
    let build_issue = |record: &str| {
        let words: Vec<_> = record.split_whitespace().collect();
        let list_links = |sign| {
            Vec::from_iter(
                words.iter().filter_map(|word| word.strip_prefix(sign)).map(build_header),
            )
        };
        let mut issue = build_header(words[0]);
        for (key, sign) in [("blockedBy", '<'), ("subIssues", '>')] {
            issue[key] = json!({"nodes": list_links(sign), "totalCount": list_links(sign).len()});
        }
        issue["parent"] = list_links('^').pop().into();
        issue
    };
    Value::from_iter(records.rsplit(';').map(build_issue)).to_string()
}

#[test]
fn blockers_and_sub_issues_become_dependencies() {
    let plan = parse_plan(&build_issues("1; 2 <1 >3 >4; 3 ^2; 4; 5!; 6 <5!"));
    assert_eq!(format_graph(&plan), "1 2<1,3,4 3<1 4<1 6");
    assert_eq!(plan.tasks[0].description, "Issue: https://example.com/team/app/issues/1");
}

#[test]
fn an_unlisted_link_blocks_unless_it_is_closed() {
    let plan = parse_plan(&build_issues("1 <8!; 2 <9; 3 <2; 4 >9; 5 ^9; 6 <1@; 7 <10!@"));
    assert_eq!(format_graph(&plan), "1 5 7");
    assert_eq!(format_ids(&plan.statuses.finished), "8");
    assert_warns(&plan, "not in the list (3): 2, 4, 6.");
}

#[test]
fn a_truncated_list_of_blockers_excludes_the_issue() {
    let issues = build_issues("1; 2 <1").replace("\"totalCount\":1", "\"totalCount\":51");
    assert_eq!(format_graph(&parse_plan(&issues)), "1");
}

#[test]
fn a_list_without_link_fields_is_imported_with_a_warning() {
    let plan = parse_plan(
        r#"[{"number": 7, "title": "A", "body": "x\r\ny", "issueType": null,
             "labels": [{"name": "parser"}, {"name": "Priority: High"}]}]"#,
    );
    assert_eq!((plan.tasks[0].description.as_str(), plan.tasks[0].priority.into()), ("x\ny", 1i64));
    assert_warns(&plan, "no `blockedBy` field");
}
