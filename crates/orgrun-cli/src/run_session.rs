//! Requests to one run, and the read and control sequences that most commands share.

use std::time::Duration;

use indicatif::ProgressStyle;
use orgrun::{Json, Task};
use orgrun_server::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::arguments::GlobalOptions;
use crate::error::{CommandError, CommandResult, ExitStatus};
use crate::output::{Spool, create_progress_bar};
use crate::session::{AccessMode, Session, retry_after_host_exit};
use crate::terminal;

const SPINNER_DELAY: Duration = Duration::from_millis(300);

/// Percent-encodes a path segment or a query value.
pub fn percent_encode(text: impl ToString) -> String {
    utf8_percent_encode(&text.to_string(), NON_ALPHANUMERIC).to_string()
}

/// A session with one run.
pub struct RunSession {
    pub session: Session,
    pub run_name: String,
}

impl RunSession {
    /// Opens a session, calls `operation` with the selected run, and releases the store.
    pub async fn with_session<T>(
        globals: &GlobalOptions,
        run_name: Option<String>,
        access_mode: AccessMode,
        operation: impl AsyncFnOnce(&RunSession) -> Result<T, CommandError>,
    ) -> Result<T, CommandError> {
        if let (Some(first), Some(second)) = (&run_name, &globals.run)
            && first != second
        {
            return Err(CommandError::Usage(format!(
                "two runs are named, {first} and {second}; name one"
            )));
        }
        let session = Session::open(globals, access_mode).await?;
        let run_name =
            match session.select_run(run_name.or_else(|| globals.run.clone()), globals).await {
                Ok(run) => run,
                Err(error) => return session.close().await.and(Err(error)),
            };
        let run_session = Self { session, run_name };
        let result = operation(&run_session).await;
        let closed = run_session.session.close().await;
        result.and_then(|value| closed.map(|()| value))
    }

    /// Like [`with_session`](Self::with_session), but repeats `operation` in a new session if the host exits
    /// during it. `operation` must be idempotent.
    pub async fn with_retried_session<T>(
        globals: &GlobalOptions,
        mut run_name: Option<String>,
        access_mode: AccessMode,
        mut operation: impl AsyncFnMut(&RunSession) -> Result<T, CommandError>,
    ) -> Result<T, CommandError> {
        retry_after_host_exit(globals, async || {
            Self::with_session(globals, run_name.clone(), access_mode, async |run_session| {
                run_name = Some(run_session.run_name.clone());
                operation(run_session).await
            })
            .await
        })
        .await
    }

    /// Returns the URL path of the run, followed by `path_suffix`.
    pub fn format_path(&self, path_suffix: &str) -> String {
        format!("/v1/runs/{}{path_suffix}", percent_encode(&self.run_name))
    }

    pub async fn get<T: DeserializeOwned>(&self, path_suffix: &str) -> Result<T, CommandError> {
        Ok(run_with_spinner(self.session.client.get(&self.format_path(path_suffix))).await?)
    }

    pub async fn get_task(&self, id: &str) -> Result<Task, CommandError> {
        parse_result(&self.post("/tools/task_get", None, serde_json::json!({"id": id})).await?)
    }

    /// Prints part of an output of unbounded size. If this process holds the store, it does not
    /// wait for the reader.
    pub async fn print_chunk(&self, spool: &mut Spool, bytes: Vec<u8>) {
        if self.session.is_hosted() {
            spool.write_with_backpressure(bytes).await;
        } else {
            spool.write(bytes).await;
        }
    }

    pub async fn post(
        &self,
        path_suffix: &str,
        key: Option<&str>,
        body: Value,
    ) -> Result<Json, CommandError> {
        Ok(run_with_spinner(self.session.client.send(
            Method::POST,
            &self.format_path(path_suffix),
            key,
            body,
        ))
        .await?
        .result?)
    }
}

/// Awaits `operation`, with a spinner on a terminal once it has taken [`SPINNER_DELAY`].
pub async fn run_with_spinner<T>(operation: impl Future<Output = T>) -> T {
    let mut operation = std::pin::pin!(operation);
    if let Ok(result) = tokio::time::timeout(SPINNER_DELAY, &mut operation).await {
        return result;
    }
    let spinner = create_progress_bar(None)
        .with_style(ProgressStyle::default_spinner())
        .with_message("reading the log");
    spinner.enable_steady_tick(Duration::from_millis(100));
    let result = operation.await;
    spinner.finish_and_clear();
    result
}

/// Fetches one view of a run, and prints it as JSON or as text from `render`.
pub async fn show_view<T: DeserializeOwned>(
    globals: &GlobalOptions,
    run_name: Option<String>,
    path_suffix: &str,
    render: impl FnOnce(T) -> String,
) -> CommandResult {
    if globals.json {
        let result: Box<serde_json::value::RawValue> =
            RunSession::with_retried_session(globals, run_name, AccessMode::Read, async |run| {
                run.get(path_suffix).await
            })
            .await?;
        terminal::print_json(&result)?;
    } else {
        terminal::print(&render(
            RunSession::with_retried_session(globals, run_name, AccessMode::Read, async |run| {
                run.get(path_suffix).await
            })
            .await?,
        ))?;
    }
    Ok(ExitStatus::Done)
}

/// Posts one of the user's controls, and prints its result as JSON or as text from `render`.
pub async fn send_control<T: DeserializeOwned>(
    globals: &GlobalOptions,
    run_name: Option<String>,
    path_suffix: &str,
    body: Value,
    render: impl FnOnce(&str, T) -> String,
) -> CommandResult {
    let (run, result) =
        RunSession::with_retried_session(globals, run_name, AccessMode::Write, async |run| {
            Ok((run.run_name.clone(), run.post(path_suffix, None, body.clone()).await?))
        })
        .await?;
    let text = render(&run, parse_result(&result)?);
    print_result(globals, result, text)
}

/// Deserializes the result of a request. This fails only if the host is of an incompatible version.
pub fn parse_result<T: DeserializeOwned>(result: &Json) -> Result<T, CommandError> {
    result.parse().map_err(|error| {
        CommandError::Other(format!(
            "the request succeeded, but its result cannot be parsed: {error}. Use the host's version of `orgrun`."
        ))
    })
}

/// Prints a successful `result` with `--json`, and otherwise `text`.
pub fn print_result(globals: &GlobalOptions, result: Json, text: String) -> CommandResult {
    if globals.json {
        terminal::print_json(&orgrun::Reply::from(Ok(result)))?
    } else {
        terminal::print(&(text + "\n"))?
    }
    Ok(ExitStatus::Done)
}

/// Generates a random call id, for a call without `--key`.
pub fn generate_call_id() -> Result<String, CommandError> {
    let generate_u64 = || {
        getrandom::u64()
            .map_err(|error| CommandError::Other(format!("cannot generate a call id: {error}")))
    };
    Ok(format!("cli-{:016x}{:016x}", generate_u64()?, generate_u64()?))
}
