//! The locations of output files in the data directory.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use orgrun::{RunId, TurnId};

use crate::scratch_directory::SCRATCH_DIRECTORY_NAME;

/// The path of the file with a turn's standard output and standard error, which are not redacted.
pub fn get_output_path(data_directory: &Path, run: &RunId, turn: TurnId) -> PathBuf {
    get_run_directory(data_directory, run).join(format!("{turn}.log"))
}

/// Removes the output files of all turns of `run`, if there are any.
pub fn remove_outputs(data_directory: &Path, run: &RunId) -> io::Result<()> {
    run.check().map_err(|refusal| io::Error::new(ErrorKind::InvalidInput, refusal))?;
    match fs::remove_dir_all(get_run_directory(data_directory, run)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

pub(super) fn get_output_directory(data_directory: &Path) -> PathBuf {
    data_directory.join(SCRATCH_DIRECTORY_NAME).join("output")
}

pub(super) fn get_run_directory(data_directory: &Path, run: &RunId) -> PathBuf {
    get_output_directory(data_directory).join(run.as_str())
}
