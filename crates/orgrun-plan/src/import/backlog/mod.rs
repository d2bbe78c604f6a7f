//! Imports a Backlog.md directory, which has a Markdown file with front matter for each task.

mod directory;
mod yaml;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use orgrun_core::TaskId;

use super::content::Content;
use super::front_matter::find_front_matter;
use super::record::RecordState::{self, Excluded, Pending, Resolved};
use super::record::{Import, Record, Target};
use super::report::Warning;
use crate::file::text::{find_keyword, is_same_keyword};
use crate::file::{Result, Source};
use crate::location::Location;
use crate::options::PlanOptions;
use crate::write_back::TextEdit;
pub(crate) use directory::{Directory, find_base_directory, list_files};
use directory::{Subdirectory, TaskFile};
use yaml::Mapping;

const DEFAULT_STATUSES: [&str; 3] = ["To Do", "In Progress", "Done"];
const FINISHED: RecordState = Resolved(Warning::Finished);
/// Common statuses besides the first and the last that do not mean that work has started.
const INACTIVE_STATUSES: &[(&str, RecordState)] = &[
    ("blocked", Excluded(Warning::Blocked)),
    ("cancelled", Excluded(Warning::Deferred)),
    ("canceled", Excluded(Warning::Deferred)),
    ("deferred", Excluded(Warning::Deferred)),
    ("won't do", Excluded(Warning::Deferred)),
];

struct Config {
    /// The board's columns. The list is never empty.
    statuses: Vec<String>,
    id_prefix: String,
}

struct Task<'a> {
    file: &'a TaskFile,
    id: TaskId,
    fields: Mapping,
    body: &'a str,
}

impl Directory {
    pub fn read_tasks(&self, options: &PlanOptions) -> Result<Import<'_>> {
        let config = self.read_config()?;
        let mut import = Import { requires_blockers: true, ..Import::default() };
        let mut tasks = Vec::new();
        let mut first_tasks = HashMap::new();
        for file in &self.files {
            let Some(task) = Task::parse(file)? else {
                let name = file.path.file_name().unwrap_or_default();
                import.report.add_warning(Warning::MissingId, name.display());
                continue;
            };
            let key = config.normalize_id(task.id.as_str());
            let (_, subdirectory) =
                first_tasks.entry(key).or_insert_with(|| (task.id.clone(), file.subdirectory));
            // Backlog.md reuses the id of an archived task.
            if *subdirectory == file.subdirectory {
                tasks.push(task);
            }
        }
        tasks.sort_by_cached_key(Task::get_sort_key);
        let resolve_id = |id: &str| match first_tasks.get(&config.normalize_id(id)) {
            Some((id, _)) => Target::Id(id.clone()),
            None => Target::Id(id.into()),
        };
        for Task { file, id, fields, body } in tasks {
            let state = match (config.get_state(fields.get_text("status")), file.subdirectory) {
                (FINISHED | Excluded(Warning::InProgress), Subdirectory::Active)
                    if options.include_all =>
                {
                    Pending
                }
                (state, Subdirectory::Active) => state,
                (FINISHED, _) | (_, Subdirectory::Completed) => FINISHED,
                (_, Subdirectory::Archived) => Excluded(Warning::Deferred),
            };
            let mut record = Record::new(id, Location::Offset(&file.source, 0), state);
            let dependencies = fields.get_list("dependencies").iter();
            record.blockers = dependencies.map(|id| resolve_id(&id.text)).collect();
            record.parents.extend(fields.get_text("parent_task_id").map(resolve_id));
            record.content = Some(Content {
                title: fields.get_text("title").unwrap_or_default().into(),
                description: if state == Pending { remove_markers(body).into() } else { "".into() },
            });
            import.set_priority(&mut record, fields.get_text("priority"));
            import.push_record(record)?;
        }
        Ok(import)
    }

    /// Returns the files of the active tasks among `ids`, and the status that finishes a task.
    pub fn find_task_files(&self, ids: &HashSet<TaskId>) -> Result<(Vec<PathBuf>, String)> {
        let mut config = self.read_config()?;
        let mut tasks = Vec::new();
        for file in self.files.iter().filter(|file| file.subdirectory == Subdirectory::Active) {
            tasks.extend(Task::parse(file)?);
        }
        tasks.sort_by_cached_key(Task::get_sort_key);
        let mut id_counts = HashMap::new();
        tasks.retain(|task| {
            match *id_counts.entry(task.id.clone()).and_modify(|count| *count += 1).or_insert(1) {
                1 => ids.contains(&task.id),
                count => ids.contains(format!("{}~{count}", task.id).as_str()),
            }
        });
        let paths = tasks.iter().map(|task| task.file.path.clone()).collect();
        Ok((paths, config.statuses.pop().unwrap_or_default()))
    }

    fn read_config(&self) -> Result<Config> {
        let parse_config = |source: &Source| Mapping::parse(source, 0..source.text.len());
        let fields = self.config.as_ref().map(parse_config).transpose()?.unwrap_or_default();
        let statuses = match fields.get_list("statuses") {
            [] => DEFAULT_STATUSES.map(String::from).into(),
            statuses => statuses.iter().map(|status| status.text.clone()).collect(),
        };
        Ok(Config { statuses, id_prefix: fields.get_text("task_prefix").unwrap_or("task").into() })
    }
}

