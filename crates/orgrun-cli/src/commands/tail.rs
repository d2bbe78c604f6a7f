use std::time::Duration;

use orgrun::replay::to_json_line;
use orgrun::transcript::{TranscriptEntry, TranscriptEvent, TranscriptPage};
use orgrun::{Summary, TurnId, limits};

use crate::arguments::{GlobalOptions, RunName};
use crate::error::{CommandError, CommandResult, ExitStatus};
use crate::output::{Spool, Stream};
use crate::run_session::{RunSession, percent_encode};
use crate::session::AccessMode;
use crate::terminal;

const HOSTED_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How often `--follow` polls while no host is running. It releases the store between polls.
const UNHOSTED_POLL_INTERVAL: Duration = Duration::from_millis(500);
const MAX_INPUT_CHARS: usize = 200;
/// The number of lines that are shown from each end of a tool's result.
const RESULT_EDGE_LINES: usize = 3;

/// Print what the agents have written and which tools they have called
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunName,
    /// Keep printing events as they occur
    #[arg(long, short)]
    follow: bool,
    /// Only the turns on this task
    #[arg(long, value_name = "ID")]
    task: Option<String>,
    /// Only the turns of this agent
    #[arg(long, value_name = "ID")]
    member: Option<String>,
    /// Only this turn
    #[arg(long)]
    turn: Option<TurnId>,
    /// The number of latest events to print
    #[arg(long, short = 'n', value_name = "COUNT", default_value_t = 100)]
    last: usize,
    /// Print every stored event
    #[arg(long, conflicts_with = "last")]
    all: bool,
}

struct TranscriptPrinter {
    arguments: Arguments,
    as_json: bool,
    /// `None` until the first page has been read.
    cursor: Option<u64>,
    /// The turn of the last printed entry.
    last_turn: Option<TurnId>,
}

pub async fn run(arguments: Arguments, globals: &GlobalOptions) -> CommandResult {
    if globals.file.is_some() {
        return Err(CommandError::Usage("an exported file has no transcript".into()));
    }
    let (follow, mut run_name) = (arguments.follow, arguments.run.name.clone());
    let mut printer =
        TranscriptPrinter { arguments, as_json: globals.json, cursor: None, last_turn: None };
    loop {
        let print = RunSession::with_retried_session(
            globals,
            run_name.clone(),
            AccessMode::Read,
            async |run| {
                run_name = Some(run.run_name.clone());
                printer.print_entries(run).await
            },
        );
        match print.await {
            Err(error) if !follow || printer.cursor.is_none() || !error.is_transient() => {
                return Err(error);
            }
            Ok(()) if !follow && printer.last_turn.is_none() => {
                terminal::print_stderr("No agent output matches. Pass --follow to wait for some.");
            }
            Ok(()) | Err(_) => {}
        }
        // The store is released at this point, so waiting for the reader blocks no other command.
        Stream::Stdout.flush().await;
        if !follow || Stream::Stdout.is_closed() {
            return Stream::Stdout.check_error().map(|()| ExitStatus::Done);
        }
        tokio::time::sleep(UNHOSTED_POLL_INTERVAL).await;
    }
}

impl TranscriptPrinter {
    /// Prints to the end of the transcript or, with `--follow`, for as long as a host is running.
    async fn print_entries(&mut self, run: &RunSession) -> Result<(), CommandError> {
        let summary: Summary = run.get("/summary").await?;
        check_member(&summary, self.arguments.member.as_deref())?;
        let mut spool = Spool::new(Stream::Stdout);
        while !Stream::Stdout.is_closed() {
            let page: TranscriptPage = run.get(&self.format_request_path()).await?;
            self.cursor = Some(page.cursor);
            let currency = summary.policy.get_currency();
            let text: String =
                page.entries.iter().map(|entry| self.format_entry(entry, currency)).collect();
            if !page.entries.is_empty() {
                run.print_chunk(&mut spool, text.into()).await;
            } else if self.arguments.follow && run.session.is_hosted() {
                tokio::time::sleep(HOSTED_POLL_INTERVAL).await;
            } else {
                break;
            }
        }
        Ok(())
    }

