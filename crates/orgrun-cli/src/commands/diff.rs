use orgrun::limits;
use orgrun::replay::{Diff, FieldChange};
use serde_json::Value;

use crate::arguments::{self, GlobalOptions, split_run};
use crate::error::{CommandError, CommandResult};
use crate::run_session::{percent_encode, show_view};
use crate::terminal;

/// Show what changed between two log entries or times
#[derive(clap::Args)]
#[command(override_usage = "orgrun diff [OPTIONS] [RUN] <A> <B>")]
pub struct Arguments {
    /// The run if there are several, and two log entry numbers or times. The second may be `latest`
    #[arg(value_name = "ARGUMENTS", required = true)]
    positionals: Vec<String>,
}

pub async fn run(Arguments { positionals }: Arguments, globals: &GlobalOptions) -> CommandResult {
    let (run, [from, to]) = split_run(positionals, "[RUN] A B, such as `orgrun diff 3 latest`")?;
    let encode_moment = |text: &str| {
        arguments::parse_moment(text)
            .map(percent_encode)
            .map_err(|error| CommandError::Usage(format!("{} is {error}", limits::quote(text))))
    };
    show_view(
        globals,
        run,
        &format!("/diff?from={}&to={}", encode_moment(&from)?, encode_moment(&to)?),
        |diff: Diff| {
            let mut text = format!("From log entry {} to log entry {}:\n", diff.from, diff.to);
            text.extend(diff.run.iter().map(format_change));
            for task in &diff.tasks {
                text += &format!("{} ({})\n", task.id, terminal::format_excerpt(&task.subject, 60));
                text.extend(task.changes.iter().map(format_change));
            }
            if diff.run.is_empty() && diff.tasks.is_empty() {
                text + "  nothing changed\n"
            } else {
                text
            }
        },
    )
    .await
}

fn format_change(FieldChange { field, before, after, .. }: &FieldChange) -> String {
    let format_value = |value: &Value| match value {
        Value::Null => "none".into(),
        Value::String(text) => terminal::format_excerpt(text, 80),
        other => terminal::format_excerpt(&other.to_string(), 80),
    };
    format!(
        "  {}: {} -> {}\n",
        terminal::format_excerpt(field, 200),
        format_value(before),
        format_value(after)
    )
}