impl Config {
    /// As in Backlog.md, only the first column is ready to start, and only the last is finished.
    fn get_state(&self, status: Option<&str>) -> RecordState {
        let status = status.unwrap_or_default();
        let column = self.statuses.iter().position(|name| is_same_keyword(name, status));
        match (column, find_keyword(status, INACTIVE_STATUSES)) {
            (Some(index), _) if index + 1 == self.statuses.len() => FINISHED,
            (Some(0), _) => Pending,
            (_, Some(state)) => state,
            (Some(_), None) => Excluded(Warning::InProgress),
            (None, None) => Excluded(Warning::UnknownStatus),
        }
    }

    /// Maps the spellings of one id, such as `TASK-007`, `task-7` and `7`, to the same string.
    fn normalize_id(&self, id: &str) -> String {
        let (prefix, number) = id.split_once('-').unwrap_or((&self.id_prefix, id));
        let segments: Vec<_> = number.split('.').map(|part| part.trim_start_matches('0')).collect();
        format!("{prefix}-{}", segments.join(".")).to_lowercase()
    }
}

impl<'a> Task<'a> {
    /// Returns `None` for a file that has no front matter or no id.
    fn parse(file: &'a TaskFile) -> Result<Option<Self>> {
        let Some((fields, body)) = parse_task_file(&file.source)? else { return Ok(None) };
        let id = fields.get_text("id").map(TaskId::from);
        Ok(id.map(|id| Self { file, id, fields, body }))
    }

    /// Orders tasks as a column of the board does: by `ordinal`, and then by the numbers in the id.
    fn get_sort_key(&self) -> (i64, Vec<u64>) {
        let ordinal = self.fields.get_text("ordinal").and_then(|text| text.parse::<f64>().ok());
        let numbers = self.id.as_str().split(['-', '.']).filter_map(|part| part.parse().ok());
        (ordinal.map_or(i64::MAX, |ordinal| (ordinal * 1000.0) as i64), numbers.collect())
    }
}

fn parse_task_file(source: &Source) -> Result<Option<(Mapping, &str)>> {
    match find_front_matter(&source.text) {
        Some((range, body_offset)) => {
            Ok(Some((Mapping::parse(source, range)?, &source.text[body_offset..])))
        }
        None if source.text.trim_start().starts_with("---") => Err(source.make_error(
            0,
            "The front matter has no closing `---`. Check whether the file was truncated.",
        )),
        None => Ok(None),
    }
}

/// Removes the comment lines, such as `<!-- AC:BEGIN -->`, with which Backlog.md delimits sections.
fn remove_markers(body: &str) -> String {
    let is_marker = |line: &str| {
        let comment = line.trim().strip_circumfix("<!--", "-->").map(str::trim);
        comment.is_some_and(|text| text.ends_with(":BEGIN") || text.ends_with(":END"))
    };
    let lines: Vec<_> = body.lines().filter(|line| !is_marker(line)).collect();
    lines.join("\n").trim().into()
}

/// Returns the edit that gives the task in `source` the status `finished_status`, if it needs one.
pub(crate) fn edit_status(source: &Source, finished_status: &str) -> Result<Option<TextEdit>> {
    let Some((fields, _)) = parse_task_file(source)? else { return Ok(None) };
    let Some(status) = fields.get_list("status").first() else { return Ok(None) };
    let is_cancelled =
        find_keyword(&status.text, INACTIVE_STATUSES) == Some(Excluded(Warning::Deferred));
    if is_cancelled || is_same_keyword(&status.text, finished_status) {
        return Ok(None);
    }
    let line = source.text[status.offset..].lines().next().unwrap_or_default();
    let quote = line.chars().next().filter(|character| matches!(character, '"' | '\''));
    let quote = quote.map_or_default(String::from);
    let old_value = format!("{quote}{}{quote}", status.text);
    if !line.starts_with(&old_value) {
        let message = "This `status` can't be edited. Write it on one line, without escapes.";
        return Err(source.make_error(status.offset, message));
    }
    let is_plain = finished_status.starts_with(char::is_alphabetic)
        && finished_status.chars().all(|character| character.is_alphanumeric() || character == ' ');
    let replacement = match is_plain {
        true => format!("{quote}{finished_status}{quote}"),
        false => serde_json::Value::from(finished_status).to_string(),
    };
    Ok(Some(TextEdit { range: status.offset..status.offset + old_value.len(), replacement }))
}