    fn format_request_path(&self) -> String {
        let Arguments { task, member, turn, last, all, .. } = &self.arguments;
        let parameters = [
            ("last", (self.cursor.is_none() && !all).then(|| last.to_string())),
            ("task", task.clone()),
            ("member", member.clone()),
            ("turn", turn.map(|turn| turn.to_string())),
        ];
        let query: String = (parameters.into_iter())
            .filter_map(|(name, value)| Some(format!("&{name}={}", percent_encode(value?))))
            .collect();
        format!("/transcript?after={}{query}", self.cursor.unwrap_or_default())
    }

    fn format_entry(&mut self, entry: &TranscriptEntry, currency: &str) -> String {
        let is_new_turn = self.last_turn.replace(entry.turn) != Some(entry.turn);
        if self.as_json {
            return to_json_line(entry);
        }
        let mut text = String::new();
        if is_new_turn {
            let task = entry.task.as_ref().map_or("mail".into(), ToString::to_string);
            let task = terminal::format_excerpt(&task, limits::ID_BYTES);
            text += &format!("== {} on {task} ({})\n", entry.member, entry.turn);
        }
        // Every line has a prefix, so an agent's text cannot imitate a heading or a tool call.
        let mut time = terminal::format_local_time(entry.at, "%H:%M:%S");
        let (marker, body) = format_event(&entry.event, currency);
        for line in body.trim_end().lines() {
            text += format!("{:8} {marker} {line}", std::mem::take(&mut time)).trim_end();
            text.push('\n');
        }
        terminal::escape_control_chars(&text)
    }
}

fn check_member(summary: &Summary, member: Option<&str>) -> Result<(), CommandError> {
    let ids = || summary.coordinator.iter().chain(&summary.members).map(|agent| agent.id.as_str());
    match member.filter(|member| ids().all(|id| id != *member)) {
        None => Ok(()),
        Some(member) => Err(CommandError::Usage(format!(
            "the run has no agent {}. Its agents are {}",
            limits::quote(member),
            limits::format_list(ids(), 20)
        ))),
    }
}

/// Returns the marker of the event's kind, and its text.
fn format_event(event: &TranscriptEvent, currency: &str) -> (char, String) {
    let format_input = |input: &str| terminal::format_excerpt(input, MAX_INPUT_CHARS);
    match event {
        TranscriptEvent::Text { text } => (' ', text.to_string()),
        TranscriptEvent::ToolCall { name, input, .. } => {
            ('>', format_input(&format!("{name} {input}")))
        }
        TranscriptEvent::ToolResult { output, is_error, .. } => {
            let status = if *is_error { "error: " } else { "" };
            let output = if output.trim().is_empty() { "(no output)" } else { output.trim_end() };
            ('<', format!("{status}{}", abbreviate_lines(output)))
        }
        TranscriptEvent::Permission { action, allowed } => {
            let decision = if *allowed { "allowed" } else { "denied" };
            ('!', format!("{decision}: {}", format_input(action)))
        }
        TranscriptEvent::Usage { usage } => {
            ('#', format!("{} tokens, cost {}", usage.tokens(), usage.cost.describe(currency)))
        }
        TranscriptEvent::Omitted => ('!', "output omitted: too long or too fast".into()),
        _ => ('!', "an event that this release cannot show".into()),
    }
}

fn abbreviate_lines(text: &str) -> String {
    let mut lines: Vec<_> =
        text.lines().map(|line| limits::truncate_chars(line, MAX_INPUT_CHARS)).collect();
    if let omitted_count @ 2.. = lines.len().saturating_sub(2 * RESULT_EDGE_LINES) {
        let middle = RESULT_EDGE_LINES..RESULT_EDGE_LINES + omitted_count;
        lines.splice(middle, [format!("[{omitted_count} more lines]")]);
    }
    lines.join("\n")
}
