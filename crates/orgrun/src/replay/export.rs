//! Export of a complete log as JSON Lines, and its import. This is the backup format.

use std::io::Read;

use futures_util::Stream;
use orgrun_core::{Digest, Event, LogEntry, RunId, Seq, State, Time};
use orgrun_store::{Append, Log, MemoryLog, RunListing, record};
use schemars::JsonSchema;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use super::History;
use super::line_reader::{ExportError, LineReader};
use crate::{Engine, Error, Run};

const FORMAT: &str = "orgrun-export";

const MAX_HEADER_BYTES: usize = 64 << 10;
/// Fits the largest log entry, which is a whole plan with every character escaped.
const MAX_LINE_BYTES: usize = 1 << 30;

/// A line of an export: the header, a log entry, or the trailer.
#[derive(JsonSchema)]
#[schemars(untagged)]
pub enum ExportLine {
    /// The first line.
    Header(Header),
    /// A log entry with its hash.
    LogEntry(Link),
    /// The last line.
    Trailer(Trailer),
}

/// Identifies the export's format and run.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Header {
    /// Always `orgrun-export`.
    format: String,
    /// The highest format version among the run's log entries.
    version: u32,
    /// The run's name.
    run: RunId,
    /// The number of log entries that follow.
    commits: Seq,
}

/// A log entry with the hash of its record.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Link {
    seq: Seq,
    at: Time,
    events: Vec<Event>,
    /// The chained hash of this log entry and all earlier ones.
    hash: Digest,
}

/// The last line, whose absence reveals truncation.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Trailer {
    /// The hash of the last log entry.
    end: Digest,
}

