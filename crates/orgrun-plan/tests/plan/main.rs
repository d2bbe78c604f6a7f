//! Team files and plans, through the public API.

mod backlog;
mod beads;
mod beads_ready;
mod files;
mod github;
mod markdown;
mod native;
mod ordering;
mod ralph;
mod task_master;
mod team;
mod verification;
mod write_back;

use orgrun_plan::{FileError, Plan, PlanOptions};

const INCLUDE_ALL: PlanOptions = PlanOptions { tag: None, include_all: true };

#[track_caller]
fn parse_plan(text: &str) -> Plan {
    parse_plan_with(text, &PlanOptions::default())
}

#[track_caller]
fn parse_plan_with(text: &str, options: &PlanOptions) -> Plan {
    Plan::parse("plan", text.as_bytes(), options).unwrap()
}

#[track_caller]
fn get_parse_error(bytes: impl AsRef<[u8]>) -> FileError {
    Plan::parse("plan", bytes.as_ref(), &PlanOptions::default()).unwrap_err()
}

/// Formats a plan's ids and dependencies on one line: `a b<a c<a,b`.
fn format_graph(plan: &Plan) -> String {
    let format_task = |task: &orgrun_core::TaskSpec| {
        assert_eq!(task.check(), Ok(()));
        let dependencies: Vec<_> = task.depends_on.iter().map(|id| id.as_str()).collect();
        format!("{}<{}", task.id.as_ref().unwrap(), dependencies.join(","))
            .trim_end_matches('<')
            .to_owned()
    };
    plan.tasks.iter().map(format_task).collect::<Vec<_>>().join(" ")
}

/// Formats the ids of `tasks` on one line.
fn format_ids(tasks: &[orgrun_core::TaskSpec]) -> String {
    Vec::from_iter(tasks.iter().map(|task| task.id.as_ref().unwrap().as_str())).join(" ")
}

#[track_caller]
fn assert_warns(plan: &Plan, expected: &str) {
    assert!(
        plan.warnings.iter().any(|line| line.contains(expected)),
        "{expected}: {:#?}",
        plan.warnings
    );
}

#[track_caller]
fn assert_error(error: &FileError, line: usize, expected: &str) {
    assert!(
        error.line() == Some(line) && error.message().contains(expected),
        "{line} {expected}: {error}"
    );
}

/// Builds a Beads file from records like `a; b <a; c ^b closed`: `<` is a blocker, `^` a parent,
/// `~` a waits-for link, `?` a conditional blocker, `:` a type, and a bare word the status.
fn build_issues(records: &str) -> String {
    let format_line = |record: &str| {
        let mut words = record.split_whitespace();
        let id = words.next().unwrap();
        let (mut status, mut kind, mut edges) = ("open", "task", Vec::new());
        let format_edge = |kind, to| format!(r#"{{"depends_on_id":"{to}","type":"{kind}"}}"#);
        for word in words {
            match word.split_at(1) {
                ("<", to) => edges.push(format_edge("blocks", to)),
                ("^", to) => edges.push(format_edge("parent-child", to)),
                ("~", to) => edges.push(format_edge("waits-for", to)),
                ("?", to) => edges.push(format_edge("conditional-blocks", to)),
                (":", name) => kind = name,
                _ => status = word,
            }
        }
        let head = format!(r#""id":"{id}","title":"T","status":"{status}","issue_type":"{kind}""#);
        format!("{{{head},\"dependencies\":[{}]}}\n", edges.join(","))
    };
    records.split(';').map(format_line).collect()
}
