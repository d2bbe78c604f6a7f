//! The team file for a directory outside a git repository, with two tasks that change nothing.

const HEADER_TEMPLATE: &str = r#"name = "team"
# plan = "plan.toml"                # or a Beads issues.jsonl, or a Task Master tasks.json
# on_escalation = ["./page-me.sh"]  # gets each problem that needs you, as JSON
"#;

const SHELL_MEMBERS_TEMPLATE: &str = r#"
# A command gets its prompt on standard input. Exit 0 completes the task with what it printed.
[[member]]
id = "dev"
count = 2
command = ["sh", "-c", 'echo "$ORGRUN_MEMBER did $ORGRUN_TASK"']
# preset = "claude"                 # or "codex", instead of the command
"#;

const POLICY_TEMPLATE: &str = r#"
# The run pauses itself at any of these. Subscriptions report no cost, so turns are capped too.
[policy]
max_turns = 50
max_tokens = 5_000_000
max_cost = 10.0
"#;

const TASKS_TEMPLATE: &str = r#"
[[task]]
id = "survey"
subject = "Say in a few lines what this directory contains"
description = "Change no files."

[[task]]
id = "suggest"
subject = "Suggest three improvements"
description = "Change no files."
depends_on = ["survey"]
"#;

/// Returns the file's text. Without `presets`, its members are shell commands.
pub fn format_sample_team(presets: &[&str]) -> String {
    let Some(first_preset) = presets.first() else {
        return [HEADER_TEMPLATE, SHELL_MEMBERS_TEMPLATE, POLICY_TEMPLATE, TASKS_TEMPLATE].concat();
    };
    let format_program = |preset| format!("preset = \"{preset}\"\nshared_cwd = true\n");
    let mut agents = format!("\n[coordinator]\n{}", format_program(first_preset));
    for preset in presets {
        agents += &format!("\n[[member]]\nid = \"{preset}\"\n{}", format_program(preset));
    }
    // Concurrent agents in one working directory would overwrite each other's edits.
    let concurrency_limit = "max_running_turns = 1             # they share this directory\n";
    [HEADER_TEMPLATE, &agents, POLICY_TEMPLATE, concurrency_limit, TASKS_TEMPLATE].concat()
}
