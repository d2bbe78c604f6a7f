//! Writes the transcripts of all runs of one engine.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use dashmap::DashMap;
use orgrun_core::{AgentId, Digest, Redactor, RunId, TaskId, Text, Time, TurnId};
use parking_lot::Mutex;

use super::allowance::{Admission, Allowance};
use super::event::{TranscriptEntry, TranscriptEvent};
use super::segments::{SegmentWriter, evict_segments, get_size_budget};

pub(crate) struct TranscriptStore {
    directory: PathBuf,
    runs: DashMap<RunId, Arc<Mutex<RunTranscript>>>,
    /// It starts at 0, so an engine's first write triggers an eviction.
    bytes_until_eviction: AtomicI64,
}

/// The turn that an event comes from.
pub(crate) struct EventSource<'a> {
    pub instance: &'a Text,
    pub turn: TurnId,
    pub member: &'a AgentId,
    pub task: Option<&'a TaskId>,
}

struct RunTranscript {
    instance: Text,
    writer: SegmentWriter,
    latest_turns: HashMap<AgentId, LatestTurn>,
    /// Whether the last write failed. Only the first failure of a series is reported.
    is_failing: bool,
}

struct LatestTurn {
    id: TurnId,
    allowance: Allowance,
    action: Option<Text>,
}

impl TranscriptStore {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, runs: DashMap::new(), bytes_until_eviction: 0.into() }
    }

    /// The instance of a restored run is arbitrary text, so the name is its digest.
    pub fn get_instance_directory(&self, run: &RunId, instance: &str) -> PathBuf {
        self.directory.join(run.as_str()).join(&Digest::compute(instance).to_string()[..16])
    }

    pub fn append(
        &self,
        run: &RunId,
        source: &EventSource,
        mut event: TranscriptEvent,
        redactor: &Redactor,
        now: Time,
    ) {
        let transcript = self.get_or_create(run, source.instance);
        let RunTranscript { writer, latest_turns, is_failing, .. } = &mut *transcript.lock();
        let create_turn =
            || LatestTurn { id: source.turn, allowance: Allowance::new(now), action: None };
        let turn = latest_turns.entry(source.member.clone()).or_insert_with(create_turn);
        if turn.id < source.turn {
            *turn = create_turn();
        }
        match turn.allowance.admit_event(now) {
            Admission::Admit => event.redact_and_truncate(redactor),
            Admission::StartDropping => event = TranscriptEvent::Omitted,
            Admission::Drop => return,
        }
        if let Some(action) = event.describe_action().filter(|_| turn.id == source.turn) {
            turn.action = Some(action);
        }
        let (member, task) = (source.member.clone(), source.task.cloned());
        let entry = TranscriptEntry { cursor: 0, at: now, turn: source.turn, member, task, event };
        let line = crate::replay::to_json_line(&entry);
        turn.allowance.consume_bytes(line.len());
        let result = writer.append_line(line.as_bytes());
        match &result {
            Ok(()) => self.count_written_bytes(line.len()),
            Err(_) if *is_failing => {}
            Err(error) => tracing::warn!(%run, %error, "transcript events are not being stored"),
        }
        *is_failing = result.is_err();
    }

    pub fn get_latest_action(&self, run: &RunId, agent: &AgentId, turn: TurnId) -> Option<Text> {
        let transcript = self.runs.get(run)?.clone();
        let transcript = transcript.lock();
        transcript.latest_turns.get(agent).filter(|latest| latest.id == turn)?.action.clone()
    }

    /// Removes the transcripts of every instance of `run`, if there are any.
    pub fn remove_run(&self, run: &RunId) -> io::Result<()> {
        run.check().map_err(|refusal| io::Error::new(ErrorKind::InvalidInput, refusal))?;
        self.runs.remove(run);
        match std::fs::remove_dir_all(self.directory.join(run.as_str())) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    fn get_or_create(&self, run: &RunId, instance: &Text) -> Arc<Mutex<RunTranscript>> {
        let existing = self.runs.get(run).map(|transcript| transcript.clone());
        if let Some(existing) = existing.filter(|found| found.lock().instance == *instance) {
            return existing;
        }
        let create = || RunTranscript {
            instance: instance.clone(),
            writer: SegmentWriter::new(self.get_instance_directory(run, instance)),
            latest_turns: HashMap::new(),
            is_failing: false,
        };
        let entry = self.runs.entry(run.clone()).or_insert_with(|| Arc::new(create().into()));
        let transcript = entry.clone();
        drop(entry);
        let mut guard = transcript.lock();
        if guard.instance != *instance {
            *guard = create();
        }
        drop(guard);
        transcript
    }

    /// An eviction lists every segment, so it runs in the background, after each eighth of the budget.
    fn count_written_bytes(&self, byte_count: usize) {
        let byte_count = byte_count as i64;
        if self.bytes_until_eviction.fetch_sub(byte_count, Ordering::Relaxed) > byte_count {
            return;
        }
        let (directory, budget) = (self.directory.clone(), get_size_budget(&self.directory));
        self.bytes_until_eviction.store((budget / 8).cast_signed(), Ordering::Relaxed);
        std::fs::write(directory.join(".gitignore"), "*\n").ok();
        let evict = move || evict_segments(&directory, budget / 4 * 3);
        // If no thread can be spawned, the next interval evicts more.
        std::thread::Builder::new().spawn(evict).ok();
    }
}
