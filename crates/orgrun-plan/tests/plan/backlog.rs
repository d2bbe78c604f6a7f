//! A Backlog.md directory.

use std::fs;

use orgrun_plan::StatusEditor;
use tempfile::TempDir;

use crate::*;

const CONFIG: &str = "statuses: [Ready, Doing, Blocked, Shipped]\ntask_prefix: app\n";

fn create_backlog(tasks: &[(&str, &str)]) -> TempDir {
    let root = tempfile::tempdir().unwrap();
    for (name, fields) in tasks {
        let path = root.path().join(format!("backlog/{name} - Title.md"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let id = name.rsplit('/').next().unwrap();
        let body = "## Description\n<!-- AC:BEGIN -->\n- [ ] #1 Works\n<!-- AC:END -->\n";
        let text = format!("---\nid: {id}\ntitle: 'Été'\nassignee: @ann\n{fields}\n---\n\n{body}");
        fs::write(path, text).unwrap();
    }
    fs::write(root.path().join("backlog/config.yml"), CONFIG).unwrap();
    fs::write(root.path().join("backlog/tasks/readme.md"), "About this directory.").unwrap();
    root
}

#[test]
fn only_tasks_in_the_first_column_start() {
    let root = create_backlog(&[
        ("completed/APP-1", "status: Shipped"),
        ("archive/tasks/APP-2", "status: Ready"),
        ("archive/tasks/APP-3", "status: Ready"),
        ("drafts/APP-4", "status: Ready"),
        ("tasks/APP-2", "status: ready\npriority: high\ndependencies:\n  - app-001"),
        ("tasks/APP-10", "status: Ready\nhistory:\n  - status: Shipped\ndependencies: [2]"),
        ("tasks/APP-10.1", "status: Ready\nparent_task_id: APP-10\ndependencies: []"),
        ("tasks/APP-11", "status: Doing"),
        ("tasks/APP-12", "status: Blocked"),
        ("tasks/APP-13", "status: Ready\ndependencies: [APP-12]"),
        ("tasks/APP-14", "status: Ready\ndependencies: [APP-99]"),
        ("tasks/APP-15", "status: Ready\nordinal: 1000"),
    ]);
    for path in ["", "backlog", "backlog/tasks"] {
        let plan = Plan::read(root.path().join(path), &PlanOptions::default()).unwrap();
        assert_eq!(format_graph(&plan), "APP-15 APP-2 APP-10<APP-2,APP-10.1 APP-10.1<APP-2");
        assert_eq!(plan.tasks[1].description, "## Description\n- [ ] #1 Works");
        assert_eq!((plan.tasks[1].subject.as_str(), plan.tasks[1].priority.into()), ("Été", 1i64));
        assert_eq!(format_ids(&plan.statuses.finished), "APP-1");
        assert_eq!(format_ids(&plan.statuses.withdrawn), "APP-3 APP-12 APP-13");
        assert_warns(&plan, "first column (1): APP-11.");
    }
}

#[test]
fn invalid_front_matter_is_reported_with_its_file_and_line() {
    let root = create_backlog(&[("tasks/APP-1", "status: Ready: now")]);
    let error = Plan::read(root.path(), &PlanOptions::default()).unwrap_err();
    assert_error(&error, 5, "not valid YAML");
    fs::write(error.path(), "---\nid: APP-1\nstat").unwrap();
    assert_error(&Plan::read(root.path(), &PlanOptions::default()).unwrap_err(), 1, "truncated");
}

#[test]
fn write_back_sets_the_last_column_in_the_file_of_the_task() {
    for (status, expected) in [("Ready # é", "Shipped # é"), ("\"Doing\"", "\"Shipped\"")] {
        let fields = format!("status: {status}");
        let root = create_backlog(&[("tasks/APP-1", "status: Ready"), ("tasks/APP-2", &fields)]);
        let editors = StatusEditor::list_for_tasks(root.path(), None, ["APP-2".into()].into());
        let [editor] = &editors.unwrap()[..] else { panic!("expected one file") };
        let before = fs::read_to_string(editor.path()).unwrap().replace('\n', "\r\n");
        let after = editor.mark_finished(before.as_bytes()).unwrap().unwrap();
        assert_eq!(str::from_utf8(&after).unwrap(), before.replace(status, expected));
        assert_eq!(editor.mark_finished(&after).unwrap(), None);
    }
}
