use orgrun::Reply;
use orgrun_server::Method;

use crate::arguments::{GlobalOptions, read_standard_input};
use crate::error::{CommandResult, ExitStatus};
use crate::run_session::{RunSession, generate_call_id, percent_encode};
use crate::session::AccessMode;
use crate::terminal;

/// Make one tool call, and print the reply as JSON
#[derive(clap::Args)]
pub struct Arguments {
    /// The tool, such as task_create
    tool: String,
    /// Its arguments as a JSON object, or - to read them from standard input
    #[arg(id = "arguments", value_name = "JSON", default_value = "{}")]
    arguments: String,
    /// The call id. Repeating it replays the first reply; without one, the call is new
    #[arg(long, value_name = "K")]
    key: Option<String>,
}

impl Arguments {
    pub fn is_destructive(&self) -> bool {
        orgrun::Tool::from_name(&self.tool) == Some(orgrun::Tool::TaskCancel)
    }
}

pub async fn run(
    Arguments { tool, arguments, key }: Arguments,
    globals: &GlobalOptions,
) -> CommandResult {
    let text = if arguments == "-" { read_standard_input()? } else { arguments };
    let reply = match serde_json::from_str::<serde_json::Value>(&text) {
        Err(error) => Reply::from(
            orgrun::Code::InvalidArguments
                .with_message(format!("The arguments are not JSON: {error}.")),
        ),
        Ok(arguments) => {
            let key = key.map_or_else(generate_call_id, Ok)?;
            let is_read_only =
                orgrun::Tool::from_name(&tool).is_some_and(orgrun::Tool::is_read_only);
            let access_mode = if is_read_only { AccessMode::Read } else { AccessMode::Write };
            RunSession::with_retried_session(globals, None, access_mode, async |run| {
                let path = run.format_path(&format!("/tools/{}", percent_encode(&tool)));
                Ok(run
                    .session
                    .client
                    .send(Method::POST, &path, Some(&key), arguments.clone())
                    .await?)
            })
            .await?
        }
    };
    terminal::print_json(&reply)?;
    Ok(if reply.result.is_ok() { ExitStatus::Done } else { ExitStatus::Error })
}
