use orgrun::results::PolicyResult;
use orgrun::{Policy, Summary, limits};
use serde_json::{Map, Value, json};

use crate::arguments::GlobalOptions;
use crate::error::{CommandError, CommandResult};
use crate::run_session::{RunSession, print_result, send_control};
use crate::session::AccessMode;
use crate::terminal;

/// Show a run's policy, or change keys of it
#[derive(clap::Args)]
#[command(override_usage = "orgrun policy [OPTIONS] [RUN] [KEY=VALUE]...")]
pub struct Arguments {
    /// The run if there are several, and changes such as max_turns=200, backoff=1m,5m or max_cost=none
    #[arg(value_name = "ARGUMENTS")]
    positionals: Vec<String>,
}

pub async fn run(
    Arguments { mut positionals }: Arguments,
    globals: &GlobalOptions,
) -> CommandResult {
    let run = positionals
        .first()
        .is_some_and(|argument| !argument.contains('='))
        .then(|| positionals.remove(0));
    if positionals.is_empty() {
        let summary: Summary =
            RunSession::with_retried_session(globals, run, AccessMode::Read, async |run| {
                run.get("/summary").await
            })
            .await?;
        let result = PolicyResult { policy: summary.policy };
        return print_result(globals, json!(result).into(), format_policy(&result));
    }
    let changes: Map<_, _> =
        positionals.iter().map(|argument| parse_change(argument)).collect::<Result<_, _>>()?;
    send_control(globals, run, "/policy", changes.into(), |_, result: PolicyResult| {
        format_policy(&result)
    })
    .await
}

fn parse_change(argument: &str) -> Result<(String, Value), CommandError> {
    let (key, value) = argument.split_once('=').ok_or_else(|| {
        CommandError::Usage(format!("expected KEY=VALUE, not {}", limits::quote(argument)))
    })?;
    let (key, value) = (key.trim().to_lowercase(), value.trim());
    let accepts =
        |sample: Value| Policy::default().with_changes(&json!({&key: sample}).into()).is_ok();
    let (is_duration, is_duration_list) = (accepts(json!("1m")), accepts(json!(["1m"])));
    // Digit separators such as 5_000_000 are accepted, as in a team file.
    let value = match serde_json::from_str(&value.replace('_', "")) {
        // A number without a unit is sent as a string, so that the refusal shows a valid duration.
        Ok(Value::Number(_)) if is_duration => value.into(),
        Ok(Value::Number(_)) if is_duration_list => json!([value]),
        Ok(value) => value,
        Err(_) if value.is_empty() || value.eq_ignore_ascii_case("none") => Value::Null,
        Err(_) if is_duration_list => value.trim_matches(['[', ']']).split(',').collect(),
        Err(_) => value.into(),
    };
    Ok((key, value))
}

fn format_policy(result: &PolicyResult) -> String {
    // These two keys are absent from the JSON while they have their defaults.
    let mut policy = json!(result.policy);
    policy["max_task_generations"] = result.policy.max_task_generations.into();
    policy["currency"] = result.policy.get_currency().into();
    policy.sort_all_objects();
    let keys = policy.as_object().into_iter().flatten();
    let lines =
        keys.map(|(key, value)| format!("{key} = {}", terminal::format_policy_value(value)));
    lines.collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_parsed_by_the_type_of_their_policy_key() {
        for (argument, expected) in [
            ("stale_after=30", json!("30")),
            ("max_duration=30", json!("30")),
            ("max_duration=none", Value::Null),
            ("backoff=30", json!(["30"])),
            ("backoff=1m,5m", json!(["1m", "5m"])),
            ("max_tokens=5_000", json!(5000)),
            ("max_cost=30", json!(30)),
        ] {
            assert_eq!(parse_change(argument).unwrap().1, expected, "{argument}");
        }
    }
}
