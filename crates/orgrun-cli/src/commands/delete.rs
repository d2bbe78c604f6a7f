use orgrun_server::Method;
use serde_json::json;

use crate::arguments::{GlobalOptions, RunName};
use crate::error::CommandResult;
use crate::repository;
use crate::run_session::{RunSession, print_result};
use crate::session::AccessMode;

/// Delete an archived or failed run, with its log, its turn output, its checkouts and its unmerged work
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunName,
}

pub async fn run(Arguments { run }: Arguments, globals: &GlobalOptions) -> CommandResult {
    let (run, result) =
        RunSession::with_session(globals, run.name, AccessMode::Write, async |run| {
            repository::print_unmerged_work(&run.session, globals, run.run_name.as_str().into())
                .await;
            let reply = run
                .session
                .client
                .send(Method::DELETE, &run.format_path(""), None, json!({}))
                .await?;
            Ok((run.run_name.clone(), reply.result?))
        })
        .await?;
    print_result(globals, result, format!("{run} is deleted."))
}
