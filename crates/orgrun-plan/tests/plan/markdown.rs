//! Markdown checklists.

use crate::*;

pub const SPEC_KIT: &str = "\
# Tasks: Café orders

## Phase 1: Setup

- [X] T001 Create the workspace
- [ ] T002 [P] Configure the linter
- [ ] T003 [P] Configure the formatter

## Phase 2: Ordering

- [ ] T004 [P] [US1] Model an order
  - Keep prices in cents
- [ ] T005 [P] [US1] Model a menu
- [ ] T006 [P] [US1] Price an order (depends on T004)
- [ ] T007: Serve orders

```text
- [ ] T008 An example
```
";

pub const KIRO: &str = r#"# Implementation Plan

- [ ] 1. Storage
  - [ ] 1.1 Schema
    - Two tables
    - _Requirements: 2.1, 2.2_
  - [ ]* 1.2 Property tests
  - [ ] 1.10 Queries
- [ ] 2. Checkpoint
- [-] 3. Page
- [ ] 4. Export

```json
{"waves": [{"id": 0, "tasks": ["1.1", "3"]}, {"id": 1, "tasks": ["1.2", 1.10]}, {"tasks": ["4"]}]}
```
"#;

fn list_subjects(plan: &Plan) -> Vec<&str> {
    plan.tasks.iter().map(|task| task.subject.as_str()).collect()
}

#[test]
fn spec_kit_tasks_are_parallel_only_within_a_marked_group() {
    let plan = parse_plan(SPEC_KIT);
    assert_eq!(
        format_graph(&plan),
        "T002 T003 T004<T002,T003 T005<T002,T003 T006<T002,T003,T004 T007<T004,T005,T006"
    );
    assert_eq!(plan.tasks[2].subject, "Model an order");
    assert_eq!(
        plan.tasks[2].description,
        "- Keep prices in cents\n\nSection: Tasks: Café orders > Phase 2: Ordering\nUser story: US1"
    );
    assert_eq!(format_ids(&plan.statuses.finished), "T001");
    assert_warns(&plan, "do not start a checklist item (1): line 18.");
}

#[test]
fn a_finished_item_does_not_break_the_sequence() {
    let plan = parse_plan("- [ ] 1.1 A\n- [x] 1.2 B\n- [ ] 1.3 ~~C~~ (obsolete)\n- [ ] 1.4 D\n");
    assert_eq!(format_graph(&plan), "1.1 1.4<1.1");
    assert_eq!(format_ids(&plan.statuses.finished), "1.2 1.3");
}

#[test]
fn a_declared_dependency_on_a_later_item_moves_that_item_ahead() {
    let plan = parse_plan("- [ ] T01 A\n- [ ] T02 B (Depends on: T04)\n- [ ] T03 C\n- [ ] T04 D\n");
    assert_eq!(format_graph(&plan), "T01 T02<T04 T03<T02 T04<T01");
}

#[test]
fn declared_dependencies_accept_lists_and_ranges_but_not_quantities() {
    for (text, expected) in [
        ("depends on 1, 2 and 3", "4<1,2,3"),
        ("\n  - **Depends on:** tasks 1-3", "4<1,2,3"),
        ("(blocked by task 2 only)", "4<2"),
        ("depends on 2 services", "4"),
        ("depends on 3.11", "4"),
    ] {
        let items = "- [ ] 1. [P] A\n- [ ] 2. [P] B\n- [ ] 3. (P) C\n- [ ] 4. [P] D";
        assert_eq!(
            format_graph(&parse_plan(&format!("{items} {text}"))),
            format!("1 2 3 {expected}")
        );
    }
}

#[test]
fn kiro_waves_define_the_order_and_unlisted_items_run_alone() {
    let plan = parse_plan(KIRO);
    assert_eq!(format_graph(&plan), "1<1.10 1.1 1.10<1.1,3 2<1 3 4<2");
    assert_eq!(
        plan.tasks[1].description,
        "- Two tables\n- _Requirements: 2.1, 2.2_\n\nSection: Implementation Plan > 1. Storage"
    );
    assert_eq!(
        plan.tasks[0].description,
        "Section: Implementation Plan\nIts subtasks have run as separate tasks. Do only what they left."
    );
    assert_warns(&plan, "Skipped optional tasks (1): 1.2.");
    assert_warns(&plan, "as pending (1): 3 [-].");
    assert_eq!(parse_plan_with(KIRO, &INCLUDE_ALL).tasks.len(), 7);
}

