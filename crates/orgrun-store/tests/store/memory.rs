//! Fault injection in the in-memory log.

use orgrun_store::{Append, Log, MemoryLog, StoreError};

use crate::fixtures::*;

fn queue_appends(log: &MemoryLog, count: u64) -> Vec<Outcome> {
    (1..=count).map(|seq| queue_append(log, "a", seq, generate_records(1, 4), WORKING)).collect()
}

#[tokio::test]
async fn deferred_appends_are_invisible_and_unacknowledged_until_synced() {
    let log = MemoryLog::new();
    log.defer_appends();
    let mut outcomes = queue_appends(&log, 3);
    log.sync(1);
    assert_eq!(
        (log.count_pending_appends(), read_all_records(&log, "a").await.unwrap().len()),
        (2, 1)
    );
    assert_eq!(outcomes[0].try_recv(), Ok(Ok(())));
    assert!(outcomes[1].try_recv().is_err());
    log.release();
    assert_eq!(outcomes[2].try_recv(), Ok(Ok(())));
    assert_eq!(queue_append(&log, "a", 4, generate_records(1, 4), WORKING).try_recv(), Ok(Ok(())));
}

#[tokio::test]
async fn crash_keeps_a_prefix_of_deferred_appends_and_acknowledges_none() {
    let log = MemoryLog::new();
    log.defer_appends();
    let outcomes = queue_appends(&log, 3);
    let recovered = log.crash(2);
    assert!(outcomes.into_iter().all(|mut outcome| matches!(outcome.try_recv(), Ok(Err(_)))));
    assert_eq!(
        append_and_wait(&log, "a", 3, &generate_records(1, 4)).await,
        Err(StoreError::Closed)
    );
    assert_eq!(append_and_wait(&recovered, "a", 3, &generate_records(1, 4)).await, Ok(()));
}

#[tokio::test]
async fn failed_append_stops_writes_until_the_log_is_reopened() {
    let log = MemoryLog::new();
    log.fail_next_append();
    std::assert_matches!(
        append_and_wait(&log, "a", 1, &generate_records(1, 4)).await,
        Err(StoreError::Io(_))
    );
    assert_eq!(
        append_and_wait(&log, "b", 1, &generate_records(1, 4)).await,
        Err(StoreError::Closed)
    );
    assert_eq!(append_and_wait(&log.reopen(), "a", 1, &generate_records(1, 4)).await, Ok(()));
}

#[tokio::test]
async fn append_callback_can_use_the_log() {
    let log = MemoryLog::new();
    let inner = log.clone();
    let done =
        Box::new(move |_| drop(queue_append(&inner, "a", 2, generate_records(1, 4), WORKING)));
    log.append(Append {
        run: "a".into(),
        seq: 1,
        records: generate_records(1, 4),
        listing: IDLE,
        done,
    });
    assert_eq!(read_all_records(&log, "a").await.unwrap().len(), 2);
}
