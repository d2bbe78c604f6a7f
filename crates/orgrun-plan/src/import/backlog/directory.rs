//! Finds and reads the files of a Backlog.md directory.

use std::io;
use std::path::{Path, PathBuf};

use orgrun_core::{Code, limits};

use crate::file::{Result, Source};
use crate::format::KNOWN_FORMATS;

/// The subdirectories that hold tasks. An id in an earlier one hides that id in a later one.
const TASK_DIRECTORIES: [(&str, Subdirectory); 3] = [
    ("tasks", Subdirectory::Active),
    ("completed", Subdirectory::Completed),
    ("archive/tasks", Subdirectory::Archived),
];
const CONFIG_FILES: [&str; 3] = ["config.yml", "config.yaml", "../backlog.config.yml"];

/// The text of a Backlog.md directory.
pub(crate) struct Directory {
    /// An empty source that has the directory's path, for errors about the whole directory.
    pub root: Source,
    pub(super) config: Option<Source>,
    pub(super) files: Vec<TaskFile>,
}

pub(super) struct TaskFile {
    pub path: PathBuf,
    pub subdirectory: Subdirectory,
    pub source: Source,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Subdirectory {
    Active,
    Completed,
    Archived,
}

impl Directory {
    pub fn read(path: &Path) -> Result<Self> {
        let root = Source::decode(path, &[])?;
        let Some(base) = find_base_directory(path) else {
            return Err(root.make_file_error(format!(
                "The directory is in no known format, because it has no `tasks` or \
                 `backlog/tasks`. {KNOWN_FORMATS}"
            )));
        };
        let config = find_config_file(&base).map(|path| Source::read(&path)).transpose()?;
        let paths = list_task_files(&base).map_err(|error| {
            root.make_file_error(format!("The directory can't be read: {error}. Check the path."))
        })?;
        let (mut files, mut total_bytes) = (Vec::new(), 0);
        for (path, subdirectory) in paths {
            let source = Source::read(&path)?;
            total_bytes += source.text.len();
            if total_bytes > limits::PLAN_BYTES {
                let limit = limits::PLAN_BYTES >> 20;
                let message = format!("The tasks are over the limit of {limit} MiB. Delete some.");
                return Err(source.locate_refusal(0, Code::LimitExceeded.with_message(message)));
            }
            files.push(TaskFile { path, subdirectory, source });
        }
        Ok(Self { root, config, files })
    }
}

/// Returns the Backlog.md directory that `path` denotes: itself, its parent if it is `tasks`, or
/// the one that it contains if it is a project's root.
pub(crate) fn find_base_directory(path: &Path) -> Option<PathBuf> {
    let parent = path.parent().filter(|_| path.ends_with("tasks")).map(Path::to_path_buf);
    let candidates = [path.join("backlog"), path.join(".backlog"), path.into()];
    candidates.into_iter().chain(parent).find(|base| {
        base.join("tasks").is_dir() || base.ends_with("backlog") && find_config_file(base).is_some()
    })
}

/// Lists every file that an import of the Backlog.md directory `base` reads.
pub(crate) fn list_files(base: &Path) -> io::Result<Vec<PathBuf>> {
    let task_paths = list_task_files(base)?.into_iter().map(|(path, _)| path);
    Ok(task_paths.chain(find_config_file(base)).collect())
}

fn find_config_file(base: &Path) -> Option<PathBuf> {
    CONFIG_FILES.iter().map(|name| base.join(name)).find(|path| path.is_file())
}

fn list_task_files(base: &Path) -> io::Result<Vec<(PathBuf, Subdirectory)>> {
    let mut files = Vec::new();
    for (name, subdirectory) in TASK_DIRECTORIES {
        let entries = match base.join(name).read_dir() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            entries => entries?,
        };
        let mut names =
            entries.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
        names.retain(|name| {
            let name = name.to_string_lossy().to_ascii_lowercase();
            name.ends_with(".md") && !name.starts_with('.') && name != "readme.md"
        });
        names.sort();
        files.extend(names.iter().map(|file| (base.join(name).join(file), subdirectory)));
    }
    Ok(files)
}
