//! The description of a checklist item: its details, its headings and the related files.

use std::path::Path;

use orgrun_core::limits;

use super::outline::{Item, Outline};
use super::title::Title;
use crate::file::Source;

/// The files and directories that spec-kit, OpenSpec and Kiro keep beside a task list.
const SPECIFICATION_NAMES: [&str; 10] = [
    "proposal.md",
    "requirements.md",
    "spec.md",
    "specs",
    "design.md",
    "plan.md",
    "research.md",
    "data-model.md",
    "contracts",
    "quickstart.md",
];
/// Every task repeats its headings, so their number and length are limited.
const MAX_SCOPES: usize = 6;
const MAX_SCOPE_CHARS: usize = 100;

/// Builds the description of `item` from its `own_text` and the line that names related files.
pub(super) fn build_description(
    outline: &Outline,
    item: &Item,
    title: &Title,
    own_text: &str,
    has_subtasks: bool,
    related_files: Option<&str>,
) -> String {
    let scopes = std::iter::successors(item.scope, |index| outline.scopes[*index].parent);
    let mut scope_titles: Vec<_> = (scopes.take(MAX_SCOPES))
        .map(|index| limits::truncate_chars(outline.scopes[index].title, MAX_SCOPE_CHARS))
        .collect();
    scope_titles.reverse();
    let mut context = Vec::new();
    if !scope_titles.is_empty() {
        context.push(format!("Section: {}", scope_titles.join(" > ")));
    }
    context.extend(title.story.map(|story| format!("User story: {story}")));
    if has_subtasks {
        context.push("Its subtasks have run as separate tasks. Do only what they left.".into());
    }
    context.extend(related_files.map(String::from));
    let details = format_details(own_text, &title.subject);
    format!("{details}\n\n{}", context.join("\n")).trim().into()
}

/// Returns the lines after the first, without their common indentation.
fn format_details(own_text: &str, subject: &str) -> String {
    let (_, rest) = own_text.split_once('\n').unwrap_or_default();
    let get_indent = |line: &str| line.len() - line.trim_start_matches([' ', '\t']).len();
    let indent = rest.lines().filter(|line| !line.trim().is_empty()).map(get_indent).min();
    let dedent = |line| str::get(line, indent.unwrap_or_default()..).unwrap_or_default().trim_end();
    let mut lines: Vec<_> = rest.lines().map(dedent).collect();
    // A sentence that is wrapped onto a second line is repeated in full.
    if lines.first().is_some_and(|line| !line.is_empty() && !line.starts_with(['-', '*', '+'])) {
        lines.insert(0, subject);
    }
    lines.join("\n").trim_matches('\n').into()
}

/// Describes the specification files beside `source`. Inside a git repository the paths are
/// relative to its root, so that they are also valid in an agent's checkout.
pub(super) fn describe_related_files(source: &Source) -> Option<String> {
    let directory = source.directory.as_deref()?.canonicalize().ok()?;
    let root = directory.ancestors().find(|ancestor| ancestor.join(".git").exists());
    let format_path = |path: &Path| {
        root.and_then(|root| path.strip_prefix(root).ok()).unwrap_or(path).display().to_string()
    };
    let paths = SPECIFICATION_NAMES.iter().map(|name| directory.join(name));
    let paths: Vec<_> = paths.filter(|path| path.exists()).map(|path| format_path(&path)).collect();
    let base = if root.is_some() { ", from the repository's root" } else { "" };
    (!paths.is_empty()).then(|| format!("Specification{base}: {}", paths.join(", ")))
}
