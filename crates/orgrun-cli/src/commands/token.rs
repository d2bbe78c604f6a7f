use orgrun::Json;
use orgrun::results::RevokeResult;
use orgrun_server::{IssuedToken, Method};
use serde_json::json;

use crate::arguments::{GlobalOptions, RunName};
use crate::error::{CommandError, CommandResult, ExitStatus};
use crate::run_session::{RunSession, parse_result, percent_encode, send_control};
use crate::session::{AccessMode, Session};
use crate::terminal;

/// Print a member's token for a remote worker, or rotate the user's token
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunName,
    /// The member, or `coordinator`
    #[arg(long, value_name = "ID", required_unless_present = "rotate")]
    member: Option<String>,
    /// Revoke the tokens issued so far for the member and its turns
    #[arg(long)]
    revoke: bool,
    /// Revoke the user's token for the whole store, and print the new one
    #[arg(long, conflicts_with_all = ["member", "revoke"])]
    rotate: bool,
}

pub async fn run(
    Arguments { run, member, revoke, .. }: Arguments,
    globals: &GlobalOptions,
) -> CommandResult {
    let issued = match member {
        None => rotate_user_token(globals).await?,
        Some(member) if revoke => {
            let path = format!("/members/{}/revoke", percent_encode(&member));
            let format_result =
                |_: &str, _: RevokeResult| format!("{member}'s tokens are revoked.");
            return send_control(globals, run.name, &path, json!({}), format_result).await;
        }
        Some(member) => {
            let path = format!("/members/{}/token", percent_encode(&member));
            let issue_token = async |run: &RunSession| run.post(&path, None, json!({})).await;
            RunSession::with_session(globals, run.name, AccessMode::Write, issue_token).await?
        }
    };
    match globals.json {
        true => terminal::print_json(&issued)?,
        false => terminal::print(&format!("{}\n", parse_result::<IssuedToken>(&issued)?.token))?,
    }
    Ok(ExitStatus::Done)
}

async fn rotate_user_token(globals: &GlobalOptions) -> Result<Json, CommandError> {
    let session = Session::open(globals, AccessMode::Write).await?;
    let reply = session.client.send(Method::POST, "/v1/token/rotate", None, json!({})).await;
    session.close().await?;
    Ok(reply?.result?)
}
