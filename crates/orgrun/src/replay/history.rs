//! A run's log, and its state at any moment.

use std::fmt;
use std::ops::ControlFlow;
use std::str::FromStr;
use std::sync::Arc;

use orgrun_core::{Code, LogEntry, RunId, RunView, Seq, State, Time, limits};
use orgrun_store::{Log, Reader};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use crate::{CommandContext, Engine, Error, Run};

/// A point in a run's past.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Moment {
    /// Immediately after the log entry with this sequence number.
    Seq(Seq),
    /// Immediately before the first log entry that is later than this time.
    Time(Time),
    /// After the last log entry.
    #[default]
    Latest,
}

impl Moment {
    fn includes(self, log_entry: &LogEntry) -> bool {
        match self {
            Self::Seq(seq) => log_entry.seq <= seq,
            Self::Time(time) => log_entry.at <= time,
            Self::Latest => true,
        }
    }

    /// Returns the time of this moment. `state` must be the state at this moment.
    pub fn time(self, state: &State) -> Time {
        match self {
            Self::Time(time) => time,
            Self::Seq(_) | Self::Latest => state.updated_at(),
        }
    }
}

impl FromStr for Moment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = text.parse().map(Self::Seq).ok().or_else(|| text.parse().map(Self::Time).ok());
        parsed.or((text == "latest").then_some(Self::Latest)).ok_or_else(|| {
            format!(
                "{} is neither a log entry number nor a time such as 2027-01-02T15:04:05Z",
                limits::quote(text)
            )
        })
    }
}

impl<'de> Deserialize<'de> for Moment {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        value
            .as_str()
            .map_or_else(|| value.to_string().parse(), str::parse)
            .map_err(serde::de::Error::custom)
    }
}

impl JsonSchema for Moment {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Moment".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let description = "A log entry's sequence number, a time in RFC 3339, or `latest`.";
        schemars::json_schema!({"type": ["string", "integer"], "description": description})
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Seq(seq) => seq.fmt(f),
            Self::Time(time) => time.fmt(f),
            Self::Latest => f.write_str("latest"),
        }
    }
}

/// One run's durable log.
#[derive(Clone)]
pub struct History {
    pub(super) log: Arc<dyn Log>,
    pub(super) run: RunId,
    pub(super) command_context: CommandContext,
}

impl Run {
    /// Returns a reader for the run's history.
    pub fn history(&self) -> History {
        let command_context = self.command_context().clone();
        History { command_context, ..History::new(self.host.log.clone(), self.id.clone()) }
    }
}

impl History {
    /// Creates a reader for `run` in `log`. It needs no engine.
    pub fn new(log: Arc<dyn Log>, run: RunId) -> Self {
        Self { log, run, command_context: CommandContext::default() }
    }

    /// Replays the log and returns the state at `moment`.
    pub async fn state_at(&self, moment: Moment) -> Result<State, Error> {
        let mut state = State::default();
        self.read_until(moment, |log_entry| state.apply(&log_entry)).await?;
        Ok(state)
    }

    /// The run's view as it was at `moment`.
    pub async fn view_at(&self, moment: Moment) -> Result<RunView, Error> {
        let mut view = self.state_at(moment).await?.view();
        self.command_context.render_summary(&mut view.summary);
        Ok(view)
    }

    /// Creates the paused run `name` from a copy of this log up to `moment`.
    pub async fn fork(&self, engine: &Engine, moment: Moment, name: RunId) -> Result<Run, Error> {
        let mut log_entries = Vec::new();
        self.read_until(moment, |log_entry| log_entries.push(log_entry)).await?;
        let fork = engine.adopt(name, log_entries, true).await?;
        Ok(fork.with_command_context(self.command_context.clone().into()))
    }

    /// Calls `visit` with each log entry up to `moment`, which must lie within the log.
    pub async fn read_until(
        &self,
        moment: Moment,
        mut visit: impl FnMut(LogEntry),
    ) -> Result<(), Error> {
        let mut last = 0;
        self.scan(|log_entry| {
            if !moment.includes(&log_entry) {
                return ControlFlow::Break(());
            }
            last = log_entry.seq;
            visit(log_entry);
            ControlFlow::Continue(())
        })
        .await?;
        let message = match moment {
            Moment::Seq(seq) if seq > last => {
                format!("Run {} has only {last} log entries. Pick one of those.", self.run)
            }
            _ if last == 0 => {
                format!(
                    "{moment} is before run {} was launched. Log entries are numbered from 1.",
                    self.run
                )
            }
            _ => return Ok(()),
        };
        Err(Code::InvalidArguments.with_message(message).into())
    }

    /// Calls `visit` with each current log entry until it returns `Break`.
    pub(super) async fn scan(
        &self,
        mut visit: impl FnMut(LogEntry) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let (end, mut reader) = (self.get_last_seq().await?, self.create_reader());
        while reader.seq() < end {
            let page = reader.next_page().await?;
            if page.is_empty() {
                return Err(
                    crate::load::create_missing_entry_error(&self.run, reader.seq() + 1).into()
                );
            }
            if page
                .into_iter()
                .take_while(|log_entry| log_entry.seq <= end)
                .try_for_each(&mut visit)
                .is_break()
            {
                break;
            }
            // A long replay must not starve the runs that share its thread.
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// Returns the sequence number of the last durable log entry.
    pub async fn get_last_seq(&self) -> Result<Seq, Error> {
        let entry = self.log.get_run(&self.run).await?;
        entry.map(|entry| entry.seq).ok_or_else(|| Error::unknown_run(&self.run))
    }

    pub(super) fn create_reader(&self) -> Reader {
        Reader::new(self.log.clone(), self.run.clone())
    }
}
