//! The live output of `run`: a line for each significant event and, on a terminal, a progress bar
//! with each agent's activity. Only durable log entries are shown.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use orgrun::{AgentState, Event, Follower, LogEntry, Principal, Run, Seq, Summary};

use crate::arguments::GlobalOptions;
use crate::error::CommandError;
use crate::output::{Spool, Stream, create_draw_target};
use crate::progress_text::EntryFormatter;
use crate::status_text::{format_activity, format_jobs};
use crate::{signals, terminal};

const REDRAW_INTERVAL: Duration = Duration::from_millis(200);
const MAX_AGENT_ROWS: usize = 12;
const MAX_JOB_ROWS: usize = 4;
const TEMPLATE: &str = "{spinner} {pos}/{len} tasks [{wide_bar}] {elapsed}\n{msg}";

pub struct Progress {
    run: Run,
    follower: Follower,
    last_printed_seq: Seq,
    /// Entries that were read from `follower`. They stay here if `follow_log` is cancelled.
    unprinted: Vec<LogEntry>,
    formatter: EntryFormatter,
    bar: ProgressBar,
    /// Standard error with `--json`, which reserves standard output for the result.
    stream: Stream,
}

impl Progress {
    pub async fn start(
        run: &Run,
        after_seq: Seq,
        globals: &GlobalOptions,
    ) -> Result<Self, CommandError> {
        let (stream, target) = match globals.json {
            true => (Stream::Stderr, ProgressDrawTarget::hidden()),
            false => (Stream::Stdout, create_draw_target(Stream::Stdout)),
        };
        let style =
            ProgressStyle::with_template(TEMPLATE).unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar =
            ProgressBar::with_draw_target(None, target).with_style(style.progress_chars("=> "));
        Ok(Self {
            run: run.clone(),
            follower: run.follow(after_seq).await?,
            last_printed_seq: after_seq,
            unprinted: Vec::new(),
            formatter: EntryFormatter::new(run.summary().await?.verification),
            bar,
            stream,
        })
    }

    /// Prints log entries as they are written, and returns only on an error. While the output is
    /// not read, the entries stay in the log and the run continues.
    pub async fn follow_log(&mut self) -> CommandError {
        let mut redraw_timer = tokio::time::interval(REDRAW_INTERVAL);
        redraw_timer.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
        loop {
            let next_page = async {
                self.stream.wait_for_capacity().await;
                self.follower.next_page().await
            };
            let result = tokio::select! {
                page = next_page => page.map(|page| self.unprinted = page),
                _ = redraw_timer.tick(), if !self.bar.is_hidden() => {
                    self.run.summary().await.map(|summary| self.draw_bar(&summary))
                }
            };
            if let Err(error) = result.and(self.print_unprinted().await) {
                return error.into();
            }
        }
    }

    /// Removes the bar, and prints the remaining entries up to `last_seq`. After a signal, entries
    /// that exceed the stream's capacity are omitted.
    pub async fn finish(&mut self, last_seq: Seq) -> Result<(), CommandError> {
        self.bar.finish_and_clear();
        let mut spool = Spool::new(self.stream);
        while self.last_printed_seq < last_seq
            && (self.stream.has_capacity() || !signals::has_received_signal())
        {
            if self.unprinted.is_empty() {
                self.unprinted = self.follower.next_page().await?;
            }
            spool.write(self.format_unprinted().await?.into()).await;
        }
        Ok(())
    }

    /// Shows the bar again after [`finish`](Self::finish).
    pub fn restart(&self) {
        self.bar.reset();
    }

    /// The number of printed turns that had a permission denied.
    pub fn count_denied_turns(&self) -> usize {
        self.formatter.denied_turn_count
    }

    async fn print_unprinted(&mut self) -> Result<(), orgrun::Error> {
        let text = self.format_unprinted().await?;
        if !text.is_empty() {
            self.bar.suspend(|| self.stream.write(text.into()));
        }
        Ok(())
    }

    async fn format_unprinted(&mut self) -> Result<String, orgrun::Error> {
        // The log has an alert's text, and the summary has it with its command.
        let is_alert = |event: &Event| matches!(event, Event::MailSent { mail } if mail.to == Principal::User && mail.kind.is_alert());
        let user_mail = match self.unprinted.iter().flat_map(|entry| &entry.events).any(is_alert) {
            true => self.run.summary().await?.user_mail,
            false => Vec::new(),
        };
        let page = std::mem::take(&mut self.unprinted);
        self.last_printed_seq = page.last().map_or(self.last_printed_seq, |entry| entry.seq);
        let lines = page.iter().map(|entry| self.formatter.format_entry(entry, &user_mail));
        Ok(terminal::escape_control_chars(&lines.collect::<String>()))
    }

    fn draw_bar(&self, run: &Summary) {
        // Frames must not accumulate while the terminal is stopped.
        if !self.stream.is_flushed() {
            return;
        }
        let counts = run.counts;
        let mut agents: Vec<_> = run.coordinator.iter().chain(&run.members).collect();
        if agents.len() > MAX_AGENT_ROWS {
            agents.sort_by_key(|agent| agent.state == AgentState::Idle);
        }
        let width = agents.iter().map(|agent| agent.id.as_str().len()).max().unwrap_or(0);
        let now = orgrun::Clock::now(&orgrun::SystemClock);
        let mut lines: Vec<_> = agents
            .iter()
            .take(MAX_AGENT_ROWS)
            .map(|agent| format!("  {:width$}  {}", agent.id, format_activity(agent, now)))
            .collect();
        lines.extend(
            (agents.len() > MAX_AGENT_ROWS)
                .then(|| format!("  and {} more", agents.len() - MAX_AGENT_ROWS)),
        );
        lines.extend(format_jobs(run, now).take(MAX_JOB_ROWS).map(|job| format!("  {job}")));
        self.bar.set_length(counts.total());
        self.bar.set_position(counts.total() - counts.open());
        self.bar.set_message(terminal::escape_control_chars(&lines.join("\n")));
    }
}
