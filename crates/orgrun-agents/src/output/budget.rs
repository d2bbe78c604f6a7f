//! Bounds the disk space of all output files together, so that the log can always be written.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;
use rustix::fs::{fstatvfs, statvfs};

const MAX_TOTAL_BYTES: u64 = 8 << 30;
const MAX_FILE_BYTES: u64 = 2 << 30;
const MIN_FREE_BYTES: u64 = 1 << 30;

#[derive(Clone, Copy, Debug)]
pub(crate) struct OutputLimits {
    /// The budget for the output files of all runs in the data directory.
    pub max_total_bytes: u64,
    pub max_file_bytes: u64,
    /// No output is written that would leave the file system with less free space than this.
    pub min_free_bytes: u64,
}

impl OutputLimits {
    /// The default limits, reduced in proportion if the file system that holds `path` is small.
    pub fn for_file_system(path: &Path) -> io::Result<Self> {
        let statistics = statvfs(path)?;
        // Some virtual file systems report no capacity and no free space.
        let quarter = statistics.f_blocks.saturating_mul(statistics.f_frsize) / 4;
        let max_total_bytes =
            if quarter == 0 { MAX_TOTAL_BYTES } else { MAX_TOTAL_BYTES.min(quarter) };
        Ok(Self {
            max_total_bytes,
            max_file_bytes: MAX_FILE_BYTES.min(max_total_bytes / 2),
            min_free_bytes: MIN_FREE_BYTES.min(quarter),
        })
    }

    /// The total that an eviction leaves. The rest of the budget is headroom for the output that is
    /// written until the next eviction has finished.
    fn get_eviction_target(&self) -> u64 {
        self.max_total_bytes / 4 * 3
    }

    /// The amount of output between the starts of two evictions.
    fn get_eviction_interval(&self) -> u64 {
        self.max_total_bytes / 8
    }
}

/// Admits writes, and deletes the oldest files of ended turns in the background to stay in budget.
pub(super) struct OutputBudget {
    output_directory: PathBuf,
    limits: OutputLimits,
    usage: Arc<Mutex<Usage>>,
}

#[derive(Default)]
struct Usage {
    /// The size of each file that a turn is writing. These files are never evicted.
    open_files: HashMap<PathBuf, u64>,
    open_bytes: u64,
    /// It starts at 0, so a host's first write triggers an eviction.
    bytes_until_eviction: u64,
    eviction_thread: Option<JoinHandle<()>>,
}

impl OutputBudget {
    pub fn new(output_directory: PathBuf, limits: OutputLimits) -> Self {
        Self { output_directory, limits, usage: Arc::default() }
    }

    /// Accounts for `length` more bytes in `file`, or returns the limit that they would exceed.
    pub fn reserve(&self, path: &Path, file: &File, length: u64) -> Result<(), String> {
        let OutputLimits { max_total_bytes, max_file_bytes, min_free_bytes } = self.limits;
        let free_bytes = fstatvfs(file).map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize));
        if free_bytes.is_ok_and(|free_bytes| free_bytes.saturating_sub(length) < min_free_bytes) {
            return Err(format!("the disk must keep {min_free_bytes} bytes free"));
        }
        let usage = &mut *self.usage.lock();
        let file_bytes = usage.open_files.entry(path.to_owned()).or_default();
        if *file_bytes + length > max_file_bytes {
            return Err(format!("a turn's output is limited to {max_file_bytes} bytes"));
        }
        if usage.open_bytes + length > self.limits.get_eviction_target() {
            return Err(format!("running turns have used the budget of {max_total_bytes} bytes"));
        }
        *file_bytes += length;
        usage.open_bytes += length;
        usage.bytes_until_eviction = usage.bytes_until_eviction.saturating_sub(length);
        if usage.bytes_until_eviction == 0
            && usage.eviction_thread.as_ref().is_none_or(JoinHandle::is_finished)
            && let Ok(thread) = self.spawn_eviction()
        {
            usage.eviction_thread = Some(thread);
            usage.bytes_until_eviction = self.limits.get_eviction_interval();
        }
        Ok(())
    }

    /// Makes the file at `path` evictable.
    pub fn release(&self, path: &Path) {
        let usage = &mut *self.usage.lock();
        usage.open_bytes -= usage.open_files.remove(path).unwrap_or_default();
    }

    /// An eviction lists every output file, which is too slow to do while a turn waits.
    fn spawn_eviction(&self) -> io::Result<JoinHandle<()>> {
        let (directory, usage) = (self.output_directory.clone(), self.usage.clone());
        let target_bytes = self.limits.get_eviction_target();
        std::thread::Builder::new().spawn(move || evict_files(&directory, target_bytes, &usage))
    }
}

