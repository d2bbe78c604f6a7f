//! Imports the output of `gh issue list --json`.

use std::collections::{BTreeMap, HashMap};

use orgrun_core::{Priority, TaskId, Text};
use serde::Deserialize;

use super::content::Content;
use super::record::{Import, Record, RecordState, Target, parse_priority};
use super::report::Warning;
use super::status::StatusField;
use crate::file::text::find_keyword;
use crate::file::{Node, OptionalText, Result, Table};
use crate::options::PlanOptions;

/// The number of issues that `gh issue list` prints without `--limit`.
const DEFAULT_LIST_LIMIT: usize = 30;
const FINISHED: RecordState = RecordState::Resolved(Warning::Finished);
const STATES: &[(&str, RecordState)] = &[("open", RecordState::Pending), ("closed", FINISHED)];

/// The fields that an issue and a link to an issue share.
#[derive(Default, Deserialize)]
#[serde(default)]
struct IssueHeader {
    number: Option<u64>,
    title: OptionalText,
    url: OptionalText,
    state: OptionalText,
    closed: bool,
}

struct Issue<'a> {
    number: u64,
    header: IssueHeader,
    node: Node<'a>,
}

/// What a link to another issue points to.
enum LinkTarget {
    /// The record at this index.
    Listed(usize),
    /// A closed issue that is not in the list.
    Closed,
    /// An issue that is not in the list and may be open.
    Unlisted,
}

struct LinkResolver<'i, 'a> {
    issues: &'i [Issue<'a>],
    indexes: HashMap<u64, usize>,
    /// The closed issues of this repository that only links mention.
    closed_issues: BTreeMap<u64, Issue<'a>>,
}

pub(crate) fn read_issues<'a>(nodes: &[Node<'a>], options: &PlanOptions) -> Result<Import<'a>> {
    let mut issues = nodes.iter().copied().map(Issue::parse).collect::<Result<Vec<_>>>()?;
    // `gh` lists the newest issue first, and a run starts equal tasks in the order of the plan.
    issues.sort_by_key(|issue| issue.number);
    let status_field = StatusField { keys: &["state"], finished_value: "\"CLOSED\"" };
    let mut import = Import { status_field, ..Import::default() };
    let indexes = issues.iter().enumerate().rev().map(|(index, issue)| (issue.number, index));
    let mut resolver = LinkResolver {
        issues: &issues,
        indexes: indexes.collect(),
        closed_issues: BTreeMap::new(),
    };
    let (mut child_links, mut has_blocker_field) = (Vec::new(), false);
    for (index, issue) in issues.iter().enumerate() {
        let table = issue.node.to_table()?;
        has_blocker_field |= table.contains_any(&["blockedBy"]);
        let mut record = issue.build_record(options.include_all);
        if record.is_unfinished() {
            record.content = Some(issue.read_content(&table)?);
            record.priority = read_priority(&table)?;
            for target in resolver.resolve_links(&table, "blockedBy")? {
                match target {
                    LinkTarget::Listed(blocker) => record.blockers.push(Target::Index(blocker)),
                    LinkTarget::Closed => {}
                    LinkTarget::Unlisted => record.state = RecordState::Excluded(Warning::OpenLink),
                }
            }
            for target in resolver.resolve_links(&table, "subIssues")? {
                match target {
                    LinkTarget::Listed(child) => child_links.push((child, index)),
                    LinkTarget::Closed => {}
                    LinkTarget::Unlisted => record.state = RecordState::Excluded(Warning::OpenLink),
                }
            }
            if let Some(LinkTarget::Listed(parent)) =
                resolver.resolve_links(&table, "parent")?.pop()
            {
                child_links.push((index, parent));
            }
        }
        import.push_record(record)?;
    }
    child_links.sort_unstable();
    child_links.dedup();
    for (child, parent) in child_links {
        import.records[child].parents.push(Target::Index(parent));
    }
    for issue in resolver.closed_issues.values() {
        import.push_record(issue.build_record(false))?;
    }

    if !has_blocker_field {
        let message = "The issues have no `blockedBy` field, so none waits for another. Add \
                       blockedBy,parent,subIssues to the --json fields.";
        import.report.messages.push(message.into());
    }
    if issues.len() == DEFAULT_LIST_LIMIT {
        import.report.messages.push(format!(
            "The list has exactly {DEFAULT_LIST_LIMIT} issues, the default limit of `gh issue \
             list`. Pass a higher --limit to it if there are more."
        ));
    }
    Ok(import)
}

