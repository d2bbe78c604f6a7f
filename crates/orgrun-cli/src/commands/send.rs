use serde_json::json;

use crate::arguments::{GlobalOptions, split_run};
use crate::error::CommandResult;
use crate::run_session::{RunSession, generate_call_id, print_result};
use crate::session::AccessMode;

/// Send mail to a member or the coordinator
#[derive(clap::Args)]
#[command(override_usage = "orgrun send [OPTIONS] [RUN] <TO> <TEXT>")]
pub struct Arguments {
    /// The run if there are several, the recipient, and the text
    #[arg(value_name = "ARGUMENTS", required = true, num_args = 1..=3)]
    positionals: Vec<String>,
    /// The recipient, instead of <TO>
    #[arg(long, value_name = "ID")]
    to: Option<String>,
    /// Start no turn: deliver the message with the recipient's next turn
    #[arg(long)]
    quiet: bool,
    /// A call id, which makes the command idempotent
    #[arg(long, value_name = "K")]
    key: Option<String>,
}

pub async fn run(
    Arguments { mut positionals, to, quiet, key }: Arguments,
    globals: &GlobalOptions,
) -> CommandResult {
    let text_index = positionals.len() - 1;
    positionals.splice(text_index..text_index, to);
    let (run, [to, text]) = split_run(positionals, "[RUN] TO TEXT, with the text in quotes")?;
    let (key, mail) =
        (key.map_or_else(generate_call_id, Ok)?, json!({"to": to, "text": text, "quiet": quiet}));
    let result = RunSession::with_retried_session(globals, run, AccessMode::Write, async |run| {
        run.post("/tools/message_send", Some(&key), mail.clone()).await
    })
    .await?;
    print_result(globals, result, format!("Sent to {to}."))
}
