//! A call is atomic under a fault at each stage of its processing.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;
use orgrun::store::{Append, Log, SledLog, StoreError, StoredRun};
use orgrun::{Caller, Engine, Error, Options, Run, RunId, Seq};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    BeforeAppend,
    AfterSyncBeforeReply,
    AfterReplyBeforeWake,
}

/// A sled log that injects the stored fault into the next append.
struct FaultyLog(SledLog, Mutex<Option<Fault>>);

#[async_trait]
impl Log for FaultyLog {
    fn append(&self, append: Append) {
        let error = || Err(StoreError::Io("injected".into()));
        let fault = self.1.lock().take();
        match fault {
            Some(Fault::BeforeAppend) => (append.done)(error()),
            Some(Fault::AfterSyncBeforeReply) => {
                let done = append.done;
                self.0.append(Append {
                    done: Box::new(move |stored| done(stored.and(error()))),
                    ..append
                });
            }
            Some(Fault::AfterReplyBeforeWake) | None => self.0.append(append),
        }
    }
    async fn read(
        &self,
        run: &RunId,
        after: Seq,
        limit: usize,
    ) -> Result<Vec<Vec<u8>>, StoreError> {
        self.0.read(run, after, limit).await
    }
    async fn get_run(&self, run: &RunId) -> Result<Option<StoredRun>, StoreError> {
        self.0.get_run(run).await
    }
    async fn list_runs(&self) -> Result<Vec<StoredRun>, StoreError> {
        self.0.list_runs().await
    }
    async fn delete(&self, run: &RunId) -> Result<(), StoreError> {
        self.0.delete(run).await
    }
    async fn save_snapshot(&self, run: &RunId, snapshot: Vec<u8>) -> Result<(), StoreError> {
        self.0.save_snapshot(run, snapshot).await
    }
    async fn load_snapshot(&self, run: &RunId) -> Result<Option<Vec<u8>>, StoreError> {
        self.0.load_snapshot(run).await
    }
    fn secret(&self) -> [u8; 32] {
        self.0.secret()
    }
    async fn close(&self) {
        self.0.close().await;
    }
}

fn build_graph_arguments() -> Value {
    json!({"tasks": [{"id": "b", "subject": "B", "owner": "ada", "depends_on": ["a"]}, {"id": "a", "subject": "A", "owner": "ada"}]})
}

/// Checks the state after a restart, then that a retry has exactly one effect and that its task is
/// granted.
async fn assert_atomic(run: &Run, writer: &Caller, applied: bool) {
    let view = run.view().await.unwrap();
    let expected = if applied { (2, 1, "working") } else { (0, 0, "idle") };
    assert_eq!((view.tasks.len(), view.summary.generation, view.summary.status.as_str()), expected);

    let retry = call(run, writer, "c", "task_graph_create", build_graph_arguments()).await;
    assert_eq!((get_reply_code(&retry), retry.replayed), ("ok", applied));
    assert_eq!(
        (count_events(run, "task_created").await, count_events(run, "run_activated").await),
        (2, 1)
    );
    assert_eq!(run.next_turn("ada").await.unwrap().task().unwrap().id.as_str(), "a");
}

#[tokio::test(flavor = "multi_thread")]
async fn call_is_atomic_under_append_faults_on_sled() {
    for fault in [Fault::BeforeAppend, Fault::AfterSyncBeforeReply, Fault::AfterReplyBeforeWake] {
        let directory = tempfile::tempdir().unwrap();
        let log = Arc::new(FaultyLog(SledLog::open(directory.path()).unwrap(), Mutex::new(None)));
        let engine = Engine::start(log.clone(), Options::default()).await.unwrap();
        let run = launch_team(&engine).await;
        let writer = wake_agent(&run, "w1").await;
        // ada's runner waits, and is never polled again until the engine is gone.
        let mut wake = Box::pin(run.next_turn("ada"));
        assert!((&mut wake).now_or_never().is_none());
        get_last_seq(&run).await;

        *log.1.lock() = Some(fault);
        let reply = run
            .call(writer.clone(), Some("c".into()), "task_graph_create", build_graph_arguments())
            .await;
        if fault == Fault::AfterReplyBeforeWake {
            assert_eq!(get_reply_code(&reply.unwrap()), "ok");
            engine.crash();
        } else {
            let failure = Error::Store(StoreError::Io("injected".into()));
            assert_eq!((reply, engine.stopped().await), (Err(failure.clone()), Err(failure)));
            assert!((&mut wake).await.is_err(), "{fault:?} woke a member");
        }
        log.close().await;

        let engine = Engine::open(directory.path()).await.unwrap();
        assert_atomic(&engine.run("t"), &writer, fault != Fault::BeforeAppend).await;
    }
}

#[tokio::test(start_paused = true)]
async fn replies_wait_for_sync_and_a_crash_during_sync_is_atomic() {
    for kept in [0, 1] {
        let (engine, log, clock) = start_virtual_engine().await;
        let run = launch_team(&engine).await;
        let writer = wake_agent(&run, "w1").await;
        let mut wake = tokio_test::task::spawn(run.next_turn("ada"));
        tokio_test::assert_pending!(wake.poll());
        run_until_stalled().await;

        log.defer_appends();
        let send = || {
            tokio_test::task::spawn(run.call(
                writer.clone(),
                Some("c".into()),
                "task_graph_create",
                build_graph_arguments(),
            ))
        };
        let (mut first, mut repeat, mut read) =
            (send(), send(), tokio_test::task::spawn(run.view()));
        for _ in 0..2 {
            assert!(
                first.poll().is_pending()
                    && repeat.poll().is_pending()
                    && read.poll().is_pending()
                    && wake.poll().is_pending()
            );
            run_until_stalled().await;
        }
        assert_eq!(
            log.count_pending_appends(),
            1,
            "the graph, its activation, its first turn and its receipt are one commit"
        );

        let log = log.crash(kept);
        assert!(
            first.await.is_err()
                && repeat.await.is_err()
                && read.await.is_err()
                && wake.await.is_err()
        );
        assert_atomic(&start_engine(log, &clock).await.run("t"), &writer, kept == 1).await;
    }
}