#[test]
fn an_invalid_waves_block_leaves_the_items_in_sequence() {
    let plan = parse_plan(&KIRO.replace("]}]}", "]"));
    assert_eq!(format_graph(&plan), "1<1.10 1.1 1.10<1.1 2<1 3<2 4<3");
    assert_warns(&plan, "Ignored the `waves` block");
}

#[test]
fn a_parent_follows_the_items_that_extend_its_id() {
    let plan =
        parse_plan("- [ ] 1. A\n\n- [ ] 1.1 B (depends on 1)\n\n- [ ] 1.2 C\n\n- [ ] 10. D\n");
    assert_eq!(format_graph(&plan), "1<1.2 1.1 1.2<1.1 10<1");
}

#[test]
fn ids_are_read_without_their_punctuation_and_emphasis() {
    let plan = parse_plan(
        "* [ ] **1.1** A\n+ [] **1.2 B** b\n1. [  ] 2) C\n\n> - [ ] [T01] D\n\n\
         - [ ] Task 3: E\n- [ ] API-7: F\n- [ ] [P] `T02a` - G\n",
    );
    assert_eq!(format_ids(&plan.tasks), "1.1 1.2 2 T01 3 API-7 T02a");
    assert_eq!(list_subjects(&plan), ["A", "B b", "C", "D", "E", "F", "G"]);
}

#[test]
fn a_subject_that_starts_like_an_id_stays_whole() {
    let subjects = ["2.5 GB uploads", "3 retries", "UTF-8 input", "S3 bucket", "10:30 meeting"];
    let plan = parse_plan(&subjects.map(|subject| format!("- [ ] {subject}\n")).concat());
    assert_eq!(list_subjects(&plan), subjects);
}

#[test]
fn derived_ids_are_stable_when_lines_move() {
    let (first, second) = ("# A\n- [ ] Test\n- [ ] One\n", "# B\n- [ ] Two\n- [ ] Test\n");
    let list_tasks = |text: String| {
        let tasks = parse_plan(&text).tasks.into_iter();
        std::collections::BTreeMap::from_iter(tasks.map(|task| (task.id, task.description)))
    };
    let tasks = list_tasks(format!("{first}{second}"));
    assert_eq!(tasks.len(), 4);
    assert_eq!(tasks, list_tasks(format!("{second}{first}")));
}

#[test]
fn code_comments_and_links_are_not_tasks() {
    let plan = parse_plan(
        "Example:\n\n    - [ ] indented\n\n<!--\n- [ ] hidden\n-->\n\n- [x](https://example.com)\n\
         - [ ] Real, and\n  wrapped\n  ~~~\n  - [ ] fenced\n  ~~~\n-[ ] unspaced\n",
    );
    assert_eq!(list_subjects(&plan), ["Real, and"]);
    assert!(plan.tasks[0].description.contains("Real, and"));
    assert_warns(&plan, "(4): line 3, line 6, line 13, line 15.");
}

#[test]
fn an_item_behind_a_terminal_escape_sequence_is_reported() {
    let plan = parse_plan("- [ ] First\n\n\u{1b}[32m- [ ] Second\u{1b}[0m\n");
    assert_warns(&plan, "(1): line 3.");
    let plan = parse_plan("- [ ] First\n\n\u{1b}[32m- [x] Second\u{1b}[0m\n");
    assert_warns(&plan, "(1): line 3.");
}

#[test]
fn a_checklist_in_a_toml_string_is_not_a_plan() {
    let task = "[[task]]\nid = 'a'\nsubject = 'A'\ndescription = '''\n- [ ] step\n'''\n";
    assert_eq!(format_graph(&parse_plan(task)), "a");
    assert_error(&get_parse_error(format!("oops\n{task}")), 1, "not valid TOML");
}

#[test]
fn descriptions_name_the_sibling_specification_files() {
    let root = tempfile::tempdir().unwrap();
    let feature = root.path().join("specs/001");
    std::fs::create_dir_all(feature.join("contracts")).unwrap();
    std::fs::create_dir(root.path().join(".git")).unwrap();
    std::fs::write(feature.join("spec.md"), "").unwrap();
    std::fs::write(feature.join("tasks.md"), "- [ ] T001 A\n").unwrap();
    let plan = Plan::read(feature.join("tasks.md"), &PlanOptions::default()).unwrap();
    assert_eq!(
        plan.tasks[0].description,
        "Specification, from the repository's root: specs/001/spec.md, specs/001/contracts"
    );
}
