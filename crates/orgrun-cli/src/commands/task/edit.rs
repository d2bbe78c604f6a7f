use clap::ArgGroup;
use clap::builder::PossibleValuesParser;
use orgrun::TaskField;
use orgrun::results::TaskStatusResult;
use serde_json::json;

use super::append_warning;
use crate::arguments::{GlobalOptions, read_text};
use crate::change::apply_change;
use crate::error::CommandResult;

/// Change a pending task
#[derive(clap::Args)]
#[command(group = ArgGroup::new("changes").required(true).multiple(true))]
pub struct Arguments {
    /// The task
    task: String,
    /// A new one-line summary
    #[arg(long, group = "changes", value_name = "TEXT")]
    subject: Option<String>,
    /// New instructions, or - to read them from standard input
    #[arg(long, group = "changes", value_name = "TEXT")]
    description: Option<String>,
    /// From 0, the most urgent, to 4
    #[arg(long, group = "changes", value_name = "N")]
    priority: Option<i64>,
    /// The member that does the task
    #[arg(long, group = "changes", value_name = "MEMBER")]
    owner: Option<String>,
    /// The member ids and roles that may claim it
    #[arg(long, group = "changes", value_name = "NAMES", value_delimiter = ',')]
    eligible: Vec<String>,
    /// A dependency to add. Repeat it for several
    #[arg(long, group = "changes", value_name = "TASK")]
    after: Vec<String>,
    /// A dependency to remove. Repeat it for several
    #[arg(long, group = "changes", value_name = "TASK")]
    not_after: Vec<String>,
    /// The fields to reset
    #[arg(long, group = "changes", value_name = "FIELDS", value_delimiter = ',', value_parser = PossibleValuesParser::new(TaskField::ALL.iter().map(|field| field.as_str())))]
    clear: Vec<String>,
}

pub async fn run(mut arguments: Arguments, globals: &GlobalOptions) -> CommandResult {
    let description = arguments.description.map(read_text).transpose()?;
    // The tool ignores an empty argument, whereas `--description ''` asks for an empty description.
    if description.as_deref() == Some("") {
        arguments.clear.push(TaskField::Description.to_string());
    }
    let body = json!({
        "id": arguments.task,
        "subject": arguments.subject,
        "description": description,
        "priority": arguments.priority,
        "owner": arguments.owner,
        "eligible_member_ids": arguments.eligible,
        "add_depends_on": arguments.after,
        "remove_depends_on": arguments.not_after,
        "clear": arguments.clear,
    });
    apply_change(globals, "/tools/task_update", body, |result: TaskStatusResult| {
        append_warning(format!("Changed {}.", result.id), result.warning)
    })
    .await
}
