//! The input and result files of a turn, which exist for as long as the turn may have processes.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use orgrun::{Digest, TurnInput};
use tempfile::TempDir;

use crate::orphan_processes::{self, ORPHAN_KILL_TIMEOUT, kill_orphans_blocking};
use crate::scratch_directory::create_private_directory;

const INPUT_FILE_NAME: &str = "input.json";

/// Dropping it kills the turn's orphan processes and removes its files.
pub(crate) struct TurnDirectory {
    directory: TempDir,
    /// A directory in the system's temporary directory, so that deleting the host's scratch
    /// directory neither discards a result nor prevents the program from writing one. `None` if it
    /// could not be created, in which case the result file is next to the input file.
    result_directory: Option<PathBuf>,
    may_have_orphans: AtomicBool,
}

impl TurnDirectory {
    pub fn create(parent: &Path, input: &TurnInput) -> io::Result<Self> {
        let directory = TempDir::with_prefix_in(format!("{}-{}-", input.run, input.turn), parent)?;
        write_input_file(directory.path(), input)?;
        let result_directory = derive_result_directory(directory.path())
            .and_then(|path| create_result_directory(&path).map(|()| path))
            .ok();
        Ok(Self { directory, result_directory, may_have_orphans: AtomicBool::new(false) })
    }

    /// The value of `ORGRUN_INPUT`, which also identifies the turn's processes.
    pub fn get_input_path(&self) -> PathBuf {
        self.directory.path().join(INPUT_FILE_NAME)
    }

    /// The value of `ORGRUN_RESULT`.
    pub fn get_result_path(&self) -> PathBuf {
        self.get_result_directory().join("result.json")
    }

    /// The directory of the result file, which the program can write.
    pub fn get_result_directory(&self) -> &Path {
        self.result_directory.as_deref().unwrap_or(self.directory.path())
    }

    /// Recreates the directories and the input file if they have been deleted.
    pub fn restore(&self, input: &TurnInput) -> io::Result<()> {
        if let Some(path) = self.result_directory.as_ref().filter(|path| !path.exists()) {
            create_result_directory(path)?;
        }
        if !self.get_input_path().exists() {
            create_private_directory(self.directory.path())?;
            write_input_file(self.directory.path(), input)?;
        }
        Ok(())
    }

    /// Sets whether dropping the directory scans for orphan processes.
    pub fn set_may_have_orphans(&self, may_have_orphans: bool) {
        self.may_have_orphans.store(may_have_orphans, Ordering::Relaxed);
    }

    /// Kills the turn's orphan processes on a blocking thread. If no thread is available in time,
    /// dropping the directory kills them.
    pub async fn kill_orphans(&self) {
        let input_path = self.get_input_path();
        let task = tokio::task::spawn_blocking(|| kill_orphans_blocking(input_path));
        let result = tokio::time::timeout(2 * ORPHAN_KILL_TIMEOUT, task).await;
        self.set_may_have_orphans(!matches!(result, Ok(Ok(()))));
    }
}

impl Drop for TurnDirectory {
    fn drop(&mut self) {
        if *self.may_have_orphans.get_mut() {
            kill_orphans_blocking(self.get_input_path());
        }
        self.result_directory.iter().for_each(|path| remove_directory(path));
    }
}

/// Kills the processes of the turns and checks whose directories a killed host left in `parent`, and removes
/// their files.
pub(crate) fn remove_abandoned_directories(parent: &Path, timeout: Duration) -> io::Result<()> {
    let directories = fs::read_dir(parent)?.map(|entry| Ok(entry?.path()));
    let directories = directories.collect::<io::Result<Vec<_>>>()?;
    let input_paths = directories.iter().map(|path| path.join(INPUT_FILE_NAME));
    let identifying_paths: Vec<_> = input_paths.chain(directories.clone()).collect();
    orphan_processes::kill_processes(&identifying_paths, timeout)?;
    for directory in directories {
        derive_result_directory(&directory).iter().for_each(|path| remove_directory(path));
        remove_directory(&directory);
    }
    Ok(())
}

/// The name is derived from the turn directory's absolute path, which has a random suffix. The next
/// host can therefore find it, and a host on a copy of the data directory cannot.
fn derive_result_directory(turn_directory: &Path) -> io::Result<PathBuf> {
    let digest = Digest::compute(turn_directory.as_os_str().as_bytes());
    std::path::absolute(std::env::temp_dir().join(format!("orgrun-result-{digest}")))
}

/// Fails if `path` exists, because the temporary directory is shared with other users.
fn create_result_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(path)
}

/// Renames the complete file into position, since a running program may be polling for it.
fn write_input_file(directory: &Path, input: &TurnInput) -> io::Result<()> {
    let partial_path = directory.join("input.partial");
    fs::write(&partial_path, serde_json::to_vec(input)?)?;
    fs::rename(partial_path, directory.join(INPUT_FILE_NAME))
}

fn remove_directory(path: &Path) {
    if let Err(error) = fs::remove_dir_all(path)
        && error.kind() != ErrorKind::NotFound
    {
        tracing::warn!(%error, directory = %path.display(), "failed to remove a turn's files");
    }
}
