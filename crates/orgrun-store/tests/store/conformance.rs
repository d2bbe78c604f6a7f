//! Tests that every log back end must pass. To add a back end, implement `Backend`.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};

use orgrun_core::{RunId, Seq};
use orgrun_store::{Append, Log, MemoryLog, SledLog, StoreError, StoredRun};

use crate::fixtures::*;

trait Backend: Sized {
    /// Returns `None` if the back end's server isn't installed.
    fn new() -> Option<Self>;

    /// Opens the log: empty on the first call, and with its earlier contents afterwards.
    async fn open(&mut self) -> Arc<dyn Log>;
}

struct Memory(MemoryLog);

impl Backend for Memory {
    fn new() -> Option<Self> {
        Some(Self(MemoryLog::new()))
    }

    async fn open(&mut self) -> Arc<dyn Log> {
        self.0 = self.0.reopen().with_secret([7; 32]);
        Arc::new(self.0.clone())
    }
}

struct Sled(tempfile::TempDir);

impl Backend for Sled {
    fn new() -> Option<Self> {
        Some(Self(tempfile::tempdir().unwrap()))
    }

    async fn open(&mut self) -> Arc<dyn Log> {
        Arc::new(SledLog::open(self.0.path()).unwrap())
    }
}

#[cfg(feature = "postgres")]
struct Postgres(String);

#[cfg(feature = "postgres")]
impl Backend for Postgres {
    fn new() -> Option<Self> {
        crate::database::Server::get_shared().map(|server| Self(server.create_database().url()))
    }

    async fn open(&mut self) -> Arc<dyn Log> {
        Arc::new(orgrun_store::PostgresLog::connect(&self.0).await.unwrap())
    }
}

macro_rules! suite {
    ($($case:ident),+ $(,)?) => {
        suite!(@ memory, Memory, $($case),+);
        suite!(@ sled, Sled, $($case),+);
        #[cfg(feature = "postgres")]
        suite!(@ postgres, Postgres, $($case),+);
    };
    (@ $module:ident, $backend:ident, $($case:ident),+) => {
        mod $module {
            $(#[tokio::test]
            async fn $case() {
                if let Some(mut backend) = <super::$backend as super::Backend>::new() {
                    super::$case(&mut backend).await;
                }
            })+
        }
    };
}

suite!(
    read_honors_after_and_limit,
    read_never_returns_records_of_a_deleted_run_with_the_same_name,
    records_of_any_size_round_trip,
    append_must_follow_the_last_record,
    append_callbacks_run_in_order,
    empty_append_changes_nothing,
    runs_are_listed_by_name,
    delete_removes_records_and_snapshot,
    save_snapshot_replaces_the_entire_snapshot,
    close_completes_queued_appends_and_rejects_later_calls,
    random_operations_match_a_model,
);

async fn read_honors_after_and_limit(backend: &mut impl Backend) {
    let (log, expected_records, run) =
        (backend.open().await, generate_records(100, 300), RunId::from("a"));
    append_and_wait(&*log, "a", 1, &expected_records[..70]).await.unwrap();
    append_and_wait(&*log, "a", 71, &expected_records[70..]).await.unwrap();
    append_and_wait(&*log, "ab", 1, &generate_records(3, 5)).await.unwrap();
    for after in 0..=100 {
        let page = log.read(&run, after as Seq, 7).await.unwrap();
        assert_eq!(page, expected_records[after..(after + 7).min(100)]);
    }
    assert!(log.read(&run, Seq::MAX, 7).await.unwrap().is_empty());
    assert!(log.read(&"unknown".into(), 0, 7).await.unwrap().is_empty());
}

async fn read_never_returns_records_of_a_deleted_run_with_the_same_name(
    backend: &mut impl Backend,
) {
    let (log, run) = (backend.open().await, RunId::from("a"));
    for expected_records in [generate_records(600, 10), generate_records(600, 11)] {
        append_and_wait(&*log, "a", 1, &expected_records).await.unwrap();
        for (after, limit) in [(400, 5), (0, 200), (200, 3), (0, 200), (200, 200)] {
            let page = log.read(&run, after as Seq, limit).await.unwrap();
            assert_eq!(page, expected_records[after..after + limit]);
        }
        log.delete(&run).await.unwrap();
    }
}

