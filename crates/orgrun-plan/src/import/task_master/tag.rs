//! Selects a Task Master tag, and records it in task metadata.

use std::path::{Path, PathBuf};

use orgrun_core::{Json, Text, limits};
use serde_json::json;

use crate::file::text::format_list;
use crate::file::{Document, Node, OptionalText, Result, Source};

pub(super) const DEFAULT_TAG: &str = "master";
const METADATA_KEY: &str = "task_master_tag";
const STATE_DIRECTORY: &str = ".taskmaster";

/// A tag's name and its task list.
pub(super) type Tag<'a> = (String, Node<'a>);

/// Builds the metadata of the tasks of `tag`.
pub(super) fn build_metadata(tag: &str) -> Json {
    if tag == DEFAULT_TAG {
        return Json::default();
    }
    json!({METADATA_KEY: limits::truncate_end(&tag.into(), limits::ID_BYTES)}).into()
}

/// Returns the tag that [`build_metadata`] recorded in `metadata`.
pub(crate) fn get_tag(metadata: &Json) -> String {
    metadata.value()[METADATA_KEY].as_str().unwrap_or(DEFAULT_TAG).into()
}

/// Returns the tag that Task Master itself would use for the tasks file `source`: `currentTag` in
/// `state.json`, or else `global.defaultTag` in `config.json`.
pub(super) fn read_current_tag(source: &Source) -> Result<Option<Text>> {
    let Some(directory) = source.directory.as_deref().and_then(find_state_directory) else {
        return Ok(None);
    };
    match read_setting(&directory.join("state.json"), None, "currentTag")? {
        None => read_setting(&directory.join("config.json"), Some("global"), "defaultTag"),
        current_tag => Ok(current_tag),
    }
}

/// Finds `.taskmaster` for a tasks file in `.taskmaster/tasks`, `tasks` or the project's root.
fn find_state_directory(directory: &Path) -> Option<PathBuf> {
    let directory = directory.canonicalize().ok()?;
    let base = directory.parent().filter(|_| directory.ends_with("tasks")).unwrap_or(&directory);
    Some(if base.ends_with(STATE_DIRECTORY) { base.into() } else { base.join(STATE_DIRECTORY) })
}

/// Reads `key` from the JSON file at `path`, under the key `section` if that is given.
fn read_setting(path: &Path, section: Option<&str>, key: &str) -> Result<Option<Text>> {
    if !path.is_file() {
        return Ok(None);
    }
    let source = Source::read(path)?;
    let document = Document::parse_json(&source)?;
    let mut table = document.get_single_root()?.to_table()?;
    if let Some(section) = section {
        let Some(node) = table.get(&[section])? else { return Ok(None) };
        table = node.to_table()?;
    }
    Ok(table.deserialize_field::<OptionalText>(key)?.0)
}

/// Returns the tag named `requested`. The default is `master`, or else the only tag.
pub(super) fn select_tag<'t, 'a>(
    source: &Source,
    tags: &'t [Tag<'a>],
    requested: Option<&str>,
) -> Result<&'t Tag<'a>> {
    let expected = requested.unwrap_or(DEFAULT_TAG);
    let mut matches: Vec<_> = tags.iter().filter(|(name, _)| name == expected).collect();
    if matches.is_empty() {
        matches.extend(tags.iter().filter(|(name, _)| name.eq_ignore_ascii_case(expected)));
    }
    match (&matches[..], tags) {
        ([tag], _) => Ok(tag),
        ([], [only_tag]) if requested.is_none() => Ok(only_tag),
        ([_, (name, list), ..], _) => {
            Err(list
                .make_error(format!("The tag {} is given twice. Rename one.", limits::quote(name))))
        }
        ([], _) => Err(source.make_file_error(format!(
            "There is no tag {}. Choose one with --tag: {}.",
            limits::quote(expected),
            format_list(tags.iter().map(|(name, _)| name))
        ))),
    }
}
