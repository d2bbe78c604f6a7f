//! Detects a plan file's format from its content.

use crate::file::{Document, Node, Result, Table};
use crate::import::ralph;
use crate::native::{NATIVE_ONLY_KEYS, check_list_format};

/// The next step for an input that is in no known format.
pub(crate) const KNOWN_FORMATS: &str = "Give a Markdown checklist (plain, OpenSpec, Kiro or \
    spec-kit), a Backlog.md directory, Ralph's prd.json, the output of `gh issue list --json`, \
    Beads issues, a Task Master tasks.json, or orgrun's own TOML or JSON.";

/// What the lines of a file suggest about its syntax.
#[derive(PartialEq, Eq)]
pub(crate) enum TextSyntax {
    /// JSON or TOML. A checklist in it is part of a string.
    Structured,
    /// Markdown if it has a checklist, and otherwise JSON or TOML with an error at its start.
    Ambiguous,
    /// Markdown if it has a checklist, and otherwise unknown.
    Prose,
}

impl TextSyntax {
    pub fn detect(text: &str) -> Self {
        let is_assignment = |line: &str| {
            let is_key = |c: char| c.is_ascii_alphanumeric() || "_-.$\"'".contains(c);
            line.split_once('=')
                .is_some_and(|(key, _)| !key.is_empty() && key.trim_end().chars().all(is_key))
        };
        let is_task_header = |line: &str| {
            line.get(.."[[task".len()).is_some_and(|start| start.eq_ignore_ascii_case("[[task"))
        };
        // A TOML comment and a Markdown heading both start with `#`.
        let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
        let lines = lines.filter(|line| !line.starts_with('#'));
        let Some(first_line) = lines.clone().next() else { return Self::Structured };
        let after_bracket = text.trim_start().strip_prefix('[').unwrap_or_default().trim_start();
        let mut leading_lines = lines.clone().take_while(|line| !line.starts_with(['-', '*', '`']));
        if first_line.starts_with('{')
            || after_bracket.starts_with('{')
            || is_assignment(first_line)
            || leading_lines.any(is_task_header)
        {
            Self::Structured
        } else if first_line.starts_with(['[', '`', '/']) || lines.take(20).any(is_assignment) {
            Self::Ambiguous
        } else {
            Self::Prose
        }
    }
}

pub(crate) enum Format<'a> {
    /// A native plan that is a bare list of tasks.
    NativeList(Vec<Node<'a>>),
    /// A native plan that is a table, or a team file.
    NativeTable(Table<'a>),
    /// Beads' `issues.jsonl`, which has every issue of a project.
    BeadsExport,
    /// The output of `bd list --json`, which may have only some of a project's issues.
    BeadsListing(Vec<Node<'a>>),
    /// The output of `gh issue list --json`.
    GitHub(Vec<Node<'a>>),
    /// The stories of a Ralph `prd.json`.
    Ralph(Vec<Node<'a>>),
    /// A Task Master file from before tags, with its task list.
    TaskMasterUntagged(Node<'a>),
    /// A Task Master file, with each tag's name and task list.
    TaskMaster(Vec<(String, Node<'a>)>),
}

impl<'a> Format<'a> {
    pub fn detect(document: &'a Document<'a>) -> Result<Self> {
        if document.get_first_root().is_list() {
            let items = document.get_single_root()?.to_list()?;
            let first = items.first().map(|item| item.to_table()).transpose()?;
            let Some(first) = first else { return Ok(Self::NativeList(items)) };
            return Ok(
                if first.contains_any(&["issue_type", "dependency_count"])
                    && !is_github_issue(&first)
                {
                    Self::BeadsListing(items)
                } else if is_ralph_story(&first) {
                    Self::Ralph(items)
                } else if is_github_issue(&first) {
                    Self::GitHub(items)
                } else {
                    check_list_format(&first)?;
                    Self::NativeList(items)
                },
            );
        }
        let root = document.get_first_root().to_table()?;
        if document.is_toml() {
            return Ok(Self::NativeTable(root));
        }
        if document.iter_roots().nth(1).is_none()
            && let Some(stories) = find_ralph_stories(&root)?
        {
            return Ok(Self::Ralph(stories));
        }
        if is_github_issue(&root) {
            return Ok(Self::GitHub(document.iter_roots().collect()));
        }
        let beads_keys = ["id", "title", "issue_type", "_type", "_schema"];
        if root.find_entries(&beads_keys).any(|entry| !entry.value.is_table()) {
            return Ok(Self::BeadsExport);
        }
        document.get_single_root()?;
        if root.contains_any(&["schema_version"]) && root.contains_any(&["data"]) {
            return Ok(Self::BeadsListing(root.get_list(&["data"])?));
        }
        if let Some(list) = root.get(&["tasks"])?.filter(|list| list.is_list()) {
            return Ok(match is_task_master_list(list)? {
                true => Self::TaskMasterUntagged(list),
                false => Self::NativeTable(root),
            });
        }
        let mut tags = Vec::new();
        for entry in root.entries.iter().filter(|entry| entry.value.is_table()) {
            if let Some(list) = entry.value.to_table()?.get(&["tasks"])? {
                tags.push((entry.key.to_string(), list));
            }
        }
        Ok(if tags.is_empty() { Self::NativeTable(root) } else { Self::TaskMaster(tags) })
    }
}

fn is_github_issue(table: &Table) -> bool {
    table.find_entries(&["number"]).any(|entry| !entry.value.is_table())
        && !table.contains_any(&["subject", "status"])
}

fn is_ralph_story(table: &Table) -> bool {
    table.contains_any(ralph::FINISHED_KEYS) && !table.contains_any(&["subject"])
}

/// Returns `userStories`, or the list that a variant of Ralph keeps under another name.
fn find_ralph_stories<'a>(root: &Table<'a>) -> Result<Option<Vec<Node<'a>>>> {
    if let Some(list) = root.get(&["userStories"])?.filter(|list| list.is_list()) {
        return list.to_list().map(Some);
    }
    let lists = root.find_entries(&["stories", "features", "items", "tasks"]);
    for entry in lists.filter(|entry| entry.value.is_list()) {
        let items = entry.value.to_list()?;
        let first = items.first().filter(|item| item.is_table()).map(|item| item.to_table());
        // A Task Master task has a status.
        let is_story = |item: Table| {
            is_ralph_story(&item) && !(entry.key == "tasks" && item.contains_any(&["status"]))
        };
        if first.transpose()?.is_some_and(is_story) {
            return Ok(Some(items));
        }
    }
    Ok(None)
}

fn is_task_master_list(list: Node) -> Result<bool> {
    let mut has_title = false;
    for task in list.to_list()? {
        let task = task.to_table()?;
        if task.contains_any(NATIVE_ONLY_KEYS) {
            return Ok(false);
        }
        has_title |= task.contains_any(&["title"]);
    }
    Ok(has_title)
}