async fn records_of_any_size_round_trip(backend: &mut impl Backend) {
    let log = backend.open().await;
    let sizes = [0, 1, 250, 251, 8189, 65_536, 3 << 20, 0].into_iter().chain(4089..4099);
    let expected_records: Vec<_> = sizes.map(|size| generate_bytes(size as u64, size)).collect();
    append_and_wait(&*log, "a", 1, &expected_records).await.unwrap();
    log.close().await;
    assert!(read_all_records(&*backend.open().await, "a").await.unwrap() == expected_records);
}

async fn append_must_follow_the_last_record(backend: &mut impl Backend) {
    let (log, expected_records) = (backend.open().await, generate_records(3, 9));
    let create_conflict = |seq, last| Err(StoreError::Conflict { run: "a".into(), seq, last });
    assert_eq!(append_and_wait(&*log, "a", 2, &expected_records).await, create_conflict(2, 0));
    assert_eq!(log.list_runs().await.unwrap(), []);
    let first = queue_append(&*log, "a", 1, expected_records[..2].to_vec(), WORKING);
    let conflicting = queue_append(&*log, "a", 1, generate_records(1, 4), IDLE);
    assert_eq!((first.await.unwrap(), conflicting.await.unwrap()), (Ok(()), create_conflict(1, 2)));
    for seq in [0, 2, 4] {
        assert_eq!(
            append_and_wait(&*log, "a", seq, &expected_records).await,
            create_conflict(seq, 2)
        );
    }
    append_and_wait(&*log, "a", 3, &expected_records[2..]).await.unwrap();
    assert_eq!(read_all_records(&*log, "a").await.unwrap(), expected_records);
}

async fn append_callbacks_run_in_order(backend: &mut impl Backend) {
    let (log, (sender, receiver)) = (backend.open().await, mpsc::channel());
    for seq in 1..=3000 {
        let sender = sender.clone();
        let done = Box::new(move |result| sender.send((seq, result)).unwrap());
        let records = vec![generate_bytes(seq, 40)];
        log.append(Append { run: "a".into(), seq, records, listing: WORKING, done });
    }
    log.close().await;
    assert!(receiver.try_iter().eq((1..=3000).map(|seq| (seq, Ok(())))));
}

async fn empty_append_changes_nothing(backend: &mut impl Backend) {
    let log = backend.open().await;
    append_and_wait(&*log, "a", 1, &[]).await.unwrap();
    assert_eq!(log.list_runs().await.unwrap(), []);
    queue_append(&*log, "a", 1, generate_records(1, 1), IDLE).await.unwrap().unwrap();
    append_and_wait(&*log, "a", 2, &[]).await.unwrap();
    assert_eq!(
        log.list_runs().await.unwrap(),
        [StoredRun { run: "a".into(), seq: 1, listing: IDLE }]
    );
}

async fn runs_are_listed_by_name(backend: &mut impl Backend) {
    let log = backend.open().await;
    append_and_wait(&*log, "b", 1, &generate_records(2, 9)).await.unwrap();
    append_and_wait(&*log, "a", 1, &generate_records(1, 9)).await.unwrap();
    queue_append(&*log, "b", 3, generate_records(1, 9), IDLE).await.unwrap().unwrap();
    let expected = [
        StoredRun { run: "a".into(), seq: 1, listing: WORKING },
        StoredRun { run: "b".into(), seq: 3, listing: IDLE },
    ];
    assert_eq!(log.list_runs().await.unwrap(), expected);
    log.close().await;
    let log = backend.open().await;
    assert_eq!(log.list_runs().await.unwrap(), expected);
    assert_eq!(log.get_run(&"b".into()).await.unwrap().as_ref(), Some(&expected[1]));
    assert_eq!(log.get_run(&"c".into()).await.unwrap(), None);
}

