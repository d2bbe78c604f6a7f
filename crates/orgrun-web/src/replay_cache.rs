//! Caches the replayed state of the runs that clients are viewing.
//!
//! The state is read from the log and never from a run's actor, so viewing a run neither changes
//! nor delays it. An update applies only the new log entries, and a seek starts from the nearest
//! checkpoint.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::Duration;

use orgrun::replay::TurnReport;
use orgrun::store::{Log, Reader, read_record};
use orgrun::{Digest, Engine, Error, LogEntry, RunId, Seq, TurnId};
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::Instant;

use crate::frame::Frame;
use crate::graph::LayoutCache;

const MAX_CACHED_RUNS: usize = 4;
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
/// Bounds the sum of the task counts of a run's checkpoints, each of which is a full state.
const MAX_CHECKPOINT_TASKS: u64 = 200_000;
const MAX_CHECKPOINTS: u64 = 16;
const MIN_CHECKPOINT_INTERVAL: Seq = 256;

/// The cached runs, least recently used first.
type LruQueue = parking_lot::Mutex<VecDeque<(RunId, Arc<Mutex<RunReplay>>)>>;

/// A least-recently-used cache of replayed runs. All requests to one engine should share one.
#[derive(Default)]
pub struct ReplayCache(Arc<LruQueue>);

/// The cached frames and graph layouts of one run.
pub(crate) struct RunReplay {
    log: Arc<dyn Log>,
    run: RunId,
    last_used: Instant,
    /// The frame after the latest log entry that has been read.
    head: Frame,
    /// The hash of that log entry's record.
    head_hash: Digest,
    /// The frames at multiples of the checkpoint interval that earlier seeks have passed.
    checkpoints: BTreeMap<Seq, Frame>,
    /// The frame at the target of the last seek.
    cursor: Frame,
    /// The last requested turn report, and the last log entry that was applied to it.
    turn_report: Option<(TurnReport, Seq)>,
    layouts: LayoutCache,
}

impl ReplayCache {
    /// Locks the cache entry of `run`, which is created if it is absent.
    pub(crate) async fn lock_run(
        &self,
        engine: &Engine,
        run: &RunId,
    ) -> OwnedMutexGuard<RunReplay> {
        let mut replay = self.get_or_insert(engine, run).lock_owned().await;
        replay.last_used = Instant::now();
        replay
    }

    fn get_or_insert(&self, engine: &Engine, run: &RunId) -> Arc<Mutex<RunReplay>> {
        let mut queue = self.0.lock();
        let index = queue.iter().position(|(id, _)| id == run);
        let cached = index.and_then(|index| queue.remove(index)).map(|(_, replay)| replay);
        let replay = cached.unwrap_or_else(|| {
            let replay = Arc::new(Mutex::new(RunReplay::new(engine.log().clone(), run.clone())));
            tokio::spawn(evict_when_idle(Arc::downgrade(&self.0), Arc::downgrade(&replay)));
            replay
        });
        if queue.len() == MAX_CACHED_RUNS {
            queue.pop_front();
        }
        queue.push_back((run.clone(), replay.clone()));
        replay
    }
}

async fn evict_when_idle(queue: Weak<LruQueue>, replay: Weak<Mutex<RunReplay>>) {
    loop {
        tokio::time::sleep(IDLE_TIMEOUT).await;
        let (Some(queue), Some(replay)) = (queue.upgrade(), replay.upgrade()) else { return };
        if replay.lock().await.last_used.elapsed() >= IDLE_TIMEOUT {
            return queue.lock().retain(|(_, other)| !Arc::ptr_eq(other, &replay));
        }
    }
}

impl RunReplay {
    fn new(log: Arc<dyn Log>, run: RunId) -> Self {
        Self {
            log,
            run,
            last_used: Instant::now(),
            head: Frame::default(),
            head_hash: Digest::default(),
            checkpoints: BTreeMap::new(),
            cursor: Frame::default(),
            turn_report: None,
            layouts: LayoutCache::default(),
        }
    }

    pub fn get_head_seq(&self) -> Seq {
        self.head.state.seq()
    }

    /// Returns the hash of the latest record that has been read, which identifies the whole log.
    pub fn get_head_hash(&self) -> Digest {
        self.head_hash
    }

