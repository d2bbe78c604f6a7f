//! Finds a project's plan in the locations where planning tools and people keep one.

use std::path::{Path, PathBuf};

use orgrun_plan::{Plan, PlanOptions};

/// Names in the project's directory, in any letter case and in order of preference.
const PLAN_NAMES: [&str; 9] = [
    "plan.toml",
    "plan.json",
    "tasks.md",
    "plan.md",
    "implementation_plan.md",
    "fix_plan.md",
    "prd.json",
    "backlog",
    "todo.md",
];
const TOOL_PATHS: [&str; 4] = [
    ".beads/issues.jsonl",
    ".taskmaster/tasks/tasks.json",
    "tasks/tasks.json",
    "scripts/ralph/prd.json",
];
/// Directories with a subdirectory for each feature, which holds a `tasks.md`.
const FEATURE_DIRECTORIES: [&str; 3] = ["specs", ".kiro/specs", "openspec/changes"];

pub struct FoundPlan {
    /// The path relative to the team file.
    pub path: String,
    pub open_task_count: usize,
}

/// Returns the plans that parse and have open tasks, the preferred one first. `project` is relative
/// to `team_directory`.
pub fn find_plans(team_directory: &Path, project: &Path) -> Vec<FoundPlan> {
    let list_names = |directory: &str| {
        let entries = team_directory.join(project).join(directory).read_dir().into_iter().flatten();
        let mut names: Vec<_> = entries.flatten().map(|entry| entry.file_name()).collect();
        names.sort();
        names
    };
    let mut candidates = Vec::from(TOOL_PATHS.map(PathBuf::from));
    let root_names = list_names("");
    for plan_name in PLAN_NAMES {
        let matches = root_names.iter().filter(|name| name.eq_ignore_ascii_case(plan_name));
        candidates.extend(matches.map(PathBuf::from));
    }
    for directory in FEATURE_DIRECTORIES {
        // Features are numbered, so the last one is the most recent.
        let features = list_names(directory).into_iter().rev();
        candidates.extend(features.map(|name| Path::new(directory).join(name).join("tasks.md")));
    }
    let read_candidate = |candidate: PathBuf| {
        let path = project.join(candidate);
        let plan = Plan::read(team_directory.join(&path), &PlanOptions::default()).ok()?;
        let path = path.into_os_string().into_string().ok()?;
        (!plan.tasks.is_empty()).then_some(FoundPlan { path, open_task_count: plan.tasks.len() })
    };
    candidates.into_iter().filter_map(read_candidate).collect()
}