async fn delete_removes_records_and_snapshot(backend: &mut impl Backend) {
    let (log, run) = (backend.open().await, RunId::from("a"));
    append_and_wait(&*log, "a", 1, &generate_records(300, 5000)).await.unwrap();
    log.save_snapshot(&run, vec![1]).await.unwrap();
    log.delete(&run).await.unwrap();
    log.delete(&run).await.unwrap();
    assert_eq!(log.get_run(&run).await.unwrap(), None);
    append_and_wait(&*log, "a", 1, &generate_records(1, 3)).await.unwrap();
    log.close().await;
    let log = backend.open().await;
    assert_eq!(read_all_records(&*log, "a").await.unwrap(), generate_records(1, 3));
    assert_eq!(log.load_snapshot(&run).await.unwrap(), None);
}

async fn save_snapshot_replaces_the_entire_snapshot(backend: &mut impl Backend) {
    let (log, run) = (backend.open().await, RunId::from("a"));
    log.save_snapshot(&run, vec![1]).await.unwrap();
    append_and_wait(&*log, "a", 1, &generate_records(1, 3)).await.unwrap();
    assert_eq!(log.load_snapshot(&run).await.unwrap(), None);
    for size in [700_000, 0, (256 << 10) - 4, 256 << 10, 9000] {
        log.save_snapshot(&run, generate_bytes(size as u64, size)).await.unwrap();
        assert!(
            log.load_snapshot(&run).await.unwrap() == Some(generate_bytes(size as u64, size)),
            "{size}"
        );
    }
    log.close().await;
    assert_eq!(
        backend.open().await.load_snapshot(&run).await.unwrap(),
        Some(generate_bytes(9000, 9000))
    );
}

async fn close_completes_queued_appends_and_rejects_later_calls(backend: &mut impl Backend) {
    let log = backend.open().await;
    let mut queued = queue_append(&*log, "a", 1, generate_records(2, 9), WORKING);
    log.close().await;
    log.close().await;
    assert_eq!(queued.try_recv(), Ok(Ok(())));
    assert_eq!(
        append_and_wait(&*log, "a", 3, &generate_records(1, 9)).await,
        Err(StoreError::Closed)
    );
    assert_eq!(log.list_runs().await, Err(StoreError::Closed));
    assert_eq!(log.delete(&"a".into()).await, Err(StoreError::Closed));
    let reopened = backend.open().await;
    assert_eq!(read_all_records(&*reopened, "a").await.unwrap(), generate_records(2, 9));
    assert_eq!(reopened.secret(), log.secret());
    assert_ne!(reopened.secret(), [0; 32]);
}

async fn random_operations_match_a_model(backend: &mut impl Backend) {
    let (mut rng, mut model) = (Rng(1), BTreeMap::<String, Vec<Vec<u8>>>::new());
    let mut log = backend.open().await;
    for _ in 0..8 {
        for step in 0..150 {
            let run = format!("run-{}", rng.next_below(12));
            if rng.next_below(12) == 0 {
                log.delete(&run.as_str().into()).await.unwrap();
                model.remove(&run);
                continue;
            }
            let size = [40, 400, 20_000][rng.next_below(3)];
            let new: Vec<_> = (0..=rng.next_below(3))
                .map(|_| generate_bytes(step, rng.next_below(size)))
                .collect();
            let expected_records = model.entry(run.clone()).or_default();
            drop(queue_append(
                &*log,
                &run,
                expected_records.len() as Seq + 1,
                new.clone(),
                WORKING,
            ));
            expected_records.extend(new);
        }
        log.close().await;
        log = backend.open().await;
        let listed = log.list_runs().await.unwrap().into_iter().map(|entry| entry.run.to_string());
        assert!(listed.eq(model.keys().cloned()));
        for (run, expected_records) in &model {
            assert!(read_all_records(&*log, run).await.unwrap() == *expected_records, "{run}");
        }
    }
}
