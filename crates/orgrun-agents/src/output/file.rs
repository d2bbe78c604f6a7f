//! Creates and appends to output files.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use orgrun::TurnInput;
use parking_lot::Mutex;

use super::budget::{OutputBudget, OutputLimits};
use super::paths::{get_output_directory, get_output_path, get_run_directory, remove_outputs};
use crate::scratch_directory::create_private_directory;

/// The output files of one data directory.
pub(crate) struct OutputStore {
    data_directory: PathBuf,
    /// Keeps one turn from clearing a run's directory while another creates its file there.
    creation_lock: Mutex<()>,
    budget: OutputBudget,
}

/// The output file of a running turn. A failed write truncates the file and never fails the turn.
pub(crate) struct OutputFile<'a> {
    store: &'a OutputStore,
    path: PathBuf,
    /// `None` once the output has been truncated.
    file: Mutex<Option<File>>,
}

impl OutputStore {
    pub fn new(data_directory: &Path, limits: OutputLimits) -> Self {
        Self {
            data_directory: data_directory.to_owned(),
            creation_lock: Mutex::default(),
            budget: OutputBudget::new(get_output_directory(data_directory), limits),
        }
    }

    pub fn create_file(&self, input: &TurnInput) -> io::Result<OutputFile<'_>> {
        let path = get_output_path(&self.data_directory, &input.run, input.turn);
        let file = self.open_file(&path, input)?;
        Ok(OutputFile { store: self, path, file: Mutex::new(Some(file)) })
    }

    /// Creates the file at `path`, first removing the files of an earlier run with the same name.
    fn open_file(&self, path: &Path, input: &TurnInput) -> io::Result<File> {
        let _guard = self.creation_lock.lock();
        let run_directory = get_run_directory(&self.data_directory, &input.run);
        let instance_path = run_directory.join("instance");
        let is_same_instance = match fs::read(&instance_path) {
            Err(error) if error.kind() == ErrorKind::NotFound => false,
            instance => instance? == input.instance.as_bytes(),
        };
        if !is_same_instance {
            remove_outputs(&self.data_directory, &input.run)?;
            create_private_directory(&run_directory)?;
            fs::write(instance_path, input.instance.as_bytes())?;
        }
        let file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
        // Registering the empty file protects it from eviction. A refusal recurs on the first write.
        self.budget.reserve(path, &file, 0).ok();
        Ok(file)
    }
}

impl OutputFile<'_> {
    pub fn append(&self, chunk: &[u8]) {
        let mut open_file = self.file.lock();
        let Some(file) = open_file.as_mut() else { return };
        let result = (self.store.budget.reserve(&self.path, file, chunk.len() as u64))
            .and_then(|()| file.write_all(chunk).map_err(|error| error.to_string()));
        if let Err(cause) = result {
            tracing::warn!(%cause, file = %self.path.display(), "the output file is truncated");
            file.write_all(b"\n[later output not kept]\n").ok();
            *open_file = None;
        }
    }

    /// Continues in a new file if this one has been deleted.
    pub fn restore(&self, input: &TurnInput) -> io::Result<()> {
        if !self.path.exists() {
            self.store.budget.release(&self.path);
            *self.file.lock() = Some(self.store.open_file(&self.path, input)?);
            self.append(b"[earlier output deleted]\n");
        }
        Ok(())
    }
}

impl Drop for OutputFile<'_> {
    fn drop(&mut self) {
        self.store.budget.release(&self.path);
    }
}
