//! The differences between the ACP agents that have a preset.

use crate::adapter::UsageReporting;

pub(in crate::adapters) struct AcpPreset {
    /// The value of `preset`, and the program's name on the `PATH`.
    pub name: &'static str,
    /// The argument that starts the program's ACP server.
    pub argument: &'static str,
    /// Defaults for the program's environment.
    pub variables: &'static [(&'static str, &'static str)],
    /// Further defaults that apply only outside the sandbox.
    pub unsandboxed_variables: &'static [(&'static str, &'static str)],
    pub usage_reporting: UsageReporting,
    /// Whether the program sends one `usage_update` for each model response, in which `used` is that
    /// response's input and output tokens.
    pub updates_context_per_response: bool,
    /// Whether the `usage` of a prompt's response includes the process's earlier prompts.
    pub accumulates_prompt_usage: bool,
    /// Whether `session/cancel` removes the whole prompt, with its tool calls, from the conversation.
    /// Such a program is killed instead, which leaves the conversation as it was last saved.
    pub discards_cancelled_prompt: bool,
    /// Whether a denied permission ends the prompt without telling the model.
    pub stops_after_denial: bool,
}

/// The settings for a program that has no preset.
pub(super) const GENERIC_PRESET: AcpPreset = AcpPreset {
    name: "",
    argument: "",
    variables: &[],
    unsandboxed_variables: &[],
    usage_reporting: UsageReporting::Unknown,
    updates_context_per_response: false,
    accumulates_prompt_usage: false,
    discards_cancelled_prompt: false,
    stops_after_denial: false,
};

pub(in crate::adapters) const ACP_PRESETS: &[AcpPreset] = &[
    AcpPreset {
        name: "gemini",
        argument: "--acp",
        // In a directory that the user has not marked as trusted, it connects to no MCP server.
        variables: &[("GEMINI_CLI_TRUST_WORKSPACE", "true")],
        usage_reporting: UsageReporting::Tokens,
        updates_context_per_response: true,
        discards_cancelled_prompt: true,
        ..GENERIC_PRESET
    },
    AcpPreset {
        name: "opencode",
        argument: "acp",
        // By default it runs any command without a permission request.
        unsandboxed_variables: &[(
            "OPENCODE_PERMISSION",
            r#"{"edit":"ask","bash":"ask","webfetch":"ask","websearch":"ask"}"#,
        )],
        // It reports the tokens of only the last model response.
        usage_reporting: UsageReporting::Usd,
        stops_after_denial: true,
        ..GENERIC_PRESET
    },
    AcpPreset {
        name: "qwen",
        argument: "--acp",
        usage_reporting: UsageReporting::Tokens,
        stops_after_denial: true,
        ..GENERIC_PRESET
    },
    AcpPreset {
        name: "copilot",
        argument: "--acp",
        usage_reporting: UsageReporting::Tokens,
        accumulates_prompt_usage: true,
        stops_after_denial: true,
        ..GENERIC_PRESET
    },
    AcpPreset {
        name: "kimi",
        argument: "acp",
        usage_reporting: UsageReporting::Nothing,
        ..GENERIC_PRESET
    },
];
