//! The adapter for any command, whose outcome is its exit code and the file in `ORGRUN_RESULT`.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use async_trait::async_trait;
use orgrun::{Outcome, Span, Text, Turn, TurnEnd, Usage, limits};
use serde::Deserialize;
use tokio::io::DuplexStream;

use super::lines::{LineReader, MAX_TEXT_LINE_BYTES};
use crate::adapter::{AgentAdapter, UsageReporting};
use crate::process::{ProcessExit, ProcessPipes, write_and_close};
use crate::resources::{TurnError, is_resource_shortage, retry_host_operation};
use crate::turn_context::TurnContext;

/// `EX_TEMPFAIL` in sysexits.h.
const RATE_LIMITED_EXIT_CODE: i32 = 75;

pub(super) struct CommandAdapter {
    executable: String,
    arguments: Vec<String>,
}

/// The contents of the result file: a [`TurnEnd`] with every field optional.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct ResultFile {
    outcome: Option<Outcome>,
    output: Option<Text>,
    error: Option<Text>,
    retry_after: Option<Span>,
    usage: Option<Usage>,
}

impl CommandAdapter {
    pub fn new(command: &[String]) -> Result<Self, &'static str> {
        let (executable, arguments) =
            command.split_first().ok_or("`command` is empty. Name a program.")?;
        Ok(Self { executable: executable.clone(), arguments: arguments.to_vec() })
    }
}

#[async_trait]
impl AgentAdapter for CommandAdapter {
    fn executable(&self) -> &str {
        &self.executable
    }

    fn get_usage_reporting(&self) -> UsageReporting {
        UsageReporting::Unknown
    }

    async fn run_turn(&self, context: &TurnContext<'_>) -> Result<TurnEnd, TurnError> {
        let turn = context.turn;
        let arguments = [&self.arguments[..], &context.environment.program.args].concat();
        let (process, ProcessPipes { stdin, stdout, stderr, .. }) =
            context.spawn(&self.executable, &arguments).await?;
        let ((), (), (), exit) = tokio::join!(
            write_and_close(stdin, context.build_prompt()),
            copy_to_transcript(stdout, turn),
            copy_to_transcript(stderr, turn),
            process.supervise()
        );
        let exit = exit?;

        let path = context.directory.get_result_path();
        let read = || match read_result_file(&path, !context.is_sandboxed()) {
            Err(error) if is_resource_shortage(&error) => Err(error),
            result => Ok(result),
        };
        Ok(match retry_host_operation(turn, "read the result file", read).await? {
            Ok(result) => build_turn_end(exit, result, turn.task().is_some()),
            Err(cause) => {
                let error = format!(
                    "{}\nThe file in ORGRUN_RESULT is invalid: {cause}. Write one JSON object \
                     with any of outcome, output, error, retry_after and usage.",
                    exit.stderr
                );
                TurnEnd::failed(error.trim_start())
            }
        })
    }
}

async fn copy_to_transcript(stream: DuplexStream, turn: &Turn) {
    let mut reader = LineReader::new(stream, MAX_TEXT_LINE_BYTES);
    while let Some(batch) = reader.read_batch().await {
        batch.append_to_transcript(turn);
    }
}

fn build_turn_end(exit: ProcessExit, result: ResultFile, has_task: bool) -> TurnEnd {
    let outcome = match (result.outcome, exit.status.code()) {
        (Some(failure @ (Outcome::Failed | Outcome::RateLimited)), _) => failure,
        (Some(Outcome::Completed) | None, Some(0)) if has_task => Outcome::Completed,
        (_, Some(0)) => Outcome::Ok,
        (_, Some(RATE_LIMITED_EXIT_CODE)) => Outcome::RateLimited,
        // A nonzero exit code overrides a successful outcome in the result file.
        (_, _) => Outcome::Failed,
    };
    let end = match outcome {
        Outcome::Completed => TurnEnd::completed(result.output.unwrap_or(exit.stdout)),
        Outcome::Ok => TurnEnd::ok(),
        Outcome::Failed => TurnEnd::failed(result.error.unwrap_or_else(|| exit.describe_failure())),
        Outcome::RateLimited => TurnEnd {
            error: result.error.or(Some(exit.stderr)).filter(|error| !error.is_empty()),
            ..TurnEnd::rate_limited(result.retry_after)
        },
    };
    TurnEnd { usage: result.usage, ..end }
}

/// A missing or blank file is equivalent to `{}`. A symbolic link from a sandboxed program is not
/// followed, because it could name a file that the sandbox hides.
fn read_result_file(path: &Path, follows_link: bool) -> io::Result<ResultFile> {
    let metadata = if follows_link { fs::metadata(path) } else { fs::symlink_metadata(path) };
    let metadata = match metadata {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(ResultFile::default()),
        metadata => metadata?,
    };
    if !metadata.is_file() || metadata.len() > limits::REQUEST_BYTES as u64 {
        let max_bytes = limits::REQUEST_BYTES;
        return Err(io::Error::other(format!(
            "it is not a regular file of at most {max_bytes} bytes"
        )));
    }
    let bytes = fs::read(path)?;
    // A byte-order mark overrides the UTF-8 default.
    match encoding_rs::UTF_8.decode(&bytes).0.trim() {
        "" => Ok(ResultFile::default()),
        text => serde_json::from_str(text).map_err(io::Error::other),
    }
}
