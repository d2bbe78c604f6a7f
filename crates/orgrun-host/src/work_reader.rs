//! Reads the diffs and check outputs that the server's routes return.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use orgrun::{JobId, RunId, Task};
use orgrun_git::RunRepository;
use orgrun_server::{CheckOutput, DiffFormat, TaskDiff, WorkReader, WorkState};

/// The size of a diff or of a check's output that one response holds.
const MAX_TEXT_BYTES: usize = 16 << 20;

/// Returns the reader for the runs that have used `data_directory`.
pub fn create_work_reader(data_directory: &Path) -> Arc<dyn WorkReader> {
    Arc::new(DirectoryReader { data_directory: data_directory.to_owned() })
}

#[derive(Debug)]
struct DirectoryReader {
    data_directory: PathBuf,
}

impl WorkReader for DirectoryReader {
    fn read_diff(
        &self,
        run: &RunId,
        task: &Task,
        format: DiffFormat,
    ) -> Result<Option<TaskDiff>, String> {
        let format = match format {
            DiffFormat::Patch => orgrun_git::DiffFormat::Patch,
            DiffFormat::Stat => orgrun_git::DiffFormat::Stat,
        };
        let diff = RunRepository::open(&self.data_directory, run).and_then(|repository| {
            repository.map_or(Ok(None), |repository| repository.diff_task(task, format))
        });
        Ok(diff.map_err(|error| error.to_string())?.map(|diff| {
            let (text, omitted) = diff.text.split_at(diff.text.len().min(MAX_TEXT_BYTES));
            TaskDiff {
                state: match diff.state {
                    orgrun_git::WorkState::Merged => WorkState::Merged,
                    orgrun_git::WorkState::Saved => WorkState::Saved,
                    orgrun_git::WorkState::InCheckout => WorkState::InCheckout,
                },
                text: String::from_utf8_lossy(text).into(),
                omitted_bytes: omitted.len() as u64,
                revision: diff.revision,
            }
        }))
    }

    fn read_check_output(&self, run: &RunId, job: JobId) -> Result<Option<CheckOutput>, String> {
        let path = orgrun_git::get_check_output_path(&self.data_directory, run, job);
        match read_output(&path) {
            Ok(output) => Ok(Some(output)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(format!("{}: {error}", path.display())),
        }
    }
}

/// Reads the last [`MAX_TEXT_BYTES`] of the file at `path`.
fn read_output(path: &Path) -> io::Result<CheckOutput> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    let omitted_bytes = file.metadata()?.len().saturating_sub(MAX_TEXT_BYTES as u64);
    file.seek(SeekFrom::Start(omitted_bytes))?;
    file.take(MAX_TEXT_BYTES as u64).read_to_end(&mut bytes)?;
    let path = std::path::absolute(path)?.display().to_string();
    Ok(CheckOutput { text: String::from_utf8_lossy(&bytes).into(), omitted_bytes, path })
}