impl<'a> Issue<'a> {
    fn parse(node: Node<'a>) -> Result<Self> {
        let header: IssueHeader = node.to_table()?.deserialize()?;
        let make_error = || node.make_error("This issue has no `number`. Add it to --json.");
        Ok(Self { number: header.number.ok_or_else(make_error)?, header, node })
    }

    fn get_state(&self) -> RecordState {
        let default = if self.header.closed { "closed" } else { "open" };
        let state = find_keyword(self.header.state.0.as_deref().unwrap_or(default), STATES);
        state.unwrap_or(RecordState::Excluded(Warning::UnknownStatus))
    }

    /// Returns the URL of the issue's repository, up to the issue's number.
    fn get_repository(&self) -> Option<&str> {
        Some(self.header.url.0.as_deref()?.rsplit_once('/')?.0)
    }

    fn build_record(&self, include_all: bool) -> Record<'a> {
        let state = match self.get_state() {
            FINISHED if include_all => RecordState::Pending,
            state => state,
        };
        Record::new(TaskId::from(self.number.to_string()), self.node, state)
    }

    fn read_content(&self, table: &Table) -> Result<Content> {
        let body = table.deserialize_field::<OptionalText>("body")?.0;
        let body = body.map(|body| body.trim().replace("\r\n", "\n"));
        let url = self.header.url.0.as_ref().map(|url| format!("Issue: {url}"));
        let paragraphs: Vec<_> = body.into_iter().chain(url).collect();
        let title = self.header.title.0.clone().unwrap_or_default();
        Ok(Content { title, description: paragraphs.join("\n\n").into() })
    }
}

impl<'a> LinkResolver<'_, 'a> {
    /// Resolves the value of `key`, which is one link, a list of links, or a GraphQL connection.
    fn resolve_links(&mut self, table: &Table<'a>, key: &str) -> Result<Vec<LinkTarget>> {
        let (mut nodes, mut total_count) = (table.get_list(&[key])?, 0);
        if let [node] = nodes[..]
            && let connection = node.to_table()?
            && connection.contains_any(&["nodes", "totalCount"])
        {
            nodes = connection.get_list(&["nodes"])?;
            total_count = connection.deserialize_field::<u64>("totalCount")?;
        }
        // `gh` fetches only the first page of a connection.
        let omitted = (total_count > nodes.len() as u64).then_some(Ok(LinkTarget::Unlisted));
        let targets = nodes.into_iter().map(|node| Ok(self.resolve_link(Issue::parse(node)?)));
        targets.chain(omitted).collect()
    }

    fn resolve_link(&mut self, link: Issue<'a>) -> LinkTarget {
        let index = self.indexes.get(&link.number).copied();
        let listed = &self.issues[index.unwrap_or_default()];
        // A link can point to another repository, which has its own numbers.
        let is_local = match (link.get_repository(), listed.get_repository()) {
            (Some(linked), Some(listed)) => Some(linked == listed),
            _ => None,
        };
        let has_same_title = match (&link.header.title.0, &listed.header.title.0) {
            (Some(linked), Some(listed)) => linked == listed,
            _ => true,
        };
        match index {
            Some(index) if is_local.unwrap_or(has_same_title) => LinkTarget::Listed(index),
            _ if link.get_state() == FINISHED => {
                if is_local == Some(true) {
                    self.closed_issues.insert(link.number, link);
                }
                LinkTarget::Closed
            }
            _ => LinkTarget::Unlisted,
        }
    }
}

/// Reads the priority from a label such as `P1` or `priority: high`.
fn read_priority(issue: &Table) -> Result<Priority> {
    for label in issue.get_list(&["labels"])? {
        let name: Text = match label.is_table() {
            true => label.to_table()?.deserialize_field("name")?,
            false => label.to_text()?.into(),
        };
        let name = name.to_ascii_lowercase();
        let level =
            name.strip_prefix("priority").or(name.starts_with('p').then_some(name.as_str()));
        let level = level.map(|level| level.trim_start_matches([':', '/', '-', ' ']));
        if let Some(priority) = level.and_then(parse_priority) {
            return Ok(priority);
        }
    }
    Ok(Priority::default())
}
