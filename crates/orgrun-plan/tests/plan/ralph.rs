//! Ralph's `prd.json`.

use crate::*;

pub const STORIES: &str = r#"{"title": "Café", "userStories": [
  {"id": "US-1", "title": "Pay", "priority": 10, "passes": false, "notes": "",
   "description": "By card.", "acceptanceCriteria": ["Declines show", "Tests pass"]},
  {"id": "US-2", "title": "Order", "priority": 2, "passes": false, "dependsOn": ["US-4"]},
  {"id": "US-3", "title": "Menu", "priority": 1, "passes": true},
  {"id": "US-4", "title": "Cart", "priority": 3}
]}"#;

#[test]
fn stories_run_one_at_a_time_by_priority_after_their_dependencies() {
    let plan = parse_plan(STORIES);
    assert_eq!(format_graph(&plan), "US-1<US-2 US-2<US-4 US-4");
    assert_eq!(
        plan.tasks[0].description,
        "By card.\n\n## Acceptance criteria\n\n- Declines show\n- Tests pass"
    );
    assert_eq!(format_ids(&plan.statuses.finished), "US-3");
}

#[test]
fn a_plain_list_uses_descriptions_as_subjects() {
    for flag in ["passes", "complete"] {
        let list = format!(
            r#"[{{"category": "ui", "description": "abc", "steps": ["Open it"], "{flag}": false}},
                {{"description": "Finished", "{flag}": true}}]"#
        );
        for text in [format!(r#"{{"tasks": {list}}}"#), list] {
            let plan = parse_plan(&text);
            assert_eq!(format_graph(&plan), "task-ba7816bf8f01");
            assert_eq!(plan.tasks[0].description, "## Steps\n\n- Open it");
        }
    }
}

#[test]
fn a_flag_that_is_not_a_boolean_is_rejected() {
    assert_error(&get_parse_error(STORIES.replace("true", "\"soon\"")), 5, "boolean");
}
