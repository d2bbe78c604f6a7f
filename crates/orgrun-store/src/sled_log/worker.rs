//! The only thread that accesses a store. Appends that are queued together share one sync.

use std::fs::File;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tokio::sync::{oneshot, watch};

use super::errors::{WithPath, catch_sled_panic};
use super::git_protection::GitProtectionMonitor;
use super::removal::PathLock;
use super::store::{AppendRequest, Store};
use crate::{Append, AppendCallback, StoreError};

/// Bounds how long the first append of a group waits for the others to be written.
const MAX_GROUP_APPENDS: usize = 1024;

/// How long the thread polls for the next job before it blocks. Blocking and being woken takes
/// about as long.
const SPIN_DURATION: Duration = Duration::from_micros(50);

/// How often the thread checks that the store's files are in place and protected from git.
const MONITOR_INTERVAL: Duration = Duration::from_millis(500);

/// What the thread holds for as long as the store is open. The locks are released in this order, so
/// a process that gets the lock file doesn't wait for the path lock.
pub struct DirectoryGuard {
    pub git_protection: GitProtectionMonitor,
    pub _path_lock: PathLock,
    pub _lock_file: File,
}

pub struct Worker {
    jobs: Sender<Job>,
    removal_error: watch::Receiver<Option<StoreError>>,
    thread: Option<JoinHandle<()>>,
}

enum Job {
    Append(AppendRequest, CallbackGuard),
    Call(Box<dyn FnOnce(&mut Store) + Send>),
    /// The sender is dropped once the store is closed and unlocked.
    Close(Option<oneshot::Sender<()>>),
}

/// Calls an append's callback exactly once: with `Closed` if the job is dropped unprocessed.
struct CallbackGuard(Option<AppendCallback>);

impl CallbackGuard {
    fn complete(&mut self, result: Result<(), StoreError>) {
        if let Some(done) = self.0.take() {
            done(result);
        }
    }
}

impl Drop for CallbackGuard {
    fn drop(&mut self) {
        self.complete(Err(StoreError::Closed));
    }
}

impl Worker {
    pub fn start(store: Store, guard: DirectoryGuard) -> Result<Self, StoreError> {
        let (jobs, queue) = mpsc::channel();
        let (removal_sender, removal_error) = watch::channel(None);
        let directory = store.directory.clone();
        let thread = thread::Builder::new()
            .name("orgrun-log".into())
            .spawn(move || run_jobs(store, guard, &queue, &removal_sender))
            .with_path(&directory)?;
        Ok(Self { jobs, removal_error, thread: Some(thread) })
    }

    /// After the store is closed the job is dropped, which fails whoever waits for it.
    fn submit(&self, job: Job) {
        let _ = self.jobs.send(job);
    }

    pub fn append(&self, Append { run, seq, records, listing, done }: Append) {
        let request = AppendRequest { run, seq, records, listing };
        self.submit(Job::Append(request, CallbackGuard(Some(done))));
    }

    /// Runs `operation` after all jobs that are already queued, and returns its result.
    pub async fn call<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&mut Store) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (sender, receiver) = oneshot::channel();
        self.submit(Job::Call(Box::new(|store| {
            let _ = sender.send(catch_sled_panic(&store.directory.clone(), || operation(store)));
        })));
        receiver.await.unwrap_or(Err(StoreError::Closed))
    }

    /// Queues `operation` and discards its result.
    pub fn call_detached(
        &self,
        operation: impl FnOnce(&mut Store) -> Result<(), StoreError> + Send + 'static,
    ) {
        self.submit(Job::Call(Box::new(|store| {
            let _ = catch_sled_panic(&store.directory.clone(), || operation(store));
        })));
    }

    /// Returns once the store is found to be removed or replaced, and never otherwise.
    pub async fn wait_for_removal(&self) -> StoreError {
        let mut receiver = self.removal_error.clone();
        let error = receiver.wait_for(Option::is_some).await.ok().and_then(|error| error.clone());
        match error {
            Some(error) => error,
            None => std::future::pending().await,
        }
    }

    pub async fn close(&self) {
        let (sender, receiver) = oneshot::channel();
        self.submit(Job::Close(Some(sender)));
        let _ = receiver.await;
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.submit(Job::Close(None));
        // A `AppendCallback` callback may own the last handle to the log, and a thread can't join itself.
        if let Some(worker) =
            self.thread.take_if(|handle| handle.thread().id() != thread::current().id())
        {
            let _ = worker.join();
        }
    }
}