/// Deletes closed output files, oldest first, until the total is at most `target_bytes`.
fn evict_files(output_directory: &Path, target_bytes: u64, usage: &Mutex<Usage>) {
    // Runs and their files may be deleted concurrently, so unreadable entries are skipped.
    let list_entries = |path: PathBuf| fs::read_dir(path).into_iter().flatten().flatten();
    let mut files: Vec<_> = list_entries(output_directory.to_owned())
        .flat_map(|run_directory| list_entries(run_directory.path()))
        .filter(|entry| entry.path().extension().is_some_and(|extension| extension == "log"))
        .filter_map(|entry| {
            let metadata = entry.metadata().ok()?;
            Some((metadata.modified().ok()?, entry.path(), metadata.len()))
        })
        .collect();
    files.sort_unstable();
    let mut total_bytes: u64 = files.iter().map(|(_, _, length)| length).sum();
    for (_, path, length) in files {
        if total_bytes <= target_bytes {
            break;
        }
        let is_open = usage.lock().open_files.contains_key(&path);
        if !is_open && fs::remove_file(&path).is_ok() {
            total_bytes -= length;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;

    const LIMITS: OutputLimits =
        OutputLimits { max_total_bytes: 400, max_file_bytes: 200, min_free_bytes: 0 };

    #[test]
    fn reserve_enforces_the_file_limit_the_total_and_the_free_space_floor() {
        let (directory, file) = (tempfile::tempdir().unwrap(), tempfile::tempfile().unwrap());
        let budget = OutputBudget::new(directory.path().into(), LIMITS);
        let reserve = |name: &str, length| budget.reserve(name.as_ref(), &file, length);
        reserve("a", 200).unwrap();
        assert!(reserve("a", 1).unwrap_err().contains("limited to 200 bytes"));
        reserve("b", 100).unwrap();
        assert!(reserve("b", 1).unwrap_err().contains("budget of 400 bytes"));
        budget.release("a".as_ref());
        reserve("b", 100).unwrap();

        let limits = OutputLimits { min_free_bytes: u64::MAX, ..LIMITS };
        let budget = OutputBudget::new(directory.path().into(), limits);
        assert!(budget.reserve("a".as_ref(), &file, 1).unwrap_err().contains("bytes free"));
    }

    #[test]
    fn a_write_evicts_the_oldest_closed_files_of_any_run() {
        let directory = tempfile::tempdir().unwrap();
        let paths = ["a/open.log", "a/instance", "b/1.log", "a/2.log", "b/3.log", "a/4.log"]
            .map(|name| directory.path().join(name));
        for (index, path) in paths.iter().enumerate() {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            let file = File::create(path).unwrap();
            file.set_len(100).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(index as u64)).unwrap();
        }
        let budget = OutputBudget::new(directory.path().into(), LIMITS);
        budget.reserve(&paths[0], &File::open(&paths[0]).unwrap(), 100).unwrap();
        let eviction_thread = budget.usage.lock().eviction_thread.take();
        eviction_thread.unwrap().join().unwrap();
        assert_eq!(paths.map(|path| path.exists()), [true, true, false, false, true, true]);
    }
}
