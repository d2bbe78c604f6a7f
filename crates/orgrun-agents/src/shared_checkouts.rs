//! Finds command agents that would edit one git checkout at the same time.

use std::collections::BTreeMap;

use orgrun::limits;
use orgrun_plan::{Executable, TeamFile};

/// Returns a warning for each git checkout that several members work in without a `[workspace]`.
///
/// Presets alone get none, because a team file has to allow them to share a directory.
pub fn describe_shared_checkouts(team_file: &TeamFile) -> Vec<String> {
    if team_file.workspace.is_some() || team_file.team.policy.max_running_turns == Some(1) {
        return Vec::new();
    }
    let mut checkouts = BTreeMap::<_, Vec<_>>::new();
    for member in &team_file.team.members {
        // A `cwd` with `{member}` is that member's own directory.
        if let Some(program) =
            team_file.programs.get(&member.id).filter(|program| !program.creates_cwd)
            && let Ok(directory) = program.cwd.canonicalize()
            && let Some(root) = directory.ancestors().find(|path| path.join(".git").exists())
        {
            let is_command = matches!(program.executable, Executable::Command(_));
            checkouts.entry(root.to_owned()).or_default().push((&member.id, is_command));
        }
    }
    checkouts.retain(|_, members| {
        members.len() > 1 && members.iter().any(|(_, is_command)| *is_command)
    });
    (checkouts.into_iter())
        .map(|(root, members)| {
            format!(
                "{} work in the git checkout {} at the same time, and can destroy each other's \
                 edits. Add a [workspace] table to give each its own.",
                limits::format_list(members.iter().map(|(id, _)| id), 10),
                root.display()
            )
        })
        .collect()
}