/// Appends that share one sync.
#[derive(Default)]
struct AppendGroup {
    requests: Vec<AppendRequest>,
    callbacks: Vec<CallbackGuard>,
}

impl AppendGroup {
    /// Adds the leading appends of `jobs`, and returns the first job of another kind.
    fn add_queued(&mut self, jobs: impl Iterator<Item = Job>) -> Option<Job> {
        for job in jobs.take(MAX_GROUP_APPENDS - self.callbacks.len()) {
            let Job::Append(request, callback) = job else { return Some(job) };
            self.requests.push(request);
            self.callbacks.push(callback);
        }
        None
    }

    /// Like `add_queued`, but spins for more while the group has fewer than `expected_size` appends.
    /// Otherwise the fastest caller of the previous group would get a sync to itself, and the others
    /// would wait for a second one.
    fn fill(&mut self, first_job: Job, queue: &Receiver<Job>, expected_size: usize) -> Option<Job> {
        let mut next_job = self.add_queued([first_job].into_iter().chain(queue.try_iter()));
        while next_job.is_none() && self.callbacks.len() < expected_size {
            let Some(job) = spin_for_job(queue) else { break };
            next_job = self.add_queued([job].into_iter().chain(queue.try_iter()));
        }
        next_job
    }
}

/// Returns the next job if it arrives within `SPIN_DURATION`, yielding the CPU between polls.
fn spin_for_job(queue: &Receiver<Job>) -> Option<Job> {
    let start_time = Instant::now();
    while start_time.elapsed() < SPIN_DURATION {
        if let Ok(job) = queue.try_recv() {
            return Some(job);
        }
        thread::yield_now();
    }
    queue.try_recv().ok()
}

fn run_jobs(
    mut store: Store,
    mut guard: DirectoryGuard,
    queue: &Receiver<Job>,
    removal_sender: &watch::Sender<Option<StoreError>>,
) {
    let directory = store.directory.clone();
    let mut monitor_directory = |store: &mut Store| match store.check_not_removed() {
        Ok(()) => guard.git_protection.refresh(),
        Err(error) => drop(removal_sender.send_replace(Some(error))),
    };
    let (mut next_job, mut previous_group_size) = (None, 0);
    let mut last_monitor_time = Instant::now();
    let close_sender = loop {
        if last_monitor_time.elapsed() >= MONITOR_INTERVAL {
            monitor_directory(&mut store);
            last_monitor_time = Instant::now();
        }
        let received = next_job.take().or_else(|| spin_for_job(queue)).map_or_else(
            || queue.recv_timeout(MONITOR_INTERVAL.saturating_sub(last_monitor_time.elapsed())),
            Ok,
        );
        match received {
            Ok(job @ Job::Append(..)) => {
                let mut group = AppendGroup::default();
                next_job = group.fill(job, queue, previous_group_size);
                let AppendGroup { requests, mut callbacks } = group;
                previous_group_size = callbacks.len();
                let results = catch_sled_panic(&directory, || store.append(requests))
                    .unwrap_or_else(|error| vec![Err(error); callbacks.len()]);
                for (callback, result) in callbacks.iter_mut().zip(results) {
                    callback.complete(result);
                }
            }
            Ok(Job::Call(operation)) => operation(&mut store),
            Ok(Job::Close(sender)) => break sender,
            Err(RecvTimeoutError::Disconnected) => break None,
            Err(RecvTimeoutError::Timeout) => {}
        }
    };
    monitor_directory(&mut store);
    // Every acknowledged write is already durable. If this fails, the next opening cleans up.
    let _ = catch_sled_panic(&directory, || store.close());
    drop(guard);
    drop(close_sender);
}
