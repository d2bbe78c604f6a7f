use clap::builder::PossibleValuesParser;
use orgrun::Approval;
use orgrun::results::TaskCreateResult;
use serde_json::json;

use super::append_warning;
use crate::arguments::{GlobalOptions, read_text};
use crate::change::apply_change;
use crate::error::CommandResult;

/// Add a task
#[derive(clap::Args)]
pub struct Arguments {
    /// A one-line summary of the work
    subject: String,
    /// The task's id. By default one is generated
    #[arg(long)]
    id: Option<String>,
    /// The full instructions, or - to read them from standard input
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// From 0, the most urgent, to 4. The default is 2
    #[arg(long, value_name = "N")]
    priority: Option<i64>,
    /// The member that does the task
    #[arg(long, value_name = "MEMBER")]
    owner: Option<String>,
    /// The member ids and roles that may claim it. Without --owner, the default is every member
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    eligible: Vec<String>,
    /// A task that must complete first. Repeat it for several
    #[arg(long, value_name = "TASK")]
    after: Vec<String>,
    /// When the task waits for your approval, in addition to the team's setting
    #[arg(long, value_name = "WHEN", value_parser = PossibleValuesParser::new(Approval::ALL.iter().map(|value| value.as_str())))]
    approval: Option<String>,
    /// A task that is not completed, whose dependents then wait for this one
    #[arg(long, value_name = "TASK")]
    replaces: Option<String>,
}

pub async fn run(mut arguments: Arguments, globals: &GlobalOptions) -> CommandResult {
    if arguments.owner.is_none() && arguments.eligible.is_empty() {
        arguments.eligible.push("*".into());
    }
    let body = json!({
        "id": arguments.id,
        "subject": arguments.subject,
        "description": arguments.description.map(read_text).transpose()?,
        "priority": arguments.priority,
        "owner": arguments.owner,
        "eligible_member_ids": arguments.eligible,
        "depends_on": arguments.after,
        "approval": arguments.approval,
        "replaces": arguments.replaces,
    });
    apply_change(globals, "/tools/task_create", body, |result: TaskCreateResult| {
        append_warning(format!("Added {}.", result.id), result.warning)
    })
    .await
}