    /// Advances the head frame to the end of the log.
    pub async fn apply_new_entries(&mut self) -> Result<(), Error> {
        // If the hash differs, the run was deleted and its name may have been reused.
        let record = read_record(&self.log, &self.run, self.get_head_seq()).await?;
        if record.map_or_default(|record| record.hash) != self.head_hash {
            *self = Self::new(self.log.clone(), self.run.clone());
        }
        let end_seq = self.log.get_run(&self.run).await?.map_or(0, |stored_run| stored_run.seq);
        let mut reader =
            Reader::after(self.log.clone(), self.run.clone(), self.get_head_seq(), self.head_hash);
        while reader.seq() < end_seq {
            let page = reader.next_page().await?;
            if page.is_empty() {
                break;
            }
            page.iter().for_each(|entry| self.head.apply(entry));
            self.head_hash = reader.hash();
        }
        Ok(())
    }

    /// Returns the frame after log entry `seq`, and the run's layout cache.
    pub async fn load_frame(&mut self, seq: Seq) -> Result<(&Frame, &mut LayoutCache), Error> {
        if seq >= self.get_head_seq() {
            return Ok((&self.head, &mut self.layouts));
        }
        let interval = self.get_checkpoint_interval();
        self.checkpoints.retain(|checkpoint_seq, _| checkpoint_seq.is_multiple_of(interval));
        let checkpoint = self.checkpoints.range(..=seq).next_back().map(|(_, frame)| frame);
        let checkpoint_seq = checkpoint.map_or(0, |frame| frame.state.seq());
        if !(checkpoint_seq..=seq).contains(&self.cursor.state.seq()) {
            self.cursor = checkpoint.cloned().unwrap_or_default();
        }
        let reader = self.open_reader_after(self.cursor.state.seq()).await?;
        read_entries(reader, seq, |entry| {
            self.cursor.apply(entry);
            if entry.seq.is_multiple_of(interval) {
                self.checkpoints.entry(entry.seq).or_insert_with(|| self.cursor.clone());
            }
            true
        })
        .await?;
        Ok((&self.cursor, &mut self.layouts))
    }

    /// Returns the report of `turn` after log entry `seq`, or `None` if it had not started by then.
    pub async fn load_turn_report(
        &mut self,
        turn: Option<TurnId>,
        seq: Seq,
    ) -> Result<Option<TurnReport>, Error> {
        let info = turn.and_then(|turn| self.head.state.turn(turn));
        let Some(info) = info.filter(|info| info.started_seq <= seq) else { return Ok(None) };
        let (turn, started_seq) = (info.turn.turn, info.started_seq);
        let cached = self.turn_report.take().filter(|(report, _)| report.input.turn == turn);
        let (mut report, mut applied_seq) = match cached {
            Some((report, applied_seq)) if applied_seq <= seq => (report, applied_seq),
            // After a backward seek, only the turn's input remains valid.
            Some((report, _)) => {
                (TurnReport { calls: Vec::new(), end: None, output: None, ..report }, started_seq)
            }
            None => {
                let record = read_record(&self.log, &self.run, started_seq).await?;
                let (frame, _) = self.load_frame(started_seq).await?;
                let report = record.and_then(|record| {
                    TurnReport::from_start_entry(&record.log_entry, &frame.state, turn)
                });
                let Some(report) = report else { return Ok(None) };
                (report, started_seq)
            }
        };
        if is_report_open(&report) {
            let reader = self.open_reader_after(applied_seq).await?;
            read_entries(reader, seq, |entry| {
                report.follow(entry);
                applied_seq = entry.seq;
                is_report_open(&report)
            })
            .await?;
        }
        self.turn_report = Some((report.clone(), applied_seq));
        Ok(Some(report))
    }

    /// Returns a power of two, so that half of the checkpoints remain aligned when it doubles.
    fn get_checkpoint_interval(&self) -> Seq {
        let task_count = self.head.state.counts().total().max(1);
        let capacity = (MAX_CHECKPOINT_TASKS / task_count).clamp(1, MAX_CHECKPOINTS);
        (self.get_head_seq() / capacity).max(MIN_CHECKPOINT_INTERVAL).next_power_of_two()
    }

    async fn open_reader_after(&self, seq: Seq) -> Result<Reader, Error> {
        Ok(Reader::open_after(self.log.clone(), self.run.clone(), seq).await?)
    }
}

/// Returns whether a later log entry can change `report`. A turn whose end was forced may still
/// report its usage.
fn is_report_open(report: &TurnReport) -> bool {
    report.end.as_ref().is_none_or(|end| end.ending.is_forced())
}

/// Passes each log entry up to and including `end_seq` to `visit`, until `visit` returns `false`.
async fn read_entries(
    mut reader: Reader,
    end_seq: Seq,
    mut visit: impl FnMut(&LogEntry) -> bool,
) -> Result<(), Error> {
    while reader.seq() < end_seq {
        let page = reader.next_page().await?;
        if page.is_empty() || !page.iter().take_while(|entry| entry.seq <= end_seq).all(&mut visit)
        {
            break;
        }
    }
    Ok(())
}