/// Serializes `value` as one line of JSON that is safe to print.
///
/// JSON permits unescaped DEL and C1 control characters, which terminals interpret, so they are
/// escaped too.
pub fn to_json_line(value: &impl Serialize) -> String {
    let is_unsafe = |c: char| ('\u{7f}'..='\u{9f}').contains(&c);
    let mut line = serde_json::to_string(value).unwrap_or_default();
    if line.bytes().any(|byte| byte == 0x7f || byte == 0xc2) {
        let escape =
            |c: char| if is_unsafe(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
        line = line.chars().map(escape).collect();
    }
    line + "\n"
}

impl History {
    /// The header precedes the entries and an export is streamed, so this has to read ahead. It
    /// decodes no record, and stops at the first one that has the highest possible version.
    async fn find_max_record_version(&self, end: Seq) -> Result<u8, Error> {
        let (mut max_version, mut seq) = (1, 0);
        while seq < end && max_version < record::VERSION {
            let records = self.log.read(&self.run, seq, (end - seq).min(1024) as usize).await?;
            let versions = records.iter().map(|bytes| record::get_version(bytes));
            let page_max = versions
                .max()
                .ok_or_else(|| crate::load::create_missing_entry_error(&self.run, seq + 1))?;
            max_version = max_version.max(page_max);
            seq += records.len() as Seq;
        }
        Ok(max_version)
    }

    /// Streams the current log as chunks of JSON Lines.
    pub async fn export(
        &self,
    ) -> Result<impl Stream<Item = Result<String, Error>> + Send + use<>, Error> {
        let (end, run) = (self.get_last_seq().await?, self.run.clone());
        let header = to_json_line(&Header {
            format: FORMAT.into(),
            version: self.find_max_record_version(end).await?.into(),
            run: run.clone(),
            commits: end,
        });
        let start = Some((self.create_reader(), header, Digest::default()));
        Ok(futures_util::stream::try_unfold(start, move |progress| {
            let run = run.clone();
            async move {
                let Some((mut reader, mut chunk, mut hash)) = progress else { return Ok(None) };
                let page = reader.next_page().await?;
                if page.is_empty() {
                    return Err(
                        crate::load::create_missing_entry_error(&run, reader.seq() + 1).into()
                    );
                }
                for log_entry in page.into_iter().take_while(|log_entry| log_entry.seq <= end) {
                    hash = record::encode_record(&log_entry, hash).hash;
                    chunk += &to_json_line(&Link {
                        seq: log_entry.seq,
                        at: log_entry.at,
                        events: log_entry.events,
                        hash,
                    });
                }
                if reader.seq() >= end {
                    return Ok(Some((chunk + &to_json_line(&Trailer { end: hash }), None)));
                }
                Ok(Some((chunk, Some((reader, String::new(), hash)))))
            }
        }))
    }
}

/// A fully parsed and validated export.
pub struct Export {
    run: RunId,
    commits: Vec<LogEntry>,
    listing: RunListing,
}

impl Export {
    /// Reads an export, and validates its hash chain, its trailer and the invariants at every log
    /// entry.
    pub fn read(source: impl Read) -> Result<Self, ExportError> {
        let mut lines = LineReader::new(source);
        let header = parse_header(&mut lines)?;
        let header_line = lines.line_number;
        let (mut state, mut hash, mut commits) = (State::default(), Digest::default(), Vec::new());
        let mut max_version = 0;
        while state.seq() < header.commits {
            let Link { seq, at, events, hash: expected_hash } =
                parse_line(&mut lines, &format!("log entry {}", state.seq() + 1))?;
            let log_entry = LogEntry { seq, at, events };
            let encoded = record::encode_record(&log_entry, hash);
            max_version = max_version.max(record::get_version(&encoded.bytes).into());
            hash = encoded.hash;
            if seq != state.seq() + 1 {
                return Err(lines.create_error(format!(
                    "log entry {seq} is where log entry {} should be: lines were removed or reordered",
                    state.seq() + 1
                )));
            }
            if hash != expected_hash {
                return Err(lines.create_error(format!(
                    "log entry {seq} doesn't match its hash: it was edited or damaged"
                )));
            }
            state.apply_checked(&log_entry).map_err(|cause| lines.create_error(cause))?;
            commits.push(log_entry);
        }
        if parse_line::<Trailer>(&mut lines, "the last line")?.end != hash {
            return Err(lines.create_error(
                "the last line doesn't match the last log entry: the file was truncated or edited",
            ));
        }
        if lines.read_next(MAX_LINE_BYTES)? {
            return Err(lines
                .create_error("there is more after the export's last line; a file holds one run"));
        }
        if commits.is_empty() || *state.run() != header.run || max_version != header.version {
            return Err(ExportError {
                line: header_line,
                cause: "the header doesn't match the log entries: it was edited".into(),
            });
        }
        let listing = RunListing::from_state(&state);
        Ok(Self { run: header.run, commits, listing })
    }

    /// Copies an export into memory as UTF-8, for [`read`](Self::read) to validate later.
    ///
    /// Copying stops after the first line that is not a JSON object or that exceeds the header's
    /// line count, so unrelated input is never buffered. Line numbers are preserved.
    pub fn buffer(source: impl Read) -> Result<Vec<u8>, ExportError> {
        let mut lines = LineReader::new(source);
        let header = parse_header(&mut lines)?;
        let (mut buffer, mut buffered_lines) = (Vec::new(), 0);
        // After the log entries come the trailer and, in an invalid file, one surplus line.
        let mut remaining_lines = header.commits.saturating_add(2);
        loop {
            buffer.extend((buffered_lines + 1..lines.line_number).map(|_| b'\n'));
            buffer.extend_from_slice(&lines.line);
            buffered_lines = lines.line_number;
            let is_object = lines.line.trim_ascii().starts_with(b"{")
                && serde_json::from_slice::<IgnoredAny>(&lines.line).is_ok();
            if !is_object || remaining_lines == 0 || !lines.read_next(MAX_LINE_BYTES)? {
                return Ok(buffer);
            }
            remaining_lines -= 1;
        }
    }

    /// The run's name.
    pub fn run(&self) -> &RunId {
        &self.run
    }

    /// The run's log entries, in order.
    pub fn commits(&self) -> &[LogEntry] {
        &self.commits
    }

    /// Stores the run in `engine` atomically. A run with pending work is paused.
    pub async fn restore(self, engine: &Engine) -> Result<Run, Error> {
        engine.adopt(self.run, self.commits, false).await
    }

    /// Converts to an in-memory log that contains only this run, unchanged.
    pub fn into_log(self) -> MemoryLog {
        let (log, mut hash) = (MemoryLog::new(), Digest::default());
        let encode = |log_entry| {
            let encoded = record::encode_record(&log_entry, hash);
            hash = encoded.hash;
            encoded.bytes
        };
        let records = self.commits.into_iter().map(encode).collect();
        log.append(Append {
            run: self.run,
            seq: 1,
            records,
            listing: self.listing,
            done: Box::new(drop),
        });
        log
    }
}

/// Parses the next line. `expected` describes it in error messages.
fn parse_line<T: DeserializeOwned>(
    lines: &mut LineReader<impl Read>,
    expected: &str,
) -> Result<T, ExportError> {
    if !lines.read_next(MAX_LINE_BYTES)? {
        let cause = format!("the file ends where {expected} should be: it was truncated");
        return Err(lines.create_error(cause));
    }
    serde_json::from_slice(&lines.line).map_err(|error| {
        let error = orgrun_core::limits::truncate_end(&error.to_string().into(), 300);
        // Without the definition of the name, the line's hash cannot tell the two causes apart.
        let cause = match error.starts_with("unknown ") {
            true => "it was written by a newer release of orgrun, or edited",
            false => "it was edited, moved or truncated",
        };
        lines.create_error(format!(
            "this is not {expected} ({}): {cause}",
            error.split(" at line ").next().unwrap_or_default()
        ))
    })
}

/// A later format may have any fields, so `version` is checked before the other fields are parsed.
fn parse_header(lines: &mut LineReader<impl Read>) -> Result<Header, ExportError> {
    lines.read_next(MAX_HEADER_BYTES)?;
    let header: serde_json::Value = serde_json::from_slice(&lines.line).unwrap_or_default();
    if header["format"] != FORMAT {
        return Err(lines.create_error("this is not an export; `orgrun export` makes one"));
    }
    if let Some(version) =
        header["version"].as_u64().filter(|version| *version > u64::from(record::VERSION))
    {
        return Err(lines.create_error(format!(
            "this export was written by a newer release: it has format version {version}, and this release reads up to {}; upgrade orgrun",
            record::VERSION
        )));
    }
    serde_json::from_value(header).map_err(|_| lines.create_error("the header was edited"))
}
