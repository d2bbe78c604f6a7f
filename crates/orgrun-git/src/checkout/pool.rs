//! The checkouts of one workspace, and their locks.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use super::{Checkout, CheckoutState, CheckoutTemplate, WorkTree};
use crate::error::{GitError, PathContext, Result};
use crate::files::create_ignored_directory;

/// How long to wait for the git commands of a killed host, which may be creating a large checkout.
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);
/// The core runs at most eight checks before reviews, and one for the merge queue.
const MAX_CHECK_CHECKOUTS: usize = 9;

/// Applying a team again opens its workspace again, while the earlier turns may still be running.
static OPEN_POOLS: Mutex<BTreeMap<PathBuf, Weak<CheckoutPool>>> = Mutex::new(BTreeMap::new());
static USED_SLOTS: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());

type SharedState = Arc<tokio::sync::Mutex<CheckoutState>>;

pub(crate) struct CheckoutPool {
    /// The workspace's canonical directory.
    pub directory: PathBuf,
    lock_file: Arc<File>,
    states: Mutex<BTreeMap<String, SharedState>>,
}

impl CheckoutPool {
    /// Creates `directory` if necessary, and blocks until no other process uses it.
    pub fn open(directory: &Path) -> Result<Arc<Self>> {
        create_ignored_directory(directory)?;
        let directory = directory.canonicalize().with_path(directory)?;
        if let Some(pool) = OPEN_POOLS.lock().get(&directory).and_then(Weak::upgrade) {
            return Ok(pool);
        }
        let lock_file = Arc::new(acquire_lock(&directory.join("lock"))?);
        let pool = Arc::new(Self { directory, lock_file, states: Mutex::default() });
        let mut pools = OPEN_POOLS.lock();
        pools.retain(|_, pool| pool.strong_count() > 0);
        pools.insert(pool.directory.clone(), Arc::downgrade(&pool));
        Ok(pool)
    }

    /// Waits until the checkout `name` is unused.
    pub async fn lock_checkout(
        &self,
        name: &str,
        template: &Arc<CheckoutTemplate>,
    ) -> Arc<Checkout> {
        self.create_handle(name, template, self.get_state(name).lock_owned().await)
    }

    /// Locks the first unused checkout for checks, so that its build caches are the most recent.
    pub async fn lock_check_checkout(&self, template: &Arc<CheckoutTemplate>) -> Arc<Checkout> {
        // An agent's id cannot contain a dot.
        let format_name = |index| format!("check.{index}");
        for name in (0..MAX_CHECK_CHECKOUTS).map(format_name) {
            if let Ok(state) = self.get_state(&name).try_lock_owned() {
                return self.create_handle(&name, template, state);
            }
        }
        self.lock_checkout(&format_name(0), template).await
    }

    /// Waits until each checkout has been released once.
    pub async fn wait_for_releases(&self) {
        let states: Vec<_> = self.states.lock().values().cloned().collect();
        for state in states {
            drop(state.lock().await);
        }
    }

    fn get_state(&self, name: &str) -> SharedState {
        self.states.lock().entry(name.to_owned()).or_default().clone()
    }

    fn create_handle(
        &self,
        name: &str,
        template: &Arc<CheckoutTemplate>,
        state: OwnedMutexGuard<CheckoutState>,
    ) -> Arc<Checkout> {
        let mut work_tree = WorkTree::new(template.repository.clone(), &self.directory, name);
        work_tree.lock_file = Some(self.lock_file.clone());
        let (template, state) = (template.clone(), Mutex::new(state));
        Arc::new(Checkout { work_tree, template, state, slot: Slot::acquire() })
    }
}

/// The lowest number that no other checkout of this process holds.
pub(super) struct Slot(pub u32);

impl Slot {
    fn acquire() -> Self {
        let (mut used_slots, mut number) = (USED_SLOTS.lock(), 0);
        while !used_slots.insert(number) {
            number += 1;
        }
        Self(number)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        USED_SLOTS.lock().remove(&self.0);
    }
}

fn acquire_lock(path: &Path) -> Result<File> {
    let file = File::options().read(true).append(true).create(true).open(path).with_path(path)?;
    let deadline = Instant::now() + LOCK_TIMEOUT;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(error).with_path(path),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(5));
            }
            Err(TryLockError::WouldBlock) => {
                return Err(GitError::Unusable(format!(
                    "Another host or its git commands hold the lock on {}. Stop them, and run again.",
                    path.display()
                )));
            }
        }
    }
}
