use std::time::Duration;

use futures_util::StreamExt;
use orgrun::replay::{LogFilter, to_json_line};
use orgrun::{Event, LogEntry, Seq, Time, TurnId};
use orgrun_server::LogPage;
use sse_stream::SseStream;

use crate::arguments::{self, GlobalOptions, RunName};
use crate::error::{CommandError, CommandResult, ExitStatus};
use crate::output::{Spool, Stream};
use crate::run_session::RunSession;
use crate::session::AccessMode;
use crate::terminal;

/// How often `--follow` polls while no host is running. It releases the store between polls.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Print a run's log
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunName,
    /// Keep printing log entries as they are written
    #[arg(long, short)]
    follow: bool,
    /// Only events about this task
    #[arg(long, value_name = "ID")]
    task: Option<String>,
    /// Only events about this agent and its turns
    #[arg(long, value_name = "ID")]
    member: Option<String>,
    /// Only events about this turn and its calls
    #[arg(long)]
    turn: Option<TurnId>,
    /// Only events of this type, or whose type has this prefix, such as turn_ended or problem
    #[arg(long = "kind", value_name = "KIND", value_delimiter = ',', value_parser = parse_kind)]
    kinds: Vec<String>,
    /// Only from this time on
    #[arg(long, value_name = "TIME", value_parser = arguments::parse_time)]
    since: Option<Time>,
    /// Only up to this time
    #[arg(long, value_name = "TIME", value_parser = arguments::parse_time)]
    until: Option<Time>,
}

fn parse_kind(text: &str) -> Result<String, String> {
    let kind = text.to_lowercase().replace('-', "_");
    let is_known = Event::KINDS.iter().any(|known| known.starts_with(&kind));
    is_known.then_some(kind).ok_or_else(|| format!("the kinds are {}", Event::KINDS.join(", ")))
}

struct LogPrinter {
    filter: LogFilter,
    as_json: bool,
    last_entry: Option<LogEntry>,
    has_printed: bool,
}

pub async fn run(arguments: Arguments, globals: &GlobalOptions) -> CommandResult {
    let Arguments { run, follow, task, member, turn, kinds, since, until } = arguments;
    let filter = LogFilter {
        task: task.map(Into::into),
        member: member.map(Into::into),
        turn,
        kinds,
        since,
        until,
        ..LogFilter::default()
    };
    let mut printer =
        LogPrinter { filter, as_json: globals.json, last_entry: None, has_printed: false };
    let mut run_name = run.name;
    loop {
        let read_log = RunSession::with_retried_session(
            globals,
            run_name.clone(),
            AccessMode::Read,
            async |run| {
                run_name = Some(run.run_name.clone());
                let mut spool = Spool::new(Stream::Stdout);
                printer.print_stored_entries(run, &mut spool, follow).await?;
                if follow && run.session.is_hosted() {
                    printer.stream_new_entries(run, &mut spool).await?;
                }
                Ok(())
            },
        );
        match read_log.await {
            Ok(()) if !follow && !printer.has_printed => {
                let command =
                    globals.format_run_command("status --json", &run_name.unwrap_or_default());
                terminal::print_stderr(&format!(
                    "No event matches. `{command}` has the ids of the tasks and members."
                ));
                return Ok(ExitStatus::Done);
            }
            result if !follow || globals.file.is_some() => {
                return result.map(|()| ExitStatus::Done);
            }
            Err(error) if printer.last_entry.is_none() || !error.is_transient() => {
                return Err(error);
            }
            Ok(()) | Err(_) => {}
        }
        // The store is released at this point, so waiting for the reader blocks no other command.
        Stream::Stdout.flush().await;
        if Stream::Stdout.is_closed() {
            return Ok(ExitStatus::Done);
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

fn describe_event(event: &Event) -> String {
    match event {
        Event::TurnEnded { denied_permissions: Some(names), .. } => {
            format!("{event}; denied permissions: {}", orgrun::limits::format_list(names, 8))
        }
        _ => event.to_string(),
    }
}

impl LogPrinter {
    fn last_seq(&self) -> Seq {
        self.last_entry.as_ref().map_or(0, |entry| entry.seq)
    }

    /// Compares a fresh read of the last entry with the one that was printed. They differ if the
    /// run was deleted and another run has taken its name.
    fn check_same_run(&self, reread_entry: Option<LogEntry>) -> Result<(), CommandError> {
        let message =
            "this is no longer the run that was being read. Start again to see the new one.";
        if reread_entry == self.last_entry {
            Ok(())
        } else {
            Err(CommandError::Other(message.into()))
        }
    }

    /// Reads to the end of the log even if the pipe closes, so that damage still fails the command.
    async fn print_stored_entries(
        &mut self,
        run: &RunSession,
        spool: &mut Spool,
        is_following: bool,
    ) -> Result<(), CommandError> {
        let fetch_page = async |after| run.get::<LogPage>(&format!("/log?after={after}")).await;
        loop {
            let entries = fetch_page(self.last_seq()).await?.commits;
            if is_following && self.last_entry.is_some() {
                let reread_page = fetch_page(self.last_seq() - 1).await?;
                self.check_same_run(reread_page.commits.into_iter().next())?;
            }
            if entries.is_empty() {
                return Ok(());
            }
            run.print_chunk(spool, self.format_entries(entries).into()).await;
            Stream::Stdout.check_error()?;
        }
    }

    async fn stream_new_entries(
        &mut self,
        run: &RunSession,
        spool: &mut Spool,
    ) -> Result<(), CommandError> {
        let path = run.format_path(&format!("/log?after={}", self.last_seq().saturating_sub(1)));
        let mut events = SseStream::from_bytes_stream(run.session.client.stream(&path).await?);
        let mut expects_overlap = self.last_entry.is_some();
        loop {
            let event = tokio::select! {
                event = events.next() => event,
                () = Stream::Stdout.wait_until_closed() => None,
            };
            // A stream error is not reported here. If its cause persists, the next page read fails.
            let Some(Ok(event)) = event else { return Ok(()) };
            match event.data.and_then(|data| serde_json::from_str(&data).ok()) {
                Some(entry) if std::mem::take(&mut expects_overlap) => {
                    self.check_same_run(Some(entry))?
                }
                Some(entry) => {
                    run.print_chunk(spool, self.format_entries(vec![entry]).into()).await
                }
                None => {}
            }
        }
    }

    fn format_entries(&mut self, entries: Vec<LogEntry>) -> String {
        self.last_entry = entries.last().cloned().or(self.last_entry.take());
        let matches = entries.into_iter().filter_map(|entry| self.filter.apply(entry));
        let matches = matches.inspect(|_| self.has_printed = true);
        if self.as_json {
            return matches.map(|entry| to_json_line(&entry)).collect();
        }
        let mut text = String::new();
        for entry in matches {
            let time = terminal::format_local_time(entry.at, "%F %H:%M:%S%.3f");
            text.extend(
                entry
                    .events
                    .iter()
                    .map(|event| format!("{:>6}  {time}  {}\n", entry.seq, describe_event(event))),
            );
        }
        terminal::escape_control_chars(&text)
    }
}
