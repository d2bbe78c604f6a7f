//! Arguments that several commands share.

use std::path::{Path, PathBuf};

use clap::Args;
use clap::builder::{OsStringValueParser, TypedValueParser};
use jiff::ZonedDateTime;
use jiff::civil::{DateTime, Time as TimeOfDay};
use orgrun::replay::Moment;
use orgrun::{Clock, CommandContext, DEFAULT_DATA_DIRECTORY, Digest, Span, SystemClock, Time};
use orgrun_plan::PlanOptions;

use crate::error::CommandError;

/// The argument that the user replaces in a suggested `reject` or `send` command.
pub const FEEDBACK_PLACEHOLDER: &str = "YOUR FEEDBACK";

#[derive(Args, Clone)]
#[command(next_help_heading = "Global options")]
pub struct GlobalOptions {
    /// The data directory
    #[arg(long = "data", global = true, env = "ORGRUN_DATA", default_value = DEFAULT_DATA_DIRECTORY, value_parser = OsStringValueParser::new().map(parse_data_directory), value_name = "DIR")]
    pub data_directory: PathBuf,
    /// A PostgreSQL URL, to keep the log there instead of in the data directory
    #[arg(long, global = true, env = "ORGRUN_STORE", hide_env_values = true, value_name = "URL")]
    pub store: Option<String>,
    /// Whether `--store ''` selected the data directory's own store.
    #[arg(skip)]
    pub uses_local_store: bool,
    /// Read an exported file instead of a store
    #[arg(long, global = true, value_name = "FILE")]
    pub file: Option<PathBuf>,
    /// The run, if there is more than one
    #[arg(long, global = true, value_name = "RUN")]
    pub run: Option<String>,
    /// Whether the command is irreversible, and so needs the run's name if there are several runs.
    #[arg(skip)]
    pub is_destructive: bool,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

fn parse_data_directory(argument: std::ffi::OsString) -> PathBuf {
    if argument.is_empty() { DEFAULT_DATA_DIRECTORY.into() } else { argument.into() }
}

impl GlobalOptions {
    /// Identifies `--store` in `host.json` without revealing its password.
    pub fn store_digest(&self) -> Option<Digest> {
        self.store.as_deref().map(orgrun_host::digest_store_url)
    }

    /// The options that a suggested command needs in order to use the same store as this command.
    pub fn create_command_context(&self) -> CommandContext {
        if self.file.is_some() {
            return CommandContext::default();
        }
        let inherited_directory = std::env::var_os("ORGRUN_DATA").unwrap_or_default();
        let is_inherited_directory =
            self.data_directory == parse_data_directory(inherited_directory);
        let store = match &self.store {
            Some(url) if std::env::var("ORGRUN_STORE").is_ok_and(|inherited| inherited == *url) => {
                None
            }
            Some(url) => orgrun::store::PostgresLog::remove_password(url).ok(),
            None => self.uses_local_store.then(String::new),
        };
        CommandContext {
            data_directory: (!is_inherited_directory).then(|| self.data_directory.clone()),
            store,
        }
    }

    /// Renders an `orgrun` command that uses the same store or file as this command. `arguments`
    /// must already be quoted for a shell.
    pub fn format_command(&self, arguments: &str) -> String {
        let command = self.create_command_context().format_command(arguments);
        match &self.file {
            Some(path) => format!("{command} --file {}", quote_path(path)),
            None => command,
        }
    }

    /// Like [`format_command`](Self::format_command), for a command on the run `run_name`.
    pub fn format_run_command(&self, arguments: &str, run_name: &str) -> String {
        let option = if run_name.starts_with('-') { "--run=" } else { "" };
        self.format_command(&format!("{arguments} {option}{run_name}"))
    }

    /// Renders the sentence that follows a report that the store has no runs.
    pub fn format_launch_hint(&self) -> String {
        format!("Start one with `{}`.", self.format_command("run TEAM"))
    }
}

/// Quotes `path` for a shell, in a form that is not parsed as an option.
pub fn quote_path(path: &Path) -> String {
    let path = path.to_string_lossy();
    let prefix = if path.starts_with('-') { "./" } else { "" };
    format!("{prefix}{}", shlex::try_quote(&path).unwrap_or_default())
}

#[derive(Args)]
pub struct RunName {
    /// The run. It can be omitted if there is only one
    #[arg(id = "run_name", value_name = "RUN")]
    pub name: Option<String>,
}

#[derive(Args)]
pub struct PlanArguments {
    /// The Task Master tag to read
    #[arg(long)]
    tag: Option<String>,
    /// Include finished tasks, as a rehearsal
    #[arg(long)]
    all: bool,
}

impl PlanArguments {
    pub fn options(&self) -> PlanOptions {
        PlanOptions { tag: self.tag.clone(), include_all: self.all }
    }
}

/// Reads all of standard input, which may be UTF-8 or, with a byte order mark, UTF-16.
pub fn read_standard_input() -> Result<String, CommandError> {
    let mut builder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    std::io::read_to_string(builder.utf8_passthru(true).strip_bom(true).build(std::io::stdin()))
        .map_err(|error| CommandError::Other(format!("standard input couldn't be read: {error}")))
}

/// Returns the text of `argument`, which is that of standard input if `argument` is `-`.
pub fn read_text(argument: String) -> Result<String, CommandError> {
    match argument.as_str() {
        "-" => Ok(read_standard_input()?.trim_end().into()),
        orgrun::ANSWER_PLACEHOLDER | FEEDBACK_PLACEHOLDER => {
            Err(CommandError::Usage(format!("replace '{argument}' with your own text")))
        }
        _ => Ok(argument),
    }
}

/// Splits positional arguments such as `[RUN] A B` into the optional run and `N` required values.
pub fn split_run<const N: usize>(
    mut positionals: Vec<String>,
    usage: &str,
) -> Result<(Option<String>, [String; N]), CommandError> {
    let run = (positionals.len() > N).then(|| positionals.remove(0));
    Ok((run, positionals.try_into().map_err(|_| CommandError::Usage(format!("expected {usage}")))?))
}

/// Parses a log entry's sequence number, or a time as [`parse_time`] does.
pub fn parse_moment(text: &str) -> Result<Moment, String> {
    text.parse()
        .or_else(|_| parse_time(text).map(Moment::Time))
        .map_err(|error| format!("{error}, nor a log entry's number"))
}

/// Parses RFC 3339, a local date and time, `HH:MM` (its most recent occurrence), or `10m ago`.
pub fn parse_time(text: &str) -> Result<Time, String> {
    let now = ZonedDateTime::now();
    let parse_relative = || {
        Some(Time(SystemClock.now().0 - text.strip_suffix("ago")?.parse::<Span>().ok()?.0 as i64))
    };
    let parse_date_time = || {
        text.parse::<DateTime>()
            .ok()
            .filter(|_| text.contains('-'))?
            .to_zoned_datetime(now.time_zone().clone())
            .ok()
    };
    let parse_time_of_day = || {
        let today = now
            .with()
            .time(text.parse::<TimeOfDay>().ok().filter(|_| text.contains(':'))?)
            .build()
            .ok()?;
        if today > now { today.yesterday().ok() } else { Some(today) }
    };
    let parse_local = || {
        parse_date_time()
            .or_else(parse_time_of_day)
            .map(|time| Time(time.timestamp().as_millisecond()))
    };
    (text.parse().ok().or_else(parse_relative).or_else(parse_local)).ok_or_else(|| {
        "not a time such as 2027-01-02T15:04:05Z, \"2027-01-02 15:04\", 15:04 or \"10m ago\"".into()
    })
}
