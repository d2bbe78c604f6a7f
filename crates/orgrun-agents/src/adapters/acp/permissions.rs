//! Decides an agent's permission requests.

use std::path::{Component, Path, PathBuf};

use agent_client_protocol::v1::schema::{
    PermissionOption, PermissionOptionKind, RequestPermissionOutcome, SelectedPermissionOutcome,
    ToolKind,
};
use orgrun::Audience;

use super::tool_calls::TrackedCall;

/// An edit of these could make git or a coding agent run a command, which is otherwise denied.
const PROTECTED_NAMES: [&str; 11] = [
    ".git",
    ".claude",
    ".codex",
    ".gemini",
    ".qwen",
    ".opencode",
    ".copilot",
    ".kimi-code",
    ".mcp.json",
    "opencode.json",
    "opencode.jsonc",
];

pub(super) enum PermissionPolicy {
    /// The sandbox confines the agent, so every request is granted.
    AllowAll,
    /// Grants orgrun's tools, and access to the files in `working_directory`.
    Confined {
        working_directory: PathBuf,
        /// It is excluded, because it may be inside `working_directory`.
        data_directory: PathBuf,
        audience: Audience,
    },
}

impl PermissionPolicy {
    pub fn allows_call(&self, call: &TrackedCall) -> bool {
        let Self::Confined { working_directory, data_directory, audience } = self else {
            return true;
        };
        let is_accessible = |path: &PathBuf, is_write: bool| {
            let root = resolve_path(working_directory);
            root.zip(resolve_path(&working_directory.join(path))).is_some_and(|(root, path)| {
                let is_data = path.starts_with(data_directory) && !root.starts_with(data_directory);
                let relative_path = path.strip_prefix(&root).ok().filter(|_| !is_data);
                relative_path.is_some_and(|path| !(is_write && is_protected(path)))
            })
        };
        let are_paths_accessible = |is_write| {
            !call.paths.is_empty() && call.paths.iter().all(|path| is_accessible(path, is_write))
        };
        match call.kind {
            ToolKind::Read | ToolKind::Search => are_paths_accessible(false),
            ToolKind::Edit | ToolKind::Delete | ToolKind::Move => are_paths_accessible(true),
            // A model chooses the title of a shell command, so a title alone proves nothing.
            ToolKind::Other => !call.has_command && is_orgrun_tool(call, *audience),
            _ => false,
        }
    }
}

/// Agents join the server's and the tool's name in different ways, and only some put it in the
/// permission request itself.
fn is_orgrun_tool(call: &TrackedCall, audience: Audience) -> bool {
    let tools = audience.tools();
    call.identifiers.iter().any(|name| {
        let name = name.trim_prefix("mcp").trim_start_matches('_');
        let tool = name.strip_prefix("orgrun").and_then(|rest| {
            ["__", "_", "-", "/", "."].iter().find_map(|separator| rest.strip_prefix(separator))
        });
        tools.iter().any(|known| Some(known.name.as_str()) == tool)
    })
}

/// Some file systems ignore case.
fn is_protected(relative_path: &Path) -> bool {
    let names = Vec::from_iter(relative_path.iter().map(|name| name.to_ascii_lowercase()));
    names.iter().any(|name| PROTECTED_NAMES.iter().any(|protected| name == protected))
        || names.windows(2).any(|pair| pair[0] == ".github" && pair[1] == "hooks")
}

/// Resolves the symbolic links in `path`, whose last components need not exist. Returns `None` if
/// the target cannot be determined, as for a dangling link.
fn resolve_path(path: &Path) -> Option<PathBuf> {
    let existing = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok())?;
    let missing = path.strip_prefix(existing).ok()?;
    let is_plain = missing.components().all(|part| matches!(part, Component::Normal(_)));
    Some(existing.canonicalize().ok().filter(|_| is_plain)?.join(missing))
}

/// Selects the option that applies to this call alone, because some agents store a permanent
/// decision in the user's settings.
pub(super) fn select_outcome(
    options: &[PermissionOption],
    allow: bool,
) -> RequestPermissionOutcome {
    let kinds: &[_] = match allow {
        true => &[PermissionOptionKind::AllowOnce, PermissionOptionKind::AllowAlways],
        false => &[PermissionOptionKind::RejectOnce],
    };
    match kinds.iter().find_map(|kind| options.iter().find(|option| option.kind == *kind)) {
        Some(option) => RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(
            option.option_id.clone(),
        )),
        None => RequestPermissionOutcome::Cancelled,
    }
}
