//! The plan file of a team, which a host reads repeatedly.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use orgrun::{TaskSpec, Text};
use orgrun_plan::{FileError, Plan, PlanOptions, PlanStatuses, TeamFile};
use orgrun_server::SyncRequest;

/// A file that was modified this recently may still be being written, and its next write may not
/// change its timestamp.
const SETTLE_TIME: Duration = Duration::from_millis(50);
const MAX_SETTLE_ATTEMPTS: usize = 100;

#[derive(Clone, Debug)]
pub(crate) struct PlanSource {
    /// The absolute path of the file or directory.
    pub path: PathBuf,
    /// The path from the team file's directory, by which the run knows the plan.
    pub name: Text,
    pub options: PlanOptions,
}

/// A hash of the metadata of a plan's files.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Fingerprint(u64);

impl PlanSource {
    /// Returns `None` unless `path` can be read again, which a pipe cannot.
    pub fn find(team: &TeamFile, path: &Path, options: &PlanOptions) -> Option<Self> {
        let root = Plan::find_root(&std::path::absolute(path).ok()?);
        let resolved_path = root.canonicalize().ok()?;
        if path.starts_with("/dev") || !(resolved_path.is_file() || resolved_path.is_dir()) {
            return None;
        }
        let directory = team.directory.canonicalize().ok()?;
        let name = resolved_path.strip_prefix(directory).unwrap_or(&resolved_path);
        Some(Self {
            path: root,
            name: name.to_string_lossy().as_ref().into(),
            options: options.clone(),
        })
    }

    /// Blocks while another program is writing the plan, for up to five seconds.
    pub fn wait_until_settled(&self) {
        for _ in 0..MAX_SETTLE_ATTEMPTS {
            if self.compute_fingerprint().is_some() {
                return;
            }
            std::thread::sleep(SETTLE_TIME);
        }
    }

    /// Returns `None` if a file was modified too recently for its metadata to identify its content.
    pub(super) fn compute_fingerprint(&self) -> Option<Fingerprint> {
        let mut hasher = DefaultHasher::new();
        for path in Plan::list_files(&self.path).unwrap_or_default() {
            let Ok(metadata) = path.metadata() else { continue };
            if metadata.modified().ok()?.elapsed().is_ok_and(|age| age < SETTLE_TIME) {
                return None;
            }
            let times = (metadata.mtime_nsec(), metadata.ctime(), metadata.ctime_nsec());
            (path, metadata.ino(), metadata.len(), times).hash(&mut hasher);
        }
        Some(Fingerprint(hasher.finish()))
    }

    pub(super) fn read_request(&self, team: &TeamFile) -> Result<SyncRequest, FileError> {
        let Plan { tasks, statuses, .. } = team.read_plan(Some(&self.path), &self.options)?;
        Ok(create_sync_request(Some(self), tasks, statuses))
    }
}

pub(crate) fn create_sync_request(
    source: Option<&PlanSource>,
    tasks: Vec<TaskSpec>,
    PlanStatuses { finished, withdrawn, may_be_truncated, .. }: PlanStatuses,
) -> SyncRequest {
    let plan = source.map_or_default(|source| source.name.clone());
    SyncRequest { plan, tasks, finished, withdrawn, may_be_truncated, ..SyncRequest::default() }
}
