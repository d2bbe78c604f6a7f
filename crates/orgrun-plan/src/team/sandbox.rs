//! The `[sandbox]` table.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use orgrun_core::limits;
use schemars::JsonSchema;
use serde::Deserialize;

use super::program::resolve_path;
use crate::file::{Node, Result, Table, list_keys};

static SANDBOX_KEYS: LazyLock<Vec<String>> = LazyLock::new(list_keys::<SandboxConfig>);

/// The sandbox of agents, setup and checks. A path is relative to this file, or starts with `~/`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "Sandbox", deny_unknown_fields)]
pub(super) struct SandboxConfig {
    /// Whether processes run in the sandbox. The default is true if the file has a `workspace`.
    enabled: Option<bool>,
    /// Additional paths that sandboxed processes can write.
    writable: Vec<String>,
    /// Additional paths that sandboxed processes cannot read.
    hidden: Vec<String>,
    /// Paths that sandboxed processes can read although they are hidden by default.
    readable: Vec<String>,
}

/// A team's changes to the default rules of the sandbox. All paths are absolute.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SandboxSettings {
    /// Additional paths that sandboxed processes can write.
    pub writable: Vec<PathBuf>,
    /// Additional paths that sandboxed processes cannot read.
    pub hidden: Vec<PathBuf>,
    /// Paths that sandboxed processes can read although they are hidden by default.
    pub readable: Vec<PathBuf>,
    /// Whether agents work in checkouts instead of their own `cwd`.
    pub uses_checkouts: bool,
}

/// Returns `None` if the sandbox is disabled. Paths are relative to `directory`.
pub(super) fn read_sandbox(root: &Table, directory: &Path) -> Result<Option<SandboxSettings>> {
    let has_workspace = root.get(&["workspace"])?.is_some();
    let Some(node) = root.get(&["sandbox"])? else {
        return Ok(
            has_workspace.then(|| SandboxSettings { uses_checkouts: true, ..Default::default() })
        );
    };
    let table = node.to_table()?;
    table.check_keys("the sandbox", &SANDBOX_KEYS)?;
    let SandboxConfig { enabled, writable, hidden, readable } = table.deserialize()?;
    if enabled.is_none() && !has_workspace {
        return Err(node.make_error(
            "Without a [workspace], the sandbox is off by default, so this table has no effect. \
             Set `enabled` to true or false.",
        ));
    }
    let resolve_paths = |key, paths: Vec<String>| -> Result<Vec<PathBuf>> {
        paths.iter().map(|path| expand_path(path, node.locate_field(key), directory)).collect()
    };
    let settings = SandboxSettings {
        writable: resolve_paths("writable", writable)?,
        hidden: resolve_paths("hidden", hidden)?,
        readable: resolve_paths("readable", readable)?,
        uses_checkouts: has_workspace,
    };
    Ok(enabled.unwrap_or(has_workspace).then_some(settings))
}

fn expand_path(path: &str, node: Node, directory: &Path) -> Result<PathBuf> {
    let make_error = |cause: &str| node.make_error(format!("{} {cause}", limits::quote(path)));
    if path.trim().is_empty() || path.contains(['\0', '*']) {
        return Err(make_error("is not a path. Name one file or directory, without wildcards."));
    }
    let Some(suffix) = path.strip_prefix('~') else { return Ok(resolve_path(directory, path)) };
    let home = std::env::home_dir().filter(|_| suffix.is_empty() || suffix.starts_with('/'));
    home.map(|home| resolve_path(&home, suffix.trim_start_matches('/')))
        .ok_or_else(|| make_error("cannot be expanded. Start it with `~/`, or give the full path."))
}
