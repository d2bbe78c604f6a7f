//! Finds the spending limits that a team's programs cannot report against.

use orgrun::{Policy, limits};
use orgrun_plan::TeamFile;

use crate::adapter::UsageReporting;
use crate::adapters::create_adapter;

const MAX_LISTED_AGENTS: usize = 10;

/// Returns a sentence for each of `max_tokens` and `max_cost` in `policy` that does not cover every
/// program of `team_file`.
pub fn describe_unenforced_limits(team_file: &TeamFile, policy: &Policy) -> Vec<String> {
    let is_usd = policy.get_currency().eq_ignore_ascii_case("USD");
    let mut sentences = Vec::new();
    let keys = [
        ("max_tokens", "tokens", policy.max_tokens.is_some()),
        ("max_cost", "cost", policy.max_cost.is_some()),
    ];
    for (key, quantity, _) in keys.into_iter().filter(|(.., is_set)| *is_set) {
        let (mut uncovered, mut uncertain) = (Vec::new(), Vec::new());
        for (agent, program) in &team_file.programs {
            let Ok(adapter) = create_adapter(program) else { continue };
            match (adapter.get_usage_reporting(), quantity) {
                (UsageReporting::Unknown, _) => uncertain.push(agent),
                (UsageReporting::TokensAndUsd | UsageReporting::Tokens, "tokens") => {}
                (UsageReporting::TokensAndUsd | UsageReporting::Usd, "cost") if is_usd => {}
                _ => uncovered.push(agent),
            }
        }
        let advice = if policy.max_turns.is_none() { " Set max_turns as well." } else { "" };
        let unit = if quantity == "cost" { policy.get_currency() } else { "full" };
        if !uncovered.is_empty() {
            let agents = limits::format_list(uncovered, MAX_LISTED_AGENTS);
            sentences.push(format!(
                "{key} does not limit {agents}: the program does not report {quantity} in {unit}.{advice}"
            ));
        }
        if !uncertain.is_empty() {
            let agents = limits::format_list(uncertain, MAX_LISTED_AGENTS);
            sentences.push(format!(
                "{key} limits {agents} only if the program reports its {quantity}.{advice}"
            ));
        }
    }
    sentences
}
