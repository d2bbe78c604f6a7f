//! Where each coding agent keeps its conversations, settings and login.

use super::default_paths::{CONFIG_HOME, DATA_HOME, Location, STATE_HOME};

/// A directory that a program writes. In the sandbox, each agent has a private one in its place.
pub(super) struct StateDirectory {
    /// The file name of the program.
    pub program: &'static str,
    pub location: Location,
    /// The user's entries that the agent gets too. A file is copied, and a directory is read-only.
    pub settings: &'static [&'static str],
    /// The files that hold a login, which are kept equal to the user's in both directions.
    pub logins: &'static [&'static str],
}

/// Claude Code keeps this file in the home directory, or in `CLAUDE_CONFIG_DIR` if that is set.
pub(super) const CLAUDE_CONFIG_FILE: Location =
    Location::new("CLAUDE_CONFIG_DIR", "").join(".claude.json");

pub(super) const STATE_DIRECTORIES: &[StateDirectory] = &[
    StateDirectory {
        program: "claude",
        location: Location::new("CLAUDE_CONFIG_DIR", ".claude"),
        settings: &[
            "settings.json",
            "settings.local.json",
            "CLAUDE.md",
            "agents",
            "commands",
            "hooks",
            "local",
            "output-styles",
            "plugins",
            "rules",
            "skills",
        ],
        logins: &[".credentials.json"],
    },
    StateDirectory {
        program: "codex",
        location: Location::new("CODEX_HOME", ".codex"),
        settings: &[
            "config.toml",
            "hooks.json",
            ".env",
            "AGENTS.md",
            "AGENTS.override.md",
            "packages",
            "prompts",
            "rules",
        ],
        logins: &["auth.json", ".credentials.json"],
    },
    StateDirectory {
        program: "gemini",
        location: Location::new("GEMINI_CLI_HOME", "").join(".gemini"),
        settings: &[
            "settings.json",
            "GEMINI.md",
            ".env",
            "trustedFolders.json",
            "agents",
            "commands",
            "extensions",
            "policies",
            "skills",
        ],
        logins: &[
            "oauth_creds.json",
            "google_accounts.json",
            "gemini-credentials.json",
            "mcp-oauth-tokens.json",
        ],
    },
    StateDirectory {
        program: "opencode",
        location: DATA_HOME.join("opencode"),
        settings: &[],
        logins: &["auth.json"],
    },
    StateDirectory {
        program: "opencode",
        location: STATE_HOME.join("opencode"),
        settings: &["model.json"],
        logins: &[],
    },
    StateDirectory {
        program: "opencode",
        location: CONFIG_HOME.join("opencode"),
        settings: &[
            "opencode.json",
            "opencode.jsonc",
            "config.json",
            "AGENTS.md",
            "agents",
            "commands",
            "plugins",
            "skills",
        ],
        logins: &[],
    },
    StateDirectory {
        program: "qwen",
        location: Location::new("QWEN_HOME", ".qwen"),
        settings: &["settings.json", "QWEN.md", ".env", "agents", "commands"],
        logins: &["oauth_creds.json"],
    },
    StateDirectory {
        program: "copilot",
        location: Location::new("COPILOT_HOME", ".copilot"),
        settings: &["config.json", "settings.json", "mcp-config.json", "agents", "skills"],
        logins: &[],
    },
    StateDirectory {
        program: "kimi",
        location: Location::new("KIMI_CODE_HOME", ".kimi-code"),
        settings: &["config.toml", "mcp.json"],
        logins: &["credentials/kimi-code.json"],
    },
];

/// The user's own state of all programs, which no sandboxed process can read.
pub(super) fn list_private_locations() -> impl Iterator<Item = Location> {
    STATE_DIRECTORIES.iter().map(|directory| directory.location).chain([CLAUDE_CONFIG_FILE])
}
